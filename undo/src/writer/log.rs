//! Storing one process's records, and the bytes and the files that they keep.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dalsegno_core::checksum;
use dalsegno_recovery::undo::{Generation, UndoSettings};
use rustix::fs::OFlags;

use crate::entry::{Change, Entry, Progress, Source, UNDER_WAY};
use crate::error::{Error, OnFile, Result};
use crate::file::{self, FileId, Status};
use crate::folder::volume_name;
use crate::segment::{ABANDONED_AFTER, Segment, Slot};
use crate::volume::{SEGMENT, block_name};
use crate::words::Words;
use crate::{outage, reader, stash, stranded};

/// A record with two of the longest paths fits into the smallest.
const SEGMENT_SIZES: Range<usize> = 12 << 10..1 << 20;
/// More than a record of saved bytes takes beside its path.
const REST_OF_A_RECORD: usize = 512;
/// How long a full log is given to shrink, as a line is sealed.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(20);

/// Which volume a file belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Shared,
    Host,
}

pub struct Log {
    pub settings: UndoSettings,
    pub words: Words,
    pub generation: Generation,
    /// Changes when a segment is closed, whose slots are then out of date.
    pub serial: u64,
    segments: [Option<Segment>; 2],
    sides: BTreeMap<(u32, u32), Side>,
    /// Whether the folder is on a server, which a lost node's memory never reaches.
    pub is_remote: bool,
    /// How often it has been synced.
    pub syncs: u64,
    backlog: Backlog,
    /// Whether [`Log::secure`] has yet to see a record.
    has_news: bool,
    latest: u64,
    /// For each open segment, on the clock that dates files.
    appended_at: [u64; 2],
    has_given_up: bool,
}

/// What the next sync has to do, in this order.
#[derive(Default)]
struct Backlog {
    /// Whether the coming change must wait for it.
    is_due: bool,
    saved: BTreeSet<PathBuf>,
    /// The records of those bytes.
    slots: Vec<Slot>,
    segments: [bool; 2],
    folders: BTreeSet<PathBuf>,
    discarded: Vec<PathBuf>,
}

/// A file of saved bytes. All its records are in one segment, since the agent may free it once that is closed.
pub struct Store {
    name: PathBuf,
    len: u64,
    serial: u64,
}

/// Another name of a file that is about to lose one.
pub struct Stashed {
    pub path: PathBuf,
    slot: Slot,
}

impl Stashed {
    /// The call has returned.
    pub fn settle(self, is_made: bool) {
        self.slot.set_failed(u64::from(!is_made));
        self.slot.set_doubt(0);
        if !is_made {
            stash::remove(&self.path);
        }
    }
}

impl Log {
    pub fn new(settings: UndoSettings, words: Words, generation: Generation) -> Self {
        let own = Status::at(&settings.folder).ok().flatten().map(|folder| (folder.device, Side::Shared));
        let (segments, serial, syncs, backlog, has_news, latest, appended_at, has_given_up) =
            Default::default();
        let (sides, is_remote) = (own.into_iter().collect(), !file::is_local(&settings.folder));
        Self {
            settings,
            words,
            generation,
            serial,
            segments,
            sides,
            is_remote,
            syncs,
            backlog,
            has_news,
            latest,
            appended_at,
            has_given_up,
        }
    }

    /// `status` is of the path, or of its folder.
    pub fn side(&mut self, status: &Status, path: &Path) -> Side {
        let is_hosts = || self.settings.host.is_some() && file::is_local(path);
        *self.sides.entry(status.device).or_insert_with(|| if is_hosts() { Side::Host } else { Side::Shared })
    }

    /// Whether other nodes see the file, and this one may have writes to it in its cache alone.
    pub fn is_sent_late(&self, side: Side) -> bool {
        self.is_remote && self.settings.host.is_some() && side == Side::Shared
    }

    pub fn now(&mut self) -> u64 {
        self.latest = self.words.now().max(self.latest + 1);
        self.latest
    }

    pub fn append(&mut self, side: Side, path: &Path, change: Change, progress: Progress) -> Result<Slot> {
        let (at, touched) = (self.now(), file::now());
        let progress = Progress { last: at, touched, ..progress };
        let entry = Entry {
            rank: self.settings.rank,
            generation: self.generation,
            at,
            path: path.into(),
            change,
            progress,
        };
        let slot = match self.segments[side as usize].as_mut().and_then(|segment| segment.append(&entry)) {
            Some(slot) => slot,
            None => {
                let segment = self.begin_segment(side)?;
                segment.append(&entry).ok_or_else(|| Error::Damaged(segment.path.clone()))?
            }
        };
        (self.has_news, self.backlog.segments[side as usize]) = (true, true);
        self.appended_at[side as usize] = touched;
        Ok(slot)
    }

