//! Where an incarnation of a rank begins, and how it ends.

use dalsegno_logging::numbering;
use serde::{Deserialize, Serialize};

use crate::progress::Counts;

/// Where a rank can start again. Checkpoints and snapshots share one [`numbering`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RestartPoint {
    #[default]
    Beginning,
    Checkpoint(u64),
    Snapshot(u64),
}

/// How a rank's process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Killed(i32),
}

/// One incarnation, once it is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    pub end: End,
    pub reached: Counts,
    /// Whether a drill's kill ended it.
    pub drilled: bool,
}

impl RestartPoint {
    pub fn numbered(number: u64) -> Self {
        if numbering::is_snapshot(number) { Self::Snapshot(number) } else { Self::Checkpoint(number) }
    }

    pub fn number(self) -> Option<u64> {
        self.checkpoint().or(self.snapshot())
    }

    /// As users count: from 1, and snapshots apart from checkpoints.
    pub fn ordinal(self) -> Option<u64> {
        self.number().map(|number| numbering::kind_and_count(number).1 + 1)
    }

    pub fn checkpoint(self) -> Option<u64> {
        if let Self::Checkpoint(number) = self { Some(number) } else { None }
    }

    pub fn snapshot(self) -> Option<u64> {
        if let Self::Snapshot(number) = self { Some(number) } else { None }
    }
}

/// It follows "from".
impl std::fmt::Display for RestartPoint {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.number().map(numbering::kind_and_count) {
            Some((kind, count)) => write!(out, "its {kind} {}", count + 1),
            None => out.write_str("the beginning"),
        }
    }
}
