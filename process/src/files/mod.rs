//! Files and folders. In a replay a descriptor is a placeholder, and only its offset, flags and locks are
//! followed, until it is needed for real.

mod buffered;
mod checkpoint;
mod control;
mod deputy;
mod description;
mod descriptors;
mod doubt;
mod foreign;
mod locker;
mod locks;
mod mappings;
mod names;
mod open;
mod paths;
mod pipes;
mod read;
mod streams;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{OwnedFd, RawFd};

use dalsegno_recovery::Notices;
use dalsegno_recovery::enrolment::Origin;

pub use buffered::Buffered;
pub use checkpoint::Carried;
use checkpoint::Restored;
use deputy::Deputy;
use descriptors::{Descriptors, Entry, Peer};
pub use foreign::ForeignOpening;
use locker::Locker;
pub use locks::Locking;
pub use mappings::has_unrecorded_channel;
pub use open::{Opening, open_flags, would_change};
pub use paths::{Paths, identify, is_kernels};
pub use pipes::finish_polling;

use crate::record::Intent;
use crate::tape::{Result, Tape};

/// So many bytes of small files and of the job's own are kept between two restart points. Further reads are
/// kept as checksums.
const KEPT_READS: u64 = 64 << 20;

pub struct Files {
    pub paths: Paths,
    descriptors: Descriptors,
    locker: Locker,
    deputy: Deputy,
    restored: Restored,
    /// From the checkpoint, and yet to be written.
    buffered: Vec<Buffered>,
    /// When the rank first started.
    began: u64,
    /// When its last incarnation died, if that was on this node.
    pub died_at: Option<u64>,
    /// While this is set, a child may move the offsets and use the pipes.
    pub has_children: bool,
    /// Whether it has ever shared a mapping of a file that it can write.
    has_mapped: bool,
    /// By inode.
    mapped: BTreeMap<u64, mappings::Version>,
    /// The inodes on which POSIX locks are the kernel's own.
    locked_for_process: BTreeSet<u64>,
    /// The keys of the unrecorded files that a replay has written.
    scratch: BTreeSet<u32>,
    /// The keys of the files whose appends the agent has been told of.
    announced: Vec<u32>,
    reads_left: u64,
    next_serial: u32,
    /// Where the dead incarnation's descriptor stood, if it died in an append.
    offset_at_death: Option<u64>,
    /// For a call that waits for a lock.
    lock_request: Box<[u64; 4]>,
}

impl Files {
    pub fn new(paths: Paths, locker: [OwnedFd; 2], began: u64, notices: Notices) -> Self {
        Self {
            paths,
            descriptors: Descriptors::default(),
            locker: Locker::new(locker),
            restored: Restored::default(),
            buffered: Vec::new(),
            began,
            died_at: notices.died_at(),
            deputy: Deputy::new(notices),
            has_mapped: false,
            mapped: BTreeMap::new(),
            locked_for_process: BTreeSet::new(),
            scratch: BTreeSet::new(),
            has_children: false,
            announced: Vec::new(),
            reads_left: KEPT_READS,
            next_serial: 0,
            offset_at_death: None,
            lock_request: Box::default(),
        }
    }

    /// Makes every descriptor real, at its offset and with its locks. One whose file is gone fails when it
    /// is used, since the program may only want to close it.
    pub fn go_live(&mut self, tape: &mut Tape) -> Result<()> {
        // An earlier incarnation's numbers may be in the locker and in the history.
        self.next_serial = dalsegno_os::random().unwrap_or_default() as u32;
        self.scratch.clear();
        self.paths.enter_for_real(self.died_at.is_some() && tape.settings.origin != Origin::Checkpoint)?;
        let held = self.locker.contents();
        let doubted = tape.doubt().filter(|(_, intent)| matches!(intent, Intent::Append(_)));
        for id in self.descriptors.ids() {
            let file = &self.descriptors[id];
            let is_doubted = doubted.is_some_and(|(label, _)| label.file == file.key) && file.is_appended();
            if is_doubted {
                let own = held.iter().find(|(serial, _)| *serial == file.opened.serial);
                self.offset_at_death = own.and_then(|(_, held)| rustix::fs::tell(held).ok());
            }
            match self.descriptors.realise(id, &held, self.began, tape) {
                Err(stop) if self.descriptors[id].locks.is_any() => return Err(stop),
                Err(_) => {}
                Ok(descriptor) => self.descriptors[id].resume(descriptor, is_doubted)?,
            }
        }
        self.store_descriptors();
        self.write_surplus(tape)
    }

