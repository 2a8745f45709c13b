//! The simulator's seeds. `SIMULATOR_SEEDS=FIRST-LAST` chooses them, and `DALSEGNO_TRACE` shows their decisions.

use std::ops::RangeInclusive;

use dalsegno_tests::simulator::{Mark, Marks, Schedule, simulate, simulate_schedule};

const ROLLBACKS: [Mark; 3] = [Mark::BackToCleanLine, Mark::BackToUncleanLine, Mark::BackToBeginning];
const SCHEDULE_SEEDS: u64 = 150;

/// Returns the marks of all seeds together. A failure's seed is put into `repeat`.
fn run_all(
    seeds: RangeInclusive<u64>,
    run: impl Fn(u64) -> Result<Marks, String> + Sync,
    repeat: fn(u64) -> String,
) -> Marks {
    let threads = std::thread::available_parallelism().unwrap().get();
    let share = |thread| {
        let (mut all, mut failures) = (Marks::default(), Vec::new());
        for seed in seeds.clone().skip(thread).step_by(threads) {
            match run(seed) {
                Ok(marks) => all.add(&marks),
                Err(why) => failures.push(format!("{why}\n  {}", repeat(seed))),
            }
            // Each hang takes all the steps that are allowed.
            if failures.len() == 5 {
                break;
            }
        }
        (all, failures)
    };
    let (mut all, mut failures) = (Marks::default(), Vec::new());
    std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        for (marks, its) in shares.into_iter().map(|share| share.join().unwrap()) {
            all.add(&marks);
            failures.extend(its);
        }
    });
    assert!(failures.is_empty(), "seeds failed, among them:\n{}", failures.join("\n"));
    all
}

/// The job must survive the schedule without going back as a whole.
fn run_schedule(schedule: Schedule, moves_in_each: u64) -> Marks {
    let all = run_all(
        1..=SCHEDULE_SEEDS,
        |seed| simulate_schedule(schedule, seed),
        |seed| format!("with seed {seed}"),
    );
    let moves = all.count(Mark::MovedFromCheckpoint) + all.count(Mark::MovedFromBeginning);
    assert_eq!((moves, ROLLBACKS.map(|mark| all.count(mark))), (moves_in_each * SCHEDULE_SEEDS, [0; 3]));
    all
}

#[test]
fn every_seed_ends_right_and_every_rare_branch_runs() {
    let seeds = dalsegno_tests::seeds("SIMULATOR_SEEDS", 1..=5000);
    if let Ok(filter) = std::env::var("DALSEGNO_TRACE") {
        dalsegno_agent::trace_to(&filter, |line| println!("{line}")).unwrap();
    }
    let repeat = |seed| format!("SIMULATOR_SEEDS={seed}-{seed} cargo test --workspace --test simulator");
    let all = run_all(seeds.clone(), simulate, repeat);
    println!("{all:#?}");
    let missed: Vec<_> = Mark::ALL.iter().filter(|&&mark| all.count(mark) == 0).collect();
    assert!(seeds.count() < 5000 || missed.is_empty(), "these rare branches never ran: {missed:?}");
}

#[test]
fn schedule_3_an_undelivered_message_and_a_start_up_broadcast_outlive_their_node_and_its_buddy() {
    let all = run_schedule(Schedule::UndeliveredMessageOutlivesNodes, 3);
    assert_eq!(
        [Mark::NodeVanished, Mark::Kill].map(|mark| all.count(mark)),
        [3, 2].map(|each| each * SCHEDULE_SEEDS)
    );
}

#[test]
fn schedule_18_a_node_that_is_cut_off_and_replaced_comes_back() {
    let all = run_schedule(Schedule::CutOffNodeComesBack, 1);
    assert_eq!(all.count(Mark::LeaseLapsed), SCHEDULE_SEEDS);
    assert!(all.count(Mark::FrameFromReplacedNode) > 0 && all.count(Mark::ParcelFromReplacedAgent) > 0);
}

#[test]
fn a_send_that_has_neither_a_record_nor_a_receipt_left_takes_the_job_back() {
    let run = |seed| simulate_schedule(Schedule::ReceiptIsLostToo, seed);
    let all = run_all(1..=4 * SCHEDULE_SEEDS, run, |seed| format!("with seed {seed}"));
    println!("{all:#?}");
    assert!(all.count(Mark::ReceiptLost) > 0);
}

#[test]
fn a_seed_repeats_exactly() {
    (1..=50).for_each(|seed| assert_eq!(simulate(seed), simulate(seed)));
}
