//! Writing segments from memory to the file, several at a time where they lie end to end.

use dalsegno_os::PAGE;

use super::{PayloadStore, SpanIndex};
use crate::{Result, Storage};

/// The disk stands still between two writes. The agent serves nobody during one.
const LONGEST_WRITE: usize = 8 << 20;

impl<I: SpanIndex> PayloadStore<I> {
    /// Where a resident segment goes in the file.
    pub(super) fn place(&mut self, at: usize) -> u64 {
        *self.resident[at].place.get_or_insert_with(|| self.disk.allocate())
    }

    /// Writes what the file lacks of a resident segment, and of those that can follow it in the same
    /// write. Returns the last of them.
    pub(super) fn write_from(&mut self, first: usize) -> Result<usize> {
        let (place, pages) = (self.place(first), self.resident[first].unwritten_pages());
        if pages.is_empty() {
            return Ok(first);
        }
        let mut last = first;
        while last + 1 - first < self.segments_per_write() && self.join_next(last) {
            last += 1;
        }
        let mut parts: Vec<_> = (self.resident.range(first..=last))
            .map(|segment| (segment, segment.unwritten_pages()))
            .map(|(segment, pages)| segment.memory.part(pages.start, pages.len()))
            .collect();
        if let Some(open) =
            parts.pop_if(|_| !self.resident[last].sealed && !self.resident[last].len.is_multiple_of(PAGE))
        {
            parts.extend(self.disk.with_last_page_copied(&open)?);
        }
        let offset = self.disk.offset_of(place) + pages.start as u64;
        self.disk.write(offset, &mut parts, self.storage == Storage::Direct)?;
        self.resident.range_mut(first..=last).for_each(|segment| segment.written = segment.len);
        Ok(last)
    }

    /// A buffered segment that is written early might have been trimmed, and counts against the budget.
    fn segments_per_write(&self) -> usize {
        let geometry = self.memory.geometry;
        let most = LONGEST_WRITE / geometry.segment_size;
        let budget = usize::try_from(self.disk_budget).unwrap_or(usize::MAX) / geometry.segment_size;
        match self.storage {
            Storage::Direct => most,
            Storage::Buffered => {
                most.min(geometry.low_water()).min(budget.saturating_sub(self.spilled.len()))
            }
        }
    }

    /// Gives the segment after this one the place after its place, if no gap would lie between their bytes.
    fn join_next(&mut self, at: usize) -> bool {
        let (segment, Some(next)) = (&self.resident[at], self.resident.get(at + 1)) else { return false };
        let is_due = next.place.is_none() && (next.sealed || self.storage == Storage::Direct);
        let is_filled = segment.unwritten_pages().end == segment.memory.size();
        let Some(place) = segment.place.map(|place| place + 1) else { return false };
        let joins = is_due && is_filled && self.disk.claim(place);
        if joins {
            self.resident[at + 1].place = Some(place);
        }
        joins
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io;
    use std::sync::{Arc, Mutex};

    use dalsegno_core::{Context, Envelope, Incarnation, Log, Rank};
    use dalsegno_os::{Extent, PAGE, Region, SharedFile};

    use super::*;
    use crate::{Cursor, DiskFile, DiskSpan, Geometry, LogMemory, Medium, PayloadWriter};

    const SEGMENT: usize = 4 * PAGE;
    const GEOMETRY: Geometry = Geometry { segment_size: SEGMENT, segments: 12, events: 1 };

    #[derive(Default)]
    struct Platter {
        bytes: Vec<u8>,
        writes: usize,
        last_part: Option<Region>,
    }

    /// Takes at most so many bytes of a write.
    struct Disk(Arc<Mutex<Platter>>, usize);

    impl Medium for Disk {
        fn write_at(&self, parts: &[Region], offset: u64) -> io::Result<usize> {
            let mut given = Vec::new();
            for part in parts {
                let start = given.len();
                given.resize(start + part.size(), 0);
                part.read(0, &mut given[start..]);
            }
            given.truncate(self.1);
            let (platter, offset) = (&mut *self.0.lock().unwrap(), offset as usize);
            platter.bytes.resize(platter.bytes.len().max(offset + given.len()), 0);
            platter.bytes[offset..][..given.len()].copy_from_slice(&given);
            (platter.writes, platter.last_part) = (platter.writes + 1, parts.last().cloned());
            Ok(given.len())
        }

        fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
            into.copy_from_slice(&self.0.lock().unwrap().bytes[offset as usize..][..into.len()]);
            Ok(())
        }

        fn sync(&self) -> io::Result<()> {
            Ok(())
        }

        fn set_direct(&self, _: bool) -> io::Result<()> {
            Ok(())
        }
    }

