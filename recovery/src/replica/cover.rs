//! What the buddy holds of a rank, and so how far the logs may be trimmed.

use crate::checkpoint::Summary;

/// Where a rank could start on another node.
#[derive(Clone, Debug)]
pub enum Base<C> {
    Beginning,
    Checkpoint(C),
    /// The rank's logs no longer reach such a point.
    Void,
}

#[derive(Debug)]
pub struct Cover {
    /// The generation of the replica and its base, if there is a buddy.
    replica: Option<(u64, Option<Base<Summary>>)>,
    /// The buddy has been told that the rank cannot start elsewhere.
    void: bool,
    /// The first event that the newest base on offer needs.
    floor: u64,
}

impl<C> Base<C> {
    pub fn map<T>(&self, convert: impl FnOnce(&C) -> T) -> Base<T> {
        match self {
            Self::Beginning => Base::Beginning,
            Self::Checkpoint(checkpoint) => Base::Checkpoint(convert(checkpoint)),
            Self::Void => Base::Void,
        }
    }
}

impl Cover {
    pub fn new(mirrored: bool) -> Self {
        Self { replica: mirrored.then_some((0, None)), void: false, floor: 0 }
    }

    /// Whether new bases are to be deposited.
    pub fn wants_bases(&self) -> bool {
        self.replica.is_some() && !self.void
    }

    /// Whether this checkpoint may be the next base. One that a replay takes again can need events that
    /// the buddy has dropped, and the base that it has then stands.
    pub fn admit(&mut self, checkpoint: &Summary) -> bool {
        self.floor = self.floor.max(checkpoint.events.event);
        self.floor == checkpoint.events.event
    }

    pub fn change_buddy(&mut self, generation: Option<u64>) {
        self.replica = generation.map(|generation| (generation, None));
    }

    pub fn note_replicated(&mut self, generation: u64, base: Base<Summary>) {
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
    pub fn bound<'a>(&'a self, here: &'a Summary) -> Option<&'a Summary> {
        match &self.replica {
            None | Some((_, Some(Base::Void))) => Some(here),
            Some((_, Some(Base::Checkpoint(there)))) if !self.void => {
                // A replay can take a checkpoint that is neither before nor after the base. The next base settles it.
                let pairs = [(there, here), (here, there)];
                pairs.into_iter().find(|(first, other)| first.needs_all_of(other)).map(|(first, _)| first)
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_core::{Rank, SeqSet};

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
        let mut cover = Cover::new(true);
        cover.note_replicated(0, Base::Checkpoint(having(4, 97, &[0, 2])));
        let bound = |event, messages| cover.bound(&having(5, event, messages)).map(|oldest| oldest.number);
        assert_eq!([bound(96, &[0, 1, 2]), bound(97, &[0, 1]), bound(98, &[0])], [None; 3]);
        assert_eq!([bound(97, &[0]), bound(97, &[0, 1, 2])], [Some(5), Some(4)]);
    }

    #[test]
    fn a_checkpoint_that_needs_older_events_than_the_base_is_no_base_and_keeps_its_events() {
        let (mut cover, base, again) = (Cover::new(true), checkpoint(4, 97), checkpoint(5, 96));
        assert!(cover.admit(&base));
        cover.note_replicated(0, Base::Checkpoint(base.clone()));
        assert!(!cover.admit(&again));
        assert_eq!(cover.bound(&again), Some(&again));
        assert!(cover.admit(&checkpoint(6, 97)));
        assert_eq!(cover.bound(&checkpoint(6, 97)), Some(&base));
    }
}
