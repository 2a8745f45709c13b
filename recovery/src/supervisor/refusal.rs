//! Why a rank cannot go on under its supervisor.

use dalsegno_core::Rank;

use crate::protocol::{Fault, FaultKind};

pub(super) type Result<T = ()> = std::result::Result<T, Refusal>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("rank {0} stopped the job: {1}")]
    Rank(Rank, String),
    #[error("{0}")]
    Diverged(String),
    #[error("rank {0} cannot be replayed alone: {1}")]
    Unrepeatable(Rank, String),
    #[error("rank {0} cannot be replayed: {1}")]
    DamagedJournal(Rank, String),
    #[error("rank {0} has no checkpoint left that is whole, and its logs no longer reach the beginning")]
    NoCheckpoint(Rank),
    #[error("rank {0} has no snapshot left that is whole, and its logs no longer reach the beginning")]
    NoSnapshot(Rank),
    #[error("the snapshot of rank {0} cannot be restored, as {1}; `dalsegno resume` tries again")]
    Misfit(Rank, String),
    #[error("rank {0} died after the job had given up its protection")]
    Unprotected(Rank),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Rank(..) | Refusal::Misfit(..) => FaultKind::Fatal,
            Refusal::Diverged(_) => FaultKind::Divergence,
            Refusal::Unrepeatable(..) => FaultKind::Unrepeatable,
            Refusal::DamagedJournal(..) | Refusal::NoCheckpoint(_) => FaultKind::Damage,
            Refusal::NoSnapshot(_) => FaultKind::NoSnapshot,
            Refusal::Unprotected(_) => FaultKind::Unprotected,
        };
        Self { kind, message: refusal.to_string() }
    }
}
