//! Copies of a process that has one thread, which its program does not notice: no handler runs, no
//! SIGCHLD comes, and its `wait` finds no child.

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

/// Proof that the process has one thread and no child, so that a copy holds no lock and misses nobody.
pub struct Solitary(());

pub enum Company {
    Threads,
    Children,
}

impl Solitary {
    pub fn check() -> Result<Self, Company> {
        if crate::numbers_in(c"/proc/self/task").len() != 1 {
            return Err(Company::Threads);
        }
        match rustix::process::waitid(
            WaitId::All,
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
        ) {
            Err(rustix::io::Errno::CHILD) => Ok(Self(())),
            _ => Err(Company::Children),
        }
    }

    /// The copy has this process's parent, and leads a group of its own. It gets `None`.
    pub fn fork_sibling(&self) -> io::Result<Option<Pid>> {
        self.fork(libc::CLONE_PARENT | libc::SIGCHLD)
    }

    /// The copy is an orphan, which the nearest subreaper adopts, and leads a group of its own. It
    /// gets `None`.
    pub fn fork_orphan(&self) -> io::Result<Option<Pid>> {
        let (mut reader, mut writer) = io::pipe()?;
        let Some(middle) = self.fork(0)? else {
            match self.fork(libc::SIGCHLD) {
                Ok(None) => return Ok(None),
                Ok(Some(orphan)) => _ = writer.write_all(&orphan.as_raw_pid().to_ne_bytes()),
                Err(_) => {}
            }
            crate::family::exit_at_once(0)
        };
        drop(writer);
        // SAFETY: the status may be null. A child that sends no signal is found only with this flag.
        unsafe { libc::waitpid(middle.as_raw_pid(), std::ptr::null_mut(), libc::__WALL) };
        let mut pid = [0; 4];
        reader.read_exact(&mut pid)?;
        Pid::from_raw(i32::from_ne_bytes(pid)).map(Some).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn fork(&self, flags: libc::c_int) -> io::Result<Option<Pid>> {
        // The C library is left with the original's thread id, which the mutexes that it holds name as
        // their owner. The journal translates that id.
        // SAFETY: without a new stack or shared memory this is `fork`, which is sound with one thread.
        let pid =
            unsafe { libc::syscall(libc::SYS_clone, flags as libc::c_ulong, 0usize, 0usize, 0usize, 0usize) };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        let copy = Pid::from_raw(pid as i32);
        if copy.is_none() {
            let _ = rustix::process::setpgid(None, None);
        }
        Ok(copy)
    }
}

/// While this lives, no signal reaches the program's handlers.
pub struct Hush(libc::sigset_t);

impl Hush {
    pub fn begin() -> Self {
        let mut before = MaybeUninit::uninit();
        // SAFETY: with a valid request the call fills `before`.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }

    /// A descriptor from which [`next_signal`] reads the signals that are held back.
    pub fn signals(&self) -> io::Result<OwnedFd> {
        // SAFETY: the set is valid.
        let descriptor =
            unsafe { libc::signalfd(-1, &all_signals(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and so has no other owner.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }
}

impl Drop for Hush {
    fn drop(&mut self) {
        // SAFETY: the set came from the same call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

/// A signal and the id of its sender, if one has come.
pub fn next_signal(signals: &OwnedFd) -> Option<(Signal, i32)> {
    let mut info = [0; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(signals, &mut info).ok()?;
    let word = |at: usize| info[at..].first_chunk().map(|&bytes| i32::from_ne_bytes(bytes));
    Some((Signal::from_named_raw(word(0)?)?, word(std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid))?))
}

/// What a copy does not inherit, or changes while it is dormant.
pub struct Bearing {
    name: CString,
    oom_adjustment: Option<i32>,
    timers: [libc::itimerval; 2],
}

const OOM_ADJUSTMENT: &str = "/proc/self/oom_score_adj";
/// The journal sees to those that count real time.
const TIMERS: [libc::c_int; 2] = [libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];

impl Bearing {
    /// Short of memory, the kernel is to kill the rank, which a copy can bring back. Only a privileged
    /// process may lower its score, so the rank raises its own by one, and each copy takes that back.
    pub fn note() -> Self {
        static FIRST: OnceLock<Option<i32>> = OnceLock::new();
        let timer = |which: libc::c_int| {
            // SAFETY: all zeros is a stopped timer, and the call writes one.
            unsafe {
                let mut timer: libc::itimerval = std::mem::zeroed();
                libc::syscall(libc::SYS_getitimer, which, &raw mut timer);
                timer
            }
        };
        let oom_adjustment =
            *FIRST.get_or_init(|| std::fs::read_to_string(OOM_ADJUSTMENT).ok()?.trim().parse().ok());
        let name = rustix::thread::name().unwrap_or_default();
        let bearing = Self { name, oom_adjustment, timers: TIMERS.map(timer) };
        bearing.raise_oom_adjustment(1);
        bearing
    }

    pub fn step_back(&self, name: &CStr) {
        let _ = rustix::thread::set_name(name);
        self.raise_oom_adjustment(0);
    }

    pub fn resume(&self) {
        let _ = rustix::thread::set_name(&self.name);
        self.raise_oom_adjustment(1);
        for (which, timer) in TIMERS.into_iter().zip(&self.timers) {
            // SAFETY: the timer is valid, and the old one is not asked for.
            unsafe { libc::syscall(libc::SYS_setitimer, which, std::ptr::from_ref(timer), 0usize) };
        }
    }

    /// The scale ends at 1000, and its other end means that the process is never killed.
    fn raise_oom_adjustment(&self, by: i32) {
        let first = self.oom_adjustment.filter(|&first| first > -1000);
        first.inspect(|&first| _ = std::fs::write(OOM_ADJUSTMENT, (first.min(999) + by).to_string()));
    }
}

/// Shows `visit` each descriptor that the process has open. It has one thread, so none closes meanwhile.
pub fn each_descriptor(_: &Solitary, mut visit: impl FnMut(BorrowedFd<'_>)) {
    let numbers = crate::numbers_in(c"/proc/self/fd");
    // SAFETY: the call only asks whether it is open, which the listing's own no longer is.
    for number in numbers.into_iter().filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } >= 0) {
        // SAFETY: it is open, and `visit` only borrows it.
        visit(unsafe { BorrowedFd::borrow_raw(number) });
    }
}

/// Lets go of what a descriptor refers to. Its number stays taken, for its owner to close.
pub fn disconnect(descriptor: BorrowedFd<'_>) {
    if let Ok(nothing) = std::fs::File::open("/dev/null") {
        // SAFETY: both are open, and stay so.
        unsafe { libc::dup3(nothing.as_raw_fd(), descriptor.as_raw_fd(), libc::O_CLOEXEC) };
    }
}

/// # Safety
/// Nothing may use this memory again.
pub unsafe fn unmap(addresses: std::ops::Range<usize>) {
    // SAFETY: as the caller promises.
    unsafe { libc::munmap(addresses.start as *mut libc::c_void, addresses.len()) };
}

fn all_signals() -> libc::sigset_t {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the call fills the set.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        all.assume_init()
    }
}
