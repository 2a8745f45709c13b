//! Ranks without checkpoint calls, which are woken from forked copies. `SOAK=1` runs the long form.

use dalsegno_tests::mpi::{Builder, Program, recovered, source};
use dalsegno_tests::running::about;
use dalsegno_tests::{Finished, Sandbox, Started, TRANSPORTS, await_that, seeds};
use rustix::process::{Pid, Signal, kill_process};

/// A fifth of what 600 steps of 128 KiB send.
const SMALL_LOG: &str = "--log-memory 8MiB --log-disk 8MiB";

fn ring(words: &str) -> Program {
    Builder::Dalsegno.build(&source("faults/snapshots.c")).with_words(words)
}

fn wrapped(program: &Program, words: &str) -> (Sandbox, Program) {
    let sandbox = Sandbox::new().with_file("wrapper", "echo before\n\"$@\"\necho after $?");
    (sandbox, Program::new("sh").with("wrapper").with(program.path()).with_words(words))
}

#[track_caller]
fn assert_same(run: &Finished, expected: &Finished) {
    assert!(run.sorted_lines() == expected.sorted_lines(), "the output differs");
    for file in ["plain-0", "plain-1", "appended-0", "appended-1"] {
        assert!(run.sandbox.read(file) == expected.sandbox.read(file), "{file} differs");
    }
}

#[test]
fn a_late_kill_repeats_few_steps_of_a_run_far_longer_than_the_log() {
    let soak = std::env::var_os("SOAK").is_some();
    let (steps, kib, budgets) =
        if soak { (3000, 1024, "--log-memory 256MiB --log-disk 256MiB") } else { (600, 128, SMALL_LOG) };
    for transport in TRANSPORTS {
        let run = |kills: &str| {
            ring(&format!("{steps} {kib} - {kills}"))
                .under(&format!("run -n 2 --transport {transport} {budgets}"))
        };
        let (expected, killed) = (recovered(run(""), 0), recovered(run(&format!("1:{}", steps * 9 / 10)), 1));
        assert_same(&killed, &expected);
        let repeated = killed.sandbox.read("steps-1").len() - steps;
        println!("{repeated} steps repeated, {:?} bytes to disk", killed.by_rank("disk_bytes"));
        assert!(repeated < steps / 6, "{repeated} steps were repeated");
        assert!(killed.json("report.json")["deaths"][0]["from_snapshot"].is_u64());
        assert!(killed.by_rank("peak_snapshot_bytes")[1] > 0);
        assert_eq!(killed.sandbox.processes_named("dalsegno-snap"), []);
    }
}

#[test]
fn one_rank_is_killed_twenty_times_also_twice_at_one_step_and_with_its_neighbour() {
    let kills: Vec<_> = (1..=18).map(|kill| format!("1:{}", kill * 31)).collect();
    for transport in TRANSPORTS {
        let run = |kills: &str| {
            ring(&format!("600 128 - {kills}"))
                .under(&format!("run -n 3 --transport {transport} {SMALL_LOG}"))
        };
        let killed = recovered(run(&format!("{} 1:310 1:311 2:372", kills.join(" "))), 21);
        assert_eq!(killed.restarts(), [0, 20, 1]);
        assert_same(&killed, &run("").succeeded());
    }
}

#[test]
fn drills_land_inside_transfers_and_replays() {
    for (transport, seed) in TRANSPORTS
        .into_iter()
        .flat_map(|transport| seeds("DRILL_SEEDS", 1..=2).map(move |seed| (transport, seed)))
    {
        let words = format!(
            "drill -n 3 --kills 8 --seed {seed} --transport {transport} --fragment-size 32KiB --eager-limit 8KiB {SMALL_LOG}"
        );
        assert!(recovered(ring("400 128 -").under(&words), 8).stderr.contains("from its snapshot"));
    }
}

#[test]
fn a_wrapper_sees_neither_the_death_nor_the_snapshots() {
    let run = |kills: &str| {
        let (sandbox, program) = wrapped(&ring(""), &format!("600 128 - {kills}"));
        program.start_in(sandbox, &format!("run -n 2 {SMALL_LOG}")).finish()
    };
    let killed = recovered(run("0:300 0:500 1:550"), 3);
    assert_eq!(killed.stdout.matches("after 0\n").count(), 2);
    assert_same(&killed, &run("").succeeded());
}

#[test]
fn a_killed_stub_is_replaced_and_the_rank_still_goes_on_from_its_snapshot() {
    let (sandbox, program) = wrapped(&ring(""), "600 128 held");
    let job = program.start_in(sandbox, &format!("run -n 2 {SMALL_LOG}"));
    job.await_flag("held-0");
    kill_process(job.sandbox.processes_named("dalsegno-stub")[0], Signal::KILL).unwrap();
    std::fs::write(job.sandbox.path("go"), "").unwrap();
    let killed = recovered(job.finish(), 1).failed(0, "from its snapshot");
    let (sandbox, program) = wrapped(&ring(""), "600 128 -");
    assert_same(&killed, &program.start_in(sandbox, "run -n 2").finish().succeeded());
}

