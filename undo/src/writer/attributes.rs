//! Changes to a file's permissions, its owner and its extended attributes.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{Fact, Pending, Writer};
use crate::attribute::Attribute;
use crate::entry::{Change, Progress};
use crate::error::Result;
use crate::file::{self, Status};

impl Writer {
    pub fn set_permissions(&mut self, descriptor: BorrowedFd<'_>) -> Result<Pending> {
        self.begin();
        self.keep_attributes(descriptor, |_| Vec::new())
    }

    pub fn set_owner(&mut self, descriptor: BorrowedFd<'_>) -> Result<Pending> {
        self.begin();
        self.keep_attributes(descriptor, |status| vec![Ok(Attribute::Owner(status.owner.0, status.owner.1))])
    }

    pub fn set_extended(&mut self, descriptor: BorrowedFd<'_>, name: &OsStr) -> Result<Pending> {
        self.begin();
        self.keep_attributes(descriptor, |_| vec![Attribute::extended(descriptor, name)])
    }

    /// The folder is about to be removed. This keeps what a new one in its place would lack.
    pub(super) fn keep_attributes_of_folder(
        &mut self,
        path: &Path,
        status: &Status,
        parent: &Status,
    ) -> Result<Pending> {
        let Ok(folder) = file::open(path, OFlags::PATH) else { return Ok(Pending::default()) };
        let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let owner = (status.owner != own || status.owner.1 != parent.owner.1).then_some(status.owner);
        let extended = Attribute::names_of(folder.as_fd())
            .into_iter()
            .map(|name| Attribute::extended(folder.as_fd(), &name));
        let all: Vec<_> = owner
            .map(|(user, group)| Ok(Attribute::Owner(user, group)))
            .into_iter()
            .chain(extended)
            .collect();
        if all.is_empty() { Ok(Pending::default()) } else { self.keep_attributes(folder.as_fd(), |_| all) }
    }

    /// The permissions are kept too, as a new owner or access control list changes those.
    fn keep_attributes(
        &mut self,
        descriptor: BorrowedFd<'_>,
        attributes: impl FnOnce(&Status) -> Vec<rustix::io::Result<Attribute>>,
    ) -> Result<Pending> {
        let Some((status, path)) =
            self.examine(descriptor).filter(|(status, _)| !self.knows(Fact::Born, status.id))
        else {
            return Ok(Pending::default());
        };
        let (side, file) = (self.log.side(&status, &path), status.id);
        let change = |attribute| match attribute {
            Ok(before) => Some(Change::Attribute { file, before }),
            // The call itself will fail.
            Err(Errno::NOTSUP) => None,
            Err(_) => Some(Change::Lost),
        };
        let permissions = Change::Permissions { file, before: status.permissions };
        let changes = attributes(&status).into_iter().filter_map(change).chain([permissions]);
        let others = changes
            .map(|change| self.log.append(side, &path, change, Progress::default()))
            .collect::<Result<_>>()?;
        self.log.insist();
        self.log.secure().map(|()| Pending { others, ..Pending::default() })
    }
}
