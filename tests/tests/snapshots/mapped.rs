//! What a rank shares with the kernel, with files or with other ranks, and an image alone would get wrong.

use dalsegno_tests::mpi::{Builder, recovered, source};
use dalsegno_tests::{Finished, Sandbox};
use rustix::process::Signal;

/// Rank 0 is killed in one run, and the agent in another. Both must print what an undisturbed one does.
fn disturbed(way: &str) -> [Finished; 2] {
    let program = Builder::Dalsegno.build(&source("faults/mapped.c")).with(way);
    let sandbox = || {
        let sandbox = Sandbox::new().with_file("input", "7 or so.");
        std::fs::File::open(sandbox.path("input")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        sandbox
    };
    let hurried = sandbox().with_file("late", "").with_file("go", "");
    let expected = program.start_in(hurried, "run -n 2 --snapshots off").finish().succeeded().stdout;
    [true, false].map(|kills_rank| {
        let run = program.start_in(sandbox(), "run -n 2 --job-dir job --checkpoint-every 100ms");
        run.await_flag("late");
        match kills_rank {
            true => run.signal_rank(0, Signal::KILL),
            false => run.kill_agent(),
        }
        let run = run.go_on().succeeded();
        assert!(run.stdout == expected && run.restarts()[0] + run.rollbacks() > 0, "{way}: {}", run.stdout);
        run
    })
}

fn stayed_near(run: &Finished) -> bool {
    run.rollbacks() <= 1 && !run.stderr.contains("the beginning")
}

#[test]
fn memory_that_another_rank_changes_is_never_copied() {
    for way in ["semaphore", "nameless-table"] {
        assert!(disturbed(way).iter().all(|run| run.stderr.contains("shared with other processes")), "{way}");
    }
    let [killed, gone_back] = disturbed("table");
    assert!(killed.stderr.contains("which may be written meanwhile") && gone_back.rollbacks() == 1);
}

#[test]
fn a_semaphore_of_its_own_and_signals_come_back_once() {
    for way in ["own-semaphore", "pending", "alarm"] {
        let [killed, gone_back] = disturbed(way);
        assert!(killed.rollbacks() == 0 && stayed_near(&killed) && stayed_near(&gone_back), "{way}");
    }
}

#[test]
fn a_line_holds_though_the_rank_cannot_be_replayed_from_it() {
    for way in ["writable", "removed", "replaced", "thread"] {
        assert!(disturbed(way).iter().all(stayed_near), "{way}");
    }
}

#[test]
fn a_limit_on_the_size_of_files_only_refuses_the_snapshot() {
    let program = Builder::Dalsegno.build(&source("faults/mapped.c")).with("limited");
    let run = program.start_in(Sandbox::new().with_file("go", ""), "run -n 2 --checkpoint-every 100ms");
    assert_eq!(run.finish().failed(0, "File too large").restarts(), [0, 0]);
}

#[test]
fn code_that_was_compiled_loaded_and_removed_does_not_take_the_whole_job_back() {
    let run = Builder::Dalsegno.build(&source("faults/compiles.c")).under("run -n 2 --checkpoint-every 1h");
    assert_eq!(recovered(run, 1).sorted_lines(), ["0: 40", "1: 41"]);
}
