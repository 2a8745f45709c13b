//! File locks. They belong to open files, which the locker keeps, so no other process gets one while its
//! rank is dead. A POSIX lock would go with the process, and is therefore taken on an open file instead.

use std::ops::Range;
use std::os::fd::RawFd;

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;

use super::Files;
use super::description::Description;
use super::descriptors::Entry;
use crate::call::{Call, borrowed, failure};
use crate::journal::{Step, Then};
use crate::record::{Detail, Label};
use crate::table::Fill;
use crate::tape::{Recall, Result, Tape};

const UNLOCKED: i16 = libc::F_UNLCK as i16;
const FOR_READING: i16 = libc::F_RDLCK as i16;
const EVERYTHING: Range<i64> = 0..i64::MAX;

/// What one open file holds.
#[derive(Default)]
pub struct Locks {
    /// The operation of `flock`.
    whole: Option<i32>,
    /// In order, and apart.
    ranges: Vec<(Range<i64>, i16)>,
    /// The ranges stand for the process's POSIX locks, which go when any descriptor of the file is closed.
    is_for_process: bool,
    /// The rank has locked it at some time, so the dead incarnation may have left more than this says.
    was_used: bool,
}

/// A lock that is being taken for real, which may wait.
pub struct Locking {
    label: Label,
    serial: u32,
    change: Change,
}

enum Change {
    Whole(Option<i32>),
    Range { range: Range<i64>, kind: i16, is_for_process: bool },
}

