//! What outlives a rank: its payloads and its history.

use serde::{Deserialize, Serialize};

use crate::{Envelope, Event, Fate, Piece, Rank, Result, Seq};

/// Where a peer can read bytes. Only a hint: `key` stops being valid when that memory is recycled
/// or unpinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub address: u64,
    pub key: u64,
    /// In the program's own buffer, and not in the log.
    pub pinned: bool,
}

/// A point in a log, in the order of writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition(pub u64);

/// What [`Log::write`] took.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub location: Location,
    pub len: usize,
    /// The checksum, continued over the bytes taken.
    pub crc: u32,
}

/// The sender's payload log.
pub trait Log {
    /// Makes room for a record of at least `len` bytes, or returns false until the agent has freed
    /// some. Freeing never depends on a receiver.
    fn reserve(&mut self, len: usize) -> bool;

    /// Copies as much of `bytes` as the reserved room holds. They stand at `offset` in their
    /// message, whose checksum up to there is `crc`.
    fn write(&mut self, to: Rank, envelope: &Envelope, offset: u64, crc: u32, bytes: &[u8]) -> Written;

    /// How many bytes the next write may have, so that so many records can still share them.
    fn room_beside(&self, _sharers: usize) -> usize {
        usize::MAX
    }

    /// As `write`, for the bytes of an `earlier` piece, which are not copied again. `None` if they cannot be shared.
    fn share(&mut self, _to: Rank, _envelope: &Envelope, _crc: u32, _earlier: Piece) -> Option<Written> {
        None
    }

    /// Makes the last write part of the log, safe from this process's death.
    fn commit(&mut self) -> LogPosition;

    /// Whether everything up to `position` is as safe as this log promises.
    fn is_stored(&self, position: LogPosition) -> bool;

    /// Whether a commit is all that it takes to store a record.
    #[inline]
    fn stores_at_once(&self) -> bool {
        self.is_stored(LogPosition(u64::MAX))
    }

    /// A message has left, so there is time to get ready for another of its length.
    fn expect(&self, _len: usize) {}

    /// Committed bytes, unless their memory has been recycled.
    fn bytes(&self, location: Location, len: usize) -> Option<&[u8]>;
}

/// Determinants that travel with a message. Only the sender's [`Replay`] and the agents know their form.
#[derive(Debug)]
pub struct Carried {
    /// Of the receiver's book.
    pub page: u32,
    pub bytes: Vec<u8>,
}

/// The event stream: read while a restarted rank repeats its history, written afterwards.
pub trait Replay {
    /// Whether an earlier incarnation got further than this one has.
    fn is_replaying(&self) -> bool;

    /// Takes the next recorded step. Misses come one at a time.
    fn next_step(&mut self) -> Option<Event>;

    /// The step that `next_step` would take.
    fn peek_step(&mut self) -> Option<Event>;

    /// Appends an event, safe from this process's death when the call returns.
    fn record(&mut self, event: Event) -> Result<()>;

    /// As `record`, for an outcome that a rank repeats even if this record is lost with its node.
    fn record_default(&mut self, event: Event) -> Result<()> {
        self.record(event)
    }

    /// The rank could have gone another way, and no event says so. A replay goes the same way as long
    /// as its history lasts, so the next send is a determinant itself.
    fn note_choice(&mut self) {}

    /// A send has been recorded, and is about to leave. Returns the determinants that must go ahead of it, in at most `most`
    /// bytes, or waits until they would outlive this node without that. `drops` changes whenever earlier ones may not have arrived.
    #[inline(always)]
    fn release(&mut self, _to: Rank, _drops: u32, _most: usize) -> Result<Option<Carried>> {
        Ok(None)
    }

    /// A message has come, and the rank is about to act on it.
    #[inline(always)]
    fn hear(&mut self, _from: Rank) -> Result<()> {
        Ok(())
    }

    /// Returns once the determinants so far would outlive this node.
    fn secure(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once for each receive, as it is posted.
    fn fate(&mut self, receive: u64) -> Fate;

    /// Whether an earlier incarnation had this send acknowledged.
    fn was_acked(&mut self, to: Rank, seq: Seq) -> bool;
}
