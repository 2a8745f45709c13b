//! Which checkpoints make the next line.

use dalsegno_core::Rank;

use crate::checkpoint::{Record, Summary};
use crate::line::Share;

/// Each rank's candidates come oldest first. Returns the newest clean line among them, or else the
/// newest checkpoints, and whether that is clean. `None` if a rank has no candidate.
pub(super) fn choose(candidates: &[Vec<Record>]) -> Option<(Vec<Share>, bool)> {
    let newest: Vec<_> =
        candidates.iter().map(|records| records.len().checked_sub(1)).collect::<Option<_>>()?;
    let clean = newest_clean(candidates, newest.clone());
    let chosen = clean.as_ref().unwrap_or(&newest);
    let share = |(rank, (records, &at)): (Rank, (&Vec<Record>, &usize))| Share {
        rank,
        record: records[at].clone(),
        receivers: Vec::new(),
    };
    let mut shares: Vec<_> = Rank::all(chosen.len()).zip(candidates.iter().zip(chosen)).map(share).collect();
    for receiver in Rank::all(shares.len()) {
        let summary = &candidates[receiver.index()][chosen[receiver.index()]].summary;
        for (sender, _) in &summary.consumed {
            let spent = summary
                .spent(*sender)
                .map(|(startup_end, consumed)| (receiver, startup_end, consumed.clone()));
            shares.get_mut(sender.index())?.receivers.extend(spent);
        }
    }
    Some((shares, clean.is_some()))
}

/// A rank that knows too much steps back, which may leave others knowing too much of it.
fn newest_clean(candidates: &[Vec<Record>], mut chosen: Vec<usize>) -> Option<Vec<usize>> {
    let mut settled = false;
    while !std::mem::replace(&mut settled, true) {
        for rank in Rank::all(chosen.len()) {
            let summary = |rank: Rank| Some(&candidates.get(rank.index())?[chosen[rank.index()]].summary);
            if knows_too_much(rank, summary)? {
                chosen[rank.index()] = chosen[rank.index()].checked_sub(1)?;
                settled = false;
            }
        }
    }
    Some(chosen)
}

/// Whether the rank has seen a message that its sender has yet to send, or has completed a
/// synchronous send that its receiver has yet to match.
fn knows_too_much<'a>(rank: Rank, summary: impl Fn(Rank) -> Option<&'a Summary>) -> Option<bool> {
    for tally in &summary(rank)?.tallies {
        let peer = summary(tally.peer)?;
        let sent =
            peer.tallies.binary_search_by_key(&rank, |its| its.peer).map_or(0, |at| peer.tallies[at].sent);
        let matched = peer.spent(rank).map_or(0, |(_, consumed)| consumed.first_absent(0));
        if tally.seen > sent || tally.synchronous > matched {
            return Some(true);
        }
    }
    Some(false)
}

#[cfg(test)]
mod tests {
    use dalsegno_core::SeqSet;

    use super::*;
    use crate::checkpoint::Tally;

    /// Of one of two ranks: how many messages it had sent, sent synchronously, seen and consumed.
    fn record(rank: u32, number: u64, [sent, synchronous, seen, taken]: [u64; 4]) -> Record {
        let (peer, mut consumed) = (Rank(1 - rank), SeqSet::default());
        (0..taken).for_each(|seq| consumed.insert(seq));
        let tallies = vec![Tally { peer, sent, synchronous, seen }];
        Record {
            summary: Summary { number, consumed: vec![(peer, consumed)], tallies, ..Summary::default() },
            input: 0,
        }
    }

    fn chosen(first: &[[u64; 4]], second: &[[u64; 4]]) -> Option<([u64; 2], bool)> {
        let records = |rank, counts: &[[u64; 4]]| {
            (0..).zip(counts).map(|(number, &its)| record(rank, number, its)).collect()
        };
        let (shares, clean) = choose(&[records(0, first), records(1, second)])?;
        Some(([0, 1].map(|rank| shares[rank].record.summary.number), clean))
    }

    #[test]
    fn a_message_in_flight_leaves_a_line_clean() {
        assert_eq!(chosen(&[[3, 0, 0, 0]], &[[0, 0, 2, 2]]), Some(([0, 0], true)));
        assert_eq!(chosen(&[[3, 0, 0, 0]], &[]), None);
    }

    #[test]
    fn knowing_of_a_peers_future_does_not() {
        let (consumed, probed, acknowledged) =
            (([0; 4], [0, 0, 1, 1]), ([0; 4], [0, 0, 1, 0]), ([1, 1, 0, 0], [0; 4]));
        for (first, second) in [consumed, probed, acknowledged] {
            assert_eq!(chosen(&[first], &[second]), Some(([0, 0], false)));
        }
    }

    #[test]
    fn older_checkpoints_are_taken_if_that_makes_it_clean() {
        assert_eq!(
            chosen(&[[1, 0, 1, 1], [2, 0, 2, 2]], &[[1, 0, 1, 1], [2, 0, 3, 3]]),
            Some(([0, 0], true))
        );
        assert_eq!(
            chosen(&[[1, 0, 2, 2], [2, 0, 2, 2]], &[[1, 0, 1, 1], [2, 0, 3, 3]]),
            Some(([1, 1], false))
        );
    }
}
