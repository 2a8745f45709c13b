//! Keeping the library's descriptors and mappings out of the way of the program's, whose numbers and
//! addresses must be the same in a replay.

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{Mode, Stat};
use rustix::process::{Resource, getrlimit};

pub const HUGE_PAGE: usize = 2 << 20;

pub const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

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
    if signal_of(descriptor.as_raw_fd()) == 0 {
        // SAFETY: it takes a number. SIGIO is what a file without a signal of its own raises.
        unsafe { libc::fcntl(descriptor.as_raw_fd(), F_SETSIG, libc::SIGIO) };
    }
    match lowest() {
        lowest if descriptor.as_raw_fd() >= lowest => descriptor,
        lowest => rustix::io::fcntl_dupfd_cloexec(&descriptor, lowest).unwrap_or(descriptor),
    }
}

/// Whether [`descriptor`] has put it there. The program may have high numbers too, so the file is marked, by
/// having a signal. SIGURG is none of those: the journal leaves it on the program's files.
pub fn has_descriptor(number: RawFd) -> bool {
    number >= lowest() && ![-1, 0, libc::SIGURG].contains(&signal_of(number))
}

fn signal_of(number: RawFd) -> libc::c_int {
    // SAFETY: it takes no argument, and changes nothing.
    unsafe { libc::fcntl(number, F_GETSIG) }
}

/// The first of those numbers.
fn lowest() -> RawFd {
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
