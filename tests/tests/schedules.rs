//! The hard schedules, with real processes and real kills. Each asserts who was restarted.

use dalsegno_tests::{TRANSPORTS, dalsegno, on_each_transport};

fn survives(options: &str, scenario: &str, restarts: &[u64]) {
    on_each_transport(&format!("-n {} {options}", restarts.len()), scenario, |run| {
        assert_eq!(run.restarts(), restarts)
    });
}

#[test]
fn a_restarted_rank_that_sends_something_else_stops_the_job() {
    for len in [8, 1_000_000] {
        let run = dalsegno(&format!("run -n 2 --on-divergence stop SCENARIO sends-something-else {len}"));
        let run = run.failed(125, &format!("a send of {len} bytes to rank 1 with tag 0"));
        assert_eq!(run.json("report.json")["divergences"], 1);
    }
}

#[test]
fn a_message_completed_early_outlives_its_senders_checkpoint_and_death() {
    survives("", "dies-with-message-undelivered", &[1, 0]);
}

#[test]
fn delivery_finishes_while_the_sender_stays_away() {
    survives("", "sender-stays-away false", &[0, 0]);
    survives("", "sender-stays-away true", &[0, 1]);
}

#[test]
fn a_repeated_synchronous_send_is_acknowledged_if_it_was_matched() {
    survives("", "ssend-again-after-match", &[1, 0]);
}

#[test]
fn a_repeated_synchronous_send_waits_if_it_was_not_matched() {
    survives("", "ssend-again-before-match", &[1, 0]);
}

#[test]
fn a_cancelled_receive_never_matches_in_replay() {
    survives("", "cancelled-receive", &[1, 0]);
}

#[test]
fn a_wildcard_keeps_the_match_that_it_was_still_filling() {
    survives("--pipeline-depth 1 --fragment-size 16KiB", "wildcard-still-filling", &[0, 0, 1]);
}

#[test]
fn a_message_skipped_by_tag_is_neither_trimmed_nor_doubled() {
    survives("--log-memory 1MiB", "consumes-out-of-order", &[0, 1]);
}

#[test]
fn an_unexpected_message_outlives_its_segment_and_another_exceeds_the_pool() {
    survives("--log-memory 1MiB", "segment-recycled", &[0, 0]);
}

#[test]
fn a_payload_cut_short_by_death_is_not_spliced_with_its_successor() {
    survives("", "dies-mid-payload 32000000", &[1, 0]);
    survives("--log-memory 4MiB", "dies-mid-payload 32000000", &[1, 0]);
}

#[test]
fn a_fast_producer_is_slowed_and_not_stopped() {
    survives("--log-memory 4MiB", "fast-producer 300", &[0, 0]);
}

#[test]
fn a_fast_producer_stays_slowed_while_its_receiver_is_replayed() {
    survives("--log-memory 4MiB", "fast-producer 150", &[0, 1]);
}

#[test]
fn a_slowed_sender_goes_on_when_its_receiver_waits_for_a_third_rank() {
    survives("--log-memory 4MiB", "token-behind-a-slowed-sender", &[0, 1, 0]);
}

#[test]
fn a_receiver_gets_past_a_million_unwanted_messages_in_bounded_memory() {
    survives("", "behind-a-flood", &[0, 0]);
}

#[test]
fn a_restarted_rank_on_another_branch_neither_hangs_nor_spreads() {
    let cases = [("waits", "waits for a message from rank 2 with tag 7"), ("sends", "to rank 2 with tag 7")];
    for (transport, (branch, words)) in
        TRANSPORTS.into_iter().flat_map(|transport| cases.map(|case| (transport, case)))
    {
        let run = dalsegno(&format!(
            "run -n 3 --transport {transport} --on-divergence stop SCENARIO takes-another-branch {branch}"
        ));
        assert_eq!(run.failed(125, words).stdout, "");
    }
}

#[test]
fn buffered_output_survives_a_checkpoint_and_appears_once() {
    let run = dalsegno("run -n 1 SCENARIO line-in-a-buffer").succeeded();
    assert_eq!(run.stdout, "start-up took 9\nfrom C\nhalf a line, and the rest\nthe end\n");
    assert_eq!(run.restarts(), [1]);
}

#[test]
fn start_up_with_wildcards_is_replayed_after_trimming() {
    survives("--log-memory 1MiB", "wildcard-in-start-up", &[0, 1, 0]);
}

#[test]
fn a_rank_killed_after_all_have_finalized_recovers() {
    on_each_transport("-n 2", "dies-after-finalize", |run| {
        assert_eq!((run.stdout.as_str(), run.restarts()), ("results written\n", vec![0, 1]));
    });
}

#[test]
fn the_replacement_and_its_sender_may_die_during_replay() {
    survives("", "dies-during-replay", &[1, 2]);
    survives("--log-memory 1MiB", "dies-during-replay", &[1, 2]);
}

#[test]
fn the_last_acknowledgement_of_a_burst_is_sent_without_further_traffic() {
    survives("", "burst-of-acks", &[0, 0, 0]);
}

#[test]
fn a_protected_file_holds_each_step_once() {
    let run = dalsegno("run -n 1 SCENARIO protected-file false").succeeded();
    assert_eq!(run.sandbox.read("results"), "step 0\nstep 1\nstep 2\nstep 3\nstep 4\nstep 5\n");
    assert_eq!(run.restarts(), [2]);
    dalsegno("run -n 1 SCENARIO protected-file true")
        .failed(125, "it has 0 bytes and had 21 at the checkpoint");
}

#[test]
fn all_ranks_may_die_at_once() {
    survives("", "all-die-at-once", &[1, 1, 1, 1]);
}

#[test]
fn a_match_that_was_acknowledged_cannot_be_cancelled_after_a_restart() {
    survives("", "cancels-after-ack", &[1, 0, 0]);
}

#[test]
fn a_replay_waits_for_an_envelope_whose_sender_died_mid_payload() {
    survives("", "too-small-for-a-partial-message", &[1, 1]);
}

#[test]
fn a_message_sent_into_a_broken_connection_arrives_without_its_sender() {
    let run = dalsegno("run -n 2 --transport tcp SCENARIO link-breaks").succeeded();
    assert_eq!(run.stdout.lines().filter(|&broken| broken != "0").count(), 10);
    assert_eq!(run.restarts(), [0, 0]);
}
