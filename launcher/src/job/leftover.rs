//! What a job that no longer runs has left on this machine: how large it is, and removing it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dalsegno_agent::JobDir;
use dalsegno_undo::Folder;

use super::description::Description;
use super::lock::{Lock, is_running};
use super::succession::is_taken_over;
use crate::failure::{Failure, Result};

pub struct Leftover {
    /// The one that it was found by comes first.
    dirs: Vec<JobDir>,
    /// Its undo log, if that is among the program's files.
    beside: Option<Folder>,
    /// Whether what is outside this folder belongs to another: the one that it is a copy of, or a copy that
    /// the job has gone on from.
    is_a_copy: bool,
    /// What a copy leaves to that folder.
    pub spared: Vec<PathBuf>,
    pub description: Option<Description>,
}

impl Leftover {
    /// With the job's other folders, as far as this machine sees them.
    pub fn of(dir: JobDir) -> Self {
        let description = Description::read(&dir).ok();
        let paths = description.iter().flat_map(|its| [&its.job_dir].into_iter().chain(&its.shared_dir));
        let found = paths.filter_map(|path| JobDir::find(path.as_ref())).filter(|other| other.id == dir.id);
        let (same, mut others): (Vec<_>, Vec<_>) =
            found.partition(|other| inode(&other.path) == inode(&dir.path));
        let beside = description.as_ref().map(|its| Folder {
            path: Path::new(&its.working_dir).join(Folder::hidden_name(dir.id)),
            job: dir.id,
        });
        let outside: BTreeSet<_> = (others.iter().map(|other| other.path.clone()))
            .chain(beside.iter().map(|undo| undo.path.clone()))
            .chain(dir.undo_log().stashes())
            .filter(|place| place.exists())
            .collect();
        // The folder that the job ran in may be on another machine, so it need not be found.
        let has_run_elsewhere = description.is_some() && same.is_empty();
        let is_a_copy = has_run_elsewhere || outside.iter().any(|place| is_taken_over(place, &dir.path));
        let spared = outside.into_iter().filter(|_| is_a_copy).collect();
        others.retain(|_| !is_a_copy);
        let beside = beside.filter(|_| !is_a_copy);
        Self { dirs: [dir].into_iter().chain(others).collect(), beside, is_a_copy, spared, description }
    }

    pub fn dir(&self) -> &JobDir {
        &self.dirs[0]
    }

    /// A folder on another node than the command's has only its agent's lock.
    pub fn is_running(&self) -> bool {
        self.dirs.iter().any(|dir| is_running(dir) || dir.has_agent())
    }

    pub fn has_lines(&self) -> bool {
        self.dirs.iter().any(|dir| dir.line_numbers().into_iter().any(|line| dir.manifest(line).exists()))
    }

    /// The bytes on disk, with each file once whatever names it has.
    pub fn size(&self) -> u64 {
        let own = self.dirs.iter().flat_map(JobDir::contents);
        let mut paths: Vec<PathBuf> = own.chain(self.beside.iter().map(|undo| undo.path.clone())).collect();
        let (mut seen, mut size) = (BTreeSet::new(), 0);
        while let Some(path) = paths.pop() {
            let Ok(about) = path.symlink_metadata() else { continue };
            size += if seen.insert((about.dev(), about.ino())) { 512 * about.blocks() } else { 0 };
            let inside = about.is_dir().then(|| path.read_dir()).into_iter().flatten().flatten();
            paths.extend(inside.flatten().map(|entry| entry.path()));
        }
        size
    }

    /// The program's own files stay, also those in a folder of the job's.
    pub fn remove(self) -> Result<()> {
        // No `resume` begins meanwhile.
        let _locks = self.dirs.iter().map(Lock::take).collect::<Result<Vec<_>>>()?;
        self.beside.iter().for_each(Folder::remove);
        for dir in &self.dirs {
            if self.is_a_copy {
                // It leads to the links that the other folder keeps elsewhere.
                let _ = std::fs::remove_dir_all(dir.undo_log().path);
            }
            dir.remove();
        }
        match self.dirs.iter().find(|dir| JobDir::find(&dir.path).is_some()) {
            Some(left) => Err(Failure::own(format!("cannot remove the job in {}", left.path.display()))),
            None => Ok(()),
        }
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|about| (about.dev(), about.ino()))
}
