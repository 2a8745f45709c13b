//! What can go wrong in an agent.

use std::io;
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use dalsegno_logging::LogError;
use dalsegno_recovery::codec::CodecError;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, AgentError>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {what}", path.display())]
    Damaged { path: PathBuf, what: String },
    #[error("{} already holds a job; remove it, or choose another folder", .0.display())]
    Occupied(PathBuf),
    #[error("cannot use verbs: {0}")]
    Verbs(String),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the catalog {} failed: {cause}", path.display())]
    Catalog { path: PathBuf, cause: String },
    #[error("a message between a rank and its agent is garbled: {0}")]
    Garbled(#[from] CodecError),
    #[error("rank {rank} stopped the job: {reason}")]
    Rank { rank: Rank, reason: String },
    #[error("{0}")]
    Diverged(String),
    #[error("rank {rank} cannot be replayed alone: {cause}")]
    Unrepeatable { rank: Rank, cause: String },
    #[error("rank {rank} cannot be replayed: {what}")]
    Journal { rank: Rank, what: String },
    #[error("rank {0} has no checkpoint left that is whole, and its logs no longer reach the beginning")]
    NoCheckpoint(Rank),
    #[error("rank {0} has no snapshot left, and its logs no longer reach the beginning")]
    NoSnapshot(Rank),
    #[error("rank {0} died after the job had given up its protection")]
    Unprotected(Rank),
    #[error("the buddy's copy of the lost ranks cannot be used: {0}")]
    NoReplica(String),
    #[error("one of the agent's threads has failed")]
    ThreadLost,
}

/// An error, as the coordinator hears of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    Divergence,
    /// A rank has done what its journal does not hold.
    Unrepeatable,
    /// Something stored is damaged or gone.
    Damage,
    NoSnapshot,
    NoReplica,
    Unprotected,
    /// Going back would not help.
    Fatal,
}

impl From<AgentError> for Fault {
    fn from(error: AgentError) -> Self {
        let kind = match &error {
            AgentError::Diverged(_) => FaultKind::Divergence,
            AgentError::Log(cause) if cause.is_damage() => FaultKind::Damage,
            AgentError::Damaged { .. } | AgentError::Catalog { .. } | AgentError::NoCheckpoint(_) => {
                FaultKind::Damage
            }
            AgentError::Unrepeatable { .. } => FaultKind::Unrepeatable,
            AgentError::Journal { .. } => FaultKind::Damage,
            AgentError::NoSnapshot(_) => FaultKind::NoSnapshot,
            AgentError::NoReplica(_) => FaultKind::NoReplica,
            AgentError::Unprotected(_) => FaultKind::Unprotected,
            _ => FaultKind::Fatal,
        };
        Self { kind, message: error.to_string() }
    }
}

/// Names what a failed system call was for.
pub(crate) trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
    fn on_file(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| AgentError::System { action, cause: cause.into() })
    }

    fn on_file(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| AgentError::File { action, path: path.into(), cause: cause.into() })
    }
}
