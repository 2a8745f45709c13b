//! Recovery lines of snapshots, and the whole job's going back to one.

use dalsegno_tests::mpi::{Builder, Program, recovered, source};
use dalsegno_tests::{Sandbox, Started, TRANSPORTS, await_that};
use rustix::process::{Signal, kill_process};

use crate::{assert_same, await_clean_line_beyond, paused, process_of, ring};

const CALLS: [&str; 7] = ["receive", "probe", "any", "collective", "background", "synchronous", "finalize"];

fn blocked(call: &str) -> Program {
    Builder::Dalsegno.build(&source("faults/blocked.c")).with(call)
}

/// Returns once a line has a snapshot that rank 1 has taken in its call, and rank 0's log is trimmed.
fn blocked_at_a_line(call: &str, sandbox: Sandbox) -> Started {
    let run =
        blocked(call).start_in(sandbox, "run -n 2 --job-dir job --checkpoint-every 100ms --log-memory 4MiB");
    run.await_flag("blocked");
    // Rank 0 sends to itself from here on, so this line is begun well after that.
    let now = run.sandbox.newest_line().map_or(0, |line| line.progress());
    await_clean_line_beyond(&run, now.max(400) + 200);
    run
}

#[test]
fn hard_schedule_17_a_rank_is_blocked_in_a_call_when_a_line_is_due() {
    for call in CALLS {
        let expected =
            blocked(call).start_in(Sandbox::new().with_file("go", ""), "run -n 2").finish().succeeded();
        let run = blocked_at_a_line(call, Sandbox::new().with_file("die-after", ""));
        run.signal_rank(1, Signal::KILL);
        run.await_words("restarted from its snapshot");
        let run = recovered(run.go_on(), if call == "finalize" { 1 } else { 2 });
        assert!(run.by_rank("replayed_messages")[1] < 5, "{call}");
        assert_eq!(run.stdout, expected.stdout, "{call}");

        let sandbox = blocked_at_a_line(call, Sandbox::new()).kill_launcher().with_file("go", "");
        let resumed = sandbox.start("resume job").finish().failed(0, "resuming from recovery line");
        assert_eq!(resumed.stdout, expected.stdout, "{call}");
    }
}

#[test]
fn every_round_is_a_clean_line_though_the_ranks_never_stand_still() {
    for transport in TRANSPORTS {
        let words = format!("run -n 3 --job-dir job --transport {transport} --checkpoint-every 300ms -v");
        let run = ring("1000000 1 -").start_in(Sandbox::new(), &words);
        await_that("five lines are sealed", || {
            run.sandbox.newest_line().is_some_and(|line| line.number >= 5)
        });
        let trace = run.kill_launcher().read("stderr");
        assert!(trace.matches("clean=true").count() >= 4 && !trace.contains("clean=false"), "{trace}");
    }
}

#[test]
fn the_first_line_is_from_the_start_of_mpi() {
    let run = ring("1000000 1 socket").start_in(paused(), "run -n 2 --job-dir job");
    run.await_line("job");
    let line = run.sandbox.newest_line().unwrap();
    assert!(line.number == 1 && line.clean && line.has_snapshots() && line.progress() == 0);
    run.kill_launcher();
}

#[test]
fn after_the_agents_death_the_job_goes_on_from_its_line_with_its_files() {
    let program = ring("1000 32 belongings");
    let run = program.start_in(paused(), "run -n 2 --job-dir job --checkpoint-every 100ms");
    await_clean_line_beyond(&run, 200);
    run.kill_agent();
    run.sandbox.raise("hurry");
    let run = run.finish().failed(0, "the whole job goes back to recovery line");
    assert_same(&run, &program.under("run -n 2").succeeded());
}

/// Its first life gets furthest, so only its lines show that it gets on.
#[test]
fn hard_schedule_22_a_rank_that_never_repeats_itself_dies_again_and_again() {
    let program = ring("3000 1 fickle");
    let run = program.start_in(paused(), "run -n 2 --job-dir job --checkpoint-every 400ms --max-restarts 2");
    let mut line = 0;
    for deaths in 1..=5 {
        await_clean_line_beyond(&run, line);
        line = run.sandbox.newest_line().unwrap().progress();
        let steps = run.sandbox.read("steps-1").len();
        await_that("it has sent more", || run.sandbox.read("steps-1").len() > steps + 2);
        kill_process(process_of(&run, &program, 1).unwrap(), Signal::KILL).unwrap();
        await_that("the job goes back", || {
            run.sandbox.read("stderr").matches("goes back to recovery line").count() == deaths
        });
    }
    run.sandbox.raise("hurry");
    let run = run.finish().succeeded();
    assert_eq!(run.rollbacks(), 5);
    assert_same(&run, &ring("3000 1 -").under("run -n 2"));
}

#[test]
fn hard_schedule_22_it_stops_if_it_gets_no_further() {
    let kills = ["1:50"; 8].join(" ");
    let run = ring(&format!("100 1 fickle {kills}")).under("run -n 2 --max-restarts 2");
    assert!(run.code != Some(0) && run.stderr.contains("without"), "{}", run.stderr);
    assert!(!run.sandbox.path("killed-7").exists());
}

#[test]
fn open_files_whose_names_have_changed_are_the_same_after_the_job_goes_back() {
    for (way, joins_lines) in [("renamed", true), ("twice", true), ("shared", false), ("linked", false)] {
        let program = Builder::Dalsegno.build(&source("faults/open_files.c")).with(way);
        let run = program.start_in(Sandbox::new(), "run -n 2 --job-dir job --checkpoint-every 100ms");
        if joins_lines {
            await_clean_line_beyond(&run, 50);
        } else {
            run.await_words("which has lost that name");
            await_that("more rounds have passed", || run.sandbox.read("steps").len() > 600);
        }
        run.kill_agent();
        run.await_words("the agent has ended");
        run.sandbox.raise("hurry");
        let run = run.finish().succeeded();
        assert!(run.stdout.contains("done") && run.rollbacks() == 1, "{way}");
        assert!(!joins_lines || run.stderr.contains("goes back to recovery line"), "{way}");
    }
}
