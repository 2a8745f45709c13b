//! Passing the journal's records and the program's clock readings through the engine.
//!
//! The journal calls in from any thread and from signal handlers. Only the thread that made the last library
//! call gets through to the engine, and only while the library is not using that. Both wait for the progress thread.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence, fence};

use dalsegno_core::{Chunk, Event};
use dalsegno_logging::EVENT_SIZE;
pub use dalsegno_process::this_thread;
use dalsegno_process::{
    Constructor, Host, JournalHandle, NoJournal, Notice, Place, Records, Stack, Standing,
};
use dalsegno_recovery::{EventSink, RecordKind};

use crate::{RankEngine, progress_thread};

const UNMARKED: u64 = u64::MAX;

#[used]
#[unsafe(link_section = ".init_array")]
static START: Constructor = start;

static HOST: Host = Host {
    place,
    append,
    secure,
    ask_for_snapshot,
    serve_again,
    is_input_exact: &IS_INPUT_EXACT,
    read_clock,
    progress_thread: &progress_thread::THREAD,
    attention: &ATTENTION,
};
static IS_INPUT_EXACT: AtomicBool = AtomicBool::new(false);
static JOURNAL: OnceLock<JournalHandle> = OnceLock::new();
/// A process joins a job with a log at most once, and stays in it until it exits.
static ENGINE: AtomicPtr<RefCell<RankEngine>> = AtomicPtr::new(ptr::null_mut());
/// The thread that made the last library call.
static CALLER: AtomicUsize = AtomicUsize::new(0);
/// Written by the caller alone.
static INSIDE: AtomicBool = AtomicBool::new(false);
/// Set while the journal may be using the engine.
static BORROWED: AtomicBool = AtomicBool::new(false);
/// Set while the progress thread may be using it, and while that thread must not.
static SERVING: AtomicBool = AtomicBool::new(false);
static UNDISTURBED: AtomicBool = AtomicBool::new(false);
static ATTENTION: AtomicBool = AtomicBool::new(false);
/// The count of library calls that this incarnation has last put before a record.
static MARKED: AtomicU64 = AtomicU64::new(UNMARKED);
static NO_STACK: Stack = Stack::new();
static STACK: AtomicPtr<Stack> = AtomicPtr::new((&raw const NO_STACK).cast_mut());

/// While this lives, the current thread is in the library and its calls are left alone.
pub(crate) struct Inside {
    was_inside: bool,
}

impl Inside {
    #[inline]
    pub fn enter() -> Self {
        let was_inside = INSIDE.load(Relaxed);
        INSIDE.store(true, Relaxed);
        // A signal handler on this thread must see the flag before the engine is touched.
        compiler_fence(SeqCst);
        if CALLER.load(Relaxed) != this_thread() {
            take_over();
        }
        if progress_thread::THREAD.load(Relaxed) != 0 {
            fence(SeqCst);
            await_progress_thread();
        }
        Self { was_inside }
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        INSIDE.store(self.was_inside, Release);
    }
}

/// Runs library code where it leaves nothing on the program's stack.
#[inline(always)]
pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it always comes from a reference that lives for ever.
    unsafe { &*STACK.load(Relaxed) }.run(work)
}

unsafe extern "C" fn start(
    _: libc::c_int,
    arguments: *const *const libc::c_char,
    environment: *const *const libc::c_char,
) {
    // SAFETY: the loader is the caller.
    if unsafe { dalsegno_process::start_linked(arguments, environment) } {
        let journal = JOURNAL.get_or_init(|| JournalHandle::find(&HOST));
        STACK.store(ptr::from_ref(journal.stack()).cast_mut(), Relaxed);
    }
}

/// Returns the reply.
pub(crate) fn notify(notice: &Notice) -> Result<Vec<u8>, NoJournal> {
    if matches!(notice, Notice::Snapshot(_) | Notice::Saving) {
        MARKED.store(UNMARKED, Relaxed);
    }
    let journal = JOURNAL.get().ok_or(NoJournal::NotNamed)?;
    journal.notify(notice).map(|reply| reply.into_vec())
}

pub(crate) fn connect(engine: &'static RefCell<RankEngine>) {
    ENGINE.store(ptr::from_ref(engine).cast_mut(), Release);
    take_over();
}

/// The journal's records among these events of the history, from the engine's present call on.
pub(crate) fn records(engine: &mut RankEngine, events: Range<u64>) -> Records {
    let now = engine.calls();
    let records =
        engine.replay().records(events).map(|(calls, record)| (calls.unwrap_or(now), record.into()));
    records.filter(|&(calls, _)| calls >= now).collect()
}

