//! Checkpoints: what one holds, its file, and which are kept.

mod file;
mod retention;

use std::path::PathBuf;

use dalsegno_core::{Rank, SavedState, Seq, SeqSet};
pub use file::{CheckpointError, Contents, Seal, check, decode_state, encode_state, path, read, write};
pub use retention::{Restart, Retention};
use serde::{Deserialize, Serialize};

use crate::{Counts, EventPosition, OutputPlace};

/// The library's part of a checkpoint file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryState {
    pub pml: SavedState,
    pub counts: Counts,
    pub due_calls: u64,
    /// Each protected file and its length.
    pub files: Vec<(PathBuf, u64)>,
}

/// The phase before `restore`, which every restart runs again. Its messages and events are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Startup {
    /// How many events it has.
    pub events: u64,
    /// How many of each sender's messages it saw.
    pub seen: Vec<(Rank, Seq)>,
}

/// What the agent must know of a checkpoint, without opening its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Counts one rank's checkpoints from zero.
    pub number: u64,
    pub seal: Seal,
    pub startup: Startup,
    pub events: EventPosition,
    pub consumed: Vec<(Rank, SeqSet)>,
}

/// A checkpoint's entry in the catalog. Writing it is what makes the checkpoint exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub summary: Summary,
    /// Standard output, then standard error.
    pub output: [OutputPlace; 2],
    /// Bytes of standard input read.
    pub input: u64,
}

impl Summary {
    /// For each sender: where this rank's start-up ended, and what the checkpoint has consumed.
    pub fn spent(&self) -> impl Iterator<Item = (Rank, Seq, &SeqSet)> {
        self.consumed.iter().map(|(sender, consumed)| {
            let at = self.startup.seen.binary_search_by_key(sender, |&(rank, _)| rank);
            (*sender, at.map_or(0, |at| self.startup.seen[at].1), consumed)
        })
    }
}
