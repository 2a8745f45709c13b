//! Which changes to files lie beyond a recovery line. The undo log itself is in the crate `dalsegno-undo`.
//!
//! Each change is recorded with its rank's *generation*. A rank begins a new one at each checkpoint, and at the cut of a
//! line that is not clean. A line holds the generation that each rank began there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use dalsegno_core::Rank;
use dalsegno_os::Region;
use serde::{Deserialize, Serialize};

const COUNT_BITS: u32 = 28;
const INSTANCE_BITS: u32 = 12;
const FIT: usize = 8;
const HELPERS_CHANGES: usize = 16;

/// The epoch, the agent's instance, and a count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

/// One rank's, in memory that its processes share with its agent.
#[derive(Clone, Debug)]
pub struct Generations(Region);

/// Whether a rank's files fit its checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Yes,
    /// It has yet to replay changes that it has made, or has a child at work.
    No,
    /// As long as its other processes have made just so many changes.
    While(u64),
}

/// For each rank. It is empty for the beginning, and for a line from before the job had an undo log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineGenerations(pub Vec<Generation>);

/// Where the files go back to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    /// With `None` they stay as they are, and that is the beginning from here on.
    pub line: Option<LineGenerations>,
    /// Whether those that cannot be put back are left as they are.
    pub allows_changes: bool,
    /// Whether those that lose most of their bytes are kept as they are now, until the job has finished.
    pub sets_aside: bool,
}

/// serde takes a `PathBuf` only if it is UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredPath(OsString);

/// The files and folders that ranks have made on a node's own disk, and that are not where they run now.
pub type Stranded = BTreeMap<StoredPath, LeftBehind>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftBehind {
    /// `None` in a job on one node.
    pub host: Option<String>,
    /// Whether one that a wrapper prepares anew will do.
    pub is_replaceable: bool,
}

/// What each of a rank's processes is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoSettings {
    pub folder: PathBuf,
    pub job: u128,
    pub rank: Rank,
    pub block: usize,
    /// This machine's name, in a job on several.
    pub host: Option<String>,
    /// Whether a full log lets a change be made without what it takes to undo that.
    pub may_go_unprotected: bool,
    pub stranded: Stranded,
}

impl<P: Into<PathBuf>> From<P> for StoredPath {
    fn from(path: P) -> Self {
        Self(path.into().into())
    }
}

impl std::ops::Deref for StoredPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl Generation {
    /// The one that an agent's ranks start in.
    pub fn starting(epoch: u32, instance: u32, is_the_beginning: bool) -> Self {
        let agent = u64::from(epoch) << INSTANCE_BITS | u64::from(instance);
        Self(agent << COUNT_BITS | u64::from(!is_the_beginning))
    }

    pub fn epoch(self) -> u32 {
        (self.0 >> (INSTANCE_BITS + COUNT_BITS)) as u32
    }

    /// Whether it comes before every checkpoint, and so is undone only by going back to the beginning.
    pub fn is_first(self) -> bool {
        self.0.trailing_zeros() >= COUNT_BITS
    }
}

impl Generations {
    pub const SIZE: usize = 24;

    pub fn new(memory: Region) -> Self {
        Self(memory)
    }

    pub fn start(&self, generation: Generation) {
        self.0.word(0).store(generation.0, SeqCst);
    }

    #[inline]
    pub fn current(&self) -> Generation {
        Generation(self.0.word(0).load(SeqCst))
    }

    /// Returns the new one.
    pub fn advance(&self) -> Generation {
        Generation(self.0.word(0).fetch_add(1, SeqCst) + 1)
    }

    /// Counts a change by one of the rank's other processes, before that is recorded. If there turns out to be none,
    /// the count is given -1.
    pub fn count_helpers_change(&self, count: i64) {
        self.0.word(HELPERS_CHANGES).fetch_add(count as u64, SeqCst);
    }

    pub fn helpers_changes(&self) -> u64 {
        self.0.word(HELPERS_CHANGES).load(SeqCst)
    }

    /// The rank is taking a checkpoint.
    pub fn set_fit(&self, fit: Fit) {
        let word = match fit {
            Fit::Yes => 0,
            Fit::No => u64::MAX,
            Fit::While(changes) => changes.wrapping_add(1),
        };
        self.0.word(FIT).store(word, SeqCst);
    }

    /// The generation that begins at that checkpoint. `None` if the files cannot be put back to it.
    pub fn pass_checkpoint(&self) -> Option<Generation> {
        let fit = self.0.word(FIT).load(SeqCst);
        // A change that is not counted by now has the new generation.
        (fit != u64::MAX).then(|| self.advance()).filter(|_| fit == 0 || fit - 1 == self.helpers_changes())
    }
}

impl LineGenerations {
    /// Whether the line lies before a change that the rank made in this generation.
    pub fn is_before(&self, rank: Rank, generation: Generation) -> bool {
        self.0.get(rank.index()).is_none_or(|&first| first <= generation)
    }
}

/// Whether these `--unrecorded` folders leave no file to record.
pub fn covers_all_files(unrecorded: &[PathBuf]) -> bool {
    unrecorded.iter().any(|folder| folder.parent().is_none())
}

#[cfg(test)]
mod tests {
    use dalsegno_os::{Extent, SharedFile};

    use super::*;

    #[test]
    fn a_checkpoint_does_not_fit_if_an_idle_child_changes_a_file_while_it_is_taken() {
        let memory = SharedFile::create("generations", 4096).unwrap().map(Extent::first(4096)).unwrap();
        let generations = Generations::new(memory);
        generations.set_fit(Fit::While(generations.helpers_changes()));
        assert_eq!(generations.pass_checkpoint(), Some(Generation(1)));
        generations.count_helpers_change(1);
        assert_eq!(generations.pass_checkpoint(), None);
    }
}
