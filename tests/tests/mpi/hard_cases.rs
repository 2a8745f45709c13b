//! Cases that have broken other MPIs, on every transport.

use dalsegno_tests::TRANSPORTS;
use dalsegno_tests::mpi::recovered;

use crate::case;

fn passes(words: &str, name: &str, restarts: u64) {
    for transport in TRANSPORTS {
        let run = case("hard_cases.c", name).under(&format!("{words} --transport {transport}"));
        assert!(recovered(run, restarts).stdout.contains(&format!("1: {name} passed")));
    }
}

#[test]
fn sizes_around_every_threshold_and_multiple_of_a_fragment() {
    passes("run -n 2", "sizes", 0);
    passes("run -n 2 --log off", "sizes", 0);
}

#[test]
fn a_buffer_that_is_mapped_again_at_the_same_address() {
    passes("drill -n 2 --kills 2 --seed 1", "remapped_buffer", 2);
    passes("run -n 2 --log off", "remapped_buffer", 0);
}

#[test]
fn a_broadcast_is_logged_once_and_replayed_to_each_of_its_receivers() {
    let payloads: u64 = (0..6).map(|power| 4 * 100 * 7u64.pow(power)).sum();
    for transport in TRANSPORTS {
        let words = format!("run -n 5 --snapshots off --transport {transport}");
        let logged =
            recovered(case("hard_cases.c", "broadcasts").under(&words), 2).by_rank("logged_bytes")[0];
        assert!((payloads..payloads * 21 / 20).contains(&logged), "{logged} for {payloads}");
    }
}

/// A ring, or doubling, would log almost all of the 1 MiB once more on every rank.
#[test]
fn long_collectives_log_little_and_are_replayed() {
    for (call, ranks, most) in [
        ("allgather", 8, 0.13),
        ("allgather", 19, 0.33),
        ("allreduce", 8, 1.01),
        ("allreduce", 35, 1.35),
        ("broadcast", 9, 0.4),
        ("broadcast", 18, 0.5),
    ] {
        let run = recovered(case("gathers.c", call).under(&format!("run -n {ranks} --snapshots off")), 1);
        let each = run.by_rank("logged_bytes").iter().sum::<u64>() as f64 / f64::from((4 * ranks) << 20);
        assert!(each < most, "{call} on {ranks} ranks logs {each} MiB on each");
    }
}

#[test]
fn many_ranks_flood_one_with_synchronous_sends() {
    passes("drill -n 7 --kills 2 --seed 1", "synchronous_flood", 2);
}

#[test]
fn a_receiver_that_polls_another_communicator_stays_bounded() {
    passes("run -n 2", "receiver_polls_another_communicator", 0);
}

#[test]
fn a_large_message_arrives_while_its_sender_sleeps() {
    passes("run -n 2", "sender_sleeps", 0);
}

#[test]
fn a_persistent_request_started_a_million_times_keeps_memory_level() {
    passes("run -n 2", "a_million_starts", 0);
}

#[test]
fn a_matched_probe_with_nothing_to_match() {
    passes("run -n 2", "matched_probe_finds_nothing", 0);
}

#[test]
fn a_strided_message_is_not_copied_whole() {
    passes("run -n 2", "strided_message_is_not_copied_whole", 0);
}

#[test]
fn a_replayed_receive_leaves_its_buffer_alone_until_it_could_have_arrived() {
    passes("run -n 2", "answer_overwrites_the_question", 1);
}

#[test]
#[ignore = "needs 9 GiB of memory and 5 GiB of disk; `make soak` runs it"]
fn messages_over_2_and_4_gib() {
    passes("run -n 2", "over_2_gib", 1);
    passes("run -n 2", "over_4_gib", 1);
}

#[test]
fn rare_and_wrong_uses_have_their_standard_outcomes() {
    for transport in TRANSPORTS {
        let run = recovered(case("corners.c", "").under(&format!("run -n 4 --transport {transport}")), 2);
        assert_eq!(run.stdout.matches("passed").count(), 4 * 9);
    }
}

#[test]
fn the_tool_interface_has_no_variables() {
    assert_eq!(case("tool.c", "").alone().succeeded().stdout, "0: the tool interface passed\n");
}
