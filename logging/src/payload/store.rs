//! The agent's end of the payload log: following the rank, writing behind, and trimming.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering;

use dalsegno_core::{Rank, Seq, SeqSet};

use super::segment::{Segment, Tally, Traffic};
use super::{Cursor, DiskFile, DiskSpan, EVICTED, Span, SpanIndex};
use crate::{LogMemory, Result, Storage};

/// Writing behind early takes at most this share of the disk budget.
const EARLY_DISK_FILL: f64 = 0.25;

/// One rank's payload log, as its agent keeps it.
pub struct PayloadStore<I> {
    pub(super) sender: Rank,
    pub(super) memory: LogMemory,
    pub(super) storage: Storage,
    pub(super) disk: DiskFile,
    pub(super) index: I,
    pub(super) cache: ReadCache,
    /// In order of generation. All but the last are sealed.
    pub(super) resident: VecDeque<Segment>,
    /// The highest generation that has been in `resident`.
    newest: u64,
    pub(super) tally: Tally,
    /// For each place in the file whose segment has left memory: its length, and how many of its
    /// spans are in the index.
    pub(super) spilled: BTreeMap<u64, (usize, usize)>,
    spilled_bytes: u64,
    /// How much of the file may hold segments that have left memory.
    pub disk_budget: u64,
    /// For each receiver: where its start-up ended, and what no kept checkpoint of it can ask for.
    spent: BTreeMap<Rank, (Seq, SeqSet)>,
    peak_bytes: u64,
    can_evict_early: bool,
}

/// The segment last read from disk. A replay asks for one segment several times in a row.
#[derive(Default)]
pub(super) struct ReadCache {
    /// Zero while nothing is cached.
    pub generation: u64,
    pub buffer: Vec<u8>,
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    /// Payload bytes that were ever logged.
    pub logged_bytes: u64,
    /// The most that the log has held at once, in memory and on disk together.
    pub peak_bytes: u64,
    pub disk_bytes_written: u64,
}

impl<I: SpanIndex> PayloadStore<I> {
    pub fn new(sender: Rank, memory: LogMemory, storage: Storage, disk: DiskFile, index: I) -> Self {
        Self {
            sender,
            memory,
            storage,
            disk,
            index,
            cache: ReadCache::default(),
            resident: VecDeque::new(),
            newest: 0,
            tally: Tally::default(),
            spilled: BTreeMap::new(),
            spilled_bytes: 0,
            disk_budget: u64::MAX,
            spent: BTreeMap::new(),
            peak_bytes: 0,
            can_evict_early: true,
        }
    }

    /// Readies a new store to serve what an ended job left in its file.
    pub fn take_up(&mut self, spans: &[DiskSpan], whole: &[(Rank, Seq)]) -> Result<()> {
        self.tally.whole.extend(whole.iter().copied());
        self.spilled.extend(spans.iter().map(|entry| (entry.place, (entry.len, 0))));
        self.replace_spilled(&[], spans)
    }

    pub fn has_direct_io(&self) -> bool {
        self.disk.is_direct()
    }

    pub fn disk_bytes_written(&self) -> u64 {
        self.disk.bytes_written()
    }

    /// Does one step of what the rank needs: a write for [`Storage::Direct`], and a free segment.
    /// Returns whether it did any: the rank may have been waiting for that, and there may be more.
    pub fn tend(&mut self) -> Result<bool> {
        self.follow(false);
        let mut worked = false;
        if self.storage == Storage::Direct
            && let Some(at) = self.resident.iter().position(|segment| segment.written < segment.len)
        {
            let last = self.write_from(at)?;
            let segment = &self.resident[last];
            self.memory
                .stored()
                .store(self.memory.position(segment.generation, segment.len), Ordering::Release);
            worked = true;
        }
        if self.memory.geometry.segments - self.resident.len() <= self.memory.geometry.low_water() {
            worked |= self.sweep()? || (self.disk_fill() <= 1.0 && self.evict_oldest()?);
        } else if self.is_to_spare_memory() {
            worked |= self.sweep()? || self.evict_early()?;
        }
        Ok(worked)
    }

    /// A log that fits in memory does not need its disk, so a failed write only ends this.
    fn evict_early(&mut self) -> Result<bool> {
        self.can_evict_early = self.write_from(0).is_ok();
        Ok(self.can_evict_early && self.evict_oldest()?)
    }

