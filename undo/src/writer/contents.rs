//! Changes to a file's bytes, length and time.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::path::{Path, PathBuf};

use dalsegno_os::clock::file_time;
use dalsegno_os::remote::links_for_lost_name;
use rustix::fs::OFlags;

use super::ahead::BytesAhead;
use super::log::{Side, Store};
use super::{Fact, Pending, Stage, Writer};
use crate::entry::{Change, Manner, NAMELESS, Progress, UNDER_WAY};
use crate::error::Result;
use crate::file::{self, FileId, Status};
use crate::ranges::Ranges;
use crate::segment::Slot;

/// Files that people edit are small, and a checksum tells whether one holds what the job wrote.
pub const MOST_DIGESTED: u64 = 64 << 20;

/// Stands for a file that this process has written.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    edition: u64,
    place: usize,
}

pub(super) struct Known {
    id: FileId,
    /// `None` if it is not recorded.
    side: Option<Side>,
    /// The rest is of this generation: the bytes that need no saving any more, and where saved ones are.
    covered: Ranges,
    store: Option<Store>,
    ahead: BytesAhead,
    run: Option<Run>,
    /// But this goes on across generations: bytes that were written in a row, and their checksum.
    digested: (Range<u64>, u32),
}

/// Writes that share a record.
struct Run {
    slot: Slot,
    serial: u64,
    manner: Manner,
    range: Range<u64>,
    /// Whether it ended at the file's end, so that what follows it has nothing to save.
    is_at_end: bool,
    /// How many cuts the node had seen by then.
    cuts: u64,
    is_busy: bool,
    /// On a server, its record and its bytes may arrive in either order, so one that overwrites has no digest of its own.
    may_have_seed: bool,
}

pub(super) struct Write {
    handle: Handle,
    descriptor: RawFd,
    pub slot: Slot,
    manner: Manner,
    /// Where it is expected to go, and where its record begins and ends.
    at: u64,
    range: Range<u64>,
    /// Whether it moves the descriptor's offset.
    moves: bool,
    /// Where it has ended, if the descriptor cannot tell.
    reached: Option<u64>,
}

impl Known {
    pub fn begin_generation(&mut self) {
        (self.covered, self.store, self.ahead, self.run) = Default::default();
    }

    fn end_run(&mut self) {
        self.run.take().into_iter().for_each(|run| self.covered.insert(run.range));
    }

    /// Returns the word for its record.
    #[inline]
    fn digest(&mut self, written: Range<u64>, digest: impl Fn(u32) -> Option<u32>) -> Option<u64> {
        if self.digested.0.end != written.start {
            self.digested = (written.start..written.start, 0);
        }
        let (range, sum) = &mut self.digested;
        *sum = (written.end - range.start <= MOST_DIGESTED).then(|| digest(*sum))??;
        range.end = written.end;
        Some((range.end - range.start) << 32 | u64::from(*sum))
    }
}

impl Pending {
    /// Of the file that is being written.
    pub fn handle(&self) -> Option<Handle> {
        self.write.as_ref().map(|write| write.handle)
    }

    /// Another process has made the write, and its offset is this now.
    pub fn set_reached(&mut self, offset: u64) {
        self.write.iter_mut().for_each(|write| write.reached = Some(offset));
    }
}

impl Writer {
    /// The short way, for a write `at` the end of the last one, which was the file's end. `make` makes the call.
    /// `None` if this is not one, and the call has not been made.
    #[inline]
    pub fn write_on(
        &mut self,
        handle: Handle,
        at: u64,
        len: u64,
        make: impl FnOnce() -> i64,
        digest: impl Fn(u32, usize) -> u32,
    ) -> Option<i64> {
        let known = self.going_on(handle, Manner::Placed, at)?;
        let run = known.run.as_mut()?;
        run.slot.set_doubt(UNDER_WAY | len);
        let result = make();
        run.range.end += result.max(0) as u64;
        run.slot.set_end(run.range.end);
        run.slot.touch(file::now());
        run.slot.set_doubt(0);
        let (end, is_begun) = (run.range.end, known.digested.0.end == at);
        let word =
            is_begun.then(|| known.digest(at..end, |sum| Some(digest(sum, (end - at) as usize)))).flatten();
        word.zip(known.run.as_ref()).into_iter().for_each(|(word, run)| run.slot.set_digest(word));
        Some(result)
    }

