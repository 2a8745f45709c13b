//! Finding a message: which stretch of one receiver's messages each segment holds.

use dalsegno_core::{Rank, Seq, SeqSet};
use serde::{Deserialize, Serialize};

use crate::Result;

/// A byte among all that one rank has sent to another. A message's end is the next one's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub seq: Seq,
    pub offset: u64,
}

impl Cursor {
    pub fn start_of(seq: Seq) -> Self {
        Self { seq, offset: 0 }
    }
}

/// What one segment holds for one receiver. A receiver's spans never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub receiver: Rank,
    pub start: Cursor,
    pub end: Cursor,
}

impl Span {
    /// Whether the receiver has consumed every message here, and none is from its start-up.
    pub(super) fn is_spent(&self, startup_end: Seq, consumed: &SeqSet) -> bool {
        self.start.seq >= startup_end
            && consumed.covers(self.start.seq..self.end.seq + u64::from(self.end.offset > 0))
    }
}

/// A span whose segment is only on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskSpan {
    pub span: Span,
    pub generation: u64,
    /// The segment's place in the file, counted in segments.
    pub place: u64,
    pub len: usize,
}

/// Where one sender's [`DiskSpan`]s are kept.
pub trait SpanIndex {
    /// Removes and then inserts, atomically.
    fn update(&mut self, remove: &[DiskSpan], insert: &[DiskSpan]) -> Result<()>;

    /// In order, the receiver's spans that end after `cursor`, for as long as `visit` says true.
    fn scan(&self, receiver: Rank, cursor: Cursor, visit: &mut dyn FnMut(DiskSpan) -> bool) -> Result<()>;
}

/// An index in memory, for a store that runs without a catalog.
impl SpanIndex for std::collections::BTreeMap<(Rank, Cursor), DiskSpan> {
    fn update(&mut self, remove: &[DiskSpan], insert: &[DiskSpan]) -> Result<()> {
        let key = |entry: &DiskSpan| (entry.span.receiver, entry.span.end);
        remove.iter().for_each(|entry| _ = self.remove(&key(entry)));
        self.extend(insert.iter().map(|entry| (key(entry), *entry)));
        Ok(())
    }

    fn scan(&self, receiver: Rank, cursor: Cursor, visit: &mut dyn FnMut(DiskSpan) -> bool) -> Result<()> {
        let later = self
            .range((receiver, cursor)..)
            .map(|(_, entry)| *entry)
            .filter(|entry| entry.span.end != cursor);
        let _ = later.take_while(|entry| entry.span.receiver == receiver).all(visit);
        Ok(())
    }
}