    /// Through the page cache, that would take fresh memory too.
    fn is_to_spare_memory(&self) -> bool {
        let most = self.memory.most_resident().load(Ordering::Relaxed);
        (1..self.resident.len() as u64).contains(&most)
            && self.can_evict_early
            && self.disk.is_direct()
            && self.disk_fill() <= EARLY_DISK_FILL
    }

    /// How many messages to each receiver are whole in the log, trimmed ones included.
    pub fn whole_messages(&mut self) -> Result<&BTreeMap<Rank, Seq>> {
        self.follow(false);
        self.scan()?;
        Ok(&self.tally.whole)
    }

    /// The rank is dead. Forgets the message that it had logged only in part, if any.
    pub fn close_incarnation(&mut self) -> Result<()> {
        self.follow(true);
        self.scan()?;
        for (receiver, whole) in self.tally.whole.clone() {
            let limit = Cursor::start_of(whole);
            let shorten =
                |span: Span| (span.start < limit).then_some(Span { end: span.end.min(limit), ..span });
            for segment in &mut self.resident {
                let kept = segment.spans.remove(&receiver).and_then(shorten);
                segment.spans.extend(kept.map(|span| (receiver, span)));
            }
            let cut = self.spilled_spans(receiver, limit, |_| true)?;
            let kept: Vec<_> =
                cut.iter().filter_map(|&old| Some(DiskSpan { span: shorten(old.span)?, ..old })).collect();
            self.replace_spilled(&cut, &kept)?;
        }
        self.sweep().map(drop)
    }

    /// No checkpoint that `receiver` keeps can ask for `consumed`, apart from its start-up messages.
    pub fn trim(&mut self, receiver: Rank, startup_end: Seq, consumed: SeqSet) -> Result<()> {
        let end = consumed.end();
        let mut spent =
            self.spilled_spans(receiver, Cursor::start_of(startup_end), |span| span.start.seq < end)?;
        spent.retain(|entry| entry.span.is_spent(startup_end, &consumed));
        self.spent.insert(receiver, (startup_end, consumed));
        self.follow(false);
        self.replace_spilled(&spent, &[])?;
        self.sweep().map(drop)
    }

    /// Moves everything to disk. Only for a rank that has ended.
    pub fn flush(&mut self) -> Result<()> {
        self.close_incarnation()?;
        while self.evict_oldest()? {}
        Ok(())
    }

    /// How much has been written since the job began, in whole pools.
    pub fn turnover(&self) -> f64 {
        self.newest as f64 / self.memory.geometry.segments as f64
    }

    /// The share of the pool that the log would take, if all of it were in memory.
    pub fn fill(&self) -> f64 {
        (self.resident.len() + self.spilled.len()) as f64 / self.memory.geometry.segments as f64
    }

    /// The share of the disk budget that would be in use with one more segment.
    pub fn disk_fill(&self) -> f64 {
        ((self.spilled.len() + 1) * self.memory.geometry.segment_size) as f64 / self.disk_budget as f64
    }

    /// Whether only trimming can give the rank another segment.
    pub fn is_full(&self) -> bool {
        self.resident.len() == self.memory.geometry.segments && self.disk_fill() > 1.0
    }

    /// What the log holds now, in memory and on disk together.
    pub fn held_bytes(&self) -> u64 {
        self.resident.iter().map(|segment| segment.len as u64).sum::<u64>() + self.spilled_bytes
    }

    /// The most that the log may hold, in memory and on disk together.
    pub fn budget(&self) -> u64 {
        self.disk_budget.saturating_add(self.memory.geometry.pool_size() as u64)
    }

    /// By receiver, since this store was made.
    pub fn traffic(&mut self) -> Result<Vec<(Rank, Traffic)>> {
        self.whole_messages()?;
        Ok(self.tally.traffic.iter().map(|(&receiver, &traffic)| (receiver, traffic)).collect())
    }

    pub fn usage(&mut self) -> Result<Usage> {
        self.whole_messages()?;
        Ok(Usage {
            logged_bytes: self.tally.traffic.values().map(|traffic| traffic.bytes).sum::<u64>()
                - self.tally.shared_bytes,
            peak_bytes: self.peak_bytes,
            disk_bytes_written: self.disk.bytes_written(),
        })
    }

