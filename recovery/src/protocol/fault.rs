//! An agent's error, as the coordinator hears of it.

use serde::{Deserialize, Serialize};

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
    /// The files cannot be put back to the line, but may be to an earlier one.
    Tangled,
    NoSnapshot,
    NoReplica,
    Unprotected,
    /// Going back would not help.
    Fatal,
}

impl From<dalsegno_logging::LogError> for Fault {
    fn from(error: dalsegno_logging::LogError) -> Self {
        Self {
            kind: if error.is_damage() { FaultKind::Damage } else { FaultKind::Fatal },
            message: error.to_string(),
        }
    }
}