    type Store = PayloadStore<BTreeMap<(Rank, Cursor), DiskSpan>>;

    /// A store whose pool one message has all but filled, that message, and what its disk has.
    fn filled(storage: Storage, longest_write: usize) -> (Store, Vec<u8>, Arc<Mutex<Platter>>) {
        let map = |len| {
            let extent = Extent::first(len);
            SharedFile::create("test", extent.end()).unwrap().map(extent).unwrap()
        };
        let memory = LogMemory::new(GEOMETRY, map(GEOMETRY.ledger_size()), map(GEOMETRY.pool_size()));
        let message: Vec<_> = (0..11 * SEGMENT).map(|at| (at % 251) as u8).collect();
        let envelope = Envelope { seq: 0, context: Context(0), tag: 0, len: message.len() as u64 };
        let mut writer = PayloadWriter::new(memory.clone(), storage, Rank(0), Incarnation(0));
        let (mut logged, mut crc) = (0, 0);
        while logged < message.len() {
            assert!(writer.reserve(1));
            let written = writer.write(Rank(1), &envelope, logged as u64, crc, &message[logged..]);
            writer.commit();
            (logged, crc) = (logged + written.len, written.crc);
        }
        let platter = Arc::default();
        let disk =
            DiskFile::on(Box::new(Disk(Arc::clone(&platter), longest_write)), "test".as_ref(), SEGMENT);
        (PayloadStore::new(Rank(0), memory, storage, disk, BTreeMap::new()), message, platter)
    }

    #[test]
    fn a_backlog_goes_out_in_few_writes_and_reads_back_wherever_they_stop() {
        for (storage, fewest) in [(Storage::Direct, 1), (Storage::Buffered, 4)] {
            for longest_write in [usize::MAX, PAGE, SEGMENT, SEGMENT + PAGE] {
                let (mut store, message, platter) = filled(storage, longest_write);
                while store.tend().unwrap() {}
                let last = store.resident.back().unwrap();
                let is_stored = store.memory.on_disk() == store.memory.position(last.generation, last.len);
                assert_eq!(is_stored, storage == Storage::Direct);
                store.flush().unwrap();
                assert!(store.resident.is_empty());
                assert_eq!(platter.lock().unwrap().writes == fewest, longest_write == usize::MAX);
                let mut read = Vec::new();
                while read.len() < message.len() {
                    read.extend(
                        store.read_body(Rank(1), 0, Incarnation(0), read.len() as u64).unwrap().bytes,
                    );
                }
                assert!(read == message);
            }
        }
    }

    #[test]
    fn a_page_that_the_rank_still_appends_to_is_written_from_a_copy() {
        let (mut store, _, platter) = filled(Storage::Direct, usize::MAX);
        while store.tend().unwrap() {}
        let (open, given) =
            (store.resident.back().unwrap(), platter.lock().unwrap().last_part.take().unwrap());
        open.memory.write(open.len.next_multiple_of(PAGE) - 1, &[7]);
        let mut last_byte = [1];
        given.read(given.size() - 1, &mut last_byte);
        assert!(!open.len.is_multiple_of(PAGE) && last_byte == [0]);
    }

    #[test]
    fn a_rank_that_cannot_afford_fresh_memory_has_its_oldest_segments_written_out() {
        for (disk_budget, resident) in [(u64::MAX, 3), (8 * SEGMENT as u64, 8)] {
            let (mut store, ..) = filled(Storage::Buffered, usize::MAX);
            store.disk_budget = disk_budget;
            while store.tend().unwrap() {}
            assert_eq!(store.resident.len(), 8);
            store.memory.most_resident().store(3, std::sync::atomic::Ordering::Relaxed);
            while store.tend().unwrap() {}
            assert_eq!((store.resident.len(), store.fill()), (resident, 1.0));
        }
    }

    #[test]
    fn a_log_that_fits_in_memory_goes_on_when_its_disk_is_full() {
        let (mut store, ..) = filled(Storage::Buffered, usize::MAX);
        while store.tend().unwrap() {}
        store.disk = DiskFile::on(Box::new(Disk(Arc::default(), 0)), "full".as_ref(), SEGMENT);
        store.memory.most_resident().store(3, std::sync::atomic::Ordering::Relaxed);
        while store.tend().unwrap() {}
        assert!(store.resident.len() > 3);
        assert!(store.flush().is_err());
    }

    #[test]
    fn writing_ahead_keeps_to_the_disk_budget() {
        let (mut store, _, platter) = filled(Storage::Buffered, usize::MAX);
        store.disk_budget = 2 * SEGMENT as u64;
        while store.tend().unwrap() {}
        assert_eq!(platter.lock().unwrap().bytes.len(), 2 * SEGMENT);
    }
}
