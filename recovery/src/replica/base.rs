//! Where a rank could start on another node.

use serde::{Deserialize, Serialize};

use crate::checkpoint::Summary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Base<C> {
    Beginning,
    Checkpoint(C),
    /// The rank's logs no longer reach such a point.
    Void,
}

/// Why a buddy cannot hand a rank out. The words follow the rank's name.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Absent {
    #[error("had not been copied yet")]
    NotYetCopied,
    #[error("has no checkpoint, and its logs no longer reach the beginning")]
    Void,
    #[error("cannot be read back: {0}")]
    Unreadable(String),
}

impl<C> Base<C> {
    pub fn map<T>(&self, convert: impl FnOnce(&C) -> T) -> Base<T> {
        match self {
            Self::Beginning => Base::Beginning,
            Self::Checkpoint(checkpoint) => Base::Checkpoint(convert(checkpoint)),
            Self::Void => Base::Void,
        }
    }
}

impl Base<Summary> {
    /// The first event after start-up that it needs.
    pub fn floor(&self) -> Option<u64> {
        match self {
            Self::Beginning => Some(0),
            Self::Checkpoint(summary) => Some(summary.events.event),
            Self::Void => None,
        }
    }
}
