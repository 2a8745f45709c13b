//! What was at each path before a job first changed it, so that a drill can put it back.
//!
//! [`save`] runs inside the job's processes, which may race or be killed in it. It makes system calls only,
//! and none through the C library. [`Originals`] reads what was saved once they have all ended.
//!
//! An entry is filed under its name and its folder's inode, and not under its path. So a folder is never
//! copied: if it is renamed, it is found again by its inode, and what changes in it is saved as it changes.

mod changes;
mod entry;
mod restore;
mod rewrite;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

pub use changes::Change;
use entry::{Entry, Inode, Stamp, Was};
pub use rewrite::rewrite;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, fstat, openat, readlinkat, statat};
use rustix::io::Errno;
use store::{Key, Store};

/// Names the folder for [`save`] in the environment of a drill's ranks.
pub const VARIABLE: &str = "_DALSEGNO_ORIGINALS";

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
const NOT_FILES: [&str; 3] = ["/proc", "/sys", "/dev"];
/// Below `/dev`, and yet a folder like any other.
const SHARED_MEMORY: &str = "/dev/shm";
const AS_FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// All that was saved in a folder.
pub struct Originals {
    folder: PathBuf,
    store: Store,
    /// By the path that each had before the job, so a folder comes before what is in it.
    paths: BTreeMap<PathBuf, Was>,
    /// Says of a real path that it is neither put back nor listed.
    spared: Box<dyn Fn(&Path) -> bool>,
}

#[derive(Debug)]
pub struct Error {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// Not everything could be put back.
#[derive(Debug, Default)]
pub struct Incomplete {
    pub errors: Vec<Error>,
    /// Each file and folder that is not back at its path, and where it is instead.
    pub kept: Vec<(PathBuf, PathBuf)>,
}

/// Keeps what is at `path` in `folder`, unless that has been done. If it is a symbolic link, what it leads
/// to is kept too, as the coming call may follow it.
pub fn save(folder: &Path, path: &Path) -> io::Result<()> {
    let store = Store::open(folder)?;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Some((parent, name)) = locate(&path)? else { break };
        if !store.has(&Key::of(Inode::of(&fstat(&parent)?), &name))? {
            let real = real_path(&parent)?;
            if NOT_FILES.iter().any(|top| real.starts_with(top)) && !real.starts_with(SHARED_MEMORY) {
                break;
            }
            keep(&store, &real, &name)?;
        }
        let Ok(target) = readlinkat(&parent, &name, Vec::new()) else { break };
        path = real_path(&parent)?.join(OsString::from_vec(target.into_bytes()));
    }
    Ok(())
}

impl Originals {
    pub fn read(folder: &Path, spared: impl Fn(&Path) -> bool + 'static) -> Result<Self, Error> {
        let store = Store::open(folder).map_err(Error::at(folder))?;
        let entries = store.entries().map_err(Error::at(folder))?;
        let paths = entries.into_iter().filter_map(|Entry { path, was }| Some((path?, was))).collect();
        Ok(Self { folder: folder.into(), store, paths, spared: Box::new(spared) })
    }

    fn is_spared(&self, path: &Path) -> bool {
        (self.spared)(path)
    }

    /// Whether the path may be looked at: a link on the way could lead to files that are not the job's.
    fn is_in_reach(&self, path: &Path) -> bool {
        let is_real = |parent: &Path| parent.canonicalize().is_ok_and(|real| real == parent);
        !self.is_spared(path) && path.parent().is_some_and(is_real)
    }

    /// Whether the job has put anything at this name in this folder.
    fn has_touched(&self, folder: &Stamp, path: &Path) -> Result<bool, Error> {
        let key = Key::of(folder.inode, path.file_name().unwrap_or_default());
        self.store.has(&key).map_err(Error::at(path))
    }
}

impl Error {
    fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self { path: path.into(), cause: cause.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.cause)
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors = self.errors.iter().map(|error| format!("cannot put back {error}"));
        let kept = self
            .kept
            .iter()
            .map(|(path, kept)| format!("  {} is kept as {}", path.display(), kept.display()));
        f.write_str(&errors.chain(kept).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Incomplete {}

/// The folder that holds a path, and its name there. `None` if the coming call cannot get there either.
fn locate(path: &Path) -> io::Result<Option<(OwnedFd, OsString)>> {
    let open = |path: &Path| match openat(CWD, path, AS_FOLDER, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
        opened => opened.map(Some),
    };
    // A path that ends in `..` does not spell its name.
    let real =
        if path.file_name().is_none() { open(path)?.as_ref().map(real_path).transpose()? } else { None };
    let path = real.as_deref().unwrap_or(path);
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(None) };
    Ok(open(parent)?.map(|parent| (parent, name.to_owned())))
}

fn real_path(folder: &OwnedFd) -> io::Result<PathBuf> {
    let path = readlinkat(CWD, format!("/proc/thread-self/fd/{}", folder.as_raw_fd()), Vec::new())?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

/// Makes the entry for a name in the folder whose real path is `parent`.
fn keep(store: &Store, parent: &Path, name: &OsString) -> io::Result<()> {
    let mut folder = openat(CWD, "/", AS_FOLDER, Mode::empty())?;
    // Where `folder` was before the job, unless the job made it.
    let (mut origin, mut inode) = (Some(PathBuf::from("/")), Inode::of(&fstat(&folder)?));
    for part in parent.iter().skip(1) {
        folder = match openat(&folder, part, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Ok(()),
            opened => opened?,
        };
        let key = Key::of(std::mem::replace(&mut inode, Inode::of(&fstat(&folder)?)), part);
        origin = if store.has(&key)? { store.origin_of(inode)? } else { origin.map(|path| path.join(part)) };
    }
    let key = Key::of(inode, name);
    let stat = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => None,
        Err(Errno::ACCESS | Errno::NAMETOOLONG) => return Ok(()),
        found => Some(found?),
    };
    // If another process changes it from here on, that one's entry came first, and this one is not used.
    let was = match stat.filter(|_| origin.is_some()).map(|stat| Stamp::of(&stat)) {
        None => Ok(Was::Absent),
        Some(stamp) => match stamp.kind() {
            FileType::Directory => Ok(Was::Folder(stamp)),
            FileType::Symlink => readlinkat(&folder, name, Vec::new())
                .map(|target| Was::Link(stamp, OsString::from_vec(target.into_bytes()).into()))
                .map_err(Into::into),
            FileType::RegularFile => {
                store.keep_contents(&folder, name, stamp.inode).map(|()| Was::File(stamp))
            }
            _ => return Ok(()),
        },
    };
    if was.is_err() && store.has(&key)? {
        return Ok(());
    }
    store.add(&key, &Entry { path: origin.map(|path| path.join(name)), was: was? })
}

/// What is at a path now.
fn look(path: &Path) -> Result<Option<Stamp>, Error> {
    match rustix::fs::lstat(path) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        found => found.map(|stat| Some(Stamp::of(&stat))).map_err(Error::at(path)),
    }
}

fn children(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed = std::fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    listed.map_err(Error::at(folder))
}
