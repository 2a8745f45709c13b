//! File locks. They belong to open files, which the locker keeps, so no other process gets one while its
//! rank is dead. A POSIX lock would go with the process, and is therefore taken on an open file instead.

use std::collections::BTreeSet;
use std::os::fd::RawFd;

use super::description::Description;
use super::descriptors::Descriptors;
use super::lock_set::{EVERYTHING, FOR_READING, Locks, Request, UNLOCKED, request};
use crate::call::{Call, borrowed};
use crate::record::{Detail, Label};
use crate::step::{LockChange, Locking, Step, Then};
use crate::table::Fill;
use crate::tape::{Recall, Result, Tape};

#[derive(Default)]
pub struct LockTaker {
    /// The inodes on which POSIX locks are the kernel's own.
    locked_for_process: BTreeSet<u64>,
    /// For a call that waits for a lock.
    request: Box<[u64; 4]>,
}

impl LockTaker {
    pub fn lock_whole(
        &mut self,
        descriptors: &mut Descriptors,
        tape: &mut Tape,
        call: &Call,
    ) -> Result<Step> {
        let Some(id) = descriptors.file_at(call.int(0)) else { return Ok(Step::PASS) };
        let operation = Some(call.int(1) & !libc::LOCK_NB).filter(|&operation| operation != libc::LOCK_UN);
        let label = Label::of(call.number, descriptors[id].key, &[call.int(1) as u64]);
        lock(descriptors, tape, id, label, LockChange::Whole(operation), |_| *call)
    }

    pub(super) fn lock_range(
        &mut self,
        descriptors: &mut Descriptors,
        tape: &mut Tape,
        own: usize,
        call: &Call,
    ) -> Result<Step> {
        let Some(mut request) = call.get::<Request>(2) else { return Ok(Step::PASS) };
        let is_for_process = is_posix_lock(call);
        let command =
            if is_for_process { call.int(1) + libc::F_OFD_GETLK - libc::F_GETLK } else { call.int(1) };
        let carrier =
            if is_for_process { self.carrier_for(descriptors, tape, own, request.kind)? } else { Some(own) };
        let Some(id) = carrier else {
            let path = descriptors[own].path.display();
            tape.give_up(|| format!("it has a POSIX lock on {path} that the journal cannot keep"));
            descriptors.real(own, tape)?;
            return self.lock_for_process(descriptors, tape, call);
        };
        let file = &descriptors[own];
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
            let change = LockChange::Range { range, kind: request.kind, is_for_process };
            // The request must outlive a call that waits, and only this thread makes one.
            *self.request = bytemuck::cast(request);
            let address = self.request.as_ptr() as u64;
            return lock(descriptors, tape, id, label, change, |carrier| {
                Call::new(libc::SYS_fcntl, [carrier as u64, command as u64, address])
            });
        }
        let fill = Fill::Fixed(2, size_of::<Request>());
        if let Recall::Recorded(record) = tape.recall(label)? {
            return Ok(fill.replay(call, &record));
        }
        let result = call
            .with(0, descriptors.real(id, tape)? as u64)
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
    pub(super) fn lock_for_process(
        &mut self,
        descriptors: &mut Descriptors,
        tape: &mut Tape,
        call: &Call,
    ) -> Result<Step> {
        let Ok(status) = rustix::fs::fstat(borrowed(call.int(0))) else { return Ok(Step::PASS) };
        self.locked_for_process.insert(status.st_ino);
        if let Some(id) = carrier_of(descriptors, status.st_ino) {
            let (descriptor, file) = (descriptors.real(id, tape)?, &mut descriptors[id]);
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

    /// The one that is to take a further lock, which is asked for through `own`. `None` if none can.
    fn carrier_for(
        &mut self,
        descriptors: &mut Descriptors,
        tape: &Tape,
        own: usize,
        kind: i16,
    ) -> Result<Option<usize>> {
        let inode = descriptors[own].opened.inode;
        let permits = |file: &Description| match file.flags & libc::O_ACCMODE {
            libc::O_RDONLY => kind != libc::F_WRLCK as i16,
            libc::O_WRONLY => kind != FOR_READING,
            _ => true,
        };
        let old = match carrier_of(descriptors, inode) {
            _ if self.locked_for_process.contains(&inode) => return Ok(None),
            Some(old) if permits(&descriptors[old]) => return Ok(Some(old)),
            Some(old) if permits(&descriptors[own]) => old,
            _ => return Ok(Some(own)),
        };
        if descriptors[old].is_writable() || descriptors[own].flags & libc::O_ACCMODE != libc::O_RDWR {
            return Ok(None);
        }
        // They are all read locks, which the two can hold at once.
        for (range, kind) in std::mem::take(&mut descriptors[old].locks.ranges) {
            descriptors[own].locks.apply(LockChange::Range { range, kind, is_for_process: true });
        }
        for id in [own, old].into_iter().filter(|_| tape.is_live()) {
            let descriptor = descriptors.real(id, tape)?;
            let _ = descriptors[id].locks.restore(descriptor);
        }
        Ok(Some(own))
    }
}

pub fn finish(
    descriptors: &mut Descriptors,
    tape: &mut Tape,
    Locking { label, serial, change }: Locking,
    result: i64,
) {
    tape.note(label, result, Detail::nothing());
    if let Some(id) = descriptors.find(|file| file.opened.serial == serial) {
        descriptors[id].locks.note(change, result);
    }
}

/// The open file that holds the process's POSIX locks on this inode.
fn carrier_of(descriptors: &Descriptors, inode: u64) -> Option<usize> {
    descriptors
        .find(|file| file.locks.is_for_process && !file.locks.ranges.is_empty() && file.opened.inode == inode)
}

/// A snapshot that has just been taken may still have the file open, so closing it is not enough.
pub fn unlock_at_close(descriptors: &mut Descriptors, tape: &mut Tape, closed: usize, is_last: bool) {
    let inode = descriptors[closed].opened.inode;
    let carrier = carrier_of(descriptors, inode);
    // A child that shares the open file keeps its locks.
    let own = Some(closed).filter(|_| is_last && !descriptors.has_children);
    for id in carrier.into_iter().chain(own) {
        let (descriptor, file) = (descriptors.number_of(id), &mut descriptors[id]);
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
    descriptors: &mut Descriptors,
    tape: &mut Tape,
    id: usize,
    label: Label,
    change: LockChange,
    call: impl FnOnce(RawFd) -> Call,
) -> Result<Step> {
    let result = match tape.recall(label)? {
        Recall::Recorded(record) => record.result,
        // It is taken when the replay is over.
        Recall::Extra => 0,
        // A successor must never claim a lock that another process may have been given.
        Recall::Live
            if matches!(change, LockChange::Whole(None) | LockChange::Range { kind: UNLOCKED, .. }) =>
        {
            let call = call(descriptors.real(id, tape)?);
            tape.note(label, 0, Detail::nothing());
            tape.secure();
            call.make()
        }
        Recall::Live => {
            let locking = Locking { label, serial: descriptors[id].opened.serial, change };
            return Ok(Step::Blocking(call(descriptors.real(id, tape)?).into(), Then::Lock(locking)));
        }
    };
    descriptors[id].locks.note(change, result);
    Ok(Step::done(result))
}

pub(super) fn is_posix_lock(call: &Call) -> bool {
    (libc::F_GETLK..=libc::F_SETLKW).contains(&call.int(1))
}
