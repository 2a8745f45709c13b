//! The start of a process: catching its calls, and finding out whether it may be the rank.

use std::ffi::{c_char, c_int};
use std::path::PathBuf;

use dalsegno_core::checksum;
use dalsegno_os::{aside, originals};
use dalsegno_recovery::enrolment::{JOURNAL_VARIABLE, Question, Role};
use dalsegno_recovery::link::{AGENT_VARIABLE, SECRET_VARIABLE};

use crate::agent::Agent;
use crate::call::Call;
use crate::dispatch::{self, Process};
use crate::drill::{self, Moment, PlannedDeath};
use crate::journal::Journal;
use crate::loader::{self, Python};
use crate::record::to_path;
use crate::table::{Kind, ROWS};
use crate::trap::{self, SPAWNED, STACK};
use crate::{clocks, interface};

/// glibc gives each the arguments and the environment.
pub type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the journal needs an x86-64 processor")]
    Processor,
    #[error("the C library's code cannot be changed: {0}")]
    Protected(#[from] rustix::io::Errno),
    #[error("there is no free memory near the C library")]
    OutOfReach,
    #[error("this C library makes its calls in a way that the journal does not know")]
    Unknown,
    #[error("the journal cannot reach the agent: {0}")]
    Agent(#[from] std::io::Error),
}

/// What the process was started with. The program may change its environment later.
pub struct Launch {
    pub agent: Agent,
    /// Tells this program from the others that a wrapper starts.
    program: u32,
    /// The checksum of its arguments.
    pub arguments: u32,
    /// Our entry in `LD_PRELOAD`.
    pub preloaded: Vec<u8>,
    /// Where a drill wants copies of the files that are about to change.
    pub originals: Option<PathBuf>,
    pub planned_death: Option<PlannedDeath>,
    pub was_enrolled: bool,
}

/// The constructor of the preloaded library, which runs before glibc's own.
///
/// # Safety
/// Only the loader may call it.
pub unsafe extern "C" fn start_preloaded(
    _: c_int,
    arguments: *const *const c_char,
    environment: *const *const c_char,
) {
    start(&Call::new(0, [arguments as u64, environment as u64]), 0, |process| {
        // Python may load the library at any time.
        if loader::has_mpi() || clocks::PYTHON.get().is_some() {
            enrol(process, false, true);
        }
    });
}

/// For the constructor of the rank's library. If nothing is preloaded, its own copy of this crate takes over.
/// Returns whether the process belongs to a job that has a log.
///
/// # Safety
/// The arguments are those that the loader has passed.
pub unsafe fn start_linked(arguments: *const *const c_char, environment: *const *const c_char) -> bool {
    let call = Call::new(0, [arguments as u64, environment as u64]);
    let has_log = variable(&call, JOURNAL_VARIABLE).is_some();
    if has_log {
        aside::begin(1);
        match interface::preloaded() {
            Some(preloaded) => preloaded.note_loaded(),
            None => start(&call, 1, |process| enrol(process, false, false)),
        }
    }
    has_log
}

pub(crate) extern "C" fn note_loaded() {
    STACK.run(|| dispatch::lock().into_iter().for_each(|mut process| enrol(&mut process, false, false)));
}

/// Asks the agent for a journal, unless that is settled. `is_first` if no code of the program has run.
pub(crate) fn enrol(process: &mut Process, is_joining: bool, is_first: bool) {
    if process.journal.is_some() || process.trouble.is_some() || (process.launch.was_enrolled && !is_joining)
    {
        return;
    }
    process.launch.was_enrolled = true;
    let launch @ Launch { agent, program, .. } = &process.launch;
    let opened = agent.introduce(&Question::Enrol { program: *program, is_joining }).and_then(
        |(surroundings, role, descriptors)| {
            let (Role::Candidate(settings), Ok(descriptors)) = (role.clone(), descriptors.try_into()) else {
                process.helper.learn(surroundings, None, role);
                return Ok(None);
            };
            process.helper.learn(surroundings.clone(), None, Role::Child);
            // SAFETY: only the loader's frames are on the stack, and those have no canary.
            let swap_canary = |first: Option<u64>| unsafe { loader::swap_canary(first.filter(|_| is_first)) };
            Journal::open(launch, surroundings, settings, descriptors, swap_canary).map(Some)
        },
    );
    match opened {
        Ok(journal) => journal.into_iter().for_each(|journal| process.set_journal(journal)),
        Err(cause) => process.trouble = Some(StartError::from(cause).to_string()),
    }
}

/// `call` has the arguments and then the environment.
fn start(call: &Call, share: usize, then: impl FnOnce(&mut Process)) {
    if variable(call, JOURNAL_VARIABLE).is_none() {
        return;
    }
    aside::begin(share);
    STACK.claim();
    STACK.run(|| {
        if !read_launch(call).is_some_and(dispatch::create) {
            return;
        }
        let caught = catch_calls();
        if let Some(mut process) = dispatch::lock() {
            process.trouble = caught.err().map(|cause| cause.to_string());
            then(&mut process);
        }
    });
}

fn catch_calls() -> Result<(), StartError> {
    // The first reading looks for the kernel's clock functions, which must not be done inside a caught call.
    dalsegno_os::clock::wall_time();
    trap::install()?;
    let wanted = ROWS.iter().filter(|row| !matches!(row.kind, Kind::Futex)).map(|row| row.number.into());
    wanted.chain([SPAWNED]).for_each(trap::want);
    let caught = || dispatch::lock().map_or(0, |process| process.calls);
    let before = caught();
    // SAFETY: each call fails at once, for want of a descriptor. A sanitizer would answer the plain ones itself.
    unsafe {
        for name in [c"__read", c"__write", c"__close"] {
            let call = std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn(c_int, usize, usize)>>(
                loader::symbol(name),
            );
            call.into_iter().for_each(|call| call(-1, 0, 0));
        }
    }
    if caught() - before < 3 { Err(StartError::Unknown) } else { Ok(()) }
}

fn read_launch(call: &Call) -> Option<Launch> {
    let agent = Agent::new(variable(call, AGENT_VARIABLE)?, variable(call, SECRET_VARIABLE)?)?;
    Python::find().into_iter().for_each(|python| _ = clocks::PYTHON.set(python));
    let mut words = call.strings(0).map(|(_, word)| word);
    // A debugger starts the program by its full path, and a wrapper may vary its arguments.
    let name = words.next().and_then(|name| name.rsplit(|&byte| byte == b'/').next()).unwrap_or_default();
    let script = words.find(|word| !word.starts_with(b"-")).filter(|_| clocks::PYTHON.get().is_some());
    let mut libraries = variable(call, "LD_PRELOAD").unwrap_or_default().split(|byte| b" :".contains(byte));
    let death =
        |(name, moment)| PlannedDeath::parse(moment, variable(call, name)?, variable(call, "DALSEGNO_RANK")?);
    Some(Launch {
        agent,
        program: checksum(checksum(0, name), script.unwrap_or_default()),
        arguments: call.strings(0).skip(1).fold(0, |sum, (_, word)| checksum(checksum(sum, word), b"\0")),
        preloaded: libraries
            .find(|library| library.ends_with(b"libdalsegno_shim.so"))
            .unwrap_or_default()
            .into(),
        originals: variable(call, originals::VARIABLE).map(|folder| to_path(folder).into()),
        planned_death: drill::VARIABLES.into_iter().zip([Moment::Before, Moment::After]).find_map(death),
        was_enrolled: false,
    })
}

/// glibc's `getenv` does not work yet.
fn variable<'call>(call: &'call Call, name: &str) -> Option<&'call [u8]> {
    call.strings(1).find_map(|(_, entry)| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
