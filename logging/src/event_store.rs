//! The agent's end of the event log: the ring, and the batches that have left it.

use std::ops::Range;

use crate::event_ring::EventReader;
use crate::{EVENT_SIZE, EventBatch, LogError, LogMemory, Result};

/// Where one rank's sealed batches are kept, each under the number of its first event.
pub trait EventArchive {
    fn put(&mut self, first: u64, sealed: Vec<u8>) -> Result<()>;
    fn get(&self, first: u64) -> Result<Option<Vec<u8>>>;
    fn delete(&mut self, first: u64) -> Result<()>;
}

/// Events reach the archive only if the ring fills before checkpoints have trimmed them.
pub struct EventStore<A> {
    ring: EventReader,
    archive: A,
    /// The batches in the archive, in order.
    archived: Vec<Range<u64>>,
}

impl<A: EventArchive> EventStore<A> {
    pub fn new(memory: LogMemory, archive: A) -> Self {
        Self { ring: EventReader::new(memory), archive, archived: Vec::new() }
    }

    /// Makes room in the ring if it is filling up. Returns whether it was.
    pub fn tend(&mut self) -> Result<bool> {
        Ok(self.ring.overflow().map(|end| self.archive_before(end)).transpose()?.is_some())
    }

    /// The number of the next event.
    pub fn end(&self) -> u64 {
        self.ring.held().end
    }

    /// Drops the events in `spent`. Those before it are start-up's, and are kept.
    pub fn trim(&mut self, spent: Range<u64>) -> Result<()> {
        self.archive_before(spent.start)?;
        self.ring.release(spent.end.min(self.end()));
        for batch in
            self.archived.extract_if(.., |batch| spent.start <= batch.start && batch.end <= spent.end)
        {
            self.archive.delete(batch.start)?;
        }
        Ok(())
    }

    /// Fills a store that no rank has written to yet. Batches come in order.
    pub fn import(&mut self, batch: EventBatch) -> Result<()> {
        let events = batch.first..batch.end();
        self.archive.put(events.start, batch.seal())?;
        self.archived.push(events);
        Ok(())
    }

    /// The rank's next event has this number.
    pub fn end_import(&mut self, next: u64) {
        self.ring.skip_to(next);
    }

    /// Moves everything to the archive. Only for a rank that has ended.
    pub fn flush(&mut self) -> Result<()> {
        self.archive_before(self.end())
    }

    /// As `flush`, for a rank that will not run again. What it had noted follows its last event.
    pub fn close(&mut self) -> Result<()> {
        self.flush()?;
        let notes = EventBatch { first: self.end(), bytes: self.ring.notes() };
        if !notes.bytes.is_empty() {
            self.end_import(notes.end());
            self.import(notes)?;
        }
        Ok(())
    }

    /// Hands the encoded events in `wanted` to `take`, in order. While the rank runs, the count of a
    /// last run of misses may still grow.
    pub fn read(&self, mut wanted: Range<u64>, mut take: impl FnMut(&[u8])) -> Result<()> {
        for stored in &self.archived {
            if wanted.is_empty() || !stored.contains(&wanted.start) {
                continue;
            }
            let sealed = self.archive.get(stored.start)?.ok_or(LogError::MissingEvent(wanted.start))?;
            let batch = EventBatch::open(&sealed)?;
            if (batch.first..batch.end()) != *stored {
                return Err(LogError::MissingEvent(wanted.start));
            }
            let end = wanted.end.min(batch.end());
            let offset = |number: u64| (number - batch.first) as usize * EVENT_SIZE;
            take(&batch.bytes[offset(wanted.start)..offset(end)]);
            wanted.start = end;
        }
        if !wanted.is_empty() {
            let held = self.ring.held();
            if wanted.start < held.start || wanted.end > held.end {
                return Err(LogError::MissingEvent(wanted.start));
            }
            take(&self.ring.read(wanted).bytes);
        }
        Ok(())
    }

    fn archive_before(&mut self, end: u64) -> Result<()> {
        let held = self.ring.held();
        let events = held.start..end.min(held.end);
        if !events.is_empty() {
            self.archive.put(events.start, self.ring.read(events.clone()).seal())?;
            self.ring.release(events.end);
            self.archived.push(events);
        }
        Ok(())
    }
}

/// An archive in memory, for a store that runs without a catalog.
impl EventArchive for std::collections::BTreeMap<u64, Vec<u8>> {
    fn put(&mut self, first: u64, sealed: Vec<u8>) -> Result<()> {
        self.insert(first, sealed);
        Ok(())
    }

    fn get(&self, first: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.get(&first).cloned())
    }

    fn delete(&mut self, first: u64) -> Result<()> {
        self.remove(&first);
        Ok(())
    }
}
