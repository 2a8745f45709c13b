//! What can go wrong in an agent.

use std::io;
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use dalsegno_logging::LogError;
use dalsegno_os::limits::advice;
use dalsegno_recovery::codec::CodecError;
use dalsegno_recovery::protocol::{Fault, FaultKind};
use dalsegno_undo::Conflict;

pub type Result<T> = std::result::Result<T, AgentError>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    #[error("cannot {action}: {cause}{}", advice(cause))]
    System { action: &'static str, cause: io::Error },
    #[error("cannot {action} {}: {cause}{}", path.display(), advice(cause))]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {what}", path.display())]
    Damaged { path: PathBuf, what: String },
    #[error("{} already holds a job; resume it, remove it with `dalsegno clean`, or choose another folder", .0.display())]
    Occupied(PathBuf),
    #[error("{} is in the way of the job's own files; choose another folder", .0.display())]
    InTheWay(PathBuf),
    #[error("{ranks} ranks on a node need {needed} open files; raise `ulimit -n`")]
    TooFewDescriptors { ranks: usize, needed: u64 },
    #[error("cannot use verbs: {0}")]
    Verbs(String),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the catalog {} failed: {cause}", path.display())]
    Catalog { path: PathBuf, cause: String },
    #[error("a message between a rank and its agent is garbled: {0}")]
    Garbled(#[from] CodecError),
    #[error("{}", .0.message)]
    Refused(Fault),
    #[error(
        "the snapshot of rank {0} cannot be restored, as {1}; `dalsegno resume --allow-changed-program --snapshots off` gives the snapshots up"
    )]
    Snapshot(Rank, dalsegno_process::Misfit),
    #[error("an earlier agent still holds {}, so its files are left as they are", .0.display())]
    Locked(PathBuf),
    #[error("the buddy's copy of the lost ranks cannot be used: {0}")]
    NoReplica(String),
    #[error(
        "{0}; `dalsegno resume` goes on once it is as the job left it, or leaves it with --allow-changed-files"
    )]
    NotPutBack(dalsegno_undo::Error),
    #[error(
        "the job's files cannot be put back, as a rank had no journal; `dalsegno resume --allow-changed-files` leaves them as they are"
    )]
    NoJournal,
    #[error("{0}; `dalsegno resume --allow-changed-files` leaves that as it is")]
    Unrecorded(dalsegno_undo::Error),
    #[error("{0}; make room, or have `dalsegno resume --allow-changed-files` go on without that copy")]
    NotSetAside(dalsegno_undo::Error),
    #[error(transparent)]
    Undo(dalsegno_undo::Error),
    #[error("one of the agent's threads has failed")]
    ThreadLost,
}

impl From<dalsegno_undo::Error> for AgentError {
    fn from(error: dalsegno_undo::Error) -> Self {
        match error {
            dalsegno_undo::Error::Conflict(_, why) if why != Conflict::Tangled => Self::NotPutBack(error),
            dalsegno_undo::Error::Unrecorded(_) => Self::Unrecorded(error),
            _ => Self::Undo(error),
        }
    }
}

impl From<AgentError> for Fault {
    fn from(error: AgentError) -> Self {
        let kind = match &error {
            AgentError::Refused(fault) => fault.kind,
            AgentError::Log(cause) if cause.is_damage() => FaultKind::Damage,
            AgentError::Damaged { .. } | AgentError::Catalog { .. } => FaultKind::Damage,
            AgentError::Undo(dalsegno_undo::Error::Conflict(_, Conflict::Tangled)) => FaultKind::Tangled,
            AgentError::NoReplica(_) => FaultKind::NoReplica,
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
