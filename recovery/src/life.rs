//! Where an incarnation of a rank begins, and how it ends.

use serde::{Deserialize, Serialize};

use crate::progress::Counts;

/// Where a rank can start again. Checkpoints and snapshots are each numbered from zero.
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
    pub fn checkpoint(self) -> Option<u64> {
        if let Self::Checkpoint(number) = self { Some(number) } else { None }
    }

    pub fn snapshot(self) -> Option<u64> {
        if let Self::Snapshot(number) = self { Some(number) } else { None }
    }
}