/// Whether the journal wants [`end_call`].
#[inline(always)]
pub(crate) fn wants_attention() -> bool {
    ATTENTION.load(Relaxed)
}

/// A library call is over. The program's signal handlers may run in here.
#[cold]
pub(crate) fn end_call() {
    JOURNAL.get().into_iter().for_each(|journal| journal.after_call());
}

/// For the progress thread. `None` if another thread has the engine.
pub(crate) fn between_calls<T>(work: impl FnOnce() -> T) -> Option<T> {
    SERVING.store(true, SeqCst);
    let result = [&INSIDE, &BORROWED, &UNDISTURBED].iter().all(|flag| !flag.load(SeqCst)).then(work);
    SERVING.store(false, Release);
    result
}

/// Keeps the progress thread out.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    UNDISTURBED.store(true, SeqCst);
    await_progress_thread();
    let result = work();
    UNDISTURBED.store(false, Release);
    result
}

#[inline]
fn await_progress_thread() {
    while SERVING.load(SeqCst) {
        rustix::thread::sched_yield();
    }
}

#[cold]
fn take_over() {
    CALLER.store(this_thread(), SeqCst);
    while BORROWED.load(SeqCst) {
        std::thread::yield_now();
    }
}

fn with_engine<T>(work: impl FnOnce(&mut RankEngine) -> T) -> Option<T> {
    let me = this_thread();
    if CALLER.load(Relaxed) != me || BORROWED.swap(true, SeqCst) {
        return None;
    }
    await_progress_thread();
    // A thread that takes over has either been seen here, or waits until `BORROWED` is clear.
    let engine = if CALLER.load(SeqCst) == me { ENGINE.load(Acquire) } else { ptr::null_mut() };
    // SAFETY: the engine lives for ever, and no other thread is using it.
    let engine = unsafe { engine.as_ref() }.and_then(|engine| engine.try_borrow_mut().ok());
    let result = engine.map(|mut engine| work(&mut engine));
    BORROWED.store(false, Release);
    result
}

extern "C" fn place() -> Place {
    use dalsegno_core::Replay;
    let standing =
        if CALLER.load(Relaxed) == this_thread() { Standing::Library } else { Standing::OtherThread };
    let seen = with_engine(|engine| Place {
        standing: if INSIDE.load(Relaxed) { standing } else { Standing::Program },
        has_steps: engine.replay().is_replaying(),
        has_sends: engine.has_sends_to_repeat(),
        calls: engine.calls(),
    });
    seen.unwrap_or(Place { standing, has_steps: true, has_sends: false, calls: 0 })
}

unsafe extern "C" fn append(record: *const u8, len: usize, kind: RecordKind) -> bool {
    // SAFETY: the journal passes its own bytes.
    let record = unsafe { std::slice::from_raw_parts(record, len) };
    let appended = with_engine(|engine| {
        let count = engine.calls();
        let is_marked = MARKED.load(Relaxed) == count;
        MARKED.store(count, Relaxed);
        let events = record.len().div_ceil(Chunk::CAPACITY) + usize::from(!is_marked);
        engine.host().count_record((events * EVENT_SIZE) as u64, kind);
        let Some(sink) = engine.replay().sink() else { return Ok(()) };
        if !is_marked {
            sink.append_default(Event::Calls { count })?;
        }
        sink.append_record(record, kind)
    });
    end_if_orphaned(appended).is_some()
}

extern "C" fn secure() {
    end_if_orphaned(with_engine(|engine| engine.replay().secure_determinants()));
}

extern "C" fn ask_for_snapshot() {
    with_engine(|engine| engine.host().snapshots.ask());
}

extern "C" fn serve_again() {
    use dalsegno_core::Replay;
    with_engine(|engine| {
        if engine.replay().is_replaying() {
            let _ = engine.serve_between_calls().map_err(|error| crate::runtime::fail(engine, error));
        }
    });
}

/// For wherever that may have changed.
pub(crate) fn note_how_input_is_taken(engine: &mut RankEngine) {
    IS_INPUT_EXACT.store(!engine.host().control.takes_input_in_bulk(), Relaxed);
}

extern "C" fn read_clock(clock: u8, real: u64, least: u64) -> u64 {
    let shown = (!INSIDE.load(Relaxed))
        .then(|| with_engine(|engine| dalsegno_recovery::read_clock(engine, clock, real).max(least)));
    shown.flatten().unwrap_or(real)
}

/// The log fails only if the agent is gone. The rank must then change no more files.
fn end_if_orphaned(outcome: Option<dalsegno_core::Result<()>>) -> Option<()> {
    outcome.map(|outcome| outcome.unwrap_or_else(|_| dalsegno_os::process::kill_self()))
}
