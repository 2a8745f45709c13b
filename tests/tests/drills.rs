//! `dalsegno drill`, and recovery under its kills. `DRILL_SEEDS=FIRST-LAST` chooses the seeds.

use std::ops::RangeInclusive;
use std::time::Duration;

use dalsegno_examples::mix;
use dalsegno_tests::{Finished, Sandbox, TRANSPORTS, await_that, dalsegno};
use rustix::process::{Signal, kill_process};

fn seeds() -> RangeInclusive<u64> {
    dalsegno_tests::seeds("DRILL_SEEDS", 1..=3)
}

/// Drills with every seed on every transport. The ranks' own count of their starts must agree.
fn drill(kills: u64, options: &str, scenario: &str) {
    for (seed, transport) in seeds().flat_map(|seed| TRANSPORTS.map(|transport| (seed, transport))) {
        let words = format!(
            "drill -n 4 --kills {kills} --seed {seed} --transport {transport} {options} SCENARIO {scenario}"
        );
        let run = dalsegno(&words).failed(0, "drill passed");
        assert_eq!(run.restarts().iter().sum::<u64>(), kills);
        for (rank, restarts) in run.restarts().into_iter().enumerate() {
            let announced = run.stderr.matches(&format!("rank {rank} was killed")).count();
            // One start undisturbed, one with kills, and one for each of this rank's own deaths.
            assert_eq!((run.sandbox.processes(rank).len(), restarts), (2 + announced, announced as u64));
        }
        assert_eq!(run.job_folders().len(), 0);
    }
}

fn kills(run: &Finished) -> Vec<&str> {
    let mut kills: Vec<_> = run.stderr.lines().filter(|line| line.contains("was killed")).collect();
    kills.sort_unstable();
    kills
}

#[test]
fn the_heat_simulation_survives_and_only_the_victims_restart() {
    drill(3, "", "heat");
}

#[test]
fn the_task_farm_survives_and_only_the_victims_restart() {
    drill(3, "", "farm");
}

#[test]
fn every_kind_of_determinant_is_replayed() {
    drill(8, "--checkpoint-every 20ms", "choices");
    drill(8, "--log-memory 256KiB --early-completion off", "choices");
}

#[test]
fn collectives_and_communicators_survive() {
    drill(5, "", "collectives");
}

#[test]
fn recovery_works_in_every_logging_mode() {
    for options in ["--log direct", "--pipeline off", "--log-memory 1MiB", "--log direct --log-memory 1MiB"] {
        drill(4, options, "heat --steps 96 --width 4096");
    }
}

#[test]
fn a_seed_repeats_and_kills_inside_a_transfer() {
    let [first, again, other] =
        [7, 7, 8].map(|seed| dalsegno(&format!("drill -n 4 --kills 3 --seed {seed}")).succeeded());
    assert_eq!((kills(&first).len(), kills(&first)), (3, kills(&again)));
    assert_ne!(kills(&first), kills(&other));
    assert!(first.stderr.contains("(inside a transfer)") && first.stderr.contains("replayed"));
}

#[test]
fn a_drill_fails_when_the_outputs_differ_and_shows_the_line() {
    dalsegno("drill -n 2 --seed 1 SCENARIO prints-pid").failed(0, "rank 0, line 2: process [");
    let run = dalsegno("drill -n 2 --seed 1 --compare . SCENARIO prints-pid")
        .failed(1, "the outputs of rank 0 differ at line 2");
    assert!(
        run.stderr
            .contains(&format!("undisturbed: process {}", run.sandbox.processes(0)[0].as_raw_nonzero()))
    );
    dalsegno("drill -n 2 --seed 1 --compare ^steady SCENARIO prints-pid").failed(0, "identical (2 lines)");
    dalsegno("drill -n 2 --seed 1 --compare ^absent SCENARIO prints-pid").failed(1, "nothing was compared");
}

#[test]
fn a_drill_fails_when_no_kill_can_land_or_something_else_kills() {
    dalsegno("drill -n 2 true").failed(1, "no kill can land");
    let script = "[ -e flags/once ] && mkdir flags/twice && kill -9 $$; touch flags/once; exec \"$@\"";
    let sandbox = Sandbox::new().with_file("flags/wrapper", script);
    let run = sandbox.start("drill -n 1 --unrecorded flags sh flags/wrapper SCENARIO sizes");
    run.finish().failed(1, "rank 0 died of signal 9, which was no kill of the drill's");
}

#[test]
fn the_benchmarks_ping_pong_survives_a_kill() {
    for transport in TRANSPORTS {
        let words = format!(
            "drill -n 2 --kills 2 --seed 3 --transport {transport} --compare ^checked DALSEGNO builtin ping-pong"
        );
        let run =
            Sandbox::new().with_input("1048576 200\n8 1000\n4194304 20\n").start(&words).finish().succeeded();
        assert!(run.stdout.contains("checked 4194304 bytes after 2440 hops"));
        assert_eq!(run.restarts().iter().sum::<u64>(), 2);
        assert!(run.by_rank("checkpoints").iter().all(|&count| count >= 8));
    }
}

#[test]
fn a_kill_from_outside_is_survived_also_behind_a_wrapper() {
    const HEAT: &str = "SCENARIO heat --steps 800 --history history";
    let undisturbed = dalsegno(&format!("run -n 3 {HEAT}")).succeeded();
    for wrapper in ["", "sh wrapper"] {
        let run = Sandbox::new()
            .with_file("wrapper", "\"$@\"\nexit $?")
            .start(&format!("run -n 3 {wrapper} {HEAT}"));
        await_that("the job is under way", || run.sandbox.read("history").contains("step    80"));
        kill_process(run.sandbox.processes(0)[0], Signal::KILL).unwrap();
        let run = run.finish().succeeded();
        assert_eq!((run.restarts(), run.sorted_lines()), (vec![1, 0, 0], undisturbed.sorted_lines()));
        assert_eq!(run.sandbox.read("history"), undisturbed.sandbox.read("history"));
    }
}

#[test]
fn a_kill_behind_a_wrapper_is_survived_even_before_the_rank_joins() {
    let script = "[ -e once ] || { touch once; sh -c 'kill -9 $$'; exit $?; }\n\"$@\"";
    let run = Sandbox::new().with_file("wrapper", script).start("run -n 1 sh wrapper SCENARIO sizes");
    assert_eq!(run.finish().succeeded().restarts(), [1]);
}

/// A drill kills only at milestones. These kills land on any instruction.
#[test]
fn kills_at_random_moments_are_survived() {
    const KILLS_PER_SEED: u64 = 10;
    let settings =
        ["--transport shm", "--transport tcp", "--log direct", "--transport tcp --log-memory 512KiB"];
    for options in settings {
        let run =
            Sandbox::new().start(&format!("run -n 4 --max-restarts 1000 {options} SCENARIO runs-until-told"));
        let mut kills = vec![0; 4];
        for draw in seeds().flat_map(|seed| (0..KILLS_PER_SEED).map(move |kill| mix(seed << 32 | kill))) {
            let victim = (draw % 3) as usize;
            await_that("the victim is running", || {
                run.sandbox.processes(victim).len() as u64 > kills[victim]
            });
            std::thread::sleep(Duration::from_micros((draw >> 8) % 15_000));
            kill_process(run.sandbox.processes(victim)[kills[victim] as usize], Signal::KILL).unwrap();
            kills[victim] += 1;
        }
        std::fs::write(run.sandbox.path("stop"), "").unwrap();
        assert_eq!(run.finish().succeeded().restarts(), kills);
    }
}
