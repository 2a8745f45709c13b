//! What a checkpoint holds of the library, and what its agent must know of it.

use std::path::PathBuf;
use std::time::Duration;

use dalsegno_core::{CLOCKS, Engine, Parts, Rank, Result, SavedChannel, SavedCounters, Seq, SeqSet};
use dalsegno_logging::FileDigest;
use serde::{Deserialize, Serialize};

use crate::{Counts, EventPosition, EventSink, Journal, RestartPoint};

/// The library's part of a checkpoint file. A change of it is a change of that file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryState {
    pub pml: SavedState,
    pub counts: Counts,
    pub due_calls: u64,
    /// Each protected file and its length.
    pub files: Vec<(PathBuf, u64)>,
}

/// All that a rank's messaging and clocks need to go on from a point with no pending requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedState {
    pub counters: SavedCounters,
    /// What the program saw last of each.
    pub clocks: [Option<u64>; CLOCKS],
    pub channels: Vec<SavedChannel>,
}

/// The phase before `restore`, which every restart runs again. Its messages and events are kept. For a snapshot
/// that is only the early journal, by which an agent knows the rank's process from its wrappers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Startup {
    /// How many events it has.
    pub events: u64,
    /// How many of each sender's messages it saw.
    pub seen: Vec<(Rank, Seq)>,
}

/// What the agent must know of a checkpoint or a snapshot, without opening its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// See [`numbering`](dalsegno_logging::numbering).
    pub number: u64,
    pub digest: FileDigest,
    pub startup: Startup,
    pub events: EventPosition,
    /// These two are sorted by peer.
    pub consumed: Vec<(Rank, SeqSet)>,
    pub tallies: Vec<Tally>,
}

/// How far a rank had got with one peer. Each is one more than a message's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub peer: Rank,
    pub sent: Seq,
    pub synchronous: Seq,
    pub seen: Seq,
}

/// A checkpoint's entry in the catalog. Writing it is what makes the checkpoint exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub summary: Summary,

    /// Bytes of standard input read.
    pub input: u64,
}

/// A snapshot whose file is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub summary: Summary,
    /// How long the rank has stood still for it.
    pub cost: Duration,
    /// If the rank shares the memory of a window.
    pub meeting: Option<crate::Meeting>,
}

impl SavedState {
    pub fn of<S: EventSink>(engine: &mut Engine<impl Parts<Replay = Journal<S>>>) -> Result<Self> {
        let (counters, channels) = engine.save()?;
        Ok(Self { counters, clocks: engine.replay().shown_clocks(), channels })
    }
}

impl Startup {
    /// Ends the rank's start-up.
    pub fn end<S: EventSink>(engine: &mut Engine<impl Parts<Replay = Journal<S>>>) -> Result<Self> {
        let seen = engine.end_startup()?;
        let calls = engine.calls();
        Ok(Self { events: engine.replay().checkpoint_position(calls).event, seen })
    }
}

impl Summary {
    /// Of a checkpoint taken now, whose file is yet to be written.
    pub fn new<S: EventSink>(
        engine: &mut Engine<impl Parts<Replay = Journal<S>>>,
        number: u64,
        startup: Startup,
        pml: &SavedState,
    ) -> Self {
        let calls = engine.calls();
        Self::of_channels(number, startup, engine.replay().checkpoint_position(calls), &pml.channels)
    }

    pub fn of_channels(
        number: u64,
        startup: Startup,
        events: EventPosition,
        channels: &[SavedChannel],
    ) -> Self {
        let consumed = channels.iter().map(|channel| (channel.peer, channel.consumed.clone())).collect();
        let tally = |&SavedChannel { peer, sent, synchronous, seen, .. }: &SavedChannel| Tally {
            peer,
            sent,
            synchronous,
            seen,
        };
        let tallies = channels.iter().map(tally).collect();
        Self { number, digest: FileDigest::default(), startup, events, consumed, tallies }
    }

    pub fn point(&self) -> RestartPoint {
        RestartPoint::numbered(self.number)
    }

    pub fn is_snapshot(&self) -> bool {
        self.point().snapshot().is_some()
    }

    /// Whether logs that reach back to here reach the rank's beginning.
    pub(crate) fn is_at_the_beginning(&self) -> bool {
        self.is_snapshot() && self.tallies.is_empty() && self.events.event <= self.startup.events
    }

    /// Takes a rank from the end of its start-up to this checkpoint. Its history has `events` events.
    pub fn resume<S: EventSink>(
        &self,
        engine: &mut Engine<impl Parts<Replay = Journal<S>>>,
        pml: SavedState,
        events: u64,
    ) -> Result<()> {
        engine.replay().load(self.startup.events..events, self.events, pml.counters.receives)?;
        engine.restore(pml.counters, pml.channels)?;
        let calls = engine.calls();
        engine.replay().restore_clocks(pml.clocks, calls);
        Ok(())
    }

    /// How many messages the rank had sent to each receiver.
    pub fn sent(&self) -> impl Iterator<Item = (Rank, Seq)> {
        self.tallies.iter().map(|tally| (tally.peer, tally.sent))
    }

    /// All that neither a restart from here nor one from `other` needs. A replay can take a checkpoint that
    /// is neither before nor after an earlier one.
    pub(crate) fn spent_with(&self, other: &Self) -> Self {
        let in_both = |(sender, consumed): &(Rank, SeqSet)| {
            Some((*sender, consumed.intersection(other.spent(*sender)?.1)))
        };
        let events = if self.events.event <= other.events.event { self.events } else { other.events };
        let consumed = self.consumed.iter().filter_map(in_both).collect();
        Self { startup: self.startup.clone(), events, consumed, ..Self::default() }
    }

    /// Whether a restart from here needs no message that one from `other` does not.
    pub(crate) fn has_consumed_all_of(&self, other: &Self) -> bool {
        let is_empty = |consumed: &SeqSet| consumed.end() == 0;
        other.consumed.iter().all(|(sender, its)| {
            is_empty(its) || self.spent(*sender).is_some_and(|(_, own)| own.intersection(its) == *its)
        })
    }

    /// What to tell each sender, and `rank` itself, of this restart point.
    pub(crate) fn trims(&self, rank: Rank) -> impl Iterator<Item = (Rank, Self)> {
        let senders = self.consumed.iter().map(|&(sender, _)| sender).filter(move |&sender| sender != rank);
        senders.chain([rank]).map(|sender| (sender, self.concerning(sender)))
    }

    /// All that one sender's log needs in order to be trimmed.
    fn concerning(&self, sender: Rank) -> Self {
        let spent = self.spent(sender);
        let startup = Startup {
            events: self.startup.events,
            seen: spent.iter().map(|&(end, _)| (sender, end)).collect(),
        };
        let consumed = spent.iter().map(|&(_, consumed)| (sender, consumed.clone())).collect();
        Self { startup, events: self.events, consumed, ..Self::default() }
    }

    /// Where this rank's start-up ended in the sender's messages, and which of them are consumed.
    pub fn spent(&self, sender: Rank) -> Option<(Seq, &SeqSet)> {
        let seen = self.startup.seen.binary_search_by_key(&sender, |&(rank, _)| rank);
        let consumed = self.consumed.binary_search_by_key(&sender, |&(rank, _)| rank).ok()?;
        Some((seen.map_or(0, |at| self.startup.seen[at].1), &self.consumed[consumed].1))
    }
}