    fn begin_segment(&mut self, side: Side) -> Result<&mut Segment> {
        let current = &self.segments[side as usize];
        let size =
            current.as_ref().map_or(SEGMENT_SIZES.start, |full| SEGMENT_SIZES.end.min(4 * full.size()));
        if current.is_some() {
            self.sync()?;
            self.segments[side as usize].take().into_iter().for_each(Segment::close);
            self.serial += 1;
            // What was recorded ahead for the change under way has ended with the segment.
            self.insist();
        }
        self.take_room(size as u64)?;
        if let Some(host) = self.settings.host.as_ref().filter(|_| side == Side::Host) {
            let home = stranded::home(&self.settings.folder, self.settings.rank, host);
            if !matches!(Status::at(&home[2]), Ok(Some(_))) {
                // The shared volume has the job's rollbacks, which this one may miss.
                home.iter()
                    .chain([&self.volume(Side::Shared)])
                    .try_for_each(|path| file::make_folder(path).on_file("create", path))?;
            }
        }
        let ending = if self.is_remote { SEGMENT.into() } else { format!("{}.{SEGMENT}", outage::boot()) };
        let name = self.new_file(side, &ending)?;
        Ok(self.segments[side as usize].insert(Segment::create(self.volume(side).join(name), size)?))
    }

    /// No synced record stands for the coming change yet, so it must not reach even a local disk before its own.
    pub fn insist(&mut self) {
        self.backlog.is_due = true;
    }

