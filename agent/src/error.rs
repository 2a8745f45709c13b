//! What can go wrong in an agent.

use std::io;
use std::path::PathBuf;

use dalsegno_core::Rank;
use dalsegno_logging::LogError;
use dalsegno_recovery::codec::CodecError;

pub type Result<T> = std::result::Result<T, AgentError>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error("cannot start {}: {cause}", program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the catalog {} failed: {cause}", path.display())]
    Catalog { path: PathBuf, cause: String },
    #[error("a message between a rank and its agent is garbled: {0}")]
    Garbled(#[from] CodecError),
    #[error("rank {rank} stopped the job: {reason}")]
    Rank { rank: Rank, reason: String, diverged: bool },
    #[error("rank {0} has no checkpoint left that is whole, and its logs no longer reach the beginning")]
    NoRestartPoint(Rank),
    #[error("one of the agent's threads has failed")]
    ThreadLost,
}

/// Names what a failed system call was for.
pub(crate) trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| AgentError::System { action, cause: cause.into() })
    }
}
