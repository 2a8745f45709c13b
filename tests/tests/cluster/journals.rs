//! Clocks and changes to files, across the loss of a node.

use crate::*;

#[test]
fn clock_readings_from_before_the_join_follow_a_rank_to_another_node_and_into_a_line() {
    let program = Builder::Dalsegno.build(&source("faults/early_clocks.c"));
    let run = program.start_in(cluster(3), "run -n 2 --spares 1 --job-dir job --stop-signal USR1");
    run.await_line("job");
    signal_node(&run, 1, Signal::KILL);
    await_words(&run, "stderr", "rank 1 is back", 1);
    run.signal(Signal::USR1);
    let stopped = run.finish().failed(75, "the job is stopped at recovery line");
    assert_recovered(&stopped, &[1], &[0, 1]);
    std::fs::remove_file(stopped.sandbox.path("report.json")).unwrap();
    let run = stopped.sandbox.start("resume job");
    await_words(&run, "stderr", "this job survives", 1);
    run.signal(Signal::USR1);
    let report = run.finish().failed(75, "the job is stopped at recovery line").json("report.json");
    assert_eq!([&report["whole_job_rollbacks"], &report["divergences"]], [0, 0]);
}

/// Kills rank 1's node, and lets the job end.
fn assert_one_signal_each_after_a_loss(run: Started) {
    signal_node(&run, 1, Signal::KILL);
    await_words(&run, "stderr", "rank 1 is back", 1);
    let run = run.go_on().succeeded();
    assert_recovered(&run, &[1], &[0, 1]);
    assert_eq!(run.stdout.matches("1 signals").count(), 2, "{}", run.stdout);
}

#[test]
fn a_forwarded_signal_is_handled_once_by_a_rank_that_moves() {
    for comes_first in [true, false] {
        let program = Builder::Dalsegno.build(&source("users/script.c")).with("counts_signals");
        let run = program.start_in(cluster(3), "run -n 2 --spares 1 --checkpoint-every 1h --job-dir job");
        run.await_flag("ready");
        run.await_line("job");
        if comes_first {
            run.signal(Signal::USR1);
            run.await_flag("counted");
        } else {
            // This agent never hears of the signal.
            signal_node(&run, 1, Signal::STOP);
            run.signal(Signal::USR1);
        }
        assert_one_signal_each_after_a_loss(run);
    }
}

#[test]
fn a_signal_waits_until_a_rank_that_moves_has_repeated_what_it_had_sent() {
    let program = Builder::Dalsegno.build(&source("users/script.c")).with("sends_before_a_signal");
    let run = program.start_in(cluster(3), "run -n 2 --spares 1 --snapshots off");
    run.await_flag("ready");
    run.signal(Signal::USR1);
    assert_one_signal_each_after_a_loss(run);
}

#[test]
fn a_clock_that_stood_still_for_the_output_does_so_on_the_next_node() {
    let program = Builder::Dalsegno.build(&source("faults/clocks.c")).with("prints_until_the_clock_moves");
    let run = program.start_in(cluster(3).with_file("await-loss", ""), "run -n 2 --spares 1");
    await_words(&run, "stdout", "total", 1);
    signal_node(&run, 1, Signal::KILL);
    let run = run.finish().succeeded();
    assert_recovered(&run, &[1], &[0, 1]);
    let items = run.stdout.matches("item").count();
    for word in ["total", "still"] {
        assert!(run.stdout.contains(&format!("{word} {items}\n")), "{}", run.stdout);
    }
}

fn await_stopped_rank(run: &Started, name: &str) {
    await_that("rank 0 has stopped", || {
        assert!(run.sandbox.read("report.json").is_empty(), "the job ended, and rank 0 never stopped");
        let is_stopped = |pid| dalsegno_tests::running::about(pid, "stat").contains(") T ");
        run.sandbox.processes_named(name).into_iter().any(is_stopped)
    });
}

/// Loses the node of rank 0 while that stands at a call. Returns what the calls have left, and the rollbacks.
fn lose_a_node_at(moment: &str, call: &str) -> (Vec<String>, u64) {
    let program = Builder::Dalsegno.build(&source("journal/once.c"));
    let sandbox = cluster(3).with_file("out", "-1\n").with_variable(moment, &format!("0:{call}:stop"));
    let run = program.start_in(sandbox, "run -n 2 --spares 1");
    await_stopped_rank(&run, "once-c");
    signal_node(&run, 0, Signal::KILL);
    let run = run.finish().succeeded();
    if run.rollbacks() == 0 {
        assert_recovered(&run, &[0], &[1, 0]);
    }
    let of_steps = |name| (0..6).map(|step| run.sandbox.read(&format!("step.{step}/{name}"))).collect();
    (
        vec![run.sandbox.read("log"), of_steps("alias"), of_steps("old"), run.sandbox.read("out")],
        run.rollbacks(),
    )
}

#[test]
fn hard_schedule_07_a_node_is_lost_between_an_effect_and_the_copy_of_its_record() {
    let steps = "0\n1\n2\n3\n4\n5\n";
    let expected = [steps, steps, "-1\n0\n1\n2\n3\n4\n", "5\n"].map(String::from).to_vec();
    // With whether the files show, before the call and after it, that it is not made or is the rank's own.
    let calls = [
        ("rename:3", [true, false]),
        ("rename:4", [true, false]),
        ("append:3", [true, true]),
        ("create:3", [false, false]),
        ("mkdir:3", [false, false]),
        ("unlink:3", [true, false]),
    ];
    for (call, is_clear) in calls {
        for (moment, is_clear) in ["_DALSEGNO_DIE_BEFORE", "_DALSEGNO_DIE_AFTER"].into_iter().zip(is_clear) {
            assert_eq!(
                lose_a_node_at(moment, call),
                (expected.clone(), u64::from(!is_clear)),
                "{moment} {call}"
            );
        }
    }
}

#[test]
fn a_claim_in_which_a_node_is_lost_has_one_winner() {
    let program = Builder::Dalsegno.build(&source("journal/claims.c"));
    for moment in ["_DALSEGNO_DIE_BEFORE", "_DALSEGNO_DIE_AFTER"] {
        for call in ["unlink", "rename", "mkdir", "link", "symlink", "create"] {
            let sandbox = cluster(3).with_file("stop", "").with_variable("WAIT", "1");
            let flags = sandbox.path("flags");
            std::fs::create_dir(&flags).unwrap();
            let sandbox = sandbox
                .with_variable("FLAGS", flags.to_str().unwrap())
                .with_variable(moment, &format!("0:{call}:1:stop"));
            let run = program.clone().with(call).start_in(sandbox, "run -n 2 --spares 1 --unrecorded flags");
            await_stopped_rank(&run, "claims-c");
            run.sandbox.raise("flags/go");
            run.await_flag("flags/tried.1");
            signal_node(&run, 0, Signal::KILL);
            let run = run.finish().failed(0, "that call's result is lost");
            assert_eq!((&*run.stdout, run.rollbacks()), ("done\n", 1), "{moment} {call}");
        }
    }
}
