//! A job's folder. Nothing that was there before is ever changed or removed.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use dalsegno_agent::LogConfig;
use dalsegno_core::Rank;

use crate::failure::{Failure, Result};

const PRIVATE: u32 = 0o700;

/// Dropping it removes what the job put there.
pub struct JobFolder {
    path: PathBuf,
    /// Whether the folder itself was made for this job.
    is_ours: bool,
    contents: Vec<PathBuf>,
}

impl JobFolder {
    pub fn create(chosen: Option<&Path>, ranks: usize) -> Result<Self> {
        let mut folder = match chosen {
            Some(path) => Self::open(path).map_err(|cause| unusable(path, &cause))?,
            None => Self::temporary()?,
        };
        let rank_dirs = Rank::all(ranks).map(|rank| LogConfig::rank_dir(&folder.path, rank));
        // Making the catalog's folder is atomic, so of two jobs only one gets this far.
        for entry in
            std::iter::once(LogConfig::catalog_dir(&folder.path)).chain(rank_dirs).collect::<Vec<_>>()
        {
            match DirBuilder::new().mode(PRIVATE).create(&entry) {
                Ok(()) => folder.contents.push(entry),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                    let path = folder.path.display();
                    return Err(Failure::usage(format!(
                        "{path} already holds a job; remove it, or choose another --job-dir"
                    )));
                }
                Err(cause) => return Err(unusable(&folder.path, &cause)),
            }
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn keep(mut self) -> PathBuf {
        self.contents.clear();
        self.is_ours = false;
        self.path.clone()
    }

    fn open(path: &Path) -> io::Result<Self> {
        // The ranks may change their working folder.
        let path = std::path::absolute(path)?;
        let is_ours = !path.exists();
        DirBuilder::new().recursive(true).mode(PRIVATE).create(&path).map_err(|cause| {
            match cause.kind() {
                ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
                _ => cause,
            }
        })?;
        Ok(Self { path, is_ours, contents: Vec::new() })
    }

    /// /var/tmp comes before /tmp, which is often memory.
    fn temporary() -> Result<Self> {
        let make = |parent: &Path| {
            let mut builder = tempfile::Builder::new();
            let made = builder
                .prefix("dalsegno-")
                .permissions(PermissionsExt::from_mode(PRIVATE))
                .tempdir_in(parent);
            made.map_err(|cause| unusable(parent, &cause.kind().into()))
        };
        let made = match std::env::var_os("TMPDIR").filter(|chosen| !chosen.is_empty()) {
            Some(chosen) => make(chosen.as_ref()),
            None => make("/var/tmp".as_ref()).or_else(|_| make("/tmp".as_ref())),
        };
        Ok(Self { path: made?.keep(), is_ours: true, contents: Vec::new() })
    }
}

impl Drop for JobFolder {
    fn drop(&mut self) {
        // What cannot be removed only takes space.
        self.contents.iter().for_each(|entry| _ = std::fs::remove_dir_all(entry));
        if self.is_ours {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}

fn unusable(path: &Path, cause: &io::Error) -> Failure {
    Failure::usage(format!(
        "cannot keep the job's logs in {}: {cause}; choose another --job-dir",
        path.display()
    ))
}
