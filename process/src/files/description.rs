//! One open file, which several descriptors may share.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use dalsegno_recovery::enrolment::Failure;
use dalsegno_undo::Handle;
use rustix::fs::{Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use super::lock_set::Locks;
use super::paths::nanoseconds;
use super::unsent::Skipped;
use crate::call::borrowed;
use crate::record::{Class, Opened};
use crate::tape::{Result, Stop};

pub struct Description {
    /// Of the path that it was opened by.
    pub key: u32,
    /// Follows the rank's own renames.
    pub path: PathBuf,
    pub flags: i32,
    /// Whether it was inherited with a lock, which the wrapper's next run will ask for.
    pub has_wrappers_lock: bool,
    /// Its offset and length follow the rank's own calls.
    pub opened: Opened,
    /// Whether its descriptors are the file, and not placeholders.
    pub is_real: bool,
    pub has_written: bool,
    /// A replay has made the file, so what it writes there destroys nothing.
    pub is_new: bool,
    /// It is from a start-up that every recovery line repeats.
    pub is_from_startup: bool,
    /// It goes on from a checkpoint, and has not written anything new. The file may be longer than it knows.
    pub follows_checkpoint: bool,
    pub locks: Locks,
    /// Another thread has used it, so its offset may be anywhere.
    pub has_other_user: bool,
    pub undo: Option<Handle>,
    /// The descriptor under which the process was started with it.
    pub inherited_as: Option<RawFd>,
    /// The rank itself has removed its name, or it never had one.
    pub is_scratch: bool,
    /// As of the last snapshot. `None` if it had lost its name.
    pub named: Option<Likeness>,
    /// Its descriptors are not the dead incarnation's own, which may have been on another node.
    pub is_reopened: bool,
    pub skipped: Skipped,
    /// A sync of ours has taken this error from the kernel, so the program gets it from its `close`.
    pub refusal: Option<Errno>,
}

/// What tells a copy of a file from another file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Likeness {
    len: i64,
    modified: u64,
}

impl Description {
    pub fn new(key: u32, path: PathBuf, flags: i32, opened: Opened, is_real: bool) -> Self {
        Self {
            key,
            path,
            flags,
            has_wrappers_lock: false,
            opened,
            is_real,
            has_written: false,
            is_new: false,
            is_from_startup: false,
            follows_checkpoint: false,
            locks: Locks::default(),
            has_other_user: false,
            undo: None,
            inherited_as: None,
            is_scratch: flags & libc::O_TMPFILE == libc::O_TMPFILE,
            named: Some(Likeness::default()),
            is_reopened: false,
            skipped: Skipped::default(),
            refusal: None,
        }
    }

    pub fn is_appended(&self) -> bool {
        self.flags & libc::O_APPEND != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags & libc::O_ACCMODE != libc::O_RDONLY
    }

    /// Each node may have its own copy of an input, with its own time.
    pub fn likeness(&self, status: &Stat) -> Likeness {
        Likeness { len: status.st_size, modified: if self.is_writable() { modified_at(status) } else { 0 } }
    }

    /// `placed` is the offset that the call gave, if it gave one.
    pub fn note_read(&mut self, placed: Option<u64>, result: i64) {
        if placed.is_none() {
            self.opened.offset = self.opened.offset.saturating_add(result.max(0) as u64);
        }
    }

    pub fn note_written(&mut self, placed: Option<u64>, result: i64) {
        let (count, is_appended, opened) = (result.max(0) as u64, self.is_appended(), &mut self.opened);
        let end =
            if is_appended { opened.len } else { placed.unwrap_or(opened.offset) }.saturating_add(count);
        if count > 0 {
            (opened.len, self.has_written) = (opened.len.max(end), true);
            opened.offset = placed.map_or(end, |_| opened.offset);
        }
    }

