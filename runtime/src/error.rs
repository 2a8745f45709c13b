//! The error of every call.

use std::path::PathBuf;
use std::{fmt, io};

use dalsegno_core::Error as MessagingError;
use dalsegno_logging::checkpoint_file::CheckpointError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Messaging(#[from] MessagingError),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("cannot {action} the protected file {}: {cause}", path.display())]
    ProtectedFile { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("a message of {bytes} bytes is no whole number of {size}-byte values")]
    PartialValue { bytes: usize, size: usize },
    /// Calls were made in an order that cannot work.
    #[error("{0}")]
    Misuse(&'static str),
    /// The program's own, so that `?` works on its files inside a `scope` or `main`.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
