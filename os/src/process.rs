//! The life and death of a rank's process.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Signal, getpid, getppid, kill_process, set_parent_process_death_signal};

/// Gives the child a process group of its own, and kills it when the spawning thread ends.
pub fn tie_to_this_thread(command: &mut Command) {
    let parent = getpid();
    command.process_group(0);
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

/// Sends this process a real SIGKILL.
pub fn kill_self() -> ! {
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}

/// Runs `hook` when this process exits on purpose. Only the first hook is kept.
pub fn on_exit(hook: impl Fn() + Send + Sync + 'static) {
    static HOOK: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
    extern "C" fn run() {
        if let Some(hook) = HOOK.get() {
            hook();
        }
    }
    // A forked child inherits the hook, but its exit says nothing about this process.
    let owner = getpid();
    let guarded = move || {
        if getpid() == owner {
            hook();
        }
    };
    if HOOK.set(Box::new(guarded)).is_ok() {
        // SAFETY: `run` is a plain function that touches only a static.
        unsafe { libc::atexit(run) };
    }
}

/// Empties the output buffers of Rust's standard library and of the C library.
pub fn flush_output() -> io::Result<()> {
    // SAFETY: a null stream asks the C library to flush all of its own streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    io::Write::flush(&mut io::stdout())
}
