//! Putting back what was saved. Nothing is removed unless the job put it there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Timespec, Timestamps, UTIME_OMIT, utimensat};

use super::entry::{Inode, Stamp, Was};
use super::store::contents_name;
use super::{Error, Incomplete, Originals, children, look, rewrite};

const OWNER_MAY_ALL: u32 = 0o700;

struct Restoration<'a> {
    originals: &'a Originals,
    /// Each folder that has an entry, with the name that it has been given if the job had moved it.
    folders: BTreeMap<Inode, Option<PathBuf>>,
}

impl Originals {
    /// Makes every path what it was, and empties the store for the next run. After a failure it goes on with the other
    /// paths, and leaves the store as it is.
    pub fn restore(self) -> Result<(), Incomplete> {
        let mut work = Restoration { originals: &self, folders: BTreeMap::new() };
        for was in self.paths.values() {
            if let Was::Folder(stamp) = was {
                work.folders.insert(stamp.inode, None);
            }
        }
        let mut incomplete = Incomplete::default();
        // What is below one of these may be anybody's, so it is left alone.
        let mut failed = BTreeSet::new();
        if let Err(error) = work.set_moved_folders_aside() {
            incomplete.errors.push(error);
            failed.insert(Path::new("/"));
        }
        let mut done = Vec::new();
        for (path, was) in self.paths.iter().filter(|(path, _)| !self.is_spared(path)) {
            if !path.ancestors().any(|above| failed.contains(above)) {
                match work.put_back(path, was) {
                    Ok(()) => {
                        done.push((path, was));
                        continue;
                    }
                    Err(error) => incomplete.errors.push(error),
                }
                failed.insert(path);
            }
            incomplete.kept.extend(work.kept(was).map(|kept| (path.clone(), kept)));
        }
        // Last and from below, since a folder may forbid changes in it.
        for (path, was) in done.into_iter().rev().filter(|(path, _)| self.is_in_reach(path)) {
            incomplete.errors.extend(put_folders_mode_back(path, was).err());
        }
        if incomplete.errors.is_empty() {
            incomplete.errors.extend(self.store.clear().map_err(Error::at(&self.folder)).err());
        }
        if incomplete.errors.is_empty() { Ok(()) } else { Err(incomplete) }
    }
}

