//! The start of a process: catching its calls, and finding out whether it may be the rank.

use std::ffi::{CStr, c_char, c_int};

use dalsegno_os::aside;
use dalsegno_recovery::enrolment::{JOURNAL_VARIABLE, Question};

use crate::call::Call;
use crate::error::StartError;
use crate::identity::Identity;
use crate::launch::{self, variable};
use crate::loader::{self, Object, PYTHON};
use crate::record::to_path;
use crate::signals::handlers;
use crate::snapshot::{self, RESTORE_VARIABLE};
use crate::stack::STACK;
use crate::state::{self, Process};
use crate::table::{Kind, ROWS};
use crate::wanted::{SPAWNED, want};
use crate::{dispatch, glibc, tracer, trap};

/// glibc gives each the arguments and the environment.
pub type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

/// The constructor of the preloaded library, which runs before glibc's own.
///
/// # Safety
/// Only the loader may call it.
pub unsafe extern "C" fn start_preloaded(
    _: c_int,
    arguments: *const *const c_char,
    environment: *const *const c_char,
) {
    // SAFETY: no other code of the process has run.
    unsafe { glibc::start_threads() };
    start(&Call::new(0, [arguments as u64, environment as u64]), 0, |process| {
        // Python may load the library at any time.
        if loader::has_mpi() || PYTHON.get().is_some() {
            process.enrol(false, true);
        }
    });
}

pub(crate) extern "C" fn note_loaded() {
    STACK.run(|| state::lock().into_iter().for_each(|mut process| process.enrol(false, false)));
}

/// The loader has loaded this object, and none of its constructors has run. One that `is_early` comes before the shim's.
///
/// # Safety
/// `header` is where the start of its file is mapped.
pub unsafe fn note_object(name: &CStr, header: *const libc::Elf64_Ehdr, is_early: bool) {
    STACK.run(|| {
        let Some(mut process) = state::lock().filter(|process| process.trouble.is_none()) else { return };
        // SAFETY: as the caller promises.
        let object = unsafe { Object::at(name, header) };
        process
            .journal
            .iter_mut()
            .filter(|_| !is_early)
            .for_each(|journal| journal.note_loaded(&object.path));
        if process.first_objects.is_empty() || process.first_objects.contains(&object.base) {
            return;
        }
        match trap::install_inline(&object) {
            Err(cause) if process.journal.is_some() => {
                process.launch.agent.tell(&Question::NoJournal(cause.to_string()))
            }
            Err(_) => process.note_unrecorded(&object.path),
            Ok(()) => {}
        }
    });
}

/// `call` has the arguments and then the environment.
pub(crate) fn start(call: &Call, share: usize, then: impl FnOnce(&mut Process)) {
    if variable(call, JOURNAL_VARIABLE).is_none() {
        return;
    }
    aside::begin(share);
    STACK.claim();
    STACK.run(|| {
        if !launch::read(call).is_some_and(state::create) {
            return;
        }
        if let Some(((is_read_only, path), process)) = variable(call, RESTORE_VARIABLE)
            .and_then(<[u8]>::split_first)
            .and_then(|setting| Some((setting, state::lock()?)))
        {
            snapshot::restore(&process.launch, to_path(path), *is_read_only == b'1');
        }
        handlers::set_arbiter(dispatch::signal_arrived);
        // The first reading looks for the kernel's clock functions, which must not be done inside a caught call.
        dalsegno_os::clock::wall_time();
        let mut objects = loader::objects();
        glibc::note_places(&objects);
        tracer::take_over(call);
        // A copy that is not preloaded could not tell its own inline calls from the program's.
        if share != 0 {
            objects.clear();
        }
        let caught = match objects.iter().try_for_each(trap::install_inline) {
            Ok(()) => catch_calls(),
            uncaught => trap::install_clock().and(uncaught),
        };
        if let Some(mut process) = state::lock() {
            match &caught {
                // This one may be the rank, whose MPI calls would be slow under a tracer.
                Err(StartError::Inline(path))
                    if loader::has_mpi() && !tracer::has_rank_joined(&mut process) =>
                {
                    tracer::dismiss();
                    process.note_unrecorded(path);
                }
                Err(StartError::Inline(path)) => {
                    tracer::follow(&mut process, path, tracer::Start::Now, variable(call, "LD_LIBRARY_PATH"))
                }
                _ => tracer::dismiss(),
            }
            process.first_objects = objects.iter().map(|object| object.base).collect();
            process.trouble = caught.err().map(|cause| cause.to_string());
            then(&mut process);
            process.journal.iter().for_each(|journal| show_first_id(call, &journal.identity));
        }
    });
}

/// A restarted rank finds the id that `getpid` tells it in Slurm's variable too, if there is room.
fn show_first_id(call: &Call, identity: &Identity) {
    let [real, shown] = [identity.real, identity.shown].map(|id| format!("SLURM_TASK_PID={id}"));
    let entry = call.strings(1).find(|(_, entry)| *entry == real.as_bytes()).map(|(address, _)| address);
    if let Some(address) = entry.filter(|_| shown.len() <= real.len()) {
        Call::new(0, [address]).fill(0, format!("{shown}\0").as_bytes());
    }
}

fn catch_calls() -> Result<(), StartError> {
    trap::install()?;
    let wanted = ROWS.iter().filter(|row| !matches!(row.kind, Kind::Futex)).map(|row| row.number.into());
    wanted.chain([SPAWNED]).for_each(want);
    let caught = || state::lock().map_or(0, |process| process.calls);
    let is_caught = |function: usize| {
        let before = caught();
        // SAFETY: each call fails at once, for want of a descriptor.
        unsafe { std::mem::transmute::<usize, extern "C" fn(c_int, usize, usize)>(function)(-1, 0, 0) };
        caught() > before
    };
    let copies = ["__read", "__write", "__close"].map(glibc::functions);
    let are_caught = copies.iter().all(|all| !all.is_empty() && all.iter().copied().all(is_caught));
    if are_caught { Ok(()) } else { Err(StartError::Unknown) }
}
