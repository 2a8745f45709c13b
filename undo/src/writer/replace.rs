//! Emptying a large file at the cost of a link: it is kept as it is, and an empty one takes its name.
//!
//! Whoever had it open would go on with the old one. So this is done only where the kernel can say that nobody has.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Access, FlockOperation, Gid, Mode, OFlags};

use super::Writer;
use super::names::Place;
use crate::entry::{Change, Progress};
use crate::error::Result;
use crate::file::{self, Status};
use crate::reader;

/// A shorter file is copied in about the same time.
const LEAST: u64 = 1 << 20;
/// With any other, the program's own `open` might yet fail.
const PLAIN: OFlags = OFlags::ACCMODE
    .union(OFlags::CREATE)
    .union(OFlags::TRUNC)
    .union(OFlags::APPEND)
    .union(OFlags::CLOEXEC)
    .union(OFlags::LARGEFILE)
    .union(OFlags::NOCTTY);
const TRIES: usize = 200;
const PAUSE: Duration = Duration::from_millis(1);
const F_SETSIG: libc::c_int = 10;

impl Writer {
    /// Leaves the file as it is, if anything speaks against that.
    pub(super) fn replace_by_an_empty_file(&mut self, place: &Place, flags: OFlags) -> Result<()> {
        let is_fit = |found: &Status| {
            found.version.len >= LEAST
                && found.links == 1
                && found.owner.0 == rustix::process::geteuid().as_raw()
        };
        if self.log.settings.host.is_some()
            || !PLAIN.contains(flags)
            || !place.found.as_ref().is_some_and(is_fit)
        {
            return Ok(());
        }
        let Some(_turn) = self.lock_for_replacing() else { return Ok(()) };
        let is_same = |now: &Status| is_fit(now) && Some(now.id) == place.found.map(|found| found.id);
        let examine = |old: BorrowedFd<'_>| {
            Status::of(old).ok().filter(|now| is_same(now) && is_only_user(old) && has_no_attributes(old))
        };
        let Ok(Some(status)) = reader::with(&place.path, examine) else { return Ok(()) };
        let side = self.side_of(place);
        let is_plain =
            file::is_local(&place.path) && rustix::fs::access(&place.path, Access::WRITE_OK).is_ok();
        let Some(kept) = is_plain
            .then(|| self.log.stash(side, (&place.path, None), &status, false))
            .transpose()?
            .flatten()
        else {
            return Ok(());
        };
        let draft = kept.path.with_file_name(self.log.new_name()?);
        let empty = file::create(&draft).ok().filter(|empty| has_no_attributes(empty)).and_then(|empty| {
            rustix::fs::fchown(&empty, None, Some(Gid::from_raw(status.owner.1))).ok()?;
            rustix::fs::fchmod(&empty, Mode::from_raw_mode(status.permissions)).ok()?;
            Status::of(&empty).ok()
        });
        let mut is_made = false;
        if let Some(empty) = empty {
            self.log.append(side, &place.path, Change::Born(empty.id), Progress::default())?;
            let naming = self.name(place.clone(), empty.id, false)?;
            self.log.secure()?;
            is_made = rustix::fs::rename(&draft, &place.path).is_ok();
            self.finish_naming(naming, is_made)?;
            self.log.words.note(&self.fact(super::Fact::Born, empty.id));
        }
        let _ = rustix::fs::unlink(draft);
        kept.settle(is_made);
        Ok(())
    }

    /// To be held while a large file is opened for writing. No process of the job replaces one meanwhile.
    pub(super) fn hold_off_replacing(&self, place: &Place) -> Option<OwnedFd> {
        let is_large = place.found.is_some_and(|found| found.is_file() && found.version.len >= LEAST);
        (is_large && self.log.settings.host.is_none())
            .then(|| self.lock_replacing(FlockOperation::LockShared))?
    }

    /// It does not wait for long: the holder may be another thread, which cannot go on until this call has.
    fn lock_for_replacing(&self) -> Option<OwnedFd> {
        (0..TRIES).find_map(|_| {
            self.lock_replacing(FlockOperation::NonBlockingLockExclusive).or_else(|| {
                let _ = rustix::thread::nanosleep(&PAUSE.try_into().unwrap_or_default());
                None
            })
        })
    }

    fn lock_replacing(&self, operation: FlockOperation) -> Option<OwnedFd> {
        let folder =
            dalsegno_os::aside::descriptor(file::open(&self.log.settings.folder, OFlags::DIRECTORY).ok()?);
        rustix::io::retry_on_intr(|| rustix::fs::flock(&folder, operation)).ok().map(|()| folder)
    }
}

/// fcntl(2): a write lease is granted only if no other descriptor or mapping has the file open.
fn is_only_user(file: BorrowedFd<'_>) -> bool {
    // SAFETY: these commands take a number. Should the lease be broken meanwhile, SIGURG does no harm.
    let control =
        |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) == 0 };
    control(F_SETSIG, libc::SIGURG)
        && control(libc::F_SETLEASE, libc::F_WRLCK)
        && control(libc::F_SETLEASE, libc::F_UNLCK)
}

/// Access control lists are among them.
fn has_no_attributes(file: impl AsFd) -> bool {
    matches!(rustix::fs::flistxattr(file, &mut [0u8; 0][..]), Ok(0) | Err(rustix::io::Errno::NOTSUP))
}
