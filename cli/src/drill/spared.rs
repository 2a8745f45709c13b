//! What belongs to the drill or to Dalsegno, and so is no result and is never put back.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use dalsegno_agent::JobDir;

/// By real paths. One that does not exist when it is added is ignored.
#[derive(Clone, Default)]
pub struct Spared {
    /// With all that is below them.
    own: BTreeSet<PathBuf>,
    /// The program may keep files of its own in these.
    job_folders: BTreeSet<PathBuf>,
}

impl Spared {
    pub fn add(&mut self, own: &[PathBuf], job_folders: impl IntoIterator<Item = PathBuf>) {
        self.own.extend(own.iter().flat_map(fs::canonicalize));
        self.job_folders.extend(job_folders.into_iter().flat_map(fs::canonicalize));
    }

    pub fn remove_empty_folders(&self) {
        let left = self.job_folders.iter().filter(|folder| JobDir::find(folder).is_none());
        left.for_each(|folder| JobDir::remove_empty_folders(folder));
    }

    pub fn contains(&self, real: &Path) -> bool {
        let is_a_jobs = |folder: &Path| self.job_folders.contains(folder) && JobDir::is_own(folder, real);
        self.job_folders.contains(real)
            || real.ancestors().any(|path| self.own.contains(path) || is_a_jobs(path))
    }
}
