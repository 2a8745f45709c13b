//! Requests that a process leaves in a queue of the kernel's: its asynchronous I/O, and io_uring.
//!
//! The layouts are those of linux/aio_abi.h and linux/io_uring.h.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

use crate::call::{Call, borrowed, failure};
use crate::files::would_change;
use crate::table::Queue;

const POLLED_BY_THE_KERNEL: u32 = 1 << 1;
const LONG_ENTRIES: u32 = 1 << 10;
const WITHOUT_ARRAY: u32 = 1 << 16;
/// With these the entries are in the program's own memory, or have a layout that is not known here.
const UNREADABLE: u32 = 1 << 14 | u32::MAX << 19;
const ENTRIES_AT: u64 = 0x1000_0000;
const RING_IS_REGISTERED: i32 = 1 << 4;
const FILE_IS_REGISTERED: u8 = 1;

/// The submission queues of a process, by their descriptors.
#[derive(Default)]
pub struct Rings(BTreeMap<RawFd, Parameters>);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameters {
    entries: u32,
    completions: u32,
    flags: u32,
    unused: [u32; 7],
    head_at: u32,
    tail_at: u32,
    others_at: [u32; 4],
    array_at: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RingEntry {
    operation: u8,
    flags: u8,
    priority: u16,
    descriptor: i32,
    offset: u64,
    address: u64,
    len: u32,
    how: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ControlBlock {
    data: u64,
    key: u32,
    how: u32,
    operation: u16,
    priority: u16,
    descriptor: u32,
    address: u64,
    len: u64,
    offset: u64,
}

/// One that may change a file.
pub enum Request {
    /// As the call that would do the same.
    Write(Call),
    Other,
}

/// What `io_uring_setup` returns for a ring whose requests could not be seen in time, as it does on an older kernel.
pub fn refusal(call: &Call) -> Option<i64> {
    match call.get::<Parameters>(1)?.flags {
        flags if flags & POLLED_BY_THE_KERNEL != 0 => Some(failure(Errno::PERM)),
        flags => (flags & UNREADABLE != 0).then_some(failure(Errno::INVAL)),
    }
}

impl Queue {
    pub fn name(self) -> &'static str {
        if self == Self::Submit { "the kernel's asynchronous I/O" } else { "io_uring" }
    }
}

impl Rings {
    /// `io_uring_setup` has returned this descriptor.
    pub fn add(&mut self, call: &Call, descriptor: RawFd) {
        self.0.extend(call.get(1).map(|parameters| (descriptor, parameters)));
    }

    /// What the call is about to submit.
    pub fn requests(&self, call: &Call, queue: Queue) -> Vec<Request> {
        match queue {
            Queue::Create => Vec::new(),
            Queue::Submit => {
                let blocks = call.bytes(2, 8 * call.int(1).max(0) as usize).as_chunks().0.iter();
                blocks
                    .filter_map(|&at| Call::new(0, [u64::from_ne_bytes(at)]).get(0).and_then(of_block))
                    .collect()
            }
            Queue::Enter if call.int(1) == 0 => Vec::new(),
            Queue::Enter => {
                let ring = self.0.get(&call.int(0)).filter(|_| call.int(3) & RING_IS_REGISTERED == 0);
                let entries = ring.and_then(|ring| waiting(call.int(0), ring, call.int(1) as u32));
                entries.map_or(vec![Request::Other], |entries| {
                    entries.into_iter().filter_map(of_entry).collect()
                })
            }
        }
    }
}

fn of_block(block: ControlBlock) -> Option<Request> {
    let number = match block.operation {
        1 => libc::SYS_pwrite64,
        8 => libc::SYS_pwritev2,
        _ => return None,
    };
    Some(write(number, [block.descriptor.into(), block.address, block.len, block.offset], block.how))
}

fn of_entry(entry: RingEntry) -> Option<Request> {
    let arguments = [entry.descriptor as u64, entry.address, entry.len.into(), entry.offset];
    let is_plain = entry.flags & FILE_IS_REGISTERED == 0;
    match entry.operation {
        2 if is_plain => Some(write(libc::SYS_pwritev2, arguments, entry.how)),
        5 | 23 if is_plain => Some(write(libc::SYS_pwrite64, arguments, entry.how)),
        18 if !would_change(entry.how as i32) => None,
        // These read, wait, sync, or use sockets.
        0 | 1 | 3 | 4 | 6..=16 | 19..=22 | 24..=27 | 29 | 31..=34 | 40 | 43..=45 | 47..=54 | 56..=60 => None,
        _ => Some(Request::Other),
    }
}

fn write(number: libc::c_long, arguments: [u64; 4], how: u32) -> Request {
    if how as i32 & libc::RWF_APPEND == 0 {
        Request::Write(Call::new(number, arguments))
    } else {
        Request::Other
    }
}

/// The first entries that the kernel has yet to take.
fn waiting(ring: RawFd, parameters: &Parameters, most: u32) -> Option<Vec<RingEntry>> {
    let Parameters { entries, flags, head_at, tail_at, array_at, .. } = *parameters;
    let (has_array, size) = (flags & WITHOUT_ARRAY == 0, if flags & LONG_ENTRIES == 0 { 64 } else { 128 });
    let len = if has_array { array_at + 4 * entries } else { head_at.max(tail_at) + 4 };
    let (queue, table) = (View::of(ring, 0, len)?, View::of(ring, ENTRIES_AT, entries * size)?);
    let (head, tail): (u32, u32) = (queue.get(head_at)?, queue.get(tail_at)?);
    let entry = |count: u32| {
        let place = head.wrapping_add(count) % entries;
        table.get(if has_array { queue.get(array_at + 4 * place)? } else { place }.checked_mul(size)?)
    };
    Some((0..tail.wrapping_sub(head).min(most).min(entries)).filter_map(entry).collect())
}

/// A mapping of part of a ring, for the moment.
struct View {
    start: *mut libc::c_void,
    len: usize,
}

impl View {
    fn of(ring: RawFd, offset: u64, len: u32) -> Option<Self> {
        let len = len as usize;
        // SAFETY: no existing memory is replaced.
        let start = unsafe {
            rustix::mm::mmap(
                std::ptr::null_mut(),
                len,
                ProtFlags::READ,
                MapFlags::SHARED,
                borrowed(ring),
                offset,
            )
        };
        Some(Self { start: start.ok()?, len })
    }

    fn get<T: Pod>(&self, at: u32) -> Option<T> {
        // SAFETY: the bytes are inside the mapping, and any will do for the type.
        (at as usize + size_of::<T>() <= self.len)
            .then(|| unsafe { self.start.byte_add(at as usize).cast::<T>().read_unaligned() })
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: nothing points into it.
        let _ = unsafe { rustix::mm::munmap(self.start, self.len) };
    }
}
