//! Ranks that go on alone after the loss of their node.

use crate::*;

#[test]
fn a_send_ahead_of_a_background_collectives_round_keeps_its_place_after_the_loss_of_its_node() {
    let program = Builder::Dalsegno.build(&source("faults/ahead_of_round.c"));
    let run = program.start_in(cluster(4), "run -n 3 --spares 1 --snapshots off");
    run.await_flag("entered");
    signal_node(&run, 0, Signal::KILL);
    let run = run.finish().succeeded();
    assert_recovered(&run, &[0], &[1, 0, 0]);
    assert_eq!(run.stdout, "received 7\n");
}

#[test]
fn a_lost_nodes_ranks_go_on_from_their_checkpoints_on_a_spare_or_a_survivor() {
    for (nodes, spares, lost, heir, restarts) in [(3, 1, 0, 2, [1, 1, 0, 0]), (2, 0, 1, 0, [0, 0, 1, 1])] {
        let run = start_heat(nodes, &format!("--spares {spares}"));
        signal_node(&run, lost, Signal::KILL);
        let run = run.finish().failed(0, &format!("move to {}", host(heir)));
        assert_recovered(&run, &[lost], &restarts);
        assert!(went_on_from_checkpoints(&run));
        assert_heat_is_right(&run);
    }
}

#[test]
fn ranks_without_checkpoints_start_from_the_beginning_and_alone() {
    let run = cluster(3).start("run -n 2 --spares 1 SCENARIO waits");
    ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
    std::fs::remove_file(run.sandbox.path("waiting-1")).unwrap();
    signal_node(&run, 1, Signal::KILL);
    run.await_flag("waiting-1");
    run.signal(Signal::TERM);
    assert_recovered(&run.finish().failed(143, "ranks 1 to 1 move"), &[1], &[0, 1]);
}

#[test]
fn wildcard_matches_outlive_their_node() {
    let undisturbed = dalsegno(&format!("run -n 4 {FARM}")).succeeded().stdout;
    for (lost, restarts) in [(0, [1, 1, 0, 0]), (1, [0, 0, 1, 1])] {
        let run = cluster(3).start(&format!("run -n 4 --spares 1 {FARM}"));
        await_words(&run, "stdout", "task   60", 1);
        signal_node(&run, lost, Signal::KILL);
        let run = run.finish().succeeded();
        assert_recovered(&run, &[lost], &restarts);
        assert_eq!(run.stdout, undisturbed);
    }
}

#[test]
fn determinants_that_the_buddy_never_had_are_gathered_from_the_survivors() {
    let program = Builder::Dalsegno.build(&source("faults/unshipped.c"));
    let run = program.start_in(cluster(3), "run -n 4 --spares 1 --checkpoint-every never");
    run.await_flag("received");
    signal_node(&run, 0, Signal::KILL);
    let run = run.finish().succeeded();
    assert_recovered(&run, &[0], &[1, 1, 0, 0]);
    assert!(matches!(run.sorted_lines()[..], [sent, received] if sent == received), "{}", run.stdout);
}

#[test]
fn an_order_is_not_served_before_the_lost_send_that_it_follows_from() {
    let program = Builder::Dalsegno.build(&source("faults/early_order.c"));
    let run = program.start_in(cluster(3), "run -n 4 --spares 1 --checkpoint-every never");
    run.await_flag("received");
    signal_node(&run, 0, Signal::KILL);
    assert_recovered(&run.go_on().succeeded(), &[0], &[1, 1, 0, 0]);
}

#[test]
fn a_rank_that_has_moved_is_replayed_alone_from_the_logs_of_all_nodes() {
    let run = cluster(3).start(&format!("run -n 4 --spares 1 --job-dir job --keep-all {FARM}"));
    await_words(&run, "stdout", "task   60", 1);
    signal_node(&run, 0, Signal::KILL);
    let run = run.finish().succeeded();
    assert_recovered(&run, &[0], &[1, 1, 0, 0]);
    let look = |words: &str| dalsegno(&format!("{words} {}", run.sandbox.path("job").display()));
    assert_eq!(look("status --json").succeeded().json("stdout")["ranks"][0]["node"], host(2));
    look("log verify").succeeded();
    let replay = look("replay --rank 0").failed(0, "as it did in the job");
    assert_eq!(replay.stdout.lines().last(), run.stdout.lines().last());

    std::fs::remove_dir_all(run.sandbox.path("job/catalog-1")).unwrap();
    look("replay --rank 2").failed(125, "the logs of ranks 2-3 are not here");
}