    /// This process is a snapshot. Its files' offsets will move, and their locks are the rank's alone.
    pub fn let_go(&mut self) {
        self.descriptors.ids().into_iter().for_each(|id| self.descriptors.make_virtual(id));
    }

    /// The rank is exiting, and needs no successor to find its files open.
    pub fn release(&mut self) {
        self.locker.store(&[]);
    }

    pub fn pass_restart_point(&mut self) {
        self.reads_left = KEPT_READS;
    }

    /// A child has a copy of every descriptor.
    pub fn share_with_child(&mut self, is_replayed: bool) {
        self.descriptors.share_pipes(if is_replayed { Peer::ReplayedChild } else { Peer::Child });
        self.has_children = true;
    }

    /// Reads the offsets and lengths that a child or another thread may have changed. Returns the offsets by serial.
    pub fn measure(&mut self) -> Vec<(u32, u64)> {
        let ids = self.descriptors.ids();
        let measure = |id| {
            let descriptor = self.descriptors.number_of(id).filter(|_| self.descriptors[id].is_real)?;
            let file = &mut self.descriptors[id];
            let real = crate::call::borrowed(descriptor);
            file.opened.offset = rustix::fs::tell(real).ok()?;
            if file.is_writable() && !file.follows_checkpoint {
                file.opened.len = rustix::fs::fstat(real).ok()?.st_size as u64;
            } else if file.is_writable() {
                file.opened.len = file.opened.len.max(file.opened.offset);
            }
            Some((file.opened.serial, file.opened.offset))
        };
        ids.into_iter().filter_map(measure).collect()
    }

    pub fn set_offsets(&mut self, offsets: &[(u32, u64)]) {
        for id in self.descriptors.ids() {
            let file = &mut self.descriptors[id];
            if let Some(&(_, offset)) = offsets.iter().find(|(serial, _)| *serial == file.opened.serial) {
                file.opened.offset = offset;
                file.opened.len =
                    if file.is_writable() { file.opened.len.max(offset) } else { file.opened.len };
            }
        }
    }

    /// For a child that a replay starts for real.
    pub fn realise_all(&mut self, tape: &Tape) {
        self.descriptors.ids().into_iter().for_each(|id| _ = self.real(id, tape));
    }

    /// Of an open file, by its key.
    pub fn name_of(&self, key: u32) -> Option<String> {
        self.descriptors
            .find(|file| file.key == key)
            .map(|id| self.descriptors[id].path.display().to_string())
    }

    /// A real descriptor of this open file, at the offset that the program expects.
    #[inline]
    fn real(&mut self, id: usize, tape: &Tape) -> Result<RawFd> {
        let was_real = self.descriptors[id].is_real;
        if let Some(descriptor) = self.descriptors.number_of(id).filter(|_| was_real && tape.is_live()) {
            return Ok(descriptor);
        }
        let held = if was_real { Vec::new() } else { self.locker.contents() };
        let descriptor = self.descriptors.realise(id, &held, self.began, tape)?;
        self.descriptors[id].put_offset(descriptor);
        Ok(descriptor)
    }

    pub fn file_at(&self, descriptor: RawFd) -> Option<usize> {
        if let Some(Entry::File(id)) = self.descriptors.get(descriptor) { Some(id) } else { None }
    }

    fn store_descriptors(&mut self) {
        let open = self.descriptors.worth_holding();
        self.locker.store(&open);
    }
}