/// A job of one rank that is held half-way: its rank, and its two snapshots, the older first.
fn held_with_two_snapshots() -> (Started, Pid, Vec<Pid>) {
    let job = ring("600 128 held").start_in(Sandbox::new(), &format!("run -n 1 {SMALL_LOG}"));
    job.await_flag("held-0");
    let name: String = ring("").path().file_name().unwrap().to_string_lossy().chars().take(15).collect();
    let (mut ranks, mut snapshots) = (Vec::new(), Vec::new());
    // A new snapshot has the rank's name at first, and the one that it replaces lives until it is asleep.
    await_that("two snapshots are left", || {
        (ranks, snapshots) =
            (job.sandbox.processes_named(&name), job.sandbox.processes_named("dalsegno-snap"));
        ranks.len() == 1 && snapshots.len() == 2
    });
    // Process ids grow from the rank's on, and may wrap round.
    snapshots.sort_by_key(|snapshot| snapshot.as_raw_pid().wrapping_sub(ranks[0].as_raw_pid()) as u32);
    (job, ranks[0], snapshots)
}

#[test]
fn the_kernel_would_kill_the_rank_before_its_snapshots() {
    let (job, rank, snapshots) = held_with_two_snapshots();
    let score = |process| about(process, "oom_score_adj").trim().parse::<i32>().unwrap();
    await_that("the snapshots score less", || {
        snapshots.iter().all(|&snapshot| score(snapshot) < score(rank))
    });
    job.go_on().succeeded();
}

#[test]
fn with_the_newer_snapshot_gone_the_older_is_woken() {
    let (job, rank, snapshots) = held_with_two_snapshots();
    [snapshots[1], rank].into_iter().for_each(|process| kill_process(process, Signal::KILL).unwrap());
    let killed = recovered(job.go_on(), 1).failed(0, "goes further back than its snapshot");
    assert!(killed.json("report.json")["deaths"][0]["from_snapshot"].is_u64());
    assert_same(&killed, &ring("600 128 -").under("run -n 1"));
}

#[test]
fn with_its_snapshots_gone_too_the_whole_job_goes_back() {
    let (job, rank, snapshots) = held_with_two_snapshots();
    snapshots.into_iter().chain([rank]).for_each(|process| kill_process(process, Signal::KILL).unwrap());
    await_that("the job has gone back", || job.sandbox.read("stderr").contains("goes back to the beginning"));
    std::fs::write(job.sandbox.path("go"), "").unwrap();
    let run = job.finish().failed(0, "no snapshot left");
    assert_eq!(run.json("report.json")["whole_job_rollbacks"], 1);
    assert!(!run.stderr.contains("fatal error"), "the rank was hung up on before it was ended");
    assert_eq!(run.stdout, ring("600 128 -").under("run -n 1").stdout);
}

#[test]
fn a_refusal_is_explained_once_and_the_rank_restarts_from_the_beginning() {
    let expected = ring("200 128 -").under("run -n 2").succeeded();
    let cases = [
        ("thread", "", "OPENBLAS_NUM_THREADS=1"),
        ("mapping", "", "a writable shared mapping"),
        ("socket", "", "a socket of its own"),
        ("pipe", "", "a pipe to another process"),
        ("unread", "", "unread bytes in a pipe"),
        ("-", "--snapshot-memory 4KiB", "cannot afford"),
    ];
    for (feature, options, words) in cases {
        let run = recovered(
            ring(&format!("200 128 {feature} 1:190")).under(&format!("run -n 2 --log-memory 4MiB {options}")),
            1,
        );
        assert_eq!((run.stderr.matches(words).count(), run.by_rank("snapshots")), (1, vec![0, 0]));
        assert!(run.by_rank("disk_bytes")[0] > 0);
        assert_same(&run, &expected);
    }
}

#[test]
fn a_rank_with_a_child_gets_no_snapshot() {
    let run = ring("200 128 child").under("run -n 2 --log-memory 4MiB").succeeded();
    assert_eq!(
        (run.stderr.matches("it has child processes").count(), run.by_rank("snapshots")),
        (1, vec![0, 0])
    );
}

fn appender(kills: &str) -> Program {
    Builder::Dalsegno.build(&source("faults/appends.c")).with_words(kills)
}

#[test]
fn files_that_are_opened_for_each_line_or_sought_to_their_end_get_each_line_once() {
    let expected = appender("").under("run -n 2").succeeded();
    for options in ["", "--checkpoint-every 1ms", "--snapshot-memory 4KiB"] {
        let killed = recovered(appender("10 10 35 55").under(&format!("run -n 2 {options}")), 4);
        for file in ["every-1", "sought-1", "late-1", "adopted-1", "placed-1", "frames-1", "turns", "early"] {
            assert_eq!(killed.sandbox.read(file), expected.sandbox.read(file), "{file}");
        }
    }
}

#[test]
fn they_get_each_line_once_too_when_the_whole_job_goes_back() {
    let expected = appender("").under("run -n 2").succeeded();
    let run = appender("10+agent").under("run -n 2").failed(0, "the whole job goes back");
    for file in ["every-1", "sought-1", "late-1", "adopted-1", "placed-1", "frames-1", "turns", "early"] {
        assert_eq!(run.sandbox.read(file), expected.sandbox.read(file), "{file}");
    }
}
