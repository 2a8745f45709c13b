//! A rank's fetches from other nodes. If such a node is lost, they are put to its successor.

use std::collections::BTreeMap;
use std::ops::Range;

use dalsegno_core::{Fetch, Incarnation, Mail, Rank};

use crate::{Asker, Parcel, PeerMessage};

/// A rank has one fetch of each kind open for a sender.
#[derive(Debug)]
pub struct Fetches {
    /// The ranks of this block, whose logs cannot be lost apart from the asker.
    block: Range<u32>,
    /// The incarnation that is running.
    asker: Option<Asker>,
    open: BTreeMap<(Rank, Kind), Fetch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Messages,
    Body,
    Watch,
    Check,
}

impl Kind {
    fn of(fetch: Fetch) -> Self {
        match fetch {
            Fetch::Messages { .. } => Self::Messages,
            Fetch::Body { .. } => Self::Body,
            Fetch::Watch { .. } => Self::Watch,
            Fetch::Check { .. } => Self::Check,
        }
    }
}

impl Fetches {
    pub fn new(block: Range<u32>) -> Self {
        Self { block, asker: None, open: BTreeMap::new() }
    }

    /// An incarnation has started or died. What an earlier one asked is void.
    pub fn set_asker(&mut self, asker: Option<Asker>) {
        self.asker = asker;
        self.open.clear();
    }

    pub fn start(&mut self, sender: Rank, fetch: Fetch) -> Option<Parcel> {
        let asker = self.asker?;
        if !self.block.contains(&sender.0) {
            self.open.insert((sender, Kind::of(fetch)), fetch);
        }
        Some((sender, PeerMessage::Fetch(asker, fetch)))
    }

    /// Whether this answers an open fetch. One that was put twice is answered twice.
    pub fn accept(&mut self, asked_by: Incarnation, mail: &Mail) -> bool {
        if self.asker.is_none_or(|(_, current)| current != asked_by) {
            return false;
        }
        let key = match *mail {
            Mail::Messages { sender, .. } => (sender, Kind::Messages),
            Mail::Body { sender, .. } => (sender, Kind::Body),
            Mail::Lost { sender, fetch } => (sender, Kind::of(fetch)),
            _ => return true,
        };
        let answers = match (self.open.get(&key), mail) {
            (Some(&Fetch::Messages { from }), Mail::Messages { messages, .. }) => {
                messages.first().is_some_and(|first| first.envelope.seq == from)
            }
            (
                Some(&Fetch::Body { seq, origin, offset }),
                Mail::Body { seq: its_seq, origin: its_origin, offset: its_offset, .. },
            ) => seq == *its_seq && *its_offset == if origin == *its_origin { offset } else { 0 },
            (open, Mail::Lost { fetch, .. }) => open == Some(fetch),
            _ => false,
        };
        if answers {
            self.open.remove(&key);
        }
        answers || self.block.contains(&key.0.0)
    }

    /// What must be put again, now that these ranks have moved.
    pub fn open_with(&self, moved: Range<u32>) -> impl Iterator<Item = Parcel> {
        let theirs = self.open.iter().filter(move |((sender, _), _)| moved.contains(&sender.0));
        theirs.filter_map(|(&(sender, _), &fetch)| Some((sender, PeerMessage::Fetch(self.asker?, fetch))))
    }
}
