//! What a wrapper has made again in its rerun, although the job had removed it since.
//!
//! Each name that a wrapper creates has a *mark*, which is renamed when the job removes that name. Records would not do, as
//! they are merged away. Any running rank may come to rely on a remade name, so it goes only once the job has finished, and
//! only if it is still as the wrapper left it. A mark that cannot be made leaves such a file in place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use dalsegno_core::{Rank, checksum};

use crate::entry::Entry;
use crate::error::Result;
use crate::file::{self, FileId, Status, children};
use crate::folder::Folder;

pub(crate) const MARKS: &str = "prepared";
const REMOVED: &str = "removed";
/// Has a link to each remade name, called by its [`stamp`].
const SURPLUS: &str = "surplus";

/// Those of the undo log in a folder.
pub(crate) struct Marks(PathBuf);

impl Marks {
    pub fn of(folder: &Path) -> Self {
        Self(folder.join(MARKS))
    }

    /// Whether a wrapper has ever created the name.
    pub fn has(&self, path: &Path) -> bool {
        let mark = self.mark(path);
        exists(&mark) || exists(&mark.with_extension(REMOVED))
    }

    /// The rank's wrapper has made it in its rerun, and the job has no use for it.
    pub fn note_remade(&self, path: &Path, rank: Rank) {
        let _ = link(path, &self.remade_by(rank), &digest(path));
    }

    /// A wrapper is about to create the name. `rerun` is its rank, if it has run before.
    pub fn note_creation(&self, path: &Path, rerun: Option<Rank>) {
        let mark = self.mark(path);
        match rerun.filter(|_| exists(&mark.with_extension(REMOVED))) {
            Some(rank) => self.note_remade(path, rank),
            None => _ = file::make_folder(&self.0).and_then(|()| file::create(&mark)),
        }
    }

    /// The name is about to lose its file.
    pub fn note_removal(&self, path: &Path) {
        let mark = self.mark(path);
        let _ = rustix::fs::rename(&mark, mark.with_extension(REMOVED));
    }

    /// A running rank may already have taken a file for one of its own making, which is then `in_use`.
    fn note_surplus(&self, path: &Path, in_use: &BTreeSet<FileId>) {
        let Some(status) = Status::at(path).ok().flatten().filter(|it| !in_use.contains(&it.id)) else {
            return;
        };
        let _ = link(path, &self.0.join(SURPLUS), &stamp(path, &status));
        if status.is_folder() {
            children(path)
                .iter()
                .filter(|inside| self.has(inside))
                .for_each(|inside| self.note_surplus(inside, in_use));
        }
    }

    fn remade_by(&self, rank: Rank) -> PathBuf {
        self.0.join(format!("again-{rank}"))
    }

    fn mark(&self, path: &Path) -> PathBuf {
        self.0.join(digest(path))
    }
}

impl Folder {
    /// The rank is joining, so its wrapper has made its preparations. A job on one node has no `host`.
    pub fn note_remade(&self, rank: Rank, host: Option<&str>) -> Result<()> {
        let (marks, mut in_use) = (Marks::of(&self.path), BTreeSet::new());
        let links = children(&marks.remade_by(rank));
        for host in [None].into_iter().chain(host.map(Some)).filter(|_| !links.is_empty()) {
            in_use.extend(self.volume(host).entries()?.iter().filter_map(Entry::worked_on));
        }
        for link in links {
            file::read_link(&link).iter().for_each(|path| marks.note_surplus(path, &in_use));
            let _ = rustix::fs::unlink(&link);
        }
        Ok(())
    }

    /// The job has finished.
    pub fn remove_remade(&self) {
        let unchanged = |link: PathBuf| {
            let path = file::read_link(&link).ok()?;
            link.ends_with(stamp(&path, &Status::at(&path).ok()??)).then_some(path)
        };
        let surplus = children(&Marks::of(&self.path).0.join(SURPLUS));
        // Each folder comes after its contents, and stays if any are left.
        for path in surplus.into_iter().filter_map(unchanged).collect::<BTreeSet<_>>().iter().rev() {
            let _ = rustix::fs::unlink(path).or_else(|_| rustix::fs::rmdir(path));
        }
    }
}

fn link(path: &Path, folder: &Path, name: &str) -> rustix::io::Result<()> {
    file::make_folder(folder).and_then(|()| rustix::fs::symlink(path, folder.join(name)))
}

fn exists(path: &Path) -> bool {
    matches!(Status::at(path), Ok(Some(_)))
}

fn stamp(path: &Path, status: &Status) -> String {
    format!("{}-{:x}-{:x}-{:x}", digest(path), status.id.inode(), status.version.len, status.version.modified)
}

/// One checksum would have twins among a hundred thousand paths.
fn digest(path: &Path) -> String {
    let forwards = path.as_os_str().as_encoded_bytes();
    let backwards: Vec<_> = forwards.iter().rev().copied().collect();
    format!("{:08x}{:08x}", checksum(0, forwards), checksum(0, &backwards))
}
