//! Recording one process's changes. Each method comes just before a call, and [`Writer::finish`] just after it.

mod ahead;
mod attributes;
mod contents;
mod log;
mod names;
mod reach;
mod replace;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ahead::NamesAhead;
pub use contents::{Handle, MOST_DIGESTED};
use contents::{Known, Write};
use dalsegno_recovery::undo::{Generation, Generations, UndoSettings, covers_all_files};
use log::{Log, Side};
pub use names::NameChange;
use names::{Named, Naming};
pub use reach::Reach;

use crate::entry::{Change, Progress};
use crate::error::Result;
use crate::file::{self, FileId, Status};
use crate::folder::{Folder, is_hidden};
use crate::segment::Slot;
use crate::unsynced::Unsynced;
use crate::words::Words;

/// A process that has changed more files or names in one generation forgets them, and records some again.
const MOST_KNOWN: usize = 4096;

pub struct Writer {
    log: Log,
    generations: Generations,
    pub stage: Stage,
    /// Without symbolic links.
    unrecorded: Vec<PathBuf>,
    files: Vec<Known>,
    places: BTreeMap<FileId, usize>,
    /// Changes when `files` is emptied.
    edition: u64,
    /// By their folder and their path.
    names: BTreeMap<(FileId, PathBuf), Named>,
    names_ahead: NamesAhead,
    /// No record of a name may span a change of folders, since it is undone at the place of its first call.
    folder_changes: u64,
    /// What it has written to a server since its last restart point.
    unsent: Unsynced,
    /// Those of them that it has mapped. It may have closed them, and written on.
    unsent_mapped: Unsynced,
}

/// How far the rank is, for this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has yet to join, and this process may be it.
    Starting,
    /// It has yet to join, and this process is another.
    Wrapper {
        is_rerun: bool,
    },
    Joined,
}

/// A change that has been recorded, and is about to be made.
#[derive(Default)]
#[must_use]
pub struct Pending {
    write: Option<Write>,
    namings: Vec<Naming>,
    /// Records that stand or fall with the call.
    others: Vec<Slot>,
    turn: Option<std::os::fd::OwnedFd>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.write.is_none() && self.namings.is_empty() && self.others.is_empty() && self.turn.is_none()
    }
}

/// What the processes on a node know of a file in a generation.
#[derive(Clone, Copy)]
enum Fact {
    /// It is removed by any rollback that undoes the generation.
    Born,
    /// All that it held before has been saved.
    Emptied,
    /// It has been given a name in the undo log, as it is open under one that it has lost.
    Linked,
    /// Of no file: a record says that the generation cannot be undone.
    Unrecorded,
}

impl Writer {
    pub fn new(
        settings: UndoSettings,
        words: Words,
        generations: Generations,
        unrecorded: &[PathBuf],
    ) -> Self {
        let real =
            |path: &PathBuf| names::real_path(path).map(|(_, real)| real).unwrap_or_else(|| path.clone());
        Self {
            log: Log::new(settings, words, generations.current()),
            generations,
            stage: Stage::Joined,
            unrecorded: unrecorded
                .iter()
                .flat_map(|path| [path.clone(), real(&path.join("x")).with_file_name("")])
                .collect(),
            files: Vec::new(),
            places: BTreeMap::new(),
            edition: new_edition(),
            names: BTreeMap::new(),
            names_ahead: NamesAhead::default(),
            folder_changes: 0,
            unsent: Unsynced::default(),
            unsent_mapped: Unsynced::default(),
        }
    }

    /// `result` is the call's, and `digest` carries a checksum on over the bytes that it has written, if it can.
    pub fn finish(
        &mut self,
        pending: Pending,
        result: i64,
        digest: impl Fn(u32) -> Option<u32>,
    ) -> Result<()> {
        let Pending { write, namings, others, .. } = pending;
        for slot in others {
            slot.set_failed(u64::from(result < 0));
            slot.touch(file::now());
            slot.set_doubt(0);
        }
        write.map_or(Ok(()), |write| self.finish_write(write, result.max(0) as u64, digest))?;
        namings.into_iter().try_for_each(|naming| self.finish_naming(naming, result >= 0))
    }

    /// This program may change files in ways that no record tells.
    pub fn note_unrecorded(&mut self, program: &Path) -> Result<()> {
        self.begin();
        let fact = self.fact(Fact::Unrecorded, FileId::NONE);
        if self.log.words.knows(&fact) || covers_all_files(&self.unrecorded) {
            return Ok(());
        }
        self.log.append(Side::Shared, program, Change::Unrecorded, Progress::default())?;
        self.log.insist();
        self.log.secure().map(|()| self.log.words.note(&fact))
    }