    /// The short way, for an append to a file that has just been seen to end `at` the end of the last one.
    pub fn append_on(
        &mut self,
        handle: Handle,
        descriptor: BorrowedFd<'_>,
        at: u64,
        len: u64,
    ) -> Option<Pending> {
        let now = self.log.now();
        let run = self.going_on(handle, Manner::Appended, at)?.run.as_mut()?;
        run.is_busy = true;
        run.slot.set_last(now);
        run.slot.set_doubt(UNDER_WAY | len);
        let (slot, manner, range) = (run.slot.clone(), run.manner, run.range.clone());
        let write = Write {
            handle,
            descriptor: descriptor.as_raw_fd(),
            slot,
            manner,
            at,
            range,
            moves: true,
            reached: None,
        };
        Some(Pending { write: Some(write), ..Pending::default() })
    }

    /// Up to `len` bytes, at an offset or else at the descriptor's own. `appends` is for a call that says so itself.
    pub fn write(
        &mut self,
        descriptor: BorrowedFd<'_>,
        offset: Option<u64>,
        len: u64,
        appends: bool,
    ) -> Result<Pending> {
        self.begin();
        let status =
            Status::of(descriptor).ok().filter(|status| status.is_file() && status.links > 0 && len > 0);
        let Some((status, (place, side))) =
            status.and_then(|status| Some((status, self.know(descriptor, &status)?)))
        else {
            return Ok(Pending::default());
        };
        let (flags, size) =
            (rustix::fs::fcntl_getfl(descriptor).unwrap_or(OFlags::RDONLY), status.version.len);
        let manner =
            if appends || flags.contains(OFlags::APPEND) { Manner::Appended } else { Manner::Placed };
        let at = match manner {
            // A tracer's descriptor only names the file.
            _ if flags & (OFlags::ACCMODE | OFlags::PATH) == OFlags::RDONLY => return Ok(Pending::default()),
            Manner::Appended => size,
            _ => offset.or_else(|| rustix::fs::tell(descriptor).ok()).unwrap_or(0),
        };
        let (end, is_new) = (at.saturating_add(len), self.is_new(status.id));
        let is_first = self.files[place].run.is_none();
        if !is_new && at < size {
            self.save(place, descriptor, at..end.min(size), size)?;
        }
        if is_first && !is_new {
            self.log.insist();
        }
        let known = &mut self.files[place];
        // Nothing in a new file is ever put back, so one record will do for all its writes.
        let goes_on = |run: &Run| {
            let is_inside = manner == Manner::Placed && run.range.start <= at && at <= run.range.end;
            let is_usable = run.serial == self.log.serial
                && run.manner == manner
                && !run.is_busy
                && run.range.end <= size
 && !(self.log.is_remote && run.may_have_seed && at < run.range.end)
                // A new record says how another process has left the file.
                && status.version.modified <= run.slot.touched().saturating_add(file::TICK);
            is_usable && (run.range.end == at || is_inside || is_new && manner == Manner::Placed)
        };
        if !known.run.as_ref().is_some_and(goes_on) {
            known.end_run();
            let change = Change::Wrote { file: status.id, before: status.version, manner };
            let slot = self.append(
                side,
                descriptor,
                change,
                Progress { start: at, end: at, ..Progress::default() },
            )?;
            self.files[place].run = Some(Run {
                slot,
                serial: self.log.serial,
                manner,
                range: at..at,
                is_at_end: false,
                cuts: 0,
                is_busy: false,
                may_have_seed: at >= size || !self.log.is_remote,
            });
        }
        let (now, Some(run)) = (self.log.now(), &mut self.files[place].run) else {
            return Ok(Pending::default());
        };
        if at < run.range.end {
            run.slot.set_seed(None);
        }
        (run.range.start, run.is_at_end, run.is_busy) = (run.range.start.min(at), end >= size, true);
        run.cuts = self.log.words.cuts();
        run.slot.set_start(run.range.start);
        run.slot.set_last(now);
        run.slot.touch(file_time());
        run.slot.set_doubt(UNDER_WAY | end.saturating_sub(run.range.end));
        let write = Write {
            handle: Handle { edition: self.edition, place },
            descriptor: descriptor.as_raw_fd(),
            slot: run.slot.clone(),
            manner,
            at,
            range: run.range.clone(),
            moves: offset.is_none(),
            reached: None,
        };
        // Where an append has gone tells its order, and one that has no record stops a rollback.
        if is_first || manner != Manner::Appended {
            self.log.secure()?;
        }
        Ok(Pending { write: Some(write), ..Pending::default() })
    }

