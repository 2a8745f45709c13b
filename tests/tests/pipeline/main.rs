//! The pipeline, by the order of events: two engines on real transports, a real log and a real disk.

mod rig;

use dalsegno_logging::Storage;
use dalsegno_transports::{FragmentSize, Kind, Tuning};
use rig::{FRAGMENT, FRAGMENTS, Gates, Step, transfer};

const KINDS: [Kind; 2] = [Kind::Shm, Kind::Tcp];
const ON: Tuning =
    Tuning { eager_limit: Some(64), fragment_size: Some(FragmentSize::Bytes(FRAGMENT)), depth: None };
const OFF: Tuning = Tuning { fragment_size: Some(FragmentSize::Max), ..ON };

fn first(trace: &[Step], step: Step) -> usize {
    trace.iter().position(|&seen| seen == step).unwrap_or_else(|| panic!("no {step:?} in {trace:?}"))
}

fn count(trace: &[Step], step: Step) -> usize {
    trace.iter().filter(|&&seen| seen == step).count()
}

/// The sender has gone round its loop many times since `step`, so it has done all that it will.
fn long_after(trace: &[Step], step: Step) -> bool {
    trace.contains(&step) && count(&trace[first(trace, step)..], Step::SenderIdled) >= 200
}

#[test]
fn every_fragment_but_the_last_arrives_before_the_last_is_logged() {
    let all_others_arrived = |trace: &[Step]| count(trace, Step::Arrived) == FRAGMENTS - 1;
    for kind in KINDS {
        let trace =
            transfer(kind, ON, Storage::Buffered, Gates { last_fragment: all_others_arrived, ..Gates::OPEN });
        assert_eq!(count(&trace[..first(&trace, Step::LoggedWhole)], Step::Arrived), FRAGMENTS - 1);
    }
}

#[test]
fn in_direct_mode_fragments_arrive_before_they_are_on_disk_and_the_send_waits_for_it() {
    let gates = Gates { disk: |trace| long_after(trace, Step::Received), ..Gates::OPEN };
    for kind in KINDS {
        let trace = transfer(kind, ON, Storage::Direct, gates);
        assert!(first(&trace, Step::Received) < first(&trace, Step::WritingToDisk));
        assert!(first(&trace, Step::WritingToDisk) < first(&trace, Step::SendCompleted));
    }
}

#[test]
fn with_max_nothing_moves_until_the_whole_payload_is_logged() {
    let gates = Gates { last_fragment: |trace| long_after(trace, Step::Matched), ..Gates::OPEN };
    for kind in KINDS {
        let trace = transfer(kind, OFF, Storage::Buffered, gates);
        assert!(first(&trace, Step::Matched) < first(&trace, Step::LoggedWhole));
        assert!(first(&trace, Step::LoggedWhole) < first(&trace, Step::Departed));
    }
}

#[test]
fn with_max_in_direct_mode_nothing_moves_until_the_payload_is_on_disk() {
    let disk = |trace: &[Step]| long_after(trace, Step::Matched) && long_after(trace, Step::LoggedWhole);
    for kind in KINDS {
        let trace = transfer(kind, OFF, Storage::Direct, Gates { disk, ..Gates::OPEN });
        assert!(first(&trace, Step::WritingToDisk) < first(&trace, Step::Departed));
    }
}

#[test]
fn the_fragments_in_flight_reach_the_depth_and_never_exceed_it() {
    let receiver =
        |trace: &[Step]| long_after(trace, Step::Matched) && long_after(trace, Step::SendCompleted);
    for (kind, depth) in KINDS.into_iter().flat_map(|kind| [1, 2, 5].map(|depth| (kind, depth))) {
        let trace = transfer(
            kind,
            Tuning { depth: Some(depth), ..ON },
            Storage::Buffered,
            Gates { receiver, ..Gates::OPEN },
        );
        let in_flight = (0..trace.len())
            .map(|at| count(&trace[..at], Step::Departed) - count(&trace[..at], Step::Arrived));
        assert_eq!((in_flight.max(), count(&trace, Step::Arrived)), (Some(depth), FRAGMENTS), "{kind:?}");
    }
}
