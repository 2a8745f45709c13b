//! The agent's view of a segment that is in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;

use dalsegno_core::{Rank, Seq};
use dalsegno_os::{PAGE, Region};

use super::Span;
use super::record::{FIRST_RECORD, Record};
use crate::{LogError, LogMemory, Result};

/// What was logged for one receiver.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

impl Traffic {
    pub fn add(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

pub(super) struct Segment {
    pub generation: u64,
    pub slot: usize,
    pub memory: Region,
    /// The committed length, as last seen.
    pub len: usize,
    /// Whether `len` is final.
    pub sealed: bool,
    /// What is still needed of the records before `scanned`.
    pub spans: BTreeMap<Rank, Span>,
    scanned: usize,
    /// Its place in the file, once any of it is written.
    pub place: Option<u64>,
    pub written: usize,
}

/// What scanning has found so far, in all segments.
#[derive(Default)]
pub(super) struct Tally {
    /// How many messages to each receiver are whole.
    pub whole: BTreeMap<Rank, Seq>,
    pub traffic: BTreeMap<Rank, Traffic>,
    /// Of that traffic, what has taken no room.
    pub shared_bytes: u64,
}

impl Segment {
    pub fn new(log: &LogMemory, slot: usize, generation: u64) -> Self {
        let size = log.geometry.segment_size;
        Self {
            generation,
            slot,
            memory: log.pool.part(slot * size, size),
            len: FIRST_RECORD,
            sealed: false,
            spans: BTreeMap::new(),
            scanned: FIRST_RECORD,
            place: None,
            written: 0,
        }
    }

    /// Takes note of new commits. `sealed` must have been established before this call.
    pub fn follow(&mut self, log: &LogMemory, sealed: bool) {
        if !self.sealed {
            let committed = log.committed(self.slot).load(Ordering::Acquire) as usize;
            self.len = committed.clamp(self.len, self.memory.size());
            self.sealed = sealed;
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the rank never changes committed bytes until the slot is freed, and that takes
        // this segment by value.
        unsafe { self.memory.settled(0, self.len) }
    }

    /// Reads the headers that are new, into the spans.
    pub fn scan(&mut self, tally: &mut Tally) -> Result<()> {
        let mut run: Option<(Span, Traffic)> = None;
        while self.scanned < self.len {
            let (record, _) = Record::decode(self.bytes(), self.scanned, self.generation)
                .map_err(|what| self.damaged(what))?;
            self.scanned += record.size();
            tally.shared_bytes += if record.is_shared { record.len as u64 } else { 0 };
            let piece = Traffic { messages: (record.offset == 0).into(), bytes: record.len as u64 };
            match &mut run {
                Some((run, traffic)) if run.receiver == record.receiver => {
                    run.end = record.end();
                    traffic.add(piece);
                }
                _ => {
                    let span = Span { receiver: record.receiver, start: record.start(), end: record.end() };
                    self.note(run.replace((span, piece)), tally);
                }
            }
        }
        self.note(run, tally);
        Ok(())
    }

    /// The pages that hold bytes which the file lacks.
    pub fn unwritten_pages(&self) -> Range<usize> {
        if self.written < self.len {
            self.written / PAGE * PAGE..self.len.next_multiple_of(PAGE)
        } else {
            0..0
        }
    }

    pub fn is_scanned(&self) -> bool {
        self.scanned >= self.len
    }

    pub fn damaged(&self, what: &'static str) -> LogError {
        LogError::Damaged { place: format!("segment {} in the log's memory", self.generation), what }
    }

    fn note(&mut self, run: Option<(Span, Traffic)>, tally: &mut Tally) {
        if let Some((run, traffic)) = run {
            tally.traffic.entry(run.receiver).or_default().add(traffic);
            self.spans.entry(run.receiver).or_insert(run).end = run.end;
            tally.whole.insert(run.receiver, run.end.seq);
        }
    }
}
