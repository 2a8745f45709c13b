//! The memory of a window.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use bytemuck::cast_slice_mut;
use dalsegno_core::{Collectives, Group};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};

use crate::abi::*;
use crate::failure::{Result, ensure, failure, share};
use crate::process::{engine, runtime};

/// Of allocated memory, and of each member's part if they need not touch.
const ALIGNMENT: usize = 64;

pub enum Memory {
    Programs(Address),
    /// From the program's heap, whose addresses are the same in every run.
    Allocated(*mut u8),
    /// Each member's part begins at its offset, and the last offset is the length.
    Shared(*mut u8, Vec<usize>),
}

impl Memory {
    /// Zeroed, so that bytes which are fetched before they are set are the same in every run.
    pub fn allocate(size: i64) -> Result<Self> {
        // SAFETY: it has no precondition.
        let start = unsafe { libc::calloc(size as usize + ALIGNMENT, 1) };
        ensure!(!start.is_null(), MPI_ERR_NO_MEM, "{size} bytes are not to be had");
        Ok(Self::Allocated(start.cast()))
    }

    /// Collective. The first member makes a file without a name, which the others open through its descriptor. These
    /// calls go past the journal, as the rank is never replayed from before them.
    pub fn share(group: &Group, extents: &[[i64; 2]], may_have_gaps: bool) -> Result<Self> {
        let mut offsets = vec![0usize];
        for &[size, _] in extents {
            let end = offsets[offsets.len() - 1].saturating_add(size as usize).min(isize::MAX as usize);
            offsets.push(if may_have_gaps { end.next_multiple_of(ALIGNMENT) } else { end });
        }
        let (node, len) =
            (engine(|engine| Ok(engine.host().first_of_node.0))?, offsets[extents.len()].max(1));
        let mut nodes = [[node, node]];
        runtime()?.allreduce(group, &mut nodes, |one, other| [one[0].min(other[0]), one[1].max(other[1])])?;
        ensure!(nodes[0][0] == nodes[0][1], MPI_ERR_RMA_SHARED, "the ranks are not all on one node");
        runtime()?.note_shared_memory()?;

        let refused =
            |cause| failure!(MPI_ERR_NO_MEM, "{len} bytes of shared memory are not to be had: {cause}");
        let make = || {
            let file = rustix::fs::memfd_create("mpi-window", MemfdFlags::CLOEXEC)?;
            rustix::fs::ftruncate(&file, len as u64).map(|()| file)
        };
        let own = share(group, (group.me() == 0).then(make).transpose().map_err(refused))?;
        let mut place = [rustix::process::getpid().as_raw_pid(), own.as_ref().map_or(0, AsRawFd::as_raw_fd)];
        runtime()?.broadcast(group, cast_slice_mut(&mut place), 0)?;
        let map = |file: OwnedFd| {
            // SAFETY: the kernel chooses the address.
            unsafe {
                rustix::mm::mmap(
                    ptr::null_mut(),
                    len,
                    ProtFlags::READ | ProtFlags::WRITE,
                    MapFlags::SHARED,
                    file,
                    0,
                )
            }
        };
        let file = rustix::fs::open(
            format!("/proc/{}/fd/{}", place[0], place[1]),
            OFlags::RDWR | OFlags::CLOEXEC,
            Mode::empty(),
        );
        share(group, file.and_then(map).map(|start| Self::Shared(start.cast(), offsets)).map_err(refused))
    }

    /// Only shared memory has other members' parts.
    pub fn base(&self, member: usize) -> Address {
        match self {
            Self::Programs(base) => *base,
            Self::Allocated(start) => Address::of(start.map_addr(|start| start.next_multiple_of(ALIGNMENT))),
            Self::Shared(start, offsets) => Address::of(start.wrapping_add(offsets[member])),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match self {
            Self::Programs(_) => {}
            // SAFETY: it came from `calloc`, and the window has been closed.
            Self::Allocated(start) => unsafe { libc::free(start.cast()) },
            Self::Shared(start, offsets) => {
                // SAFETY: it is the whole mapping, and the window has been closed.
                _ = unsafe { rustix::mm::munmap(start.cast(), offsets[offsets.len() - 1].max(1)) }
            }
        }
    }
}