    /// These bytes are about to change in some other way than by a write. With `is_mapped`, at any time from here on.
    pub fn rewrite(
        &mut self,
        descriptor: BorrowedFd<'_>,
        range: Range<u64>,
        is_mapped: bool,
    ) -> Result<Pending> {
        self.begin();
        let status = Status::of(descriptor).ok().filter(|status| status.is_file() && status.links > 0);
        let Some((status, (place, side))) =
            status.and_then(|status| Some((status, self.know(descriptor, &status)?)))
        else {
            return Ok(Pending::default());
        };
        if !self.is_new(status.id) {
            self.save(place, descriptor, range.start..range.end.min(status.version.len), status.version.len)?;
            self.log.insist();
        }
        if is_mapped && self.log.is_sent_late(side) {
            self.unsent_mapped.add_file(status.id, &self.path_of(descriptor));
        }
        // A mapping does not make a file longer.
        let end = if is_mapped { range.end.min(status.version.len).max(range.start) } else { range.end };
        let manner = if is_mapped { Manner::Mapped } else { Manner::Placed };
        let progress = Progress {
            start: range.start.min(end),
            end,
            doubt: if is_mapped { 0 } else { UNDER_WAY },
            ..Progress::default()
        };
        let slot = self.append(
            side,
            descriptor,
            Change::Wrote { file: status.id, before: status.version, manner },
            progress,
        )?;
        self.log.secure()?;
        Ok(Pending { others: (!is_mapped).then_some(slot).into_iter().collect(), ..Pending::default() })
    }

    /// With `only_grows`, a longer file stays as it is.
    pub fn resize(&mut self, descriptor: BorrowedFd<'_>, to: u64, only_grows: bool) -> Result<Pending> {
        self.begin();
        let status = Status::of(descriptor).ok().filter(|status| status.is_file() && status.links > 0);
        let Some((status, (place, side))) =
            status.and_then(|status| Some((status, self.know(descriptor, &status)?)))
        else {
            return Ok(Pending::default());
        };
        let (file, before) = (status.id, status.version);
        if to == before.len || only_grows && to < before.len {
            return self.rewrite(descriptor, 0..0, false);
        }
        if !self.is_new(file) {
            self.save(place, descriptor, to..before.len, before.len)?;
            self.log.insist();
        }
        if to < before.len {
            self.log.words.count_cut();
        }
        self.files[place].end_run();
        self.files[place].digested = (0..0, 0);
        let slot = self.append(
            side,
            descriptor,
            Change::Resized { file, before, to },
            Progress { doubt: UNDER_WAY, ..Progress::default() },
        )?;
        self.log.secure()?;
        if to == 0 {
            self.log.words.note(&self.fact(Fact::Emptied, file));
        }
        Ok(Pending { others: vec![slot], ..Pending::default() })
    }

    /// Its time is about to be set, perhaps to one that is yet to come.
    pub fn set_time(&mut self, descriptor: BorrowedFd<'_>, time: u64) -> Result<Pending> {
        let pending = self.rewrite(descriptor, 0..0, false)?;
        pending.others.iter().for_each(|slot| slot.touch(time));
        Ok(pending)
    }

    pub(super) fn finish_write(
        &mut self,
        write: Write,
        count: u64,
        digest: impl Fn(u32) -> Option<u32>,
    ) -> Result<()> {
        let Write { handle, descriptor, mut slot, manner, mut at, mut range, moves, reached } = write;
        // SAFETY: it is used for single calls on the program's behalf, and was open a moment ago.
        let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let reached = match (moves, manner) {
            _ if count == 0 => None,
            _ if reached.is_some() => reached,
            (true, _) => rustix::fs::tell(descriptor).ok(),
            (false, Manner::Appended) => Status::of(descriptor).ok().map(|status| status.version.len),
            (false, _) => None,
        };
        let (end, first) = (reached.unwrap_or(0).max(at + count), slot.clone());
        if manner == Manner::Appended && end - count != at {
            // Another process has appended first.
            at = end - count;
            if let Some((status, _)) = self.examine(descriptor).filter(|_| !range.is_empty()) {
                let path = self.path_of(descriptor);
                let (side, before) =
                    (self.log.side(&status, &path), file::Version { len: at, ..status.version });
                let progress = Progress { start: at, end: at, ..Progress::default() };
                slot = self.log.append(
                    side,
                    &path,
                    Change::Wrote { file: status.id, before, manner },
                    progress,
                )?;
            }
            range = at..at;
            slot.set_end(at);
            slot.set_start(at);
        }
        range.end = if count > 0 { range.end.max(end) } else { range.end };
        slot.set_end(range.end);
        let now = file::now();
        slot.touch(now);
        first.touch(now);
        first.set_doubt(0);
        let Some(known) = self.files.get_mut(handle.place).filter(|_| handle.edition == self.edition) else {
            return Ok(());
        };
        let seed = (known.digested.0.end == at).then_some(known.digested.1);
        // Another process that shares the descriptor may have written in between.
        let digest = |sum| digest(sum).filter(|_| end == at + count);
        if let Some(word) = (count > 0).then(|| known.digest(at..at + count, digest)).flatten() {
            if seed.is_none() {
                slot.set_seed(None);
            }
            slot.set_digest(0);
            slot.set_digest_from(known.digested.0.start);
            slot.set_digest(word);
            if !slot.has_seed() && known.run.as_ref().is_some_and(|run| run.may_have_seed) {
                slot.set_seed(Some((at, seed.unwrap_or(0))));
            }
        }
        if let Some(run) = known.run.as_mut().filter(|run| run.slot.is(&first)) {
            run.is_at_end &= range.end == at + count;
            (run.slot, run.range, run.is_busy) = (slot, range, false);
        }
        Ok(())
    }

