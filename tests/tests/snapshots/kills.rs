//! One rank goes on from its snapshot, and the others do not notice.

use std::time::Duration;

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{Builder, Program, recovered, source, system_library};
use dalsegno_tests::running::{flip_a_bit, is_alive};
use dalsegno_tests::{Finished, Sandbox, Started, TRANSPORTS, await_that, dalsegno, seeds};
use rustix::process::{Signal, kill_process};

use crate::{SMALL_LOG, assert_same, paused, process_of, ring, threaded};

fn first_came_from(run: &Finished) -> Option<u64> {
    run.json("report.json")["deaths"][0]["from_snapshot"].as_u64()
}

#[test]
fn a_threaded_program_sends_forty_times_its_budgets_and_repeats_few_steps_after_a_late_kill() {
    let soak = std::env::var_os("SOAK").is_some();
    let (steps, kib, budget) = if soak { (10_240, 1024, 128) } else { (640, 512, 4) };
    for transport in TRANSPORTS {
        let words =
            format!("run -n 2 --transport {transport} --log-memory {budget}MiB --log-disk {budget}MiB");
        let run = |kills: &str| {
            let sandbox = Sandbox::new().with_variable("OMP_WAIT_POLICY", "passive");
            threaded(&format!("{steps} {kib} {kills}")).start_in(sandbox, &words).finish()
        };
        let (expected, killed) = (recovered(run(""), 0), recovered(run(&format!("1:{}", steps * 9 / 10)), 1));
        assert_same(&killed, &expected);
        let repeated = killed.sandbox.read("steps-1").len() - steps;
        println!("{repeated} steps repeated, {:?} bytes to disk", killed.by_rank("disk_bytes"));
        assert!(repeated < steps / 5, "{repeated} steps were repeated");
        assert!(killed.by_rank("logged_bytes")[0] >= 40 * ((2 * budget) << 20));
        assert!(first_came_from(&killed).is_some() && killed.by_rank("peak_snapshot_bytes")[1] > 0);
        assert!(killed.json("report.json")["ranks"][1]["snapshot_seconds"].as_f64() > Some(0.0));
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

/// Snapshots follow each other closely, and every other kill is aimed at a process that has just been started.
#[test]
fn kills_at_random_moments_land_in_snapshots_and_restores_too() {
    const KILLS: u64 = 10;
    let program = threaded("500 64");
    let expected = program.under("run -n 3").succeeded();
    for seed in seeds("DRILL_SEEDS", 1..=2) {
        let (transport, log) = (TRANSPORTS[seed as usize % 2], ["buffered", "direct"][seed as usize / 2 % 2]);
        let words = format!(
            "run -n 3 --transport {transport} --log {log} --checkpoint-every 20ms --max-restarts {KILLS}"
        );
        let run = program.start_in(paused().with_variable("OMP_WAIT_POLICY", "passive"), &words);
        for (kill, draw) in (0..KILLS).map(|kill| (kill, mix((seed << 32) | (kill / 2)))) {
            let mut process = None;
            await_that("the rank has a process", || {
                process = process_of(&run, &program, draw % 3);
                process.is_some()
            });
            std::thread::sleep(Duration::from_micros(
                (draw >> 32) % if kill % 2 == 0 { 100_000 } else { 4000 },
            ));
            kill_process(process.unwrap(), Signal::KILL).unwrap();
            await_that("the rank has died", || !process.is_some_and(is_alive));
        }
        run.sandbox.raise("hurry");
        assert_same(&recovered(run.finish(), KILLS), &expected);
    }
}

#[test]
fn hard_schedule_18_a_rank_dies_while_its_image_is_written() {
    let expected = ring("300 128 -").under("run -n 2").succeeded();
    for moment in ["_DALSEGNO_DIE_BEFORE", "_DALSEGNO_DIE_AFTER"] {
        for (number, from) in [(1, None), (4, Some(3))] {
            let sandbox = Sandbox::new().with_variable(moment, &format!("1:snapshot:{number}"));
            let killed =
                recovered(ring("300 128 -").start_in(sandbox, &format!("run -n 2 {SMALL_LOG}")).finish(), 1);
            assert_eq!(first_came_from(&killed), from);
            assert_same(&killed, &expected);
        }
    }
}

/// Kills the one rank of a job once so many of its two snapshots, from the newer on, have a flipped bit.
fn killed_with_damaged_snapshots(count: usize) -> Started {
    let sandbox = paused().with_variable("_DALSEGNO_DIE_BEFORE", "0:snapshot:8:stop");
    let run = ring("600 128 -").start_in(sandbox, &format!("run -n 1 --job-dir job {SMALL_LOG}"));
    run.await_words("is stopped by a signal");
    (0..count).for_each(|age| flip_a_bit(&run.sandbox.path(format!("job/rank-0/snapshot-{}", 6 - age))));
    run.sandbox.raise("hurry");
    kill_process(process_of(&run, &ring(""), 0).unwrap(), Signal::KILL).unwrap();
    run
}

#[test]
fn hard_schedule_18_an_image_has_a_flipped_bit() {
    let expected = ring("600 128 -").under("run -n 1");
    let killed = recovered(killed_with_damaged_snapshots(1).finish(), 1).failed(0, "snapshot-6 is damaged");
    assert_eq!(first_came_from(&killed), Some(6));
    assert_same(&killed, &expected);

    let killed = killed_with_damaged_snapshots(2).finish().failed(0, "no snapshot left that is whole");
    assert_eq!(killed.rollbacks(), 1);
    assert_same(&killed, &expected);
}

#[test]
fn hard_schedule_20_a_restored_rank_is_restored_again_while_threads_come_and_go() {
    let run = |kills: &str| {
        let sandbox = Sandbox::new().with_variable("OMP_WAIT_POLICY", "passive");
        threaded(&format!("600 128 {kills}")).start_in(sandbox, &format!("run -n 2 {SMALL_LOG}")).finish()
    };
    let kills: Vec<_> = (1..=10).map(|kill| format!("1:{}", kill * 55)).collect();
    let killed = recovered(run(&kills.join(" ")), 10);
    let from = |death: &serde_json::Value| death["from_snapshot"].as_u64().unwrap();
    let snapshots: Vec<_> =
        killed.json("report.json")["deaths"].as_array().unwrap().iter().map(from).collect();
    assert!(snapshots.is_sorted_by(|earlier, later| earlier < later), "{snapshots:?}");
    assert_same(&killed, &run("").succeeded());
}

#[test]
fn threads_that_sleep_for_longer_than_the_interval_wake_in_the_end() {
    let sandbox = Sandbox::new().with_variable("LONG_NAPS", "1");
    let run = threaded("5 1").start_in(sandbox, "run -n 1 --checkpoint-every 10ms").finish().succeeded();
    assert!(run.by_rank("snapshots")[0] > 3);
}

#[test]
fn the_threads_of_llvms_openmp_come_back() {
    // It has the entry points of GCC's.
    let library = system_library("libomp.so.5");
    let run = |kills: &str| {
        let sandbox = Sandbox::new().with_variable("LD_PRELOAD", library.to_str().unwrap());
        let sandbox = sandbox.with_variable("KMP_VERSION", "1").with_variable("OMP_WAIT_POLICY", "passive");
        threaded(&format!("600 128 {kills}")).start_in(sandbox, &format!("run -n 2 {SMALL_LOG}")).finish()
    };
    let killed = recovered(run("1:300 1:580"), 2).failed(0, "LLVM OMP");
    assert!(first_came_from(&killed) > Some(1));
    assert_same(&killed, &run("").succeeded());
}

#[test]
fn rusts_threads_come_back() {
    let run = recovered(dalsegno(&format!("run -n 2 {SMALL_LOG} --snapshots on SCENARIO workers")), 2);
    assert!(first_came_from(&run) > Some(1));
}

#[test]
fn pipes_mappings_and_the_rest_of_a_process_come_back() {
    for options in ["", "--snapshot-memory 4KiB"] {
        let run = |kills: &str| {
            ring(&format!("300 128 belongings {kills}")).under(&format!("run -n 2 {SMALL_LOG} {options}"))
        };
        let killed = recovered(run("1:100 1:250"), 2);
        assert!(first_came_from(&killed) > Some(1) && killed.sandbox.read("folder-1/file") == "child\n");
        assert_eq!(killed.by_rank("peak_snapshot_bytes")[1] == 0, !options.is_empty());
        assert_same(&killed, &run("").succeeded());
    }
}

#[test]
fn robust_and_inheriting_mutexes_and_high_descriptors_come_back() {
    let program = Builder::Dalsegno.build(&source("faults/comes_back.c"));
    for case in ["robust", "inheriting", "high_descriptors"] {
        let run = recovered(program.clone().with(case).under("run -n 1 --checkpoint-every 10ms"), 1);
        assert!(first_came_from(&run) > Some(1), "{case}");
        assert_eq!(run.stdout, format!("0: {case} passed\n"));
    }
}

#[test]
fn a_wrapper_sees_neither_the_death_nor_the_snapshots() {
    let shell = ("sh", "echo before\n\"$@\"\necho after $?");
    let python = (
        "python3",
        "import subprocess, sys\nprint('before', flush=True)\nprint('after', subprocess.call(sys.argv[1:]))",
    );
    for (interpreter, script) in [shell, python] {
        let run = |kills: &str| {
            let program = Program::new(interpreter).with("wrapper").with(ring("").path());
            let sandbox = Sandbox::new().with_file("wrapper", script);
            program
                .with_words(&format!("600 128 - {kills}"))
                .start_in(sandbox, &format!("run -n 2 {SMALL_LOG}"))
                .finish()
        };
        let killed = recovered(run("0:300 0:500 1:550"), 3);
        assert!(first_came_from(&killed) > Some(1) && killed.stdout.matches("after 0\n").count() == 2);
        assert_same(&killed, &run("").succeeded());
    }
}

#[test]
fn what_an_image_cannot_hold_is_named_once_and_the_rank_goes_on_from_before_it() {
    let expected = ring("200 128 -").under("run -n 2").succeeded();
    for (feature, words) in
        [("socket", "a socket of its own"), ("event", "[eventfd] open"), ("shared", "memfd:own")]
    {
        let run = recovered(ring(&format!("200 128 {feature} 1:190")).under("run -n 2 --log-memory 4MiB"), 1);
        assert_eq!((run.stderr.matches(words).count(), run.by_rank("snapshots")), (1, vec![1, 1]));
        assert!(run.by_rank("disk_bytes")[0] > 0 && first_came_from(&run) == Some(1));
        assert_same(&run, &expected);
    }
    let run = ring("200 128 child").under("run -n 2 --log-memory 4MiB").succeeded();
    assert_eq!(
        (run.stderr.matches("it has child processes").count(), run.by_rank("snapshots")),
        (1, vec![1, 1])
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
