//! Open files that have no name, as Fortran's scratch files. A snapshot holds their bytes, for when the whole job goes
//! back and they are gone.

use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};

use super::descriptors::Descriptors;
use crate::record::Class;

/// Of all of a rank's together.
pub const MOST_NAMELESS: u64 = 1 << 30;

/// A mapping of such a file, which an image holds as it does any other's that is gone.
pub struct Nameless {
    id: usize,
    start: *mut std::ffi::c_void,
    len: usize,
}

impl Nameless {
    /// `None` if they are too large.
    pub fn all(descriptors: &Descriptors) -> Option<Vec<Self>> {
        let is_nameless =
            |&id: &usize| !descriptors[id].has_name && descriptors[id].opened.class == Class::File;
        let copies = descriptors
            .ids()
            .into_iter()
            .filter(is_nameless)
            .map(|id| Self::of(id, descriptors.number_of(id)?).ok());
        let copies: Vec<_> = copies.collect::<Option<_>>()?;
        (copies.iter().map(|copy| copy.len as u64).sum::<u64>() <= MOST_NAMELESS).then_some(copies)
    }

    /// Makes the file again. If that fails, it is named when it is used.
    pub fn put_back(self, descriptors: &mut Descriptors) {
        let path = &descriptors[self.id].path;
        let folder = if path.is_dir() { Some(&**path) } else { path.parent() };
        let file = folder.into_iter().chain([Path::new("/var/tmp")]).find_map(|folder| self.write(folder));
        file.inspect(|file| descriptors.take_up(self.id, file));
    }

    fn of(id: usize, number: RawFd) -> rustix::io::Result<Self> {
        let file = rustix::fs::open(format!("/proc/self/fd/{number}"), OFlags::CLOEXEC, Mode::empty())?;
        let len = rustix::fs::fstat(&file)?.st_size as usize;
        let place = dalsegno_os::aside::address(len + 1);
        // SAFETY: the address is only a hint, so no existing memory is replaced.
        let start =
            unsafe { rustix::mm::mmap(place, len + 1, ProtFlags::READ, MapFlags::PRIVATE, &file, 0) }?;
        Ok(Self { id, start, len })
    }

    fn write(&self, folder: &Path) -> Option<OwnedFd> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR).ok()?;
        // SAFETY: in a restored process the mapping is plain memory, which nothing else knows of.
        let mut rest = unsafe { std::slice::from_raw_parts(self.start.cast::<u8>(), self.len) };
        while !rest.is_empty() {
            rest = &rest[rustix::io::write(&file, rest).ok()?..];
        }
        Some(file)
    }
}

impl Drop for Nameless {
    fn drop(&mut self) {
        // SAFETY: the mapping is this one's.
        let _ = unsafe { rustix::mm::munmap(self.start, self.len + 1) };
    }
}
