//! Files and folders. In a replay a descriptor is a placeholder, and only its offset, flags and locks are
//! followed, until it is needed for real.

mod append;
mod buffered;
mod checkpoint;
mod control;
mod deputy;
mod description;
mod descriptors;
mod difference;
mod doubt;
mod foreign;
mod lock_set;
mod locker;
pub mod locks;
mod mappings;
mod nameless;
mod names;
mod open;
mod paths;
pub mod pipes;
mod read;
mod restored;
mod streams;
mod unsent;
mod version;
mod write;

use std::collections::BTreeSet;
use std::os::fd::{OwnedFd, RawFd};

use append::Appends;
pub use control::is_clone;
use dalsegno_recovery::Notices;
pub use descriptors::{Descriptors, Entry};
use doubt::Once;
use locks::LockTaker;
use mappings::Mappings;
pub use mappings::has_unrecorded_channel;
pub use nameless::Nameless;
pub use open::{open_flags, would_change};
pub use paths::{
    Paths, absolute, identify, is_kernels, is_openmp_registry, is_removed, name_of, nanoseconds,
};
use restored::Restored;
pub use restored::{Buffered, Carried};

use crate::agent::Surroundings;
use crate::tape::{Result, Tape};

/// So many bytes of small files and of the job's own are kept between two restart points. Further reads are
/// kept as checksums.
const KEPT_READS: u64 = 64 << 20;

/// The calls on files are in the modules for their kinds.
pub struct Files {
    pub paths: Paths,
    pub descriptors: Descriptors,
    pub once: Once,
    pub mappings: Mappings,
    pub locks: LockTaker,
    appends: Appends,
    restored: Restored,
    /// From the checkpoint, and yet to be written.
    buffered: Vec<Buffered>,
    /// The keys of the unrecorded files that a replay has written.
    scratch: BTreeSet<u32>,
    reads_left: u64,
}

impl Files {
    /// `began` is when the rank first started.
    pub fn new(paths: Paths, locker: OwnedFd, began: u64, notices: Notices) -> Self {
        Self {
            paths,
            descriptors: Descriptors::new(locker, began),
            once: Once::new(notices),
            mappings: Mappings::new(began),
            locks: LockTaker::default(),
            appends: Appends::default(),
            restored: Restored::default(),
            buffered: Vec::new(),
            scratch: BTreeSet::new(),
            reads_left: KEPT_READS,
        }
    }

    pub fn go_live(&mut self, tape: &mut Tape) -> Result<()> {
        self.scratch.clear();
        self.paths.enter_for_real(self.once.died_at.is_some() && !tape.is_from_checkpoint)?;
        self.appends.offset_at_death = self.descriptors.go_live(tape)?;
        self.write_surplus(tape)
    }

    /// This process has been restored. With `is_of_a_line`, its files have been put back.
    pub fn move_in(
        &mut self,
        surroundings: &Surroundings,
        locker: OwnedFd,
        inherited: &[RawFd],
        is_of_a_line: bool,
    ) {
        self.once = Once::new(surroundings.notices.clone());
        self.paths.unrecorded = surroundings.unrecorded.clone();
        self.paths.follow(self.paths.folder.clone());
        if is_of_a_line && Paths::real_folder() == self.paths.folder {
            self.paths.note_entered();
        }
        self.descriptors.move_in(locker, inherited, is_of_a_line);
    }

    pub fn pass_restart_point(&mut self) {
        self.reads_left = KEPT_READS;
    }

    /// Of an open file, by its key.
    pub fn name_of(&self, key: u32) -> Option<String> {
        self.descriptors
            .find(|file| file.key == key)
            .map(|id| self.descriptors[id].path.display().to_string())
    }
}