    /// Makes the coming change as safe to undo as a recovery line, and dates the records before all that follows from them.
    pub fn secure(&mut self) -> Result<()> {
        let has_news = std::mem::take(&mut self.has_news);
        if self.backlog.is_due || has_news && self.is_remote {
            self.sync()?;
        }
        if has_news {
            self.words.outwait(self.latest);
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let Backlog { saved, slots, segments, folders, discarded, .. } = std::mem::take(&mut self.backlog);
        let sync = |path: &PathBuf| file::sync_data(path).on_file("sync", path);
        saved.iter().try_for_each(sync)?;
        slots.iter().for_each(|slot| slot.set_start(0));
        let segments = self.segments.iter().zip(segments).filter(|&(_, is_unsynced)| is_unsynced);
        segments.filter_map(|(segment, _)| segment.as_ref()).try_for_each(|segment| sync(&segment.path))?;
        folders.iter().try_for_each(|path| file::sync_folder(path).on_file("sync", path))?;
        discarded.iter().for_each(|path| stash::remove(path));
        self.syncs += 1;
        Ok(())
    }

    /// Removes bytes that were saved ahead, once the records which they stood for are synced.
    pub fn discard(&mut self, copy: PathBuf) {
        self.backlog.discarded.push(copy);
    }

    pub fn close(&mut self) {
        // The agent drops what a closed segment has saved ahead. What cannot be synced is still in memory.
        if !self.backlog.slots.is_empty() {
            let _ = self.sync();
        }
        self.backlog = Backlog::default();
        self.segments.iter_mut().filter_map(Option::take).for_each(Segment::close);
        self.serial += 1;
    }

    /// So that the agent does not take a segment for a dead process's while a call is being recorded in it.
    pub fn close_if_idle(&mut self) {
        let since = dalsegno_os::clock::file_time().saturating_sub(ABANDONED_AFTER / 2);
        if self.segments.iter().zip(self.appended_at).any(|(segment, at)| segment.is_some() && at < since) {
            self.close();
        }
    }

    /// Keeps these bytes of a file, after those that this process has last kept of it if it can.
    pub fn save(
        &mut self,
        (side, path, file): (Side, &Path, FileId),
        descriptor: BorrowedFd<'_>,
        ranges: Vec<Range<u64>>,
        store: &mut Option<Store>,
    ) -> Result<()> {
        for range in ranges.into_iter().flat_map(file::blocks) {
            let read = |file: BorrowedFd<'_>| file::read_at(file, range.start, range.end - range.start);
            let bytes = reader::like(descriptor, read).flatten().ok();
            let range =
                bytes.as_ref().map_or(range.clone(), |bytes| range.start..range.start + bytes.len() as u64);
            let source = match bytes {
                Some(bytes) if bytes.iter().all(|&byte| byte == 0) => Source::Zeros,
                Some(bytes) if self.take_room(bytes.len() as u64)? => {
                    let needed = path.as_os_str().len() + REST_OF_A_RECORD;
                    if self.segments[side as usize].as_ref().is_none_or(|segment| segment.room() < needed) {
                        self.begin_segment(side)?;
                    }
                    self.store(side, store, &bytes)?
                }
                _ => Source::Missing,
            };
            self.append_saved(side, path, Change::Saved { file, range, source })?;
        }
        Ok(())
    }

    /// Returns as much of the range as it could keep, and the file that has it.
    pub fn save_ahead(
        &mut self,
        (side, path, file): (Side, &Path, FileId),
        descriptor: BorrowedFd<'_>,
        wanted: Range<u64>,
    ) -> Result<(Range<u64>, Option<PathBuf>)> {
        let (mut kept, mut store, serial) = (wanted.start..wanted.start, None, self.serial);
        for range in file::blocks(wanted) {
            let (len, read_at) = (range.end - range.start, file::now());
            let bytes = reader::like(descriptor, |file| file::read_at(file, range.start, len)).flatten().ok();
            let fits = |bytes: &Vec<u8>| bytes.len() as u64 == len && self.serial == serial;
            let Some(bytes) = bytes.filter(|bytes| fits(bytes) && self.words.take_room(len)) else { break };
            let source = self.store(side, &mut store, &bytes)?;
            kept.end = range.end;
            self.append_saved(side, path, Change::SavedAhead { file, range, source, read_at })?;
        }
        Ok((kept, store.map(|store| self.volume(side).join(store.name))))
    }

    fn append_saved(&mut self, side: Side, path: &Path, change: Change) -> Result<()> {
        let start = if self.is_remote { 0 } else { Progress::UNSYNCED };
        let slot = self.append(side, path, change, Progress { start, ..Progress::default() })?;
        self.backlog.slots.push(slot);
        Ok(())
    }

    fn store(&mut self, side: Side, store: &mut Option<Store>, bytes: &[u8]) -> Result<Source> {
        let Store { name, len, .. } = match store.take().filter(|store| store.serial == self.serial) {
            Some(current) => store.insert(current),
            None => store.insert(Store { name: self.new_file(side, "saved")?, len: 0, serial: self.serial }),
        };
        let full = self.volume(side).join(&name);
        let opened = if *len == 0 { file::create(&full) } else { file::open(&full, OFlags::WRONLY) };
        let kept = opened.on_file("open", &full)?;
        file::write_at(&kept, *len, bytes).on_file("write", &full)?;
        if self.is_remote {
            rustix::fs::fdatasync(kept).on_file("sync", &full)?;
        } else {
            self.backlog.saved.insert(full);
        }
        let offset = std::mem::replace(len, *len + bytes.len() as u64);
        Ok(Source::File { path: name.clone().into(), offset, digest: checksum(0, bytes) })
    }

    /// Gives a file another name. With `may_copy`, a copy will do where there can be no link.
    pub fn stash(
        &mut self,
        side: Side,
        (path, open): (&Path, Option<BorrowedFd<'_>>),
        status: &Status,
        may_copy: bool,
    ) -> Result<Option<Stashed>> {
        let (name, volume) = (self.new_name()?, self.volume(side));
        file::make_folder(&volume).on_file("create", &volume)?;
        let kept = match stash::link(&volume, self.settings.job, (path, status.id.inode(), open), &name) {
            None if may_copy && self.take_room(status.version.len)? => {
                match stash::copy(&volume, path, &name) {
                    Err(cause @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) => {
                        return Err(cause).on_file("keep a copy of", path);
                    }
                    copied => copied.ok(),
                }
            }
            linked => linked,
        };
        let Some(path) = kept else { return Ok(None) };
        let (change, progress) = (
            Change::Stashed { file: status.id, was_last: status.links == 1 && open.is_none() },
            Progress { doubt: UNDER_WAY, ..Progress::default() },
        );
        let slot = self.append(side, path.strip_prefix(&volume).unwrap_or(&path), change, progress)?;
        self.backlog.folders.extend(path.ancestors().skip(1).take(2).map(PathBuf::from));
        self.insist();
        Ok(Some(Stashed { path, slot }))
    }

    pub fn count_stashed(&self, inode: u64) -> usize {
        let sides = [Side::Shared].into_iter().chain(self.settings.host.as_ref().map(|_| Side::Host));
        sides.map(|side| stash::count(&self.volume(side), self.settings.job, inode)).sum()
    }

    pub fn new_name(&self) -> Result<String> {
        let random = dalsegno_os::random().on_file("name a file in", &self.settings.folder)?;
        Ok(format!("{}-{:016x}", self.settings.rank, random as u64))
    }

    fn volume(&self, side: Side) -> PathBuf {
        self.settings.folder.join(volume_name(self.settings.host.as_deref().filter(|_| side == Side::Host)))
    }

    /// From the volume's folder.
    fn new_file(&mut self, side: Side, ending: &str) -> Result<PathBuf> {
        let (volume, block) = (self.volume(side), PathBuf::from(block_name(self.settings.block)));
        let folder = volume.join(&block);
        if Status::at(&folder).on_file("examine", &folder)?.is_none() {
            [&volume, &folder]
                .into_iter()
                .try_for_each(|path| file::make_folder(path).on_file("create", path))?;
            self.backlog.folders.extend([self.settings.folder.clone(), volume]);
        }
        self.backlog.folders.insert(folder);
        Ok(block.join(self.new_name()?).with_extension(ending))
    }

    /// False if the job goes on without.
    fn take_room(&mut self, bytes: u64) -> Result<bool> {
        for _ in 0..PATIENCE.as_millis() / PAUSE.as_millis() {
            if self.words.take_room(bytes) {
                return Ok(true);
            } else if self.has_given_up {
                break;
            }
            let _ = rustix::thread::nanosleep(&PAUSE.try_into().unwrap_or_default());
        }
        self.has_given_up = self.settings.may_go_unprotected;
        if self.has_given_up { Ok(false) } else { Err(Error::Full) }
    }
}
