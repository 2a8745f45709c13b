//! Clocks are replayed at the C library.

use dalsegno_tests::mpi::{Program, recovered};
use dalsegno_tests::{Finished, TRANSPORTS};

use crate::case;

fn survives(options: &str, name: &str, restarts: u64) -> [Finished; 2] {
    TRANSPORTS.map(|transport| {
        let run = case("clocks.c", name).under(&format!("run -n 2 --transport {transport} {options}"));
        assert_eq!(run.restarts(), [0, restarts]);
        recovered(run, restarts)
    })
}

#[test]
fn a_program_may_branch_on_and_send_every_clock() {
    survives("", "branches_on_and_sends_times", 3);
    survives("", "works_for_a_time", 1);
}

#[test]
fn output_that_shows_a_clock_standing_still_is_repeated() {
    for run in survives("", "prints_until_the_clock_moves", 1) {
        let items = run.stdout.matches("item").count();
        for word in ["total", "still"] {
            assert!(run.stdout.contains(&format!("{word} {items}\n")), "{}", run.stdout);
        }
    }
}

#[test]
fn without_the_shim_such_a_program_diverges() {
    let program = case("clocks.c", "reads_in_start_up");
    let bare = Program::new("env").with_words("-u LD_PRELOAD").with(program.path()).with("reads_in_start_up");
    let run = bare.under("run -n 2 --on-divergence stop").failed(125, "departed from its history");
    assert_eq!(run.restarts(), [0, 1]);
}

#[test]
fn a_loop_of_tests_and_clock_reads_does_not_flood_the_log() {
    for run in survives("--keep-all", "polls_with_a_time_limit", 1) {
        let catalog = std::fs::read_dir(run.job_folders()[0].join("catalog")).unwrap();
        let stored: u64 = catalog.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(stored < 2_000_000, "{stored} bytes for 2,000,000 readings");
    }
}

#[test]
fn a_reading_in_start_up_is_replayed_after_trimming() {
    for run in survives("--log-memory 1MiB", "reads_in_start_up", 1) {
        assert!(run.by_rank("peak_log_bytes")[0] < run.by_rank("logged_bytes")[0] / 2);
    }
}

#[test]
fn a_reading_before_mpi_init_is_replayed_but_not_to_the_wrapper() {
    survives("", "reads_before_joining", 2);
    let program = case("clocks.c", "reads_before_joining");
    let script = "date +%s%N >>dates/$DALSEGNO_RANK; \"$0\" reads_before_joining; exit $?";
    let wrapped = Program::new("sh").with("-c").with(script).with(program.path());
    let sandbox = dalsegno_tests::Sandbox::new().with_file("dates/1", "");
    let run = recovered(wrapped.start_in(sandbox, "run -n 2 --unrecorded dates").finish(), 2);
    let dates: Vec<u64> = run.sandbox.read("dates/1").lines().map(|line| line.parse().unwrap()).collect();
    assert!(dates.len() == 3 && dates.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn no_clock_runs_backwards_after_a_restart() {
    survives("", "never_runs_backwards", 1);
}

#[test]
fn threads_children_and_surplus_readings_shift_nothing() {
    survives("", "other_readers_shift_nothing", 1);
}

#[test]
fn a_process_that_never_joins_sees_the_real_time() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let (before, run, after) =
        (now(), Program::new("date").with("+%s%N").under("run -n 1").succeeded(), now());
    assert!((before..after).contains(&run.stdout.trim().parse().unwrap()));
}