    /// Catches up with the segments that the rank has opened and the records it has committed.
    fn follow(&mut self, rank_is_dead: bool) {
        // Read first: all that was committed to earlier generations is visible after it.
        let last = self.memory.last_generation().load(Ordering::Acquire);
        if last > self.newest {
            let in_slot = |slot| (self.memory.generation(slot).load(Ordering::Acquire), slot);
            let mut opened: Vec<_> = (0..self.memory.geometry.segments)
                .map(in_slot)
                .filter(|&(generation, _)| self.newest < generation && generation <= last)
                .collect();
            opened.sort_unstable();
            for (generation, slot) in opened {
                self.resident.push_back(Segment::new(&self.memory, slot, generation));
                self.newest = generation;
            }
        }
        for segment in self.resident.iter_mut().rev().take_while(|segment| !segment.sealed) {
            segment.follow(&self.memory, rank_is_dead || segment.generation < last);
        }
        self.peak_bytes = self.peak_bytes.max(self.held_bytes());
    }

    fn scan(&mut self) -> Result<()> {
        let mut unscanned = self.resident.iter_mut().filter(|segment| !segment.is_scanned());
        unscanned.try_for_each(|segment| segment.scan(&mut self.tally))
    }

    /// Frees the segments that hold nothing still needed. Returns whether there was one.
    fn sweep(&mut self) -> Result<bool> {
        self.scan()?;
        let before = self.resident.len();
        for mut segment in std::mem::take(&mut self.resident) {
            if segment.sealed {
                let spent =
                    |span: &Span| self.spent.get(&span.receiver).is_some_and(|by| span.is_spent(by.0, &by.1));
                segment.spans.retain(|_, span| !spent(span));
            }
            // A direct send waits for its write even if its message has been consumed meanwhile.
            let awaited = self.storage == Storage::Direct && segment.written < segment.len;
            if segment.sealed && segment.spans.is_empty() && !awaited {
                segment.place.inspect(|&place| self.disk.free(place));
                self.free(segment);
            } else {
                self.resident.push_back(segment);
            }
        }
        Ok(self.resident.len() < before)
    }

    /// Moves the oldest segment from memory to the file and the index, if it is sealed.
    pub(super) fn evict_oldest(&mut self) -> Result<bool> {
        if !self.resident.front().is_some_and(|segment| segment.sealed) {
            return Ok(false);
        }
        let place = self.place(0);
        self.write_from(0)?;
        let Some(segment) = self.resident.pop_front() else { return Ok(false) };
        let (generation, len) = (segment.generation, segment.len);
        let spans: Vec<_> =
            segment.spans.values().map(|&span| DiskSpan { span, generation, place, len }).collect();
        self.spilled.insert(place, (len, 0));
        self.spilled_bytes += len as u64;
        self.replace_spilled(&[], &spans)?;
        self.forget_if_unused(place);
        self.memory.stored().fetch_max(self.memory.position(generation, len), Ordering::Release);
        self.memory.committed(segment.slot).store(EVICTED, Ordering::Relaxed);
        self.free(segment);
        Ok(true)
    }

    fn free(&self, segment: Segment) {
        self.memory.generation(segment.slot).store(0, Ordering::Release);
    }

    /// The spans on disk that end after `cursor`, for as long as they are `wanted`.
    pub(super) fn spilled_spans(
        &self,
        receiver: Rank,
        cursor: Cursor,
        mut wanted: impl FnMut(&Span) -> bool,
    ) -> Result<Vec<DiskSpan>> {
        let mut found = Vec::new();
        if !self.spilled.is_empty() {
            self.index.scan(receiver, cursor, &mut |entry| {
                wanted(&entry.span).then(|| found.push(entry)).is_some()
            })?;
        }
        Ok(found)
    }

    fn replace_spilled(&mut self, old: &[DiskSpan], new: &[DiskSpan]) -> Result<()> {
        if old.is_empty() && new.is_empty() {
            return Ok(());
        }
        self.index.update(old, new)?;
        for entry in new {
            self.spilled.entry(entry.place).and_modify(|(_, spans)| *spans += 1);
        }
        for entry in old {
            self.spilled.entry(entry.place).and_modify(|(_, spans)| *spans -= 1);
            self.forget_if_unused(entry.place);
        }
        Ok(())
    }

    fn forget_if_unused(&mut self, place: u64) {
        if let Some(&(len, 0)) = self.spilled.get(&place) {
            self.spilled.remove(&place);
            self.spilled_bytes -= len as u64;
            self.disk.free(place);
        }
    }
}
