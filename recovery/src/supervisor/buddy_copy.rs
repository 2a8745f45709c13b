//! What the buddy holds of a rank, and so how far the logs may be trimmed.

use std::ops::Range;

use dalsegno_core::Rank;

use crate::checkpoint::Summary;
use crate::peer::{Parcel, PeerMessage};
use crate::replica::{Base, Pledge};

#[derive(Debug)]
pub struct BuddyCopy {
    /// The generation of the replica and its base, if there is a buddy.
    replica: Option<(u64, Option<Base<Summary>>)>,
    /// The buddy has been told that the rank cannot start elsewhere.
    void: bool,
    /// The newest base on offer.
    offered: Summary,
    /// Whether the rank has pledged that or an earlier one.
    has_pledged: bool,
}

impl BuddyCopy {
    pub fn new(mirrored: bool) -> Self {
        Self {
            replica: mirrored.then_some((0, None)),
            void: false,
            offered: Summary::default(),
            has_pledged: false,
        }
    }

    /// Whether new bases are to be deposited.
    pub fn wants_bases(&self) -> bool {
        self.replica.is_some() && !self.void
    }

    /// Whether this checkpoint may be the next base. One that a replay takes again can need events that
    /// the buddy has dropped, or messages that it was never given, and the base that it has then stands.
    pub fn admit(&mut self, checkpoint: &Summary) -> bool {
        let is_later = checkpoint.events.event >= self.offered.events.event
            && checkpoint.has_consumed_all_of(&self.offered);
        if is_later {
            self.offered = checkpoint.clone();
        }
        is_later
    }

    /// Pledges the newest base on offer. Returns what to tell each sender.
    pub fn pledge(&mut self, rank: Rank) -> Vec<Parcel> {
        let Some((generation, _)) = self.replica else { return Vec::new() };
        self.has_pledged = true;
        let pledge = |point| PeerMessage::Pledge(Box::new(Pledge { receiver: rank, generation, point }));
        self.offered.trims(rank).map(|(sender, part)| (sender, pledge(part))).collect()
    }

    /// The point before which the rank cannot go back, once these senders have moved.
    pub fn pledged_to(&self, senders: Range<u32>) -> Option<&Summary> {
        let has_heard = self.offered.consumed.iter().any(|(sender, _)| senders.contains(&sender.0));
        (self.has_pledged && has_heard).then_some(&self.offered)
    }

    pub fn change_buddy(&mut self, generation: Option<u64>) {
        self.replica = generation.map(|generation| (generation, None));
    }

    pub fn note_replicated(&mut self, generation: u64, base: Base<Summary>) {
        // The replicator may have found no whole checkpoint.
        self.void |= matches!(base, Base::Void);
        if let Some((_, held)) = self.replica.as_mut().filter(|(current, _)| *current == generation) {
            *held = Some(base);
        }
    }

    /// Returns whether the buddy has yet to be told.
    pub fn declare_void(&mut self) -> bool {
        self.replica.is_some() && !std::mem::replace(&mut self.void, true)
    }

    /// The oldest checkpoint that the rank might go on from on another node.
    pub fn oldest(&self) -> Option<u64> {
        self.wants_bases().then_some(match &self.replica {
            Some((_, Some(Base::Checkpoint(there)))) => there.number,
            _ => 0,
        })
    }

    /// What the logs may be trimmed to, if this node alone could do with `here`.
    pub fn bound(&self, here: &Summary) -> Option<Summary> {
        match &self.replica {
            None | Some((_, Some(Base::Void))) => Some(here.clone()),
            Some((_, Some(Base::Checkpoint(there)))) if !self.void => Some(here.spent_with(there)),
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_core::SeqSet;

    use super::*;
    use crate::EventPosition;

    fn checkpoint(number: u64, event: u64) -> Summary {
        Summary { number, events: EventPosition { event, misses: 0 }, ..Summary::default() }
    }

    #[test]
    fn the_logs_keep_what_either_the_base_or_a_checkpoint_of_a_replay_needs() {
        let having = |number, event, messages: &[u64]| {
            let mut consumed = SeqSet::default();
            messages.iter().for_each(|&seq| consumed.insert(seq));
            Summary { consumed: vec![(Rank(1), consumed)], ..checkpoint(number, event) }
        };
        let mut buddy = BuddyCopy::new(true);
        buddy.note_replicated(0, Base::Checkpoint(having(4, 97, &[0, 2])));
        let cases: [(u64, &[u64], u64, &[u64]); 4] = [
            (96, &[0, 1, 2], 96, &[0, 2]),
            (97, &[0, 1], 97, &[0]),
            (98, &[0], 97, &[0]),
            (98, &[1, 2, 3], 97, &[2]),
        ];
        for (event, messages, spent_event, spent_messages) in cases {
            assert_eq!(
                buddy.bound(&having(5, event, messages)),
                Some(having(0, spent_event, spent_messages))
            );
        }
    }

    #[test]
    fn a_checkpoint_that_needs_older_events_than_the_base_is_no_base_and_keeps_its_events() {
        let (mut buddy, base, again) = (BuddyCopy::new(true), checkpoint(4, 97), checkpoint(5, 96));
        assert!(buddy.admit(&base));
        buddy.note_replicated(0, Base::Checkpoint(base.clone()));
        assert!(!buddy.admit(&again));
        assert_eq!(buddy.bound(&again), Some(checkpoint(0, 96)));
        assert!(buddy.admit(&checkpoint(6, 97)));
        assert_eq!(buddy.bound(&checkpoint(6, 97)), Some(checkpoint(0, 97)));
    }
}
