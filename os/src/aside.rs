//! Keeping the library's descriptors and mappings out of the way of the program's, whose numbers and
//! addresses must be the same in a replay.

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{Mode, Stat};
use rustix::process::{Resource, getrlimit};

pub const HUGE_PAGE: usize = 2 << 20;

/// Far above the program's own heap, and far below where the kernel puts its mappings.
const AREA: usize = 0x5680_0000_0000_u64 as usize;
const AREA_SIZE: usize = 1 << (usize::BITS - 20);
/// How much of the area has been handed out. Zero in a process that is no rank.
static USED: AtomicUsize = AtomicUsize::new(0);

/// Has this copy of the library keep out of the way from now on. Each copy in a process needs its own `share`.
pub fn begin(share: usize) {
    let _ = USED.compare_exchange(0, (share + 1) << (usize::BITS - 28), Relaxed, Relaxed);
}

/// Where to ask for so many bytes. It is only a hint, so the kernel never replaces what is there.
pub fn address(len: usize) -> *mut c_void {
    match USED.load(Relaxed) {
        0 => std::ptr::null_mut(),
        _ => (AREA + USED.fetch_add(len.next_multiple_of(HUGE_PAGE), Relaxed) % AREA_SIZE) as *mut c_void,
    }
}

/// It changes with each address that this copy asks for.
pub fn used() -> usize {
    USED.load(Relaxed)
}

/// Whether the library has mapped this address for itself.
pub fn holds(address: usize) -> bool {
    (AREA..AREA + AREA_SIZE).contains(&address)
}

/// The same file under a high number, if one is free.
pub fn descriptor(descriptor: OwnedFd) -> OwnedFd {
    if USED.load(Relaxed) == 0 {
        return descriptor;
    }
    match lowest() {
        lowest if descriptor.as_raw_fd() >= lowest => descriptor,
        lowest => rustix::io::fcntl_dupfd_cloexec(&descriptor, lowest).unwrap_or(descriptor),
    }
}

/// The first of those numbers.
pub fn lowest() -> RawFd {
    const USUAL: u64 = 1024;
    getrlimit(Resource::Nofile).current.map_or(USUAL, |limit| USUAL.min(limit / 2)) as RawFd
}

/// For a pipe that carries nothing, and that a rank may inherit from its wrapper. No program sets this bit on one.
pub fn mark_as_ours(pipe: impl AsFd) {
    let _ = rustix::fs::fchmod(pipe, Mode::SVTX | Mode::RUSR | Mode::WUSR);
}

pub fn is_ours(pipe: &Stat) -> bool {
    Mode::from_raw_mode(pipe.st_mode).contains(Mode::SVTX)
}
