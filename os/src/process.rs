//! The life and death of a rank's process.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;

use rustix::process::{Signal, getpid, getppid, kill_process, set_parent_process_death_signal};

/// Gives the child a process group of its own, and kills it when the spawning thread ends.
pub fn tie_to_this_thread(command: &mut Command) {
    end_with_this_thread(command.process_group(0));
}

/// The same for a child that stays in this process group, and so can use its terminal.
pub fn end_with_this_thread(command: &mut Command) {
    let parent = getpid();
    // SAFETY: the closure makes two system calls and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The parent may have died before the request above took effect.
            if getppid() != Some(parent) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            Ok(())
        });
    }
}

/// An `eventfd` or an `epoll` that the starter has left open, as `perf record` does, would prevent a rank's snapshots.
pub fn keep_event_descriptors_from_children() {
    for number in crate::numbers_in(c"/proc/self/fd") {
        let name = std::fs::read_link(format!("/proc/self/fd/{number}")).unwrap_or_default();
        if name.as_os_str().as_encoded_bytes().starts_with(b"anon_inode:") {
            // SAFETY: it takes a number, and closes nothing in this process.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}

/// Has the child, and all that it starts, get the same addresses in every run.
pub fn without_random_addresses(command: &mut Command) {
    const ASK: libc::c_ulong = 0xffff_ffff;
    // SAFETY: the closure makes two system calls and neither allocates nor locks. A sandbox may refuse
    // them, and an address that then differs in a replay shows as a divergence.
    unsafe {
        command.pre_exec(|| {
            libc::personality((libc::personality(ASK).max(0) | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong);
            Ok(())
        });
    }
}

/// Sends this process a real SIGKILL.
pub fn kill_self() -> ! {
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}

/// Runs `hook` when this process exits on purpose. It replaces an earlier one.
pub fn on_exit(hook: impl Fn() + Send + 'static) {
    static HOOK: Mutex<Option<Box<dyn Fn() + Send>>> = Mutex::new(None);
    extern "C" fn run() {
        HOOK.try_lock().iter().flat_map(|hook| hook.iter()).for_each(|hook| hook());
    }
    // A forked child inherits the hook, but its exit says nothing about this process.
    let owner = getpid();
    let guarded = move || {
        if getpid() == owner {
            hook();
        }
    };
    if HOOK.lock().is_ok_and(|mut hook| hook.replace(Box::new(guarded)).is_none()) {
        // SAFETY: `run` is a plain function that touches only a static.
        unsafe { libc::atexit(run) };
    }
}

/// Whether this process is in a user namespace other than the machine's own. procfs does not read this file.
pub fn is_in_user_namespace() -> bool {
    let ids = std::fs::read_to_string("/proc/self/uid_map");
    ids.is_ok_and(|ids| !ids.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// A thread that `work` starts then gets none of the program's signals.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid set, and the calls only read and fill the two sets.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        (work(), libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut())).0
    }
}
