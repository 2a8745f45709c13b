//! Having the kernel kill a process when this one dies, in any way.
//!
//! A lifeline is a pipe whose closing sends SIGKILL. One thread keeps them all, in a table of descriptors of its own, so
//! that they do not count against the limit on open files.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};

use rustix::process::Pid;

static KEEPER: LazyLock<Sender<Task>> = LazyLock::new(|| {
    let (tasks, queued) = channel();
    // Without the thread, each task fails.
    let _ = std::thread::Builder::new().name("lifelines".into()).spawn(move || keep(&queued));
    tasks
});

/// Dropping it kills the process or the group too.
pub struct Lifeline(u64);

struct Task {
    number: u64,
    /// As `F_SETOWN` takes it. `None` cuts the lifeline.
    owner: Option<libc::pid_t>,
    done: Sender<io::Result<()>>,
}

impl Lifeline {
    pub fn of_group(group: Pid) -> io::Result<Self> {
        Self::new(-group.as_raw_pid())
    }

    pub fn of_process(process: Pid) -> io::Result<Self> {
        Self::new(process.as_raw_pid())
    }

    fn new(owner: libc::pid_t) -> io::Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let number = MADE.fetch_add(1, Relaxed);
        ask(number, Some(owner)).map(|()| Self(number))
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        let _ = ask(self.0, None);
    }
}

fn ask(number: u64, owner: Option<libc::pid_t>) -> io::Result<()> {
    let (done, outcome) = channel();
    let _ = KEEPER.send(Task { number, owner, done });
    outcome.recv().map_err(io::Error::other)?
}

fn keep(tasks: &Receiver<Task>) {
    // A handler would write to a descriptor that this thread lacks.
    crate::process::with_signals_blocked(|| {
        // SAFETY: this thread then has copies of the descriptors, and uses none of them. A sandbox may refuse it.
        unsafe {
            if libc::unshare(libc::CLONE_FILES) == 0 {
                crate::numbers_in(c"/proc/thread-self/fd").into_iter().for_each(|copy| _ = libc::close(copy));
            }
        }
        let mut pipes = BTreeMap::new();
        for Task { number, owner, done } in tasks {
            pipes.remove(&number);
            let made =
                owner.map_or(Ok(()), |owner| pipe_to(owner).map(|ends| _ = pipes.insert(number, ends)));
            let _ = done.send(made);
        }
    })
}

fn pipe_to(owner: libc::pid_t) -> io::Result<[OwnedFd; 2]> {
    let ends: [OwnedFd; 2] = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?.into();
    // Whichever end closes first, the other one's owner is signalled.
    let settings =
        [(libc::F_SETOWN, owner), (crate::aside::F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (end, (command, value)) in ends.iter().flat_map(|end| settings.map(|setting| (end, setting))) {
        // SAFETY: each command takes an integer, and the descriptor is open.
        // It fails if the owner is gone already, or in a sandbox without such signals.
        unsafe { libc::fcntl(end.as_raw_fd(), command, value) };
    }
    Ok(ends)
}
