//! The rank's end of the payload log.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use dalsegno_core::{Envelope, Incarnation, Location, Log, LogPosition, Piece, Rank, Written};
use dalsegno_os::{HUGE_PAGE, Stores};

use super::EVICTED;
use super::growth::Growth;
use super::record::{FIRST_RECORD, HEADER_SIZE, Record, SegmentHead, piece_offset, record_size};
use crate::{LogMemory, Storage};

/// A recycled segment has left the cache, so the place of a record is asked for this far ahead.
const WRITE_AHEAD: usize = 512;
/// From this length on, messages that peers read themselves are written past the cache.
const STREAMED_FROM: u64 = 32 << 10;
/// While the log is not to grow, so many used slots are kept free. The newest segments may be unread, and stay.
const SPARE_SLOTS: usize = 2;
const FEWEST_RESIDENT: usize = 3;
/// If so few segments come with a ring's worth of events, snapshots keep the log small anyway.
const SOON_TRIMMED: u64 = 32;

pub struct PayloadWriter {
    memory: LogMemory,
    storage: Storage,
    me: Rank,
    incarnation: Incarnation,
    slot: usize,
    generation: u64,
    /// The end of the open segment's committed records. With none open, the segment size.
    committed: usize,
    /// The end of the last record written.
    written: usize,
    /// Messages of at least this length are written past the cache.
    uncached_from: u64,
    /// The slots below this have their pages. The first gets them as it fills, so a quiet rank stays small.
    populated: usize,
    lends_pages: bool,
    growth: Option<Growth>,
    /// How many the rank had when the open segment was opened.
    events: u64,
}

impl PayloadWriter {
    /// An earlier incarnation's open segment is left as it is.
    pub fn new(memory: LogMemory, storage: Storage, me: Rank, incarnation: Incarnation) -> Self {
        let full = memory.geometry.segment_size;
        Self {
            memory,
            storage,
            me,
            incarnation,
            slot: 0,
            generation: 0,
            committed: full,
            written: full,
            uncached_from: u64::MAX,
            populated: 1,
            lends_pages: false,
            growth: None,
            events: 0,
        }
    }

    /// For a log that peers read themselves. This processor will not need a long payload's copy
    /// again, so it saves fetching the lines that it overwrites.
    pub fn read_by_peers(self) -> Self {
        Self { uncached_from: STREAMED_FROM, ..self }
    }

    /// Has the log take fresh memory no faster than the rank can afford, by the real clock.
    pub fn paced(self) -> Self {
        let is_huge = self.memory.geometry.segment_size >= HUGE_PAGE;
        Self { growth: is_huge.then(|| Growth::new(Instant::now())), ..self }
    }

    /// Promises never to overwrite a page whose message may be unread, so that sockets can be lent the
    /// pages. Returns false if it cannot.
    pub fn lend_pages(&mut self) -> bool {
        let LogMemory { pool, geometry, .. } = &self.memory;
        self.lends_pages = geometry.segment_size >= HUGE_PAGE && pool.renew(0, 0);
        if self.lends_pages {
            // A segment that has gone to disk needs fresh pages all the same.
            (self.uncached_from, self.growth) = (STREAMED_FROM, None);
        }
        self.lends_pages
    }

    #[inline(always)]
    fn write_header(&mut self, record: &Record) {
        let at = self.slot * self.memory.geometry.segment_size + self.committed;
        for (index, word) in record.encode(self.generation).into_iter().enumerate() {
            self.memory.pool.write(at + 8 * index, &word.to_le_bytes());
        }
        self.written = self.committed + record.size();
    }