/// Each loss is of a block whose buddy has moved, or that has moved itself.
#[test]
fn one_loss_after_another_is_survived_at_any_moment() {
    const LOSSES: usize = 4;
    for seed in seeds("CLUSTER_SEEDS", 1..=2) {
        let options = ["", "--transport tcp", "--log-memory 1MiB"][seed as usize % 3];
        let words = format!("run -n 5 --ppn 2 --spares {LOSSES} {options} SCENARIO runs-until-told");
        let run = cluster(3 + LOSSES).start(&words);
        await_that("the job runs", || (0..5).all(|rank| !run.sandbox.processes(rank).is_empty()));
        let (mut places, mut lost, mut restarts) = ([0, 1], Vec::new(), [0; 5]);
        for loss in 0..LOSSES {
            let draw = mix(seed << 32 | loss as u64);
            let block = (draw % 2) as usize;
            std::thread::sleep(Duration::from_micros((draw >> 8) % 200_000));
            signal_node(&run, places[block], Signal::KILL);
            lost.push(std::mem::replace(&mut places[block], 3 + loss));
            restarts[2 * block..][..2].iter_mut().for_each(|count| *count += 1);
            await_words(&run, "stderr", PROTECTED, loss + 1);
        }
        std::fs::write(run.sandbox.path("stop"), "").unwrap();
        assert_recovered(&run.finish().succeeded(), &lost, &restarts);
    }
}

/// The second loss may come before the first is made good, and then the whole job goes back.
#[test]
fn losses_in_quick_succession_end_with_the_right_result() {
    let farm = dalsegno(&format!("run -n 4 {FARM}")).succeeded().stdout;
    for seed in seeds("CLUSTER_SEEDS", 1..=2) {
        let (draw, is_heat) = (mix(seed), seed % 2 == 0);
        let (program, under_way) = if is_heat { (HEAT, "step   400") } else { (FARM, "task   20") };
        let spares = (draw >> 4) as usize % 3;
        let run =
            cluster(4 + spares).start(&format!("run -n 4 --spares {spares} --shared-dir shared {program}"));
        await_words(&run, "stdout", under_way, 1);
        let first = draw as usize % 4;
        let victims =
            [first, (first + 1 + (draw >> 16) as usize % 3) % 4].map(|node| agents(&run.sandbox, node)[0]);
        kill_process(victims[0], Signal::KILL).unwrap();
        std::thread::sleep(Duration::from_micros((draw >> 32) % 60_000));
        kill_process(victims[1], Signal::KILL).unwrap();
        let run = run.finish().succeeded();
        let report = run.json("report.json");
        assert!(report["divergences"] == 0 && report["lost_nodes"][0].is_string(), "seed {seed}");
        if is_heat {
            assert_heat_is_right(&run);
        } else {
            assert_eq!(run.stdout, farm, "seed {seed}");
        }
    }
}

/// The messages are in no log but the replica's, and then the new replica's, when they are asked for.
#[test]
fn hard_schedule_03_undelivered_messages_outlive_their_node_their_receiver_and_the_buddy() {
    // The sender's death of its own is the sign that its checkpoint is taken, and the receiver waits for a flag.
    let wrapper = r#"[ $DALSEGNO_RANK = 1 ] && { echo $$ >>receivers; until [ -e go ]; do sleep .01; done; }
exec "$@""#;
    let run = cluster(5)
        .with_file("wrapper", wrapper)
        .start("run -n 2 --spares 3 --job-dir job sh wrapper SCENARIO dies-with-message-undelivered");
    run.await_flag("restarted");
    await_that("the buddy has the checkpoint", || {
        let entries = |dir| std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let replicas =
            entries(run.sandbox.path("job")).filter(|dir| dir.to_string_lossy().contains("replica-0"));
        replicas.flat_map(entries).any(|file| file.to_string_lossy().contains("checkpoint"))
    });
    signal_node(&run, 0, Signal::KILL);
    await_words(&run, "stderr", PROTECTED, 1);
    let receiver = Pid::from_raw(run.sandbox.read("receivers").trim().parse().unwrap()).unwrap();
    kill_process(receiver, Signal::KILL).unwrap();
    await_words(&run, "receivers", "\n", 2);
    for (loss, node) in [(2, 1), (3, 2)] {
        signal_node(&run, node, Signal::KILL);
        await_words(&run, "stderr", PROTECTED, loss);
    }
    std::fs::write(run.sandbox.path("go"), "").unwrap();
    assert_recovered(&run.finish().succeeded(), &[0, 1, 2], &[3, 2]);
}

