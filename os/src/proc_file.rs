//! Reading a file under /proc.

use std::ffi::CStr;
use std::os::fd::RawFd;

use procfs::FromRead;
use rustix::fs::{Dir, Mode, OFlags};

/// `None` if the process is gone. Its name need not be UTF-8, which some of procfs's parsers insist on.
pub(crate) fn read<T: FromRead>(process: impl std::fmt::Display, file: &str) -> Option<T> {
    let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The entries of a folder in /proc. The C library's listing would leave a trace in the program's heap.
pub fn numbers_in(folder: &CStr) -> Vec<RawFd> {
    let opened = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let entries = opened.and_then(Dir::new).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
}
