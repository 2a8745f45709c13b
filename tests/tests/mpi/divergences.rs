//! What a job says of a rank that does not repeat itself.

use std::sync::LazyLock;

use dalsegno_tests::mpi::{Builder, Program, output_of, source};
use dalsegno_tests::{Finished, Sandbox, binary};

fn with_lines(builder: Builder, name: &str) -> Program {
    let (source, built) = (source("faults").join(name), binary(&format!("{name}-g")));
    let scratch = Sandbox::new();
    output_of(
        builder
            .compiler(&source)
            .current_dir(scratch.path(""))
            .args(["-g", "-O1"])
            .arg(&source)
            .arg("-o")
            .arg(&built),
    );
    Program::new(built)
}

static PROGRAM: LazyLock<Program> = LazyLock::new(|| with_lines(Builder::Mpich, "diverges.c"));

fn diverged(case: &str, options: &str) -> Finished {
    let run = PROGRAM.clone().with(case).under(&format!("run -n 2 --snapshots off {options}"));
    assert_eq!(run.json("report.json")["divergences"], 1, "{}", run.stderr);
    run
}

#[track_caller]
fn assert_names(said: &str, printed: &str, call: &str, function: &str) {
    let line = printed.lines().find_map(|line| line.strip_prefix("line ")).unwrap();
    let file = source("faults/diverges.c");
    let place = format!("\n  in {call}\n  called from {function} at {}:{line}\n", file.display());
    assert!(said.contains(&place) && said.contains("called from main at "), "{place} in {said}");
}

#[test]
fn the_call_its_line_and_the_first_bytes_that_differ_are_named() {
    for (case, call, function, offset, guess) in [
        ("pointer", "MPI_Send", "pass_on", "offset 8 of the message", "look like a pointer"),
        ("padding", "MPI_Send", "pass_on", "offset 12 of the message", "look like padding"),
        ("large", "MPI_Send", "pass_on", "offset 10000000 of the message", "As integers"),
        ("strided", "MPI_Ssend", "strided", "from offset 400:", "another result, 1.5 and 2.5"),
        (
            "sum",
            "MPI_Allreduce",
            "sum",
            "offset 0 of the message",
            "rounding error, 0.3 and 0.30000000000000004",
        ),
        ("file", "fclose", "file", "offset 14 of the file", "now:        \"took 1.31 seconds\""),
        #[cfg(target_arch = "x86_64")]
        ("counter", "MPI_Send", "pass_on", "from offset 24:", "count of processor cycles"),
    ] {
        let run = diverged(case, "--on-divergence stop").failed(125, offset).failed(125, guess);
        assert_names(&run.stderr, &run.stdout, call, function);
        assert!(run.stderr.contains("The job stops, as --on-divergence is stop."));
    }
}

#[test]
fn another_call_is_named_and_the_job_says_where_it_goes() {
    let run =
        diverged("other_call", "--max-restarts 1 --on-divergence stop").failed(125, "\n  in MPI_Barrier\n");
    assert!(run.stderr.contains("called from other_call at ") && !run.stderr.contains("offset"));
    let run = diverged("sum", "").failed(0, "dalsegno: the whole job goes back to the beginning");
    let report = run.json("report.json");
    assert_names(report["rollbacks"][0]["cause"].as_str().unwrap(), &run.stdout, "MPI_Allreduce", "sum");
    let run = diverged("pointer", "--on-divergence ignore").failed(0, "look like a pointer");
    assert_names(&run.stderr, &run.stdout, "MPI_Send", "pass_on");
}

#[test]
fn a_program_without_lines_is_named_by_its_symbols() {
    let run = crate::case("diverges.c", "pointer").under("run -n 2 --snapshots off --on-divergence stop");
    run.failed(125, "\n  in MPI_Send\n  called from pass_on at /").failed(125, "A build with -g");
}

#[test]
fn a_fortran_rank_that_is_replayed_alone_is_shown_its_line() {
    let program = with_lines(Builder::OpenMpi, "diverges.f90");
    let sandbox = Sandbox::new().with_file("changing/number", "5\n");
    let run = program.start_in(sandbox, "run -n 2 --job-dir job --keep-all --unrecorded changing").finish();
    let sandbox = run.succeeded().sandbox.with_file("changing/number", "6\n");
    let run = sandbox.start("replay job --rank 1 --from beginning").finish();
    run.failed(0, "\n  in MPI_Bcast\n  called from ")
        .failed(0, "diverges.f90:7\n")
        .failed(0, "they are 5 and 6");
}

#[test]
fn a_drill_lays_a_divergence_at_the_programs_door() {
    let drill = |options| {
        PROGRAM
            .clone()
            .with_words("counter drilled")
            .under(&format!("drill -n 2 --snapshots off --kill 1:finalize {options}"))
    };
    let stopped = drill("--on-divergence stop").failed(125, "Verdict: the program does not repeat itself");
    assert!(stopped.stderr.contains("docs/divergences.md") && !stopped.stderr.contains("once more"));
    drill("").failed(1, "Verdict: recovered by going back whole").failed(1, "docs/divergences.md");
}