#[test]
fn a_damaged_checkpoint_is_not_given_to_a_new_buddy() {
    let run = cluster(4).paused_ledger("--ppn 2 --spares 2 --shared-dir shared", "2 false");
    let files = std::fs::read_dir(run.sandbox.path("job/rank-0")).unwrap().map(|entry| entry.unwrap().path());
    let newest = files.filter(|path| path.to_string_lossy().contains("checkpoint")).max().unwrap();
    dalsegno_tests::running::flip_a_bit(&newest);
    signal_node(&run, 1, Signal::KILL);
    await_words(&run, "stderr", "a checkpoint of rank 0 is damaged", 1);
    await_words(&run, "stderr", PROTECTED, 1);
    signal_node(&run, 0, Signal::KILL);
    await_words(&run, "stderr", "ranks 0 to 1 move", 1);
    let run = run.go_on().succeeded().with_whole_ledger();
    assert!(!run.stderr.contains("does not match its checksum"));
}

#[test]
fn hard_schedule_19_a_snapshot_with_fragments_in_flight_is_restored_on_another_node() {
    let program = Builder::Dalsegno.build(&source("faults/in_flight.c"));
    for (seed, options) in seeds("CLUSTER_SEEDS", 1..=4).zip(["", "--pipeline off"].into_iter().cycle()) {
        let words = format!("run -n 2 --spares 1 --checkpoint-every 100ms --job-dir job {options}");
        let run = program.start_in(cluster(3), &words);
        await_that("a line is sealed", || run.sandbox.newest_line().is_some_and(|line| line.progress() > 40));
        std::thread::sleep(Duration::from_millis(mix(seed) % 300));
        let node = (seed / 2 % 2) as usize;
        signal_node(&run, node, Signal::KILL);
        await_words(&run, "stderr", "restarted from its snapshot", 1);
        run.sandbox.raise("hurry");
        let run = run.finish().succeeded();
        assert_recovered(&run, &[node], &[1 - node as u64, node as u64]);
        assert!(run.stdout.contains("done"));
    }
}

#[test]
fn hard_schedule_23_a_rank_sends_something_else_in_place_of_its_very_last_messages() {
    let program = Builder::Dalsegno.build(&source("faults/last_words.c"));
    let ways = [
        ("bytes", "one with other bytes"),
        ("large", "one with other bytes"),
        ("many", "one with other bytes"),
        ("tag", "another length, tag or context"),
        ("fewer", "made a finalize where it had made a send to rank 1"),
        ("same", ""),
        ("unread", ""),
    ];
    for (way, words) in ways {
        let run =
            program.clone().with(way).start_in(cluster(3), "run -n 2 --spares 1 --checkpoint-every never");
        run.await_flag(if way == "unread" || way == "many" { "sent" } else { "received" });
        // A sender that nothing holds up gets beyond what its receiver keeps.
        std::thread::sleep(Duration::from_millis(if way == "many" { 500 } else { 0 }));
        signal_node(&run, 0, Signal::KILL);
        if way == "unread" {
            await_that("the rank has moved", || run.sandbox.processes(0).len() == 2);
        }
        let run = run.go_on().failed(0, words);
        assert!(
            matches!(run.sorted_lines()[..], [sent, received] if sent == received),
            "{way}: {}",
            run.stdout
        );
        assert_eq!(run.rollbacks(), u64::from(!words.is_empty()), "{way}");
    }
}
