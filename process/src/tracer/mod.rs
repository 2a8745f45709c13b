//! Recording the changes of a program in which no call can be caught, such as a static one or one in Go.
//!
//! A *tracer* follows it and its descendants with `ptrace`, and puts their calls to the undo log as if they were its own.
//! It is a process of the rank like any other, which the preloaded library takes over as it starts.

mod calls;
mod mirror;
mod program;
mod session;
mod tracee;

use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

pub use program::bypasses_the_journal;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::PTracer;

use crate::call::{Call, borrowed};
use crate::files::absolute;
use crate::launch::{Launch, variable};
use crate::state::{self, Process};
use crate::table::Object;
use crate::{glibc, trap, vfork};

/// Holds the numbers of an [`Errand`].
const VARIABLE: &str = "_DALSEGNO_TRACE_THREAD";
/// As the first argument of `getpid`, which has none, these are words to the caller's tracer.
const ARE_YOU_THERE: u64 = 0x6461_6c73_6567_0001;
const LEAVE: u64 = 0x6461_6c73_6567_0002;

/// From when the calls of the thread count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Now,
    /// If that fails, the tracer leaves.
    AtExec,
}

struct Errand {
    thread: i32,
    /// A byte comes once the tracer may attach, and one goes back once it has.
    socket: RawFd,
    /// Whether the thread's process descends from the rank. The tracer is an orphan, so the agent cannot tell.
    is_child: bool,
    start: Start,
}

/// Has the calling thread followed. Where that cannot be, no rollback may cross what `program` does.
/// `search_path` is the loader's.
pub fn follow(process: &mut Process, program: &Path, start: Start, search_path: Option<&[u8]>) {
    if Call::new(libc::SYS_getpid, [ARE_YOU_THERE]).make() == 0 {
        return;
    }
    let is_child = has_rank_joined(process) && process.helper.is_child(&process.launch.agent);
    if summon(&process.launch, is_child, start, search_path).is_none() {
        process.note_unrecorded(program);
    }
}

/// For an `exec` with its environment in the argument `at`.
pub fn follow_if_needed(process: &mut Process, call: &Call, at: usize) {
    let (environment, object) =
        (Call::new(0, [0, call.args[at]]), if at == 2 { Object::Path(0) } else { Object::At(0) });
    let Some(program) = program_of(call, object).filter(|program| program.exists()) else { return };
    // A privileged program would lose its privileges under a tracer, which only the preloaded library can become.
    if program::gains_privileges(&program) || process.launch.preloaded.is_empty() {
        // Before that, it may be how a container is started, in which the rank has its journal.
        if has_rank_joined(process) {
            process.note_unrecorded(&program);
        }
    } else if variable(&environment, "LD_PRELOAD").is_none() || program::lacks_the_loader(&program) {
        follow(process, &program, Start::AtExec, variable(&environment, "LD_LIBRARY_PATH"));
    }
}

/// Then no other process can turn out to be the rank.
pub fn has_rank_joined(process: &mut Process) -> bool {
    match &process.journal {
        Some(journal) => journal.surroundings.notices.has_joined(),
        None => process.helper.has_rank_joined(&process.launch.agent),
    }
}

/// A file that is executed by its descriptor may have no name.
fn program_of(call: &Call, object: Object) -> Option<PathBuf> {
    object
        .path_at(call)
        .map_or_else(|| Some(format!("/proc/self/fd/{}", call.int(0)).into()), |_| absolute(call, object))
}

/// This process records its own changes from here on.
pub fn dismiss() {
    Call::new(libc::SYS_getpid, [LEAVE]).make();
}

/// Does not return in a tracer. `call` has the arguments and then the environment.
pub fn take_over(call: &Call) {
    if let Some((errand, mut process)) =
        variable(call, VARIABLE).and_then(Errand::parse).and_then(|errand| Some((errand, state::lock()?)))
    {
        if trap::install_clock().is_err() {
            dalsegno_os::family::exit_at_once(1)
        }
        // Another process may be waiting for the end of a pipe.
        let inherited = dalsegno_os::numbers_in(c"/proc/self/fd").into_iter();
        for descriptor in inherited.filter(|&descriptor| descriptor != errand.socket) {
            Call::new(libc::SYS_close, [descriptor as u64]).make();
        }
        let socket = borrowed(errand.socket);
        process.helper.is_tracer = true;
        if errand.is_child {
            let Process { helper, launch, .. } = &mut *process;
            helper.become_child(&launch.agent);
        }
        if rustix::io::read(socket, &mut [0]) == Ok(1) {
            session::run(&mut process, errand.thread, errand.start, || _ = rustix::io::write(socket, &[0]));
        }
        dalsegno_os::family::exit_at_once(0)
    }
}

fn summon(launch: &Launch, is_child: bool, start: Start, search_path: Option<&[u8]>) -> Option<()> {
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::empty(), None).ok()?;
    let errand =
        Errand { thread: rustix::thread::gettid().as_raw_pid(), socket: theirs.as_raw_fd(), is_child, start };
    let search_path = search_path.map(|folders| [b"LD_LIBRARY_PATH=", folders, b"\0"].concat());
    let environment =
        [launch.variables.concat(), errand.entry().into(), search_path.unwrap_or_default()].concat();
    // The loader runs the constructors of what a library needs, as it would a program's.
    let words = [glibc::loader()?.as_os_str().as_encoded_bytes(), b"\0", &launch.preloaded, b"\0"].concat();
    let [words, environment] = [&words, &environment].map(|text| crate::launch::string_table(text));
    let exec = Call::new(libc::SYS_execve, [words[0], words.as_ptr() as u64, environment.as_ptr() as u64]);
    // The process in between leaves the program no child that it has not started.
    let mut tracer = None;
    vfork::run(0, &mut || tracer = vfork::spawn(0, &mut || _ = exec.make()));
    drop(theirs);
    // Yama lets only ancestors attach by default. Without it the call fails, and is not needed.
    let _ = rustix::process::set_ptracer(PTracer::ProcessID(tracer?));
    dalsegno_os::socket::send_all(&ours, &[0]).ok()?;
    (rustix::io::retry_on_intr(|| rustix::io::read(&ours, &mut [0])) == Ok(1)).then_some(())
}

impl Errand {
    fn entry(&self) -> String {
        let Self { thread, socket, is_child, start } = self;
        format!("{VARIABLE}={thread} {socket} {} {}\0", u8::from(*is_child), u8::from(*start == Start::Now))
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let numbers: Option<Vec<i32>> =
            str::from_utf8(text).ok()?.split(' ').map(|word| word.parse().ok()).collect();
        let [thread, socket, is_child, starts_now] = numbers?.try_into().ok()?;
        let start = if starts_now == 1 { Start::Now } else { Start::AtExec };
        Some(Self { thread, socket, is_child: is_child == 1, start })
    }
}
