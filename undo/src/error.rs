//! Why a change cannot be recorded, or a file cannot be put back.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("{0}")]
    Unsynced(String),
    #[error("the undo log has used up --log-disk; raise that, or set --on-log-full unprotected")]
    Full,
    #[error("{} cannot be put back, as {}", .0.display(), .1)]
    Conflict(PathBuf, Conflict),
    #[error("what {} has done to files cannot be put back, as its system calls could not be recorded", .0.display())]
    Unrecorded(PathBuf),
    #[error("the job has used {} that outlives it, whose contents cannot be put back", .0.display())]
    Shared(PathBuf),
    #[error("its wrapper has made {} and has started the program in another way, so it would not find the results", .0.display())]
    Misdirected(PathBuf),
    #[error("it needs {}, which it has left on the disk of {}", .0.display(), .1.as_deref().unwrap_or("its earlier node"))]
    Stranded(PathBuf, Option<String>),
}

/// Why a file is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("someone else has changed it")]
    Changed,
    #[error("it is gone")]
    Gone,
    #[error("what it held could not be kept")]
    NotKept,
    #[error("one rank changed it before the recovery line, after another had changed it beyond the line")]
    Tangled,
    #[error("it was created just before a loss of power, by the job or by someone else")]
    Unrecorded,
    #[error("the same bytes were overwritten on the node that exports it, and on another")]
    Exported,
}

impl Error {
    /// For a record of that kind, with this path.
    pub(crate) fn unrecorded(path: &Path) -> Self {
        if path.is_absolute() { Self::Unrecorded(path.into()) } else { Self::Shared(path.into()) }
    }
}

pub(crate) trait OnFile<T> {
    fn on_file(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> OnFile<T> for std::result::Result<T, E> {
    fn on_file(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { action, path: path.into(), cause: cause.into() })
    }
}