    /// Its id may be another file's from here on.
    pub(super) fn forget_file(&mut self, file: FileId) {
        self.unsent.remove_file(file);
        if let Some(place) = self.places.remove(&file) {
            self.files[place].begin_generation();
        }
    }

    /// The file, if its run can take a write without another look at it.
    #[inline]
    fn going_on(&mut self, handle: Handle, manner: Manner, at: u64) -> Option<&mut Known> {
        let is_current = handle.edition == self.edition && self.generations.current() == self.log.generation;
        let known = self.files.get_mut(handle.place).filter(|_| is_current)?;
        let run = known.run.as_ref().filter(|run| run.serial == self.log.serial && run.range.end == at)?;
        // After a cut or a pause, another process may have changed the file.
        let is_stale = run.cuts != self.log.words.cuts() || file_time() > run.slot.touched();
        (run.is_at_end && !is_stale && !run.is_busy && run.manner == manner).then_some(known)
    }

    /// A file that has been removed is found by its id.
    fn path_of(&self, descriptor: BorrowedFd<'_>) -> PathBuf {
        let path = file::read_link(&file::through_proc(descriptor)).unwrap_or_else(|_| Path::new("/").into());
        let has_no_name = |stand_ins: usize| {
            // The agent may free a link at any time, so the file's own count is read last.
            let kept = self.log.count_stashed(FileId::of(descriptor)?.inode());
            Some(Status::of(descriptor).ok()?.links as usize <= kept + stand_ins)
        };
        if links_for_lost_name(&path).and_then(has_no_name) == Some(true) { NAMELESS.into() } else { path }
    }

    fn is_new(&self, file: FileId) -> bool {
        self.knows(Fact::Born, file) || self.knows(Fact::Emptied, file)
    }

    /// Its place among the known files, unless it is not recorded.
    fn know(&mut self, descriptor: BorrowedFd<'_>, status: &Status) -> Option<(usize, Side)> {
        let place = self.places.get(&status.id).copied().unwrap_or_else(|| {
            let side = self.examine(descriptor).map(|(_, path)| self.log.side(status, &path));
            let (covered, store, ahead, run) = Default::default();
            self.files.push(Known { id: status.id, side, covered, store, ahead, run, digested: (0..0, 0) });
            self.places.insert(status.id, self.files.len() - 1);
            self.files.len() - 1
        });
        let side = self.files[place].side?;
        if self.log.is_sent_late(side) && self.files[place].run.is_none() {
            self.unsent.add_file(status.id, &self.path_of(descriptor));
        }
        Some((place, side))
    }

    fn append(
        &mut self,
        side: Side,
        descriptor: BorrowedFd<'_>,
        change: Change,
        progress: Progress,
    ) -> Result<Slot> {
        let path = self.path_of(descriptor);
        // It lives on under a name that is not known, so a rollback finds it by a link.
        if links_for_lost_name(&path).is_some()
            && let Ok(status) = Status::of(descriptor)
            && !self.knows(Fact::Linked, status.id)
            && let Some(stashed) = self.log.stash(side, (&path, Some(descriptor)), &status, false)?
        {
            stashed.settle(true);
            self.log.words.note(&self.fact(Fact::Linked, status.id));
        }
        let intended = if self.stage == Stage::Joined { FileId::NONE } else { Progress::PREPARED };
        self.log.append(side, &path, change, Progress { intended, ..progress })
    }

    /// The file has `len` bytes.
    fn save(&mut self, place: usize, descriptor: BorrowedFd<'_>, range: Range<u64>, len: u64) -> Result<()> {
        let known = &mut self.files[place];
        known.run.iter().for_each(|run| known.covered.insert(run.range.clone()));
        let gaps = known.covered.gaps(range.clone());
        if let Some(side) = known.side.filter(|_| !gaps.is_empty()) {
            let (path, known) = (self.path_of(descriptor), &mut self.files[place]);
            self.log.save((side, &path, known.id), descriptor, gaps, &mut known.store)?;
            known.covered.insert(range.clone());
            known.ahead.overwrite(&mut self.log, (side, &path, known.id), descriptor, (range, len))?;
        }
        Ok(())
    }
}
