//! The working folder, and which paths are recorded.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;

use crate::call::{Call, failure};
use crate::record::{FileId, key, to_path};
use crate::table::Object;
use crate::tape::{Result, unrepeatable};

/// LLVM's OpenMP library maps a file of this name for a moment, to see if it is loaded twice.
const OPENMP_REGISTRY: &[u8] = b"/dev/shm/__KMP_REGISTERED_LIB_";

pub struct Paths {
    /// In a replay the process may be somewhere else, if the folder has gone since.
    pub folder: PathBuf,
    pub inode: u64,
    is_there: bool,
    /// Where the rank started. The journal names paths from here, so that a stopped job can be moved.
    first_folder: PathBuf,
    pub(super) unrecorded: Vec<PathBuf>,
    /// Python's modules are not recorded either.
    pub spares_code: bool,
}

impl Paths {
    pub fn new(unrecorded: Vec<PathBuf>) -> Self {
        let folder = Self::real_folder();
        Self {
            first_folder: folder.clone(),
            folder,
            inode: real_inode(),
            is_there: true,
            unrecorded,
            spares_code: false,
        }
    }

    /// A wrapper that runs again may have chosen another folder than the first time.
    pub fn begin_in(&mut self, folder: &Path) {
        if rustix::process::chdir(folder).is_ok() {
            (self.folder, self.first_folder) = (folder.into(), folder.into());
        }
    }

    pub fn key(&self, path: &Path) -> u32 {
        key(self.shorten(path))
    }

    pub fn shorten<'path>(&self, path: &'path Path) -> &'path Path {
        path.strip_prefix(&self.first_folder).unwrap_or(path)
    }

    pub fn expand(&self, shortened: &[u8]) -> PathBuf {
        self.first_folder.components().chain(to_path(shortened).components()).collect()
    }

    /// Answers `getcwd`, if the kernel cannot.
    pub fn tell_folder(&self, call: &Call) -> Option<i64> {
        let text = (!self.is_there).then(|| [self.folder.as_os_str().as_encoded_bytes(), b"\0"].concat())?;
        Some(if text.len() as u64 > call.args[1] {
            failure(Errno::RANGE)
        } else {
            call.fill(0, &text);
            text.len() as i64
        })
    }

    pub fn real_folder() -> PathBuf {
        rustix::process::getcwd(Vec::new())
            .map(|path| OsString::from_vec(path.into_bytes()).into())
            .unwrap_or_default()
    }

    /// `path` is absolute.
    pub fn is_recorded(&self, path: &Path) -> bool {
        let is_code = || {
            path.extension().is_some_and(|ending| ending == "py" || ending == "so")
                || path.components().any(|part| part.as_os_str() == "__pycache__")
        };
        if is_openmp_registry(path) || (self.spares_code && is_code()) {
            return false;
        }
        self.unrecorded.is_empty() || {
            let plain = without_dots(path);
            !self.unrecorded.iter().any(|folder| plain.starts_with(folder))
        }
    }

    /// A replay goes there too if it can, for the loader and for paths that are not recorded.
    pub fn follow(&mut self, folder: PathBuf) {
        self.is_there = rustix::process::chdir(&folder).is_ok();
        self.folder = folder;
    }

    pub fn note_entered(&mut self) {
        (self.folder, self.inode, self.is_there) = (Self::real_folder(), real_inode(), true);
    }

    /// `is_exact` asks for the very folder, and not only for one of its name.
    pub fn enter_for_real(&mut self, is_exact: bool) -> Result<()> {
        // Another process may have renamed the folder that this one is in.
        if real_inode() != self.inode {
            let lost = |what| unrepeatable(format!("its working folder {} {what}", self.folder.display()));
            match rustix::process::chdir(&self.folder) {
                Err(cause) if !self.is_there => return lost(format!("cannot be entered: {cause}")),
                _ if is_exact && real_inode() != self.inode => return lost("has been replaced".into()),
                _ => {}
            }
        }
        self.is_there = true;
        Ok(())
    }
}

/// Whether this is how /proc shows a file that has lost the name by which it was opened.
pub fn is_removed(name: &Path) -> bool {
    dalsegno_os::remote::links_for_lost_name(name).is_some()
}

pub fn is_openmp_registry(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(OPENMP_REGISTRY)
}

fn real_inode() -> u64 {
    rustix::fs::stat(".").map_or(0, |status| status.st_ino)
}

/// Whether the kernel makes up what is at this path. Shared memory is a folder like any other.
pub fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top)) && !path.starts_with("/dev/shm")
}

/// What is at a path, without following a link there.
pub fn identify(path: &Path) -> Option<FileId> {
    match rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::INO | StatxFlags::BTIME) {
        Ok(found) => {
            let has_birth = StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::BTIME);
            let born = has_birth.then(|| nanoseconds(found.stx_btime.tv_sec, found.stx_btime.tv_nsec));
            Some(FileId { inode: found.stx_ino, born })
        }
        Err(Errno::NOSYS) => {
            rustix::fs::lstat(path).ok().map(|found| FileId { inode: found.st_ino, born: None })
        }
        Err(_) => None,
    }
}

/// The path that a call names, as things really stand.
pub fn absolute(call: &Call, object: Object) -> Option<PathBuf> {
    let (Object::Descriptor(at) | Object::At(at) | Object::Path(at)) = object;
    let path = object.path_at(call).map_or(Some(Path::new("")), |at| call.path(at))?;
    let folder = match object {
        _ if path.is_absolute() => return Some(path.into()),
        Object::Descriptor(_) | Object::At(_) if call.int(at) != libc::AT_FDCWD => {
            std::fs::read_link(format!("/proc/self/fd/{}", call.int(at)))
                .ok()
                .filter(|target| target.is_absolute())?
        }
        _ => Paths::real_folder(),
    };
    Some(if path.as_os_str().is_empty() { folder } else { folder.join(path) })
}

pub fn name_of(descriptor: RawFd) -> PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default()
}

pub fn nanoseconds(seconds: i64, rest: u32) -> u64 {
    (seconds.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(rest.into())
}

/// What `path` is called once `from` has been renamed `to`, if that concerns it.
pub fn renamed(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let below = without_dots(path).strip_prefix(without_dots(from)).ok()?.to_owned();
    Some(without_dots(to).components().chain(below.components()).collect())
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_unrecorded_however_it_is_spelled() {
        let paths = Paths::new(vec!["/job/flags".into()]);
        for path in ["/job/flags", "/job/./flags/died", "/job/run/../flags//died"] {
            assert!(!paths.is_recorded(path.as_ref()), "{path}");
        }
        for path in ["/job/flags2", "/job/flags/../out", "/job"] {
            assert!(paths.is_recorded(path.as_ref()), "{path}");
        }
    }

    #[test]
    fn a_rename_takes_along_what_is_below() {
        let moved = |path: &str| renamed(path.as_ref(), "/a/b".as_ref(), "/c".as_ref());
        assert_eq!(
            [moved("/a/b"), moved("/a/./b/d"), moved("/a/bb")],
            [Some("/c".into()), Some("/c/d".into()), None]
        );
    }
}
