//! A file's owner and its extended attributes, which include access control lists.

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Gid, Mode, Uid, XattrFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::file::through_proc;

/// A longer value would not fit into a record. ext4 has no longer ones.
const LONGEST: usize = 4096;

/// What one of them was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Attribute {
    Owner(u32, u32),
    Extended(OsString, Option<Vec<u8>>),
}

impl Attribute {
    pub fn extended(file: BorrowedFd<'_>, name: &OsStr) -> Result<Self> {
        let mut value = vec![0; LONGEST];
        match rustix::fs::getxattr(through_proc(file), name, &mut value[..]) {
            Err(Errno::NODATA) => Ok(Self::Extended(name.into(), None)),
            len => Ok(Self::Extended(name.into(), Some(value[..len?].into()))),
        }
    }

    /// The names of those that the file's owner may set.
    pub fn names_of(file: BorrowedFd<'_>) -> Vec<OsString> {
        let mut list = vec![0; 1 << 16];
        let len = rustix::fs::listxattr(through_proc(file), &mut list[..]).unwrap_or(0);
        let names = list[..len].split(|&byte| byte == 0);
        let is_owners = |name: &&[u8]| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_");
        names.filter(is_owners).map(|name| OsStr::from_bytes(name).into()).collect()
    }

    /// Tells it from the file's others.
    pub fn key(&self) -> Option<OsString> {
        if let Self::Extended(name, _) = self { Some(name.clone()) } else { None }
    }

    /// It may change the permissions, which must be set afterwards.
    pub fn give_to(&self, path: &Path) -> Result<()> {
        let now = rustix::fs::stat(path)?;
        let set = || match self {
            &Self::Owner(user, group) if (user, group) == (now.st_uid, now.st_gid) => Ok(()),
            &Self::Owner(user, group) => {
                match rustix::fs::chown(path, Some(Uid::from_raw(user)), Some(Gid::from_raw(group))) {
                    // Only root may give a file away, or to a group of others.
                    Err(Errno::PERM) => Ok(()),
                    done => done,
                }
            }
            Self::Extended(name, Some(value)) => rustix::fs::setxattr(path, name, value, XattrFlags::empty()),
            Self::Extended(name, None) => match rustix::fs::removexattr(path, name) {
                Err(Errno::NODATA) => Ok(()),
                removed => removed,
            },
        };
        match set() {
            // xattr(7): a user's attribute needs the permission to write.
            Err(Errno::ACCESS) => {
                rustix::fs::chmod(path, Mode::from_raw_mode(now.st_mode) | Mode::WUSR).and_then(|()| set())
            }
            done => done,
        }
    }
}
