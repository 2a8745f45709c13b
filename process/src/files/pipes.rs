//! Pipes to children. A replay has nobody at their other end, so what was read and polled there is recorded.

use std::os::fd::RawFd;

use super::descriptors::{Descriptors, Entry, Peer};
use crate::call::{Call, borrowed};
use crate::record::{Detail, Label};
use crate::step::{Step, Then};
use crate::table::{Poll, Transfer};
use crate::tape::{Recall, Result, Tape, unrepeatable};

impl Poll {
    /// The arguments that it fills, and their sizes.
    fn outputs(self, call: &Call, result: i64) -> Vec<(usize, usize)> {
        let count = |at| call.int(at).max(0) as usize;
        match self {
            _ if result < 0 => Vec::new(),
            Self::List => vec![(0, count(1) * size_of::<libc::pollfd>())],
            Self::Sets => (1..=3).map(|at| (at, count(0).div_ceil(64) * 8)).chain([(4, 16)]).collect(),
            Self::Events => vec![(1, result as usize * size_of::<libc::epoll_event>())],
        }
    }

    /// What an `epoll` instance watches is not known, so it may be anything.
    fn may_watch(self, call: &Call, descriptor: RawFd) -> bool {
        let mut given = self.outputs(call, 0).into_iter().take(3).map(|(at, len)| call.bytes(at, len));
        match self {
            Self::List => {
                given.any(|list| list.chunks(8).any(|entry| entry[..4] == descriptor.to_ne_bytes()))
            }
            Self::Sets => given.any(|set| {
                set.get(descriptor as usize / 8).is_some_and(|bits| bits >> (descriptor % 8) & 1 != 0)
            }),
            Self::Events => true,
        }
    }
}

/// Whether a child may be at the pipe's other end. If so, also whether it is the only one there.
pub fn of_child(descriptors: &Descriptors, descriptor: RawFd) -> Option<bool> {
    let Some(Entry::Pipe { id, end, peer: Peer::Child | Peer::ReplayedChild }) = descriptors.get(descriptor)
    else {
        return None;
    };
    let is_alone = !descriptors.has_other_end(id, end);
    (is_alone || descriptors.has_children).then_some(is_alone)
}

pub fn finish_reading(
    descriptors: &mut Descriptors,
    tape: &mut Tape,
    call: &Call,
    transfer: Transfer,
    label: Label,
    result: i64,
) {
    tape.note(
        label,
        result,
        Detail::Filled(call.buffers(transfer.is_vector).to_vec(result.max(0) as usize).into()),
    );
    note_read(descriptors, call.int(0), result);
}

pub fn read(descriptors: &mut Descriptors, tape: &mut Tape, call: &Call, transfer: Transfer) -> Result<Step> {
    if of_child(descriptors, call.int(0)).is_none() {
        return Ok(Step::PASS);
    }
    let buffers = call.buffers(transfer.is_vector);
    let label = Label::of(call.number, call.int(0) as u32, &[buffers.len() as u64]);
    match tape.recall(label)? {
        Recall::Recorded(record) => {
            buffers.fill(record.filled());
            note_read(descriptors, call.int(0), record.result);
            Ok(Step::done(record.result))
        }
        _ => match descriptors.get(call.int(0)) {
            Some(Entry::Pipe { peer: Peer::ReplayedChild, .. })
                if tape.is_live() && of_child(descriptors, call.int(0)) == Some(true) =>
            {
                unrepeatable("it had yet to read all that a child had written to it".into())
            }
            _ => Ok(Step::Blocking((*call).into(), Then::ReadPipe(transfer, label))),
        },
    }
}

fn note_read(descriptors: &mut Descriptors, descriptor: RawFd, result: i64) {
    // At its end, it has nothing left to lose.
    if let (Some(Entry::Pipe { id, end, .. }), 0) = (descriptors.get(descriptor), result) {
        descriptors.set(descriptor, Some(Entry::Pipe { id, end, peer: Peer::Child }));
    }
}

/// `None` unless it waits for a child.
pub fn poll(descriptors: &Descriptors, tape: &mut Tape, call: &Call, poll: Poll) -> Result<Option<Step>> {
    let is_watched =
        |&descriptor: &RawFd| of_child(descriptors, descriptor).is_some() && poll.may_watch(call, descriptor);
    let Some(pipe) = descriptors.numbers().find(is_watched) else { return Ok(None) };
    let label = Label::of(call.number, pipe as u32, &[]);
    let Recall::Recorded(record) = tape.recall(label)? else {
        return Ok(Some(Step::Blocking((*call).into(), Then::Poll(label, poll))));
    };
    let mut filled = record.filled();
    for (at, len) in poll.outputs(call, record.result).into_iter().filter(|&(at, _)| call.args[at] != 0) {
        call.fill(at, filled.split_off(..len).unwrap_or_default());
    }
    Ok(Some(Step::done(record.result)))
}

/// One of which the rank has both ends, and so reads without a record.
pub fn has_unread(descriptors: &Descriptors) -> bool {
    descriptors.numbers().any(|descriptor| {
            matches!(descriptors.get(descriptor), Some(Entry::Pipe { id, end: 0, peer: Peer::Child }) if descriptors.has_other_end(id, 0))
                && rustix::io::ioctl_fionread(borrowed(descriptor)).is_ok_and(|unread| unread > 0)
        })
}

pub fn finish_polling(tape: &mut Tape, call: &Call, label: Label, poll: Poll, result: i64) {
    let filled = poll.outputs(call, result).into_iter().flat_map(|(at, len)| call.bytes(at, len));
    tape.note(label, result, Detail::Filled(Vec::from_iter(filled.copied()).into()));
}
