//! Telling whether a mapped or loaded file is still the same.

use std::path::Path;

use dalsegno_undo::digest;
use rustix::fs::{Mode, OFlags, Stat};

use super::description::{changed_at, modified_at};

/// A file's length, and its time with [`OLD`] or its checksum with [`DIGESTED`].
pub type Version = [u64; 2];

/// Marks a file from before the rank first started. So does a time of zero.
const OLD: u64 = 1 << 63;
const DIGESTED: u64 = 1 << 62;
const WHOLE_SECONDS: u64 = 2_000_000_000;

/// `began` is when the rank first started.
pub fn of(status: &Stat, path: &Path, began: u64) -> Version {
    // Lustre dates a change by the whole second, so the next may get the same date.
    let is_ambiguous = status.st_mtime_nsec == 0
        && modified_at(status).abs_diff(dalsegno_os::clock::wall_time()) < WHOLE_SECONDS;
    is_ambiguous.then(|| digested(status, path)).flatten().unwrap_or_else(|| dated(status, began))
}

pub fn has_changed(then: &[u64], status: &Stat, path: &Path, began: u64) -> bool {
    match *then {
        [_, word] if word >> 32 == DIGESTED >> 32 => digested(status, path).is_none_or(|now| now != then),
        _ => differ(then, dated(status, began)),
    }
}

fn dated(status: &Stat, began: u64) -> Version {
    [status.st_size as u64, modified_at(status) | if changed_at(status) < began { OLD } else { 0 }]
}

fn digested(status: &Stat, path: &Path) -> Option<Version> {
    let file = rustix::fs::open(path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()).ok()?;
    let len = status.st_size as u64;
    Some([len, DIGESTED | u64::from(digest(file, 0..len)?)])
}

/// Each node may have its own copy of an old file, with its own time. A new link makes a file new, but no other.
fn differ(then: &[u64], [len_now, now]: Version) -> bool {
    let is_old = |time: u64| time == 0 || time & OLD != 0;
    !matches!(*then, [len, time] if len == len_now && (time | OLD == now | OLD || is_old(time) && is_old(now)))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_new_link_or_another_nodes_copy_is_no_change() {
        let changes = [[9, 5], [9, 6 | OLD], [9, 6], [8, 5 | OLD]].map(|now| differ(&[9, 5 | OLD], now));
        assert_eq!(changes, [false, false, true, true]);
    }

    #[test]
    fn a_change_that_keeps_the_length_and_the_whole_second_is_noticed() {
        let file = File::from(rustix::fs::memfd_create("version", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        file.write_all_at(b"one", 0).unwrap();
        let mut status = rustix::fs::fstat(&file).unwrap();
        (status.st_mtime, status.st_mtime_nsec) = (status.st_mtime + 1, 0);
        let then = of(&status, path.as_ref(), 0);
        let changes = [b"one", b"two"].map(|bytes| {
            file.write_all_at(bytes, 0).unwrap();
            has_changed(&then, &status, path.as_ref(), 0)
        });
        assert_eq!(changes, [false, true]);
    }
}