    /// As `note_written`, for a write since the restart point that only the history has made.
    pub fn note_skipped(&mut self, placed: Option<u64>, result: i64, digest: Option<u32>) {
        let at = if self.is_appended() { self.opened.len } else { placed.unwrap_or(self.opened.offset) };
        if self.must_last() {
            self.skipped.add(at, result.max(0) as u64, digest);
        }
        self.note_written(placed, result);
    }

    /// Whether what is written to it is wanted after the loss of the node.
    pub fn must_last(&self) -> bool {
        self.is_writable() && self.opened.class == Class::File && !self.is_scratch
    }

    /// An appended file's own offset stays: it may be all that tells whether the last append was made.
    pub fn put_offset(&self, descriptor: RawFd) {
        if !self.is_appended() {
            let _ = rustix::fs::seek(borrowed(descriptor), SeekFrom::Start(self.opened.offset));
        }
    }

    /// The replay is over. `is_doubted` if the last incarnation died while it appended here.
    pub fn resume(&self, descriptor: RawFd, is_doubted: bool) -> Result<()> {
        let file = borrowed(descriptor);
        let _ = rustix::fs::fcntl_setfl(file, OFlags::from_bits_retain(self.flags as u32));
        if !is_doubted {
            let _ = rustix::fs::seek(file, SeekFrom::Start(self.opened.offset));
        }
        self.locks.restore(descriptor).map_err(|cause| self.lost(format!("cannot be locked again: {cause}")))
    }

    /// The dead incarnation's own descriptor if it is `held`, or else a new one. `is_exact` asks for the very
    /// file, and `began` is when the rank did.
    pub fn reopen(
        &self,
        held: Option<&OwnedFd>,
        began: u64,
        is_exact: bool,
        is_read_only: bool,
    ) -> Result<OwnedFd> {
        let once = OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::TMPFILE;
        let mut flags = OFlags::from_bits_retain(self.flags as u32).difference(once) | OFlags::CLOEXEC;
        if is_read_only {
            flags.remove(OFlags::ACCMODE);
        }
        let open = |path: &Path, flags| {
            rustix::fs::open(path, flags, Mode::empty())
                .map_err(|cause| self.lost(format!("cannot be opened again: {cause}")))
        };
        if let Some(held) = held {
            let is_alike = rustix::fs::fcntl_getfl(held)
                .is_ok_and(|its| its & OFlags::ACCMODE == flags & OFlags::ACCMODE);
            return match held.try_clone() {
                Ok(same) if is_alike => Ok(same),
                _ => open(
                    format!("/proc/self/fd/{}", held.as_raw_fd()).as_ref(),
                    flags.difference(OFlags::NOFOLLOW),
                ),
            };
        }
        if self.named.is_none() {
            return Err(self.lost("has been removed".into()));
        }
        dalsegno_os::remote::refresh_name(&self.path);
        let file = open(&self.path, flags)?;
        let now =
            rustix::fs::fstat(&file).map_err(|cause| self.lost(format!("cannot be examined: {cause}")))?;
        // Each node may have its own copy of an input.
        let is_old_input = !self.is_writable() && changed_at(&now) < began;
        if is_exact && self.opened.class != Class::Kernel && now.st_ino != self.opened.inode && !is_old_input
        {
            return Err(self.lost("has been replaced".into()));
        }
        // What a lost node had yet to send to a shared file system is gone.
        if is_exact && self.has_written && (now.st_size as u64) < self.opened.len {
            return Err(
                self.lost(format!("has {} of the {} bytes that it had", now.st_size, self.opened.len))
            );
        }
        Ok(file)
    }

    /// The replay cannot go on, as this file `what`.
    pub fn lost(&self, what: String) -> Stop {
        let words = format!("{} {what}", self.path.display());
        Stop::Fail(if self.is_from_startup { Failure::Damaged(words) } else { Failure::Unrepeatable(words) })
    }
}

pub fn changed_at(status: &Stat) -> u64 {
    nanoseconds(status.st_ctime, status.st_ctime_nsec as u32)
}

pub fn modified_at(status: &Stat) -> u64 {
    nanoseconds(status.st_mtime, status.st_mtime_nsec as u32)
}
