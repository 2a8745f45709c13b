//! Writes that a lost node may have had only in its cache, though the journal says that they were made.
//!
//! A file on a server is synced at each restart point and before its close is recorded. What was written since is
//! looked for in the file, by a rank that goes on without the dead one's descriptor.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use dalsegno_undo::digest;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::call::borrowed;

/// The writes that a replay has not made again, by where each begins and ends. A copy has no checksum.
#[derive(Default)]
pub struct Skipped(BTreeMap<(u64, u64), Option<u32>>);

/// Which devices are a server's. Asking that is itself a call to the server.
#[derive(Default)]
pub struct Servers(BTreeMap<u64, bool>);

impl Skipped {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, start: u64, len: u64, digest: Option<u32>) {
        let end = start.saturating_add(len);
        let later = self.0.range((start, 0)..(end, 0)).map(|(&place, _)| place);
        let overwritten: Vec<_> = later.filter(|&(_, its_end)| its_end <= end).collect();
        overwritten.iter().for_each(|place| _ = self.0.remove(place));
        self.0.extend((len > 0).then_some(((start, end), digest)));
    }

    /// False also where they have been changed since, which cannot be told from their loss. The rank has left the file
    /// `len` bytes long.
    pub fn are_in(&self, descriptor: RawFd, len: u64) -> bool {
        let path = format!("/proc/self/fd/{descriptor}");
        let Ok(file) = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()) else {
            return false;
        };
        let mut standing = self.0.iter().filter(|&(&(start, _), _)| start < len);
        standing.all(|(&(start, end), &written)| written.is_some() && digest(&file, start..end) == written)
    }
}

impl Servers {
    pub fn have(&mut self, descriptor: RawFd) -> bool {
        let file = borrowed(descriptor);
        let is_remote = || !dalsegno_os::remote::is_local_file(file);
        rustix::fs::fstat(file).is_ok_and(|status| *self.0.entry(status.st_dev).or_insert_with(is_remote))
    }

    /// Returns the error of a write that the server has refused. The kernel reports that only once.
    pub fn sync(&mut self, descriptor: RawFd) -> Option<Errno> {
        let sync = || rustix::io::retry_on_intr(|| rustix::fs::fdatasync(borrowed(descriptor))).err();
        // A file system that has no such call is no worse off.
        self.have(descriptor).then(sync)?.filter(|&cause| cause != Errno::INVAL)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;

    use dalsegno_core::checksum;

    use super::*;

    fn are_found(writes: &[(u64, &str)], len: u64, contents: &str) -> bool {
        let file = File::from(rustix::fs::memfd_create("unsent", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(contents.as_bytes(), 0).unwrap();
        let mut skipped = Skipped::default();
        for &(at, text) in writes {
            skipped.add(at, text.len() as u64, Some(checksum(0, text.as_bytes())));
        }
        skipped.are_in(file.as_raw_fd(), len)
    }

    #[test]
    fn a_hole_an_old_version_or_a_missing_end_is_noticed() {
        let writes = [(0, "head"), (4, "one"), (7, "two"), (0, "HEAD")];
        assert!(are_found(&writes, 10, "HEADonetwo and another's"));
        assert!(are_found(&writes, 7, "HEADone"));
        for contents in ["HEAD\0\0\0two", "headonetwo", "HEADonetw"] {
            assert!(!are_found(&writes, 10, contents), "{contents:?}");
        }
    }
}