    /// In the place of [`Writer::finish`], for a write that the kernel will make in a moment.
    pub fn expect(&mut self, pending: Pending, len: u64) -> Result<()> {
        pending.write.iter().for_each(|write| write.slot.touch(file::now() + file::UNSEEN));
        self.finish(pending, len as i64, |_| None)
    }

    /// How many of this inode's links are the undo log's own.
    pub fn own_links(&self, inode: u64) -> usize {
        self.log.count_stashed(inode)
    }

    /// One of the rank's processes has been killed, and could not send what it had written to a server.
    pub fn send_for_the_killed(&mut self) -> Result<()> {
        let (UndoSettings { folder, job, rank, block, .. }, mut unsent) =
            (&self.log.settings, Unsynced::default());
        let volume = Folder { path: folder.clone(), job: *job }.volume(None);
        let segments =
            if self.log.is_sent_late(Side::Shared) { volume.segments_of(*block)? } else { Vec::new() };
        // It has left its segment open, so that has not been merged.
        let written = segments
            .iter()
            .flat_map(|(_, entries)| entries)
            .filter(|entry| entry.rank == *rank && entry.contents_of().is_some());
        written.for_each(|entry| unsent.add_path(entry.path()));
        unsent.sync_unopened()
    }

    /// A restart point is about to hold that these stores were made.
    pub fn sync_mapped(&mut self) -> Result<()> {
        std::mem::take(&mut self.unsent_mapped).sync(|| true)
    }

    /// The process has passed a restart point. A later change begins a new segment.
    pub fn close(&mut self) {
        self.log.close();
        self.unsent = Unsynced::default();
    }

    /// The process is about to end or to become another program. A replay would not run it again, so what it has written
    /// must not be lost with the node.
    pub fn leave(&mut self, ends: bool) -> Result<()> {
        self.log.close();
        let unsent = std::mem::take(&mut self.unsent);
        if ends { unsent.sync(|| true) } else { unsent.sync_unopened() }
    }

    #[cfg(test)]
    pub(crate) fn syncs(&self) -> u64 {
        self.log.syncs
    }

    /// Every method begins with this.
    fn begin(&mut self) {
        self.log.close_if_idle();
        let generation = self.generations.current();
        if generation != self.log.generation {
            self.log.close();
            self.log.generation = generation;
            self.names.clear();
            self.names_ahead = NamesAhead::default();
            self.files.iter_mut().for_each(Known::begin_generation);
        }
        let folder_changes = self.log.words.folder_changes();
        if std::mem::replace(&mut self.folder_changes, folder_changes) != folder_changes {
            self.names_ahead.forget_folders();
            self.names.clear();
        }
        if self.files.len().max(self.names.len()) > MOST_KNOWN {
            self.forget_files();
            self.names.clear();
        }
    }

    fn forget_files(&mut self) {
        self.files.clear();
        self.places.clear();
        self.edition = new_edition();
    }

    fn is_recorded(&self, path: &Path) -> bool {
        let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top))
            && !path.starts_with("/dev/shm");
        let is_ours = path.starts_with(&self.log.settings.folder) || is_hidden(path);
        path.is_absolute()
            && !is_kernels
            && !is_ours
            && !self.unrecorded.iter().any(|folder| path.starts_with(folder))
    }

    /// The status and the path of a file that the job answers for.
    fn examine(&self, descriptor: BorrowedFd<'_>) -> Option<(Status, PathBuf)> {
        let status = Status::of(descriptor).ok().filter(|status| status.links > 0)?;
        Some((
            status,
            file::read_link(&file::through_proc(descriptor)).ok().filter(|path| self.is_recorded(path))?,
        ))
    }

    fn fact(&self, fact: Fact, file: FileId) -> [u64; 5] {
        let Generation(generation) = self.log.generation;
        // Every rank's first generation is undone by the same rollback, the one to the beginning.
        let rank = if self.log.generation.is_first() { u64::MAX } else { self.log.settings.rank.0.into() };
        let [inode, born] = bytemuck::cast(file);
        [fact as u64, rank, generation, inode, born]
    }

    fn knows(&self, fact: Fact, file: FileId) -> bool {
        self.log.words.knows(&self.fact(fact, file))
    }
}

/// A handle may outlive its writer, as it does in a snapshot.
fn new_edition() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}