    #[cold]
    fn open_segment(&mut self) -> bool {
        let (memory, asked) = (&self.memory, self.growth.as_ref().map(|_| Instant::now()));
        // The lowest slot, so that as few pages as possible are ever touched.
        let mut free = memory.free_slots();
        let slot = free.next();
        let running_low = free.take(memory.geometry.low_water() + 1).count() <= memory.geometry.low_water();
        if let Some(slot) = slot {
            let generation = memory.last_generation().fetch_add(1, Ordering::AcqRel) + 1;
            let size = memory.geometry.segment_size;
            let (base, head) = (slot * size, SegmentHead::new(generation, self.me));
            // The key changes before any other byte, so a peer that reads stale bytes finds out.
            memory.pool.word(base).store(generation, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            // Otherwise it was freed because all of it had been received.
            let was_evicted = memory.committed(slot).load(Ordering::Relaxed) == EVICTED;
            if (self.lends_pages && was_evicted && memory.pool.renew(base, size)) || slot >= self.populated {
                memory.pool.populate(base, size);
                memory.pool.word(base).store(generation, Ordering::Relaxed);
                self.populated = self.populated.max(slot + 1);
            }
            memory.pool.write(base + 8, &bytemuck::bytes_of(&head)[8..]);
            memory.committed(slot).store(FIRST_RECORD as u64, Ordering::Relaxed);
            memory.generation(slot).store(generation, Ordering::Release);
            (self.slot, self.generation, self.committed, self.written) =
                (slot, generation, FIRST_RECORD, FIRST_RECORD);
        }
        // The agent also hears of every quarter of the pool, to judge whether checkpoints are due.
        let is_quarter = self.generation.is_multiple_of(memory.geometry.low_water() as u64);
        let is_paused = asked.is_some_and(|asked| slot.is_some() && self.pace(asked));
        if running_low || is_quarter || is_paused {
            self.memory.agent_bell().ring();
        }
        slot.is_some()
    }

    /// Returns whether the agent is to write behind early.
    fn pace(&mut self, asked: Instant) -> bool {
        let events = self.memory.event_head().load(Ordering::Relaxed);
        let new_events = events - std::mem::replace(&mut self.events, events);
        let is_dear = self.growth.as_mut().is_some_and(|growth| growth.is_too_dear(asked, Instant::now()))
            && new_events * SOON_TRIMMED < self.memory.geometry.events as u64;
        let most = if is_dear { self.populated.saturating_sub(SPARE_SLOTS).max(FEWEST_RESIDENT) } else { 0 };
        self.memory.most_resident().store(most as u64, Ordering::Relaxed);
        is_dear
    }
}

impl Log for PayloadWriter {
    #[inline(always)]
    fn reserve(&mut self, len: usize) -> bool {
        self.committed + record_size(len) <= self.memory.geometry.segment_size || self.open_segment()
    }

    #[inline(always)]
    fn write(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        offset: u64,
        crc_before: u32,
        bytes: &[u8],
    ) -> Written {
        let segment_size = self.memory.geometry.segment_size;
        let len = bytes.len().min(segment_size - self.committed - piece_offset(bytes.len()));
        let header_at = self.slot * segment_size + self.committed;
        let address = header_at + piece_offset(len);
        let stores = if envelope.len >= self.uncached_from { Stores::Streamed } else { Stores::Cached };
        if stores == Stores::Streamed {
            self.memory.pool.claim_lines(header_at, 1);
        }
        let crc = self.memory.pool.write_summed(address, &bytes[..len], crc_before, stores);
        let record = Record {
            receiver: to,
            origin: self.incarnation,
            envelope: *envelope,
            offset,
            len,
            crc_before,
            crc,
            is_shared: false,
        };
        self.write_header(&record);
        Written {
            location: Location { address: address as u64, key: self.generation, pinned: false },
            len,
            crc,
        }
    }

    #[inline]
    fn room_beside(&self, sharers: usize) -> usize {
        (self.memory.geometry.segment_size - self.committed).saturating_sub((1 + sharers) * record_size(0))
    }

    fn share(&mut self, to: Rank, envelope: &Envelope, crc_before: u32, earlier: Piece) -> Option<Written> {
        let (Piece { offset, crc, location, .. }, len) = (earlier, earlier.len as usize);
        let (segment_size, origin) = (self.memory.geometry.segment_size, self.incarnation);
        let record = Record {
            receiver: to,
            origin,
            envelope: *envelope,
            offset,
            len,
            crc_before,
            crc,
            is_shared: true,
        };
        if location.key != self.generation || self.committed + record.size() > segment_size {
            return None;
        }
        let base = self.slot * segment_size;
        self.memory
            .pool
            .write(base + self.committed + HEADER_SIZE, &(location.address - base as u64).to_le_bytes());
        self.write_header(&record);
        Some(Written { location, len, crc })
    }

    #[inline(always)]
    fn commit(&mut self) -> LogPosition {
        self.committed = self.written;
        self.memory.committed(self.slot).store(self.committed as u64, Ordering::Release);
        if self.storage == Storage::Direct {
            self.memory.agent_bell().ring();
        }
        LogPosition(self.memory.position(self.generation, self.committed))
    }

    #[inline(always)]
    fn expect(&self, len: usize) {
        let next = self.slot * self.memory.geometry.segment_size + self.committed;
        self.memory.pool.claim_lines(next + WRITE_AHEAD, record_size(len.min(STREAMED_FROM as usize)));
    }

    #[inline(always)]
    fn is_stored(&self, position: LogPosition) -> bool {
        self.storage == Storage::Buffered || self.memory.stored().load(Ordering::Acquire) >= position.0
    }

    fn bytes(&self, Location { address, key, .. }: Location, len: usize) -> Option<&[u8]> {
        let (pool, address) = (&self.memory.pool, address as usize);
        let base = address - address % self.memory.geometry.segment_size;
        let valid =
            pool.holds(address, len) && pool.holds(base, 8) && pool.word(base).load(Ordering::Relaxed) == key;
        // SAFETY: only this writer changes the pool, and it cannot while it is borrowed.
        valid.then(|| unsafe { pool.settled(address, len) })
    }
}
