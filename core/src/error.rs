//! What can go wrong in a call.

use crate::{MAX_MESSAGE, MAX_PENDING, Rank, Tag};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("rank {rank} is out of range: the communicator has ranks 0 to {}", size - 1)]
    RankOutOfRange { rank: usize, size: usize },
    #[error("tag {0} is negative")]
    NegativeTag(Tag),
    #[error("a message of {0} bytes is longer than the limit of {MAX_MESSAGE}")]
    MessageTooLong(u64),
    #[error("this rank has {MAX_PENDING} requests pending, which is the limit")]
    TooManyRequests,
    #[error(
        "the receive buffer holds {capacity} bytes, but the message from rank {sender} with tag {tag} \
         has {len}; the message is still there for a larger buffer"
    )]
    BufferTooSmall { sender: Rank, tag: Tag, len: u64, capacity: usize },
    #[error("{call} needs {expected} bytes here, but got {found}")]
    WrongLength { call: &'static str, expected: usize, found: usize },
    #[error("{call} is not allowed while requests are pending ({count} now)")]
    RequestsPending { call: &'static str, count: usize },
    #[error("the request is unknown or has already completed")]
    UnknownRequest,
    #[error("there is no request to wait for")]
    NoRequests,
    #[error("the datatype or array is larger than any memory")]
    TooLarge,
    #[error("the job has made too many communicators")]
    TooManyCommunicators,
    #[error("an access lay outside the memory that rank {0} has attached to the window")]
    OutsideWindow(Rank),
    #[error("the window has been closed")]
    UnknownWindow,
    /// Only of a call that was made [interruptibly](crate::Engine::interruptibly).
    #[error("the wait has given way to another thread")]
    Interrupted,
    #[error("the restarted rank departed from its history: {0}")]
    Diverged(String),
    #[error("rank {peer} sent {what}")]
    Protocol { peer: Rank, what: &'static str },
    #[error("the connection to rank {0} broke, and with logging off nothing can be sent again")]
    LinkLost(Rank),
    #[error("{0}")]
    System(String),
    #[error("the library cannot be used after finalizing, a fatal error or a panic")]
    Unusable,
}

impl Error {
    /// Whether the rank cannot go on. After a fatal error no lent buffer is touched again.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Diverged(_) | Self::Protocol { .. } | Self::LinkLost(_) | Self::System(_) | Self::Unusable
        )
    }

    /// A failure of the machine while `doing` something.
    pub fn system(doing: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::System(format!("{doing}: {cause}"))
    }
}
