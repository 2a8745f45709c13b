//! Unpacking into one folder.
//!
//! Every run compares every file, and each file appears whole and at once. So first runs need no lock, one that is
//! killed does no harm, and what a cleaner of old files has removed comes back.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::StatVfsMountFlags;
use tempfile::NamedTempFile;

use super::trust::Trust;
use super::{Carried, Entry};
use crate::mpi::folder::is_searchable;

#[derive(Debug, thiserror::Error)]
pub(in crate::mpi) enum Unfit {
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("another user can write to {}", .0.display())]
    Shared(PathBuf),
    #[error("{} is mounted with noexec", .0.display())]
    NoExec(PathBuf),
    #[error("the loader cannot search {}, since the path has a colon or semicolon", .0.display())]
    Unsearchable(PathBuf),
}

pub(super) struct Place<'a> {
    /// It has no link in it, which someone could point elsewhere later.
    folder: PathBuf,
    trust: &'a Trust,
}

impl<'a> Place<'a> {
    pub fn new(parent: &Path, name: &str, trust: &'a Trust) -> Result<Self, Unfit> {
        create_folder(parent).map_err(at(parent))?;
        let parent = parent.canonicalize().map_err(at(parent))?;
        for folder in parent.ancestors() {
            if !trust.allows_passing(folder, &folder.symlink_metadata().map_err(at(folder))?) {
                return Err(Unfit::Shared(folder.into()));
            }
        }
        if rustix::fs::statvfs(&parent).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            return Err(Unfit::NoExec(parent));
        }
        if !is_searchable(&parent) {
            return Err(Unfit::Unsearchable(parent));
        }
        Ok(Self { folder: parent.join(name), trust })
    }

    /// Writes nothing if all is there, so it also serves those who can only read the folder.
    pub fn fill(self, carried: &Carried, command: &Path) -> Result<PathBuf, Unfit> {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(carried.time);
        for (name, entry) in carried.entries {
            let mut path = self.folder.clone();
            for part in Path::new(name) {
                self.ensure(&path, || is_folder(&path), || create_folder(&path))?;
                path.push(part);
            }
            let link = |to: &Path| {
                self.ensure(&path, || path.read_link().is_ok_and(|its| its == to), || symlink(to, &path))
            };
            match *entry {
                Entry::File(bytes) => {
                    self.ensure(&path, || holds(&path, bytes), || write(&path, bytes, time))?
                }
                Entry::Link(to) => link(to.as_ref())?,
                Entry::Command => link(command)?,
            }
        }
        Ok(self.folder)
    }

    fn ensure(
        &self,
        path: &Path,
        is_right: impl Fn() -> bool,
        make: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Unfit> {
        if !is_right() {
            let made = make();
            // Another first run may have got there first, and a link may stand in a folder's place.
            if !is_right() {
                return Err(at(path)(made.err().unwrap_or(ErrorKind::AlreadyExists.into())));
            }
        }
        let found = path.symlink_metadata().map_err(at(path))?;
        self.trust.allows(&found).then_some(()).ok_or_else(|| Unfit::Shared(path.into()))
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Unfit {
    |cause| Unfit::Io(path.into(), cause)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file()) && fs::read(path).is_ok_and(|its| its == bytes)
}

fn write(path: &Path, bytes: &[u8], time: SystemTime) -> io::Result<()> {
    let mut new = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.write_all(bytes)?;
    new.as_file().set_permissions(Permissions::from_mode(0o644))?;
    // Before the time is set, or NFS would set another as it sends the bytes.
    new.as_file().sync_data()?;
    new.as_file().set_modified(time)?;
    match new.persist_noclobber(path) {
        // A job may have loaded another run's copy by now, so only a damaged one is replaced.
        Err(refused) if !holds(path, bytes) => refused.file.persist(path).map(drop).map_err(Into::into),
        _ => Ok(()),
    }
}
