//! Reading one of the program's files from inside the program.
//!
//! fcntl(2): closing any descriptor of a file gives up all the process's record locks on it. So a descriptor that was
//! opened here stays open for as long as anyone has such a lock.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use dalsegno_os::locked;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::file::{self, FileId, Status};

static PARKED: Mutex<Vec<(FileId, OwnedFd)>> = Mutex::new(Vec::new());

/// Calls `read` with a descriptor that is open for reading alone.
pub fn with<T>(path: &Path, read: impl FnOnce(BorrowedFd<'_>) -> T) -> Result<T> {
    let file = FileId::of(file::open(path, OFlags::PATH)?).ok_or(Errno::NOENT)?;
    let descriptor = unpark(file).map_or_else(|| file::open(path, OFlags::RDONLY), Ok)?;
    let result = read(descriptor.as_fd());
    if is_locked(&descriptor) {
        locked(&PARKED).push((file, descriptor));
    }
    Ok(result)
}

/// The same for a file that the program has open. Its own descriptor is used where that will do.
pub fn like<T>(descriptor: BorrowedFd<'_>, read: impl FnOnce(BorrowedFd<'_>) -> T) -> Result<T> {
    let flags = rustix::fs::fcntl_getfl(descriptor)?;
    if flags.contains(OFlags::RDWR) && !flags.contains(OFlags::DIRECT) {
        return Ok(read(descriptor));
    }
    with(&file::through_proc(descriptor), read)
}

/// It also closes those that need not stay.
fn unpark(file: FileId) -> Option<OwnedFd> {
    let mut parked = locked(&PARKED);
    // The program may have closed every descriptor, and given the number to another file.
    parked
        .extract_if(.., |(id, descriptor)| FileId::of(&*descriptor) != Some(*id))
        .for_each(std::mem::forget);
    parked.retain(|(_, descriptor)| is_locked(descriptor));
    let place = parked.iter().position(|&(id, _)| id == file)?;
    Some(parked.swap_remove(place).1)
}

/// Asked for an open file description, the kernel names this process's own locks too. One with no process is another
/// description's, which outlives a `close`.
fn is_locked(descriptor: &OwnedFd) -> bool {
    let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the command fills in a `flock`, and is given one.
    let result = unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) };
    result == 0 && lock.l_type != libc::F_UNLCK as libc::c_short && lock.l_pid != -1
}

/// Of a regular file or a symbolic link, with its permissions and its time.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let status = Status::at(from)?.ok_or(Errno::NOENT)?;
    if !status.is_file() {
        return rustix::fs::symlink(file::read_link(from)?, to);
    }
    let copy = file::create(to)?;
    with(from, |source| {
        file::blocks(0..status.version.len).try_for_each(|block| {
            let bytes = file::read_at(source, block.start, block.end - block.start)?;
            // The file may be sparse.
            if bytes.iter().all(|&byte| byte == 0) {
                Ok(())
            } else {
                file::write_at(&copy, block.start, &bytes)
            }
        })
    })??;
    rustix::fs::ftruncate(&copy, status.version.len)?;
    rustix::fs::fdatasync(&copy)?;
    rustix::fs::fchmod(&copy, Mode::from_raw_mode(status.permissions))?;
    file::set_modified(&copy, status.version.modified)
}
