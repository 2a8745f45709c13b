//! What a process must not have if a copy of it is to go on later. Each complaint says what to do.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use dalsegno_os::fork::{self, Company, Solitary};
use dalsegno_os::{aside, mappings};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;

const OTHERWISE: &str = "or call the checkpoint functions";
/// What the RDMA libraries open and map.
const DEVICES: [&str; 2] = ["/dev/infiniband/", "anon_inode:[infiniband"];

/// Why no snapshot can be taken.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unfit {
    #[error(
        "it has other threads; if they are an idle pool, as numpy's is, set OPENBLAS_NUM_THREADS=1 and OMP_NUM_THREADS=1 (MKL_NUM_THREADS=1 for MKL), {OTHERWISE}"
    )]
    Threads,
    #[error("it has child processes; wait for them, {OTHERWISE}")]
    Children,
    #[error("it has a writable shared mapping of {0}; map that privately, {OTHERWISE}")]
    SharedMapping(String),
    #[error("it has a socket of its own; close that, {OTHERWISE}")]
    Socket,
    #[error("it has a pipe to another process; use a file instead, {OTHERWISE}")]
    Pipe,
    #[error("it has unread bytes in a pipe; use a file instead, {OTHERWISE}")]
    UnreadPipe,
    #[error("it cannot be forked: {0}")]
    Fork(io::Error),
}

/// Also returns how much memory the process has of its own.
pub(super) fn check(handed_down: &[u64]) -> Result<(Solitary, u64), Unfit> {
    let solitary = Solitary::check().map_err(|company| match company {
        Company::Threads => Unfit::Threads,
        Company::Children => Unfit::Children,
    })?;
    check_pipes(&solitary, handed_down)?;
    let is_ours = |name: &Path| name.to_string_lossy().starts_with("/memfd:dalsegno") || is_device(name);
    let mut mappings = mappings::all().into_iter();
    if let Some(shared) = mappings.find(|mapping| mapping.is_shared_and_writable && !is_ours(&mapping.name)) {
        let name = shared.name.to_string_lossy();
        let name = if name.is_empty() { "memory" } else { name.trim_end_matches(" (deleted)") };
        return Err(Unfit::SharedMapping(name.into()));
    }
    Ok((solitary, mappings::anonymous_bytes().unwrap_or(0)))
}

/// What has gone through a socket cannot be had again, and its other end must see it close. This is for
/// the copy, which has closed the library's. Those that the agent has `handed_down` are the job's own.
pub(super) fn check_sockets(
    solitary: &Solitary,
    handed_down: &[u64],
    tether: impl AsFd,
) -> Result<(), Unfit> {
    let mut found = false;
    fork::each_descriptor(solitary, |descriptor| {
        found |= descriptor.as_raw_fd() != tether.as_fd().as_raw_fd()
            && own_inode(descriptor, FileType::Socket, handed_down).is_some();
    });
    if found { Err(Unfit::Socket) } else { Ok(()) }
}

/// Likewise for a pipe. This comes before the fork, after which the rank may drain one.
fn check_pipes(solitary: &Solitary, handed_down: &[u64]) -> Result<(), Unfit> {
    const READ: u8 = 1;
    const WRITE: u8 = 2;
    // Not a `HashMap`, which would advance the hash keys that a Rust program's own maps get.
    let (mut ends, mut unread) = (BTreeMap::<u64, u8>::new(), false);
    fork::each_descriptor(solitary, |descriptor| {
        let Some(inode) = own_inode(descriptor, FileType::Fifo, handed_down) else { return };
        let mut polled = [PollFd::new(&descriptor, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        unread |= polled[0].revents().contains(PollFlags::IN);
        // One that has been read to its end does no harm.
        if polled[0].revents() != PollFlags::HUP {
            *ends.entry(inode).or_default() |= if is_writable(descriptor) { WRITE } else { READ };
        }
    });
    if ends.values().any(|&ends| ends != READ | WRITE) {
        Err(Unfit::Pipe)
    } else if unread {
        Err(Unfit::UnreadPipe)
    } else {
        Ok(())
    }
}

fn own_inode(descriptor: impl AsFd, kind: FileType, handed_down: &[u64]) -> Option<u64> {
    let stat = rustix::fs::fstat(descriptor).ok()?;
    (FileType::from_raw_mode(stat.st_mode) == kind
        && !handed_down.contains(&stat.st_ino)
        && !aside::is_ours(&stat))
    .then_some(stat.st_ino)
}

/// The device takes the original's queues down only when nobody holds them. Their owner is forgotten.
pub(super) fn let_go_of_devices(solitary: &Solitary) {
    for mapping in mappings::all().into_iter().filter(|mapping| is_device(&mapping.name)) {
        // SAFETY: only the forgotten transport knew of this mapping.
        unsafe { fork::unmap(mapping.addresses) };
    }
    fork::each_descriptor(solitary, |descriptor| {
        let target =
            std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).unwrap_or_default();
        if is_device(&target) {
            fork::disconnect(descriptor);
        }
    });
}

fn is_device(name: &Path) -> bool {
    DEVICES.iter().any(|device| name.as_os_str().as_encoded_bytes().starts_with(device.as_bytes()))
}

fn is_writable(descriptor: impl AsFd) -> bool {
    rustix::fs::fcntl_getfl(descriptor)
        .is_ok_and(|flags| flags.intersects(rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::RDWR))
}
