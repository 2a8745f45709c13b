//! What the job has left different from how it found it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::entry::Stamp;
use super::{Error, Originals, children, look};

/// What is now at a path that the job has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Removed,
    File { permissions: u32 },
    Folder { permissions: u32 },
    Link(PathBuf),
}

impl Originals {
    /// By real paths. A file that was written counts even if it holds the same bytes as before.
    pub fn changes(&self) -> Result<BTreeMap<PathBuf, Change>, Error> {
        let (mut changes, mut replaced) = (BTreeMap::new(), None);
        for (path, was) in self.paths.iter().filter(|(path, _)| self.is_in_reach(path)) {
            if replaced.is_some_and(|folder| path.starts_with(folder)) {
                continue;
            }
            match (look(path)?, was.stamp()) {
                (now, before) if now == before => {}
                (None, _) => drop(changes.insert(path.clone(), Change::Removed)),
                (Some(now), Some(before)) if was.is_folder(&now) && now.mode == before.mode => {}
                (Some(now), _) => {
                    add(path, &now, &mut changes)?;
                    if now.kind() == FileType::Directory && !was.is_folder(&now) {
                        self.add_below(path, &now, &mut changes)?;
                        replaced = Some(path);
                    }
                }
            }
        }
        Ok(changes)
    }

    /// For a folder that is new at its path, and so may have brought entries that were made elsewhere.
    fn add_below(
        &self,
        folder: &Path,
        stamp: &Stamp,
        changes: &mut BTreeMap<PathBuf, Change>,
    ) -> Result<(), Error> {
        for path in children(folder)?.iter().filter(|path| !self.is_spared(path)) {
            let Some(now) = look(path)? else { continue };
            if self.has_touched(stamp, path)? {
                add(path, &now, changes)?;
            }
            if now.kind() == FileType::Directory {
                self.add_below(path, &now, changes)?;
            }
        }
        Ok(())
    }
}

fn add(path: &Path, now: &Stamp, changes: &mut BTreeMap<PathBuf, Change>) -> Result<(), Error> {
    let change = match now.kind() {
        FileType::RegularFile => Change::File { permissions: now.permissions() },
        FileType::Directory => Change::Folder { permissions: now.permissions() },
        FileType::Symlink => Change::Link(path.read_link().map_err(Error::at(path))?),
        _ => return Ok(()),
    };
    changes.insert(path.into(), change);
    Ok(())
}
