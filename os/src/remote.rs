//! Files on a server, of which this node keeps names, attributes and unsent writes in a cache.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatFs, StatxFlags};

/// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. Any other is taken to be on a server.
const LOCAL: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

/// The path need not exist.
pub fn is_local(path: &Path) -> bool {
    path.ancestors().find_map(|path| rustix::fs::statfs(path).ok()).is_some_and(is_listed)
}

pub fn is_local_file(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(is_listed)
}

/// Makes the next use of this path find what another node has put there. nfs(5): a client trusts the names that it has
/// looked up, and those that it has missed, until it sees that their folder has changed.
pub fn refresh_name(path: &Path) {
    if let Some(folder) = path.parent() {
        // Whoever uses the path meets the same error.
        let _ = rustix::fs::statx(
            CWD,
            folder,
            AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH,
            StatxFlags::MTIME,
        );
    }
}

/// If this is how /proc shows an open file that has lost its name: how many of its links are only a stand-in for that.
/// An NFS client renames such a file to `.nfs` and 24 hexadecimal digits, and removes it at the last close.
pub fn links_for_lost_name(shown: &Path) -> Option<usize> {
    let name = shown.file_name()?.as_encoded_bytes();
    let is_number = |digits: &[u8]| digits.len() == 24 && digits.iter().all(u8::is_ascii_hexdigit);
    if name.strip_prefix(b".nfs").is_some_and(is_number) {
        Some(1)
    } else {
        name.ends_with(b" (deleted)").then_some(0)
    }
}

fn is_listed(found: StatFs) -> bool {
    LOCAL.contains(&(found.f_type as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_name_is_known_in_both_forms() {
        let names = ["/a/b (deleted)", "/a/.nfs000000000000a41c00000002", "/a/.nfsrc", "/a/b"];
        assert_eq!(names.map(|name| links_for_lost_name(name.as_ref())), [Some(0), Some(1), None, None]);
    }
}