/// `struct flock`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Request {
    kind: i16,
    whence: i16,
    padding: i32,
    start: i64,
    len: i64,
    process: i64,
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

    fn note(&mut self, change: Change, result: i64) {
        let has_waited = [Errno::AGAIN, Errno::INTR].map(failure).contains(&result);
        match change {
            _ if result == 0 => self.apply(change),
            // `flock` gives up the old lock before it tries for one of the other kind.
            Change::Whole(_) if has_waited => self.apply(Change::Whole(None)),
            _ => {}
        }
    }

    fn apply(&mut self, change: Change) {
        self.was_used = true;
        match change {
            Change::Whole(operation) => self.whole = operation,
            Change::Range { range, kind, is_for_process } => {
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

impl Files {
    pub fn lock_whole(&mut self, tape: &mut Tape, call: &Call) -> Result<Step> {
        let Some(id) = self.file_at(call.int(0)) else {
            if self.descriptors.get(call.int(0)).is_none()
                && rustix::io::fcntl_getfd(borrowed(call.int(0))).is_ok()
            {
                self.descriptors.set(call.int(0), Some(Entry::Locked));
            }
            return Ok(Step::PASS);
        };
        let operation = Some(call.int(1) & !libc::LOCK_NB).filter(|&operation| operation != libc::LOCK_UN);
        let label = Label::of(call.number, self.descriptors[id].key, &[call.int(1) as u64]);
        self.lock(tape, id, label, Change::Whole(operation), |_| *call)
    }

    pub(super) fn lock_range(&mut self, tape: &mut Tape, own: usize, call: &Call) -> Result<Step> {
        let Some(mut request) = call.get::<Request>(2) else { return Ok(Step::PASS) };
        let is_for_process = is_posix_lock(call);
        let command =
            if is_for_process { call.int(1) + libc::F_OFD_GETLK - libc::F_GETLK } else { call.int(1) };
        let carrier = if is_for_process { self.carrier_for(tape, own, request.kind)? } else { Some(own) };
        let Some(id) = carrier else {
            let path = self.descriptors[own].path.display();
            tape.give_up(|| format!("it has a POSIX lock on {path} that the journal cannot keep"));
            self.real(own, tape)?;
            return self.lock_for_process(tape, call);
        };
        let file = &self.descriptors[own];
        let base = match request.whence.into() {
            libc::SEEK_CUR => file.opened.offset,
            libc::SEEK_END => file.opened.len,
            _ => 0,
        };
        request = Request {
            whence: 0,
            padding: 0,
            start: request.start.saturating_add(base as i64),
            process: 0,
            ..request
        };
        let end = if request.len == 0 { EVERYTHING.end } else { request.start.saturating_add(request.len) };
        let range = request.start.min(end)..request.start.max(end);
        let arguments = [command.into(), request.kind.into(), range.start, range.end]
            .map(|argument: i64| argument as u64);
        let label = Label::of(call.number, file.key, &arguments);
        if command != libc::F_OFD_GETLK {
            let change = Change::Range { range, kind: request.kind, is_for_process };
            // The request must outlive a call that waits, and only this thread makes one.
            *self.lock_request = bytemuck::cast(request);
            let address = self.lock_request.as_ptr() as u64;
            return self.lock(tape, id, label, change, |carrier| {
                Call::new(libc::SYS_fcntl, [carrier as u64, command as u64, address])
            });
        }
        let fill = Fill::Fixed(2, size_of::<Request>());
        if let Recall::Recorded(record) = tape.recall(label)? {
            return Ok(fill.replay(call, &record));
        }
        let result = call
            .with(0, self.real(id, tape)? as u64)
            .with(1, command as u64)
            .with_address_of(2, &mut request)
            .make();
        // With no conflict, only the kind changes.
        if request.kind == UNLOCKED {
            call.set(2, UNLOCKED)
        } else {
            call.set(2, request)
        }
        tape.record(&fill.record(call, label, result));
        Ok(Step::done(result))
    }

    /// A POSIX lock that is not taken on an open file, such as another thread's. It would conflict with the
    /// rank's others on that file, so those become the process's too.
    pub(super) fn lock_for_process(&mut self, tape: &mut Tape, call: &Call) -> Result<Step> {
        let Ok(status) = rustix::fs::fstat(borrowed(call.int(0))) else { return Ok(Step::PASS) };
        self.locked_for_process.insert(status.st_ino);
        if let Some(id) = self.carrier_of(status.st_ino) {
            let (descriptor, file) = (self.real(id, tape)?, &mut self.descriptors[id]);
            tape.give_up(|| {
                format!("it has a POSIX lock on {} that the journal cannot keep", file.path.display())
            });
            for (range, kind) in std::mem::take(&mut file.locks.ranges) {
                // Read locks overlap in between, so that no writer gets in.
                let steps = [
                    (libc::F_OFD_SETLK, FOR_READING),
                    (libc::F_SETLK, FOR_READING),
                    (libc::F_OFD_SETLK, UNLOCKED),
                    (libc::F_SETLKW, kind),
                ];
                steps.into_iter().for_each(|(command, kind)| _ = request(descriptor, command, &range, kind));
            }
        }
        Ok(Step::PASS)
    }

    /// The open file that holds the process's POSIX locks on this inode.
    fn carrier_of(&self, inode: u64) -> Option<usize> {
        self.descriptors.find(|file| {
            file.locks.is_for_process && !file.locks.ranges.is_empty() && file.opened.inode == inode
        })
    }

    /// The one that is to take a further lock, which is asked for through `own`. `None` if none can.
    fn carrier_for(&mut self, tape: &Tape, own: usize, kind: i16) -> Result<Option<usize>> {
        let inode = self.descriptors[own].opened.inode;
        let permits = |file: &Description| match file.flags & libc::O_ACCMODE {
            libc::O_RDONLY => kind != libc::F_WRLCK as i16,
            libc::O_WRONLY => kind != FOR_READING,
            _ => true,
        };
        let old = match self.carrier_of(inode) {
            _ if self.locked_for_process.contains(&inode) => return Ok(None),
            Some(old) if permits(&self.descriptors[old]) => return Ok(Some(old)),
            Some(old) if permits(&self.descriptors[own]) => old,
            _ => return Ok(Some(own)),
        };
        if self.descriptors[old].is_writable()
            || self.descriptors[own].flags & libc::O_ACCMODE != libc::O_RDWR
        {
            return Ok(None);
        }
        // They are all read locks, which the two can hold at once.
        for (range, kind) in std::mem::take(&mut self.descriptors[old].locks.ranges) {
            self.descriptors[own].locks.apply(Change::Range { range, kind, is_for_process: true });
        }
        for id in [own, old].into_iter().filter(|_| tape.is_live()) {
            let descriptor = self.real(id, tape)?;
            let _ = self.descriptors[id].locks.restore(descriptor);
        }
        Ok(Some(own))
    }

    pub fn finish_locking(
        &mut self,
        tape: &mut Tape,
        Locking { label, serial, change }: Locking,
        result: i64,
    ) {
        tape.note(label, result, Detail::nothing());
        if let Some(id) = self.descriptors.find(|file| file.opened.serial == serial) {
            self.descriptors[id].locks.note(change, result);
        }
    }

    /// A snapshot that has just been taken may still have the file open, so closing it is not enough.
    pub(super) fn unlock_at_close(&mut self, tape: &mut Tape, closed: usize, is_last: bool) {
        let inode = self.descriptors[closed].opened.inode;
        let carrier = self.carrier_of(inode);
        // A child that shares the open file keeps its locks.
        let own = Some(closed).filter(|_| is_last && !self.has_children);
        for id in carrier.into_iter().chain(own) {
            let (descriptor, file) = (self.descriptors.number_of(id), &mut self.descriptors[id]);
            let had_any = file.locks.is_any();
            file.locks = Locks {
                whole: file.locks.whole.filter(|_| Some(id) != own),
                was_used: file.locks.was_used,
                ..Locks::default()
            };
            if let Some(descriptor) = descriptor.filter(|_| had_any && tape.is_live() && file.is_real) {
                tape.secure();
                let _ = file.locks.restore(descriptor);
            }
        }
    }

    fn lock(
        &mut self,
        tape: &mut Tape,
        id: usize,
        label: Label,
        change: Change,
        call: impl FnOnce(RawFd) -> Call,
    ) -> Result<Step> {
        let result = match tape.recall(label)? {
            Recall::Recorded(record) => record.result,
            // It is taken when the replay is over.
            Recall::Extra => 0,
            // A successor must never claim a lock that another process may have been given.
            Recall::Live if matches!(change, Change::Whole(None) | Change::Range { kind: UNLOCKED, .. }) => {
                let call = call(self.real(id, tape)?);
                tape.note(label, 0, Detail::nothing());
                tape.secure();
                call.make()
            }
            Recall::Live => {
                let locking = Locking { label, serial: self.descriptors[id].opened.serial, change };
                return Ok(Step::Blocking(call(self.real(id, tape)?).into(), Then::Lock(locking)));
            }
        };
        self.descriptors[id].locks.note(change, result);
        Ok(Step::done(result))
    }
}

pub(super) fn is_posix_lock(call: &Call) -> bool {
    (libc::F_GETLK..=libc::F_SETLKW).contains(&call.int(1))
}

fn set_range(descriptor: RawFd, range: Range<i64>, kind: i16) -> rustix::io::Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    request(descriptor, libc::F_OFD_SETLK, &range, kind)
        .or_else(|cause| if kind == UNLOCKED { Ok(()) } else { Err(cause) })
}

fn request(descriptor: RawFd, command: i32, range: &Range<i64>, kind: i16) -> rustix::io::Result<()> {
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
            locks.apply(Change::Range { range, kind, is_for_process: true });
        }
        assert_eq!(locks.ranges, [(0..10, read), (45..60, write), (60..100, read)]);
        locks.apply(Change::Range { range: EVERYTHING, kind: UNLOCKED, is_for_process: true });
        assert!(!locks.is_any());
    }
}