impl Restoration<'_> {
    /// They may have changed places, or be inside each other, so none goes straight back.
    fn set_moved_folders_aside(&mut self) -> Result<(), Error> {
        let originals = self.originals;
        let mut searched: Option<&Path> = None;
        for (path, was) in &originals.paths {
            if searched.is_some_and(|top| path.starts_with(top)) || !originals.is_in_reach(path) {
                continue;
            }
            match look(path)? {
                Some(now) if was.is_folder(&now) => open_up(path, &now),
                _ => self.search(searched.insert(path), path.parent().unwrap_or(path))?,
            }
        }
        Ok(())
    }

    fn search(&mut self, path: &Path, aside: &Path) -> Result<(), Error> {
        let is_searched = |now: &Stamp| now.kind() == FileType::Directory && !self.originals.is_spared(path);
        let Some(now) = look(path)?.filter(is_searched) else { return Ok(()) };
        let is_original = self.folders.contains_key(&now.inode);
        // The mode of any other folder is not the job's, and would not be put back.
        let parent = path.parent().map(look).transpose()?.flatten().unwrap_or_default();
        if is_original || self.originals.has_touched(&parent, path)? {
            open_up(path, &now);
        }
        children(path)?.iter().try_for_each(|child| self.search(child, aside))?;
        if is_original {
            // Not hidden, since it stays if it cannot go back.
            let number = crate::random().map_err(Error::at(path))?;
            let name = aside.join(format!("dalsegno-set-aside-{number:032x}"));
            fs::rename(path, &name).map_err(Error::at(path))?;
            self.folders.insert(now.inode, Some(name));
        }
        Ok(())
    }

    fn put_back(&self, path: &Path, was: &Was) -> Result<(), Error> {
        if !self.originals.is_in_reach(path) {
            return match self.kept(was) {
                Some(_) => {
                    Err(Error::at(path)(io::Error::other("its folder has gone, or has become a link")))
                }
                None => Ok(()),
            };
        }
        let now = look(path)?;
        let stays = now.is_some_and(|now| match was {
            Was::File(stamp) => stamp.inode == now.inode && now.kind() == FileType::RegularFile,
            Was::Link(_, target) => path.read_link().is_ok_and(|found| found == *target),
            _ => was.is_folder(&now),
        });
        if !stays
            && !self.remove(path)?
            && !matches!(was, Was::Folder(stamp) if self.folders[&stamp.inode].is_none())
        {
            return match was {
                Was::Absent => Ok(()),
                _ => Err(Error::at(path)(io::Error::other("what is there now is not all the job's"))),
            };
        }
        let done = match was {
            Was::File(stamp) => self.put_file_back(path, stamp),
            Was::Link(stamp, target) if !stays => symlink(target, path).and_then(|()| touch(path, stamp)),
            Was::Folder(stamp) if !stays => match &self.folders[&stamp.inode] {
                Some(aside) => fs::rename(aside, path),
                None => fs::create_dir_all(path),
            },
            _ => Ok(()),
        };
        done.map_err(Error::at(path))
    }

    /// Where a file's copy is, or a folder that has been set aside.
    fn kept(&self, was: &Was) -> Option<PathBuf> {
        match was {
            Was::File(stamp) => Some(self.originals.folder.join(contents_name(stamp.inode))),
            Was::Folder(stamp) => self.folders[&stamp.inode].clone(),
            _ => None,
        }
    }

    /// Removes what the job put at a path. Returns whether that was all.
    fn remove(&self, path: &Path) -> Result<bool, Error> {
        let Some(now) = look(path)? else { return Ok(true) };
        match now.kind() {
            _ if self.originals.is_spared(path) => Ok(false),
            FileType::RegularFile | FileType::Symlink => {
                fs::remove_file(path).map(|()| true).map_err(Error::at(path))
            }
            FileType::Directory => {
                let mut is_empty = true;
                for child in children(path)? {
                    is_empty &= self.originals.has_touched(&now, &child)? && self.remove(&child)?;
                }
                if is_empty {
                    fs::remove_dir(path).map(|()| true).map_err(Error::at(path))
                } else {
                    Ok(false)
                }
            }
            _ => Ok(false),
        }
    }

    fn put_file_back(&self, path: &Path, stamp: &Stamp) -> io::Result<()> {
        rewrite(path, self.originals.store.contents(stamp.inode)?)?;
        let now = Stamp::of(&rustix::fs::lstat(path)?);
        if now.mode != stamp.mode {
            chmod(path, stamp.permissions())?;
        }
        match now.modified == stamp.modified {
            true => Ok(()),
            // Only its owner may set a file's time, while others may write it.
            false => touch(path, stamp).or_else(|cause| match cause.kind() {
                io::ErrorKind::PermissionDenied => Ok(()),
                _ => Err(cause),
            }),
        }
    }
}

fn put_folders_mode_back(path: &Path, was: &Was) -> Result<(), Error> {
    if let Was::Folder(stamp) = was
        && look(path)?.is_some_and(|now| now.kind() == FileType::Directory && now.mode != stamp.mode)
    {
        chmod(path, stamp.permissions()).map_err(Error::at(path))?;
    }
    Ok(())
}

/// Lets us change what is in a folder. If it is somebody else's, the change itself will say what is wrong.
fn open_up(folder: &Path, now: &Stamp) {
    if now.mode & OWNER_MAY_ALL != OWNER_MAY_ALL {
        let _ = chmod(folder, now.permissions() | OWNER_MAY_ALL);
    }
}

fn chmod(path: &Path, permissions: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(permissions))
}

fn touch(path: &Path, &Stamp { modified: (tv_sec, tv_nsec), .. }: &Stamp) -> io::Result<()> {
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times = Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
