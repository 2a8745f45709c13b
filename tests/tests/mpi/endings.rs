//! Aborts, fatal errors and unsupported calls end the job, and restart nobody.

use dalsegno_tests::Finished;
use dalsegno_tests::mpi::{Builder, source};

fn play(name: &str) -> Finished {
    let run = Builder::Mpich.build(&source("faults/endings.c")).with(name).under("run -n 3");
    assert_eq!(run.restarts(), [0, 0, 0]);
    run
}

#[test]
fn an_abort_gives_the_job_its_status() {
    assert_eq!(play("aborts").failed(42, "abort").stdout, "last words\n");
    assert_eq!(play("aborts_with_zero").failed(0, "abort").stdout, "");
}

#[test]
fn a_fatal_error_names_its_call() {
    for (name, call) in [
        ("sends_to_no_rank", "MPI_Send"),
        ("puts_outside_an_epoch", "MPI_Put"),
        ("opens_a_missing_file", "MPI_File_open"),
        ("never_starts", "MPI_Barrier"),
    ] {
        let run = play(name);
        assert!(run.code.is_some_and(|code| code != 0) && run.stderr.contains(call));
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn an_unsupported_call_can_return_its_error() {
    assert_eq!(play("asks_what_is_supported").succeeded().stdout.lines().count(), 3);
}
