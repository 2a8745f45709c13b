//! The logs' budgets, their copies on disk and in the catalog, and trimming.

use dalsegno_tests::{Sandbox, dalsegno, on_each_transport};

const MIB: u64 = 1 << 20;

#[test]
fn a_rank_sends_ten_times_its_log_memory_and_its_peer_recovers_from_disk() {
    for log in ["buffered", "direct"] {
        on_each_transport(
            &format!("-n 2 --log {log} --log-memory 8MiB"),
            &format!("stream {} false", 80 * MIB),
            |run| {
                // Beside the log, a rank touches its rings and a few pages of counters.
                assert!(run.stdout.trim().parse::<u64>().unwrap() <= 8 * MIB + MIB / 2, "{}", run.stdout);
                assert_eq!(run.restarts(), [0, 1]);
                assert!(
                    run.by_rank("logged_bytes")[0] >= 80 * MIB && run.by_rank("disk_bytes")[0] >= 72 * MIB
                );
                assert!(run.by_rank("replayed_messages")[1] > 890);
            },
        );
    }
}

#[test]
fn a_flipped_bit_in_the_disk_copy_stops_the_job_and_names_the_file() {
    let run =
        dalsegno(&format!("run -n 2 --log-memory 8MiB --job-dir job SCENARIO stream {} true", 20 * MIB));
    run.failed(125, "job/rank-0/payloads is damaged");
}

#[test]
fn with_checkpoints_the_log_stays_level_over_a_run_ten_times_as_long() {
    // An interval is 1 MB. The log holds the two kept, the one under way, and a segment at each end.
    for rounds in [100, 1000] {
        let run = dalsegno(&format!(
            "run -n 2 --log-memory 16MiB --job-dir job --keep SCENARIO rounds {rounds} true"
        ))
        .succeeded();
        assert_eq!(run.by_rank("logged_bytes"), [rounds * 100_000; 2]);
        assert!(run.by_rank("peak_log_bytes").iter().all(|&peak| (2_000_000..8 * MIB).contains(&peak)));
        assert_eq!(
            std::fs::read_dir(run.sandbox.path("job/rank-0")).unwrap().count(),
            3,
            "two checkpoints and the log"
        );
    }
}

#[test]
fn trimming_also_keeps_the_file_on_disk_level() {
    let run =
        dalsegno("run -n 2 --log-memory 1MiB --job-dir job --keep SCENARIO rounds 1000 true").succeeded();
    assert!(run.by_rank("disk_bytes")[0] > 50 * MIB);
    assert!(run.sandbox.path("job/rank-0/payloads").metadata().unwrap().len() < 6 * MIB);
}

#[test]
fn keep_all_trims_nothing() {
    let run = dalsegno("run -n 2 --job-dir job --keep-all SCENARIO rounds 100 true").succeeded();
    assert!(run.sandbox.path("job/rank-0/payloads").metadata().unwrap().len() >= 10_000_000);
    assert!(run.sandbox.path("job/rank-0/checkpoint-0").exists());
}

#[test]
fn a_filling_log_makes_checkpoints_due_unless_they_are_off() {
    let checkpoints = |options| {
        dalsegno(&format!("run -n 2 --log-memory 8MiB {options} SCENARIO rounds 500 false"))
            .succeeded()
            .by_rank("checkpoints")
    };
    assert!(checkpoints("").iter().all(|&count| count >= 1));
    assert_eq!(checkpoints("--checkpoint-every never"), [0, 0]);
}

#[test]
fn events_that_left_the_ring_are_replayed_from_the_catalog() {
    on_each_transport("-n 3 --log-memory 256KiB", "many-events", |run| {
        assert_eq!((run.restarts(), run.by_rank("replayed_messages")), (vec![1, 0, 0], vec![6000, 0, 0]));
    });
}

#[test]
fn a_damaged_checkpoint_falls_back_on_the_one_before() {
    let run =
        dalsegno("run -n 2 --job-dir job SCENARIO damaged-checkpoint 1").failed(0, "checkpoint-2 is damaged");
    assert_eq!(run.stdout, "phase 0\nphase 1\nphase 2\nrestored phase 2\n");
    dalsegno("run -n 2 --job-dir job SCENARIO damaged-checkpoint 2")
        .failed(125, "no checkpoint left that is whole");
}

#[test]
fn standard_input_is_replayed_from_where_the_checkpoint_had_got() {
    let input: String = (1..=20).map(|number| format!("line {number}\n")).collect();
    let run = Sandbox::new()
        .with_input(&format!("head\n{input}"))
        .start("run -n 2 SCENARIO reads-input")
        .finish()
        .succeeded();
    let echoed: Vec<_> = run.stdout.lines().filter(|line| line.starts_with("head")).collect();
    assert_eq!(echoed, (1..=20).map(|number| format!("head {number}: line {number}")).collect::<Vec<_>>());
    assert!(run.stdout.contains("rank 1 read nothing"));
    assert_eq!(run.restarts(), [3, 0]);
}

#[test]
fn standard_input_without_lines_is_replayed_exactly() {
    let run = Sandbox::new().with_input("headAAAABBBBCCCCDDDD").start("run -n 1 SCENARIO reads-records");
    let run = run.finish().succeeded();
    assert_eq!((run.stdout.as_str(), run.restarts()), ("AAAA\nBBBB\nCCCC\nDDDD\n", vec![1]));
}
