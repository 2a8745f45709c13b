//! The locks that one open file holds, and making the kernel's the same.

use std::ops::Range;
use std::os::fd::RawFd;

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;

use crate::call::{Call, failure};
use crate::step::LockChange;

pub const UNLOCKED: i16 = libc::F_UNLCK as i16;
pub const FOR_READING: i16 = libc::F_RDLCK as i16;
pub const EVERYTHING: Range<i64> = 0..i64::MAX;

/// What one open file holds.
#[derive(Default)]
pub struct Locks {
    /// The operation of `flock`.
    pub whole: Option<i32>,
    /// In order, and apart.
    pub ranges: Vec<(Range<i64>, i16)>,
    /// The ranges stand for the process's POSIX locks, which go when any descriptor of the file is closed.
    pub is_for_process: bool,
    /// The rank has locked it at some time, so the dead incarnation may have left more than this says.
    pub was_used: bool,
}

/// `struct flock`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub kind: i16,
    pub whence: i16,
    pub padding: i32,
    pub start: i64,
    pub len: i64,
    pub process: i64,
}

impl Locks {
    pub fn is_any(&self) -> bool {
        self.whole.is_some() || !self.ranges.is_empty()
    }

    /// Makes the kernel's locks on this open file what they should be.
    pub fn restore(&self, descriptor: RawFd) -> rustix::io::Result<()> {
        if !self.was_used {
            return Ok(());
        }
        let operation = self.whole.unwrap_or(libc::LOCK_UN) | libc::LOCK_NB;
        let result = Call::new(libc::SYS_flock, [descriptor as u64, operation as u64]).make();
        self.whole.map_or(Ok(()), |_| checked(result))?;
        let mut end = 0;
        for (range, kind) in &self.ranges {
            set_range(descriptor, end..range.start, UNLOCKED)?;
            set_range(descriptor, range.clone(), *kind)?;
            end = range.end;
        }
        set_range(descriptor, end..EVERYTHING.end, UNLOCKED)
    }

    pub fn note(&mut self, change: LockChange, result: i64) {
        let has_waited = [Errno::AGAIN, Errno::INTR].map(failure).contains(&result);
        match change {
            _ if result == 0 => self.apply(change),
            // `flock` gives up the old lock before it tries for one of the other kind.
            LockChange::Whole(_) if has_waited => self.apply(LockChange::Whole(None)),
            _ => {}
        }
    }

    pub fn apply(&mut self, change: LockChange) {
        self.was_used = true;
        match change {
            LockChange::Whole(operation) => self.whole = operation,
            LockChange::Range { range, kind, is_for_process } => {
                let around = |(old, kind): (Range<i64>, i16)| {
                    [(old.start..old.end.min(range.start), kind), (old.start.max(range.end)..old.end, kind)]
                };
                let kept = self.ranges.drain(..).flat_map(around);
                self.ranges = kept
                    .chain([(range.clone(), kind)])
                    .filter(|(range, kind)| !range.is_empty() && *kind != UNLOCKED)
                    .collect();
                self.ranges.sort_by_key(|(range, _)| range.start);
                self.is_for_process |= is_for_process;
            }
        }
    }
}

fn set_range(descriptor: RawFd, range: Range<i64>, kind: i16) -> rustix::io::Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    request(descriptor, libc::F_OFD_SETLK, &range, kind)
        .or_else(|cause| if kind == UNLOCKED { Ok(()) } else { Err(cause) })
}

pub fn request(descriptor: RawFd, command: i32, range: &Range<i64>, kind: i16) -> rustix::io::Result<()> {
    let len = if range.end == EVERYTHING.end { 0 } else { range.end - range.start };
    let mut request = Request { kind, start: range.start, len, ..Request::default() };
    checked(
        Call::new(libc::SYS_fcntl, [descriptor as u64, command as u64])
            .with_address_of(2, &mut request)
            .make(),
    )
}

fn checked(result: i64) -> rustix::io::Result<()> {
    if result < 0 { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_split_and_replaced_as_the_kernel_does() {
        let (mut locks, [read, write]) = (Locks::default(), [libc::F_RDLCK as i16, libc::F_WRLCK as i16]);
        for (range, kind) in [(0..100, read), (40..60, write), (10..45, UNLOCKED)] {
            locks.apply(LockChange::Range { range, kind, is_for_process: true });
        }
        assert_eq!(locks.ranges, [(0..10, read), (45..60, write), (60..100, read)]);
        locks.apply(LockChange::Range { range: EVERYTHING, kind: UNLOCKED, is_for_process: true });
        assert!(!locks.is_any());
    }
}
