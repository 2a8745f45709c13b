//! The way in for every call, signal and notice. One lock guards the process's state and its heap. A thread
//! that holds it already is running this crate's own code, or a handler that has interrupted that, and is let by.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dalsegno_os::originals;
use dalsegno_recovery::codec;
use dalsegno_recovery::enrolment::Role;

use crate::call::Call;
use crate::heap::Heap;
use crate::helper::Helper;
use crate::identity::own_id;
use crate::interface::{Host, NoJournal, Notice, Reply, Standing};
use crate::journal::{Journal, Step};
use crate::signals::handlers::{self, Arrival, Decision};
use crate::stack::this_thread;
use crate::start::Launch;
use crate::table::{self, Kind, Row};
use crate::trap::{SPAWNED, STACK, Verdict};
use crate::{children, clocks};

const MAP_DROPPABLE: i32 = 8;

pub struct Process {
    pub launch: Launch,
    /// `None` in a wrapper or a child.
    pub journal: Option<Box<Journal>>,
    pub helper: Helper,
    /// Why this process can have no journal.
    pub trouble: Option<String>,
    /// Counts the calls that have been caught.
    pub calls: u64,
    /// This process's id, while a child may be running in its memory, and how many may.
    lent: (i32, usize),
    has_forked_unseen: bool,
}

struct Guarded {
    holder: AtomicUsize,
    process: UnsafeCell<Option<Process>>,
}

/// There is a process behind it.
pub struct Guard(());

// SAFETY: the process is reached only through a `Guard`, of which there is one at a time.
unsafe impl Sync for Guarded {}

static STATE: Guarded = Guarded { holder: AtomicUsize::new(0), process: UnsafeCell::new(None) };
/// Whether there is a journal, for those who must not wait for the lock otherwise.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

impl Process {
    pub fn set_journal(&mut self, journal: Journal) {
        self.journal = Some(Box::new(journal));
        IS_RECORDING.store(true, Relaxed);
    }

    /// Whether the caller is a child that runs in this memory.
    fn is_guest(&self) -> bool {
        self.lent.1 > 0 && own_id() != self.lent.0
    }

    fn begin(&mut self, call: &Call, row: &Row) -> (Step, bool) {
        self.calls += 1;
        let is_guest = self.is_guest();
        if !is_guest && self.journal.as_ref().is_some_and(|journal| journal.is_superseded()) {
            self.retire(Role::Wrapper { streams: Vec::new() });
        }
        let standing = self.journal.as_ref().filter(|_| !is_guest).map(|journal| journal.standing());
        let has_joined = self.journal.as_ref().is_some_and(|journal| journal.has_joined());
        if standing != Some(Standing::Library) {
            self.keep_originals(call, row);
        }
        let step = match (row.kind, self.journal.as_mut(), standing) {
            (Kind::Sigaction, journal, _) if !is_guest && (journal.is_some() || self.launch.was_enrolled) => {
                handlers::sigaction(call).map_or(Step::PASS, Step::done)
            }
            (Kind::Exec(at), journal, _) => {
                match journal {
                    Some(journal) if is_guest => journal.children.has_failed_to_exec = false,
                    Some(journal) if has_joined => {
                        journal.tape.give_up(|| "it became another program".into())
                    }
                    _ => {}
                }
                if has_joined { Step::PASS } else { self.helper.exec(call, at, &self.launch.preloaded) }
            }
            // glibc's `fork` holds the locks of `malloc`, which this copy of the journal allocates with.
            (Kind::Spawn, Some(_), Some(Standing::Program | Standing::OtherThread))
                if !Heap::is_in_use() && matches!(children::manner(call), Some(Step::Fork)) =>
            {
                self.has_forked_unseen = true;
                Step::Fork
            }
            (_, Some(journal), Some(standing)) => journal.begin(standing, call, row),
            (Kind::Exit, Some(journal), None) => {
                journal.children.has_failed_to_exec = true;
                Step::PASS
            }
            (kind, Some(journal), None) => {
                let kept = journal
                    .children
                    .lifeline()
                    .and_then(|lifeline| children::before_exec(call, kind, lifeline));
                kept.map_or(Step::PASS, Step::done)
            }
            (Kind::Spawn, None, _) => {
                children::manner(call).filter(|step| matches!(step, Step::Fork)).unwrap_or(Step::PASS)
            }
            (_, None, _) => self.helper.handle(&self.launch.agent, call, row),
        };
        (step, standing == Some(Standing::Program))
    }

    /// A drill puts back what the job has changed.
    fn keep_originals(&mut self, call: &Call, row: &Row) {
        let Some(folder) = &self.launch.originals else { return };
        for path in self.helper.changed_paths(&self.launch.agent, call, row.kind) {
            if let Err(cause) = originals::save(folder, &path) {
                let words =
                    format!("dalsegno: the drill cannot keep a copy of {}: {cause}\n", path.display());
                let _ = rustix::io::write(crate::call::borrowed(2), words.as_bytes());
            }
        }
    }

    /// This process is not the rank.
    fn retire(&mut self, role: Role) {
        IS_RECORDING.store(false, Relaxed);
        clocks::set_host(None);
        if let Some(journal) = self.journal.take() {
            self.helper.learn(journal.surroundings.clone(), Some(journal.identity.clone()), role);
            handlers::limit_waits();
        }
    }

    fn become_child(&mut self) {
        handlers::forget_all();
        handlers::set_shown_id(-1);
        self.lent.1 = 0;
        if Heap::is_in_use() {
            let role = match &self.journal {
                Some(journal) if journal.has_joined() => Role::Child,
                _ => Role::Wrapper { streams: Vec::new() },
            };
            // The lifeline must stay open, and so must not be dropped.
            self.journal
                .iter_mut()
                .for_each(|journal| std::mem::forget(std::mem::take(&mut journal.children)));
            self.retire(role);
            self.helper.note_forked();
        } else {
            std::mem::forget(self.journal.take());
            self.retire(Role::Child);
        }
    }

    fn report_unseen_fork(&mut self) {
        if let Some(journal) = self.journal.as_mut().filter(|_| std::mem::take(&mut self.has_forked_unseen)) {
            journal
                .tape
                .give_up(|| "it forked a child, which the journal follows only if it is preloaded".into());
        }
    }
}

/// Returns false if there is one already.
pub fn create(launch: Launch) -> bool {
    let helper = Helper::default();
    let process = Process {
        launch,
        journal: None,
        helper,
        trouble: None,
        calls: 0,
        lent: (0, 0),
        has_forked_unseen: false,
    };
    // SAFETY: only constructors call this, one at a time, and no call is caught before there is a process.
    let place = unsafe { &mut *STATE.process.get() };
    place.is_none() && place.replace(process).is_none()
}

pub fn lock() -> Option<Guard> {
    const YIELDS: u32 = 100;
    let (me, mut tries) = (this_thread(), 0);
    while let Err(holder) = STATE.holder.compare_exchange(0, me, Acquire, Relaxed) {
        tries += 1;
        match tries {
            _ if holder == me => return None,
            ..YIELDS => rustix::thread::sched_yield(),
            _ => _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: 100_000 }),
        }
    }
    let guard = Guard(());
    // SAFETY: this thread holds the lock.
    unsafe { (*STATE.process.get()).is_some() }.then_some(guard)
}

pub fn is_inside() -> bool {
    STATE.holder.load(Relaxed) == this_thread()
}

pub fn handle(call: &Call) -> Verdict {
    if call.number as u32 == SPAWNED {
        return finish_spawning(call.number as i64 >> 32);
    }
    let Some(row) = table::find(call.number) else { return Verdict::Pass };
    // These need no lock. `malloc` makes some of them, and so do threads that only compute.
    let early = match row.kind {
        // Without such memory, glibc's `getrandom` asks the kernel, and does not make up bytes by itself.
        Kind::Map if call.int(3) & libc::MAP_TYPE == MAP_DROPPABLE => Some(-i64::from(libc::EINVAL)),
        Kind::Map if call.int(3) & libc::MAP_ANONYMOUS != 0 => return Verdict::Pass,
        Kind::Spawn if children::manner(call).is_none() => return Verdict::Pass,
        Kind::Futex => return clocks::wait_until(call).map_or(Verdict::Pass, Verdict::Done),
        Kind::Sleep(_) => clocks::wait_until(call),
        Kind::Usage => clocks::usage(call),
        Kind::Times => Some(clocks::times(call)),
        _ => None,
    };
    match early {
        Some(result) => Verdict::Done(result),
        None => lock().map_or(Verdict::Pass, |process| carry_out(process, call, row)),
    }
}

fn carry_out(mut process: Guard, call: &Call, row: &Row) -> Verdict {
    if let (Kind::Write(transfer), 0, false) = (row.kind, process.lent.1, process.has_forked_unseen)
        && let Some(journal) = &mut process.journal
        && let Some(result) = journal.write_at_once(call, transfer)
    {
        if journal.has_signals() {
            run_handlers(process, |journal| journal.leave(true));
        }
        return Verdict::Done(result);
    }
    let position = |process: &Guard| process.journal.as_ref().map(|journal| journal.tape.position);
    process.report_unseen_fork();
    let before = position(&process);
    let (step, is_recorded) = process.begin(call, row);
    let verdict = match step {
        Step::Now(Verdict::Spawn) => {
            process.lent = (own_id(), process.lent.1 + 1);
            return Verdict::Spawn;
        }
        Step::Now(verdict) => verdict,
        Step::Fork => match call.make() {
            0 => {
                process.become_child();
                return Verdict::Done(0);
            }
            child => {
                process.journal.iter_mut().for_each(|journal| journal.finish_spawning(child));
                Verdict::Done(child)
            }
        },
        Step::Blocking(real, then) => {
            drop(process);
            let result = real.call.make();
            let Some(again) = lock() else {
                std::mem::forget((real, then));
                return Verdict::Done(result);
            };
            process = again;
            match &mut process.journal {
                Some(journal) => journal.finish(call, then, result),
                None => drop(then),
            }
            Verdict::Done(result)
        }
    };
    if is_recorded {
        let at_point = position(&process) != before;
        run_handlers(process, |journal| match verdict {
            Verdict::Done(_) => journal.leave(at_point),
            _ => journal.next_signal(at_point),
        });
    }
    verdict
}

fn finish_spawning(result: i64) -> Verdict {
    if let Some(mut process) = lock() {
        process.lent.1 = process.lent.1.saturating_sub(1);
        process.journal.iter_mut().for_each(|journal| journal.finish_spawning(result));
        return_to_program(process);
    }
    Verdict::Done(result)
}

fn return_to_program(process: Guard) {
    run_handlers(process, |journal| {
        (journal.standing() == Standing::Program).then(|| journal.leave(true))?
    });
}

/// Each handler runs without the lock.
fn run_handlers(process: Guard, next: impl Fn(&mut Journal) -> Option<handlers::Info>) {
    let mut process = Some(process);
    while let Some(signal) = process.take().and_then(|mut process| next(process.journal.as_mut()?)) {
        handlers::release(signal);
        process = lock();
    }
}

pub extern "C" fn after_library_call() {
    STACK.run(|| {
        if let Some(mut process) = lock() {
            process.report_unseen_fork();
            return_to_program(process);
        }
    });
}

pub fn signal_arrived(arrival: &Arrival) -> Decision {
    if !IS_RECORDING.load(Relaxed) {
        return Decision::Run;
    }
    let Some(mut process) = lock() else { return Decision::Wait };
    let is_guest = process.is_guest();
    process
        .journal
        .as_mut()
        .filter(|_| !is_guest)
        .map_or(Decision::Run, |journal| journal.signal_arrived(arrival))
}

pub fn read_early(clock: u8, real: u64) -> u64 {
    with_journal(|journal| journal.read_early(clock, real)).unwrap_or(real)
}

/// The loader has loaded this file.
pub fn note_object(path: &Path) {
    STACK.run(|| with_journal(|journal| journal.note_loaded(path)));
}

pub fn real_clock(clock: i32) -> i32 {
    with_journal(|journal| journal.identity.real_clock(clock)).unwrap_or(clock)
}

/// `reply` gets an encoded [`Reply`].
pub fn notify(notice: &[u8], host: &'static Host, reply: impl FnOnce(&[u8])) {
    let Some(mut process) = lock() else { return };
    let answer: Reply = codec::decode(notice).map_err(|_| NoJournal::Garbled).and_then(|notice| {
        if matches!(notice, Notice::Joining) {
            crate::start::enrol(&mut process, true, false);
        }
        let Process { journal, trouble, .. } = &mut *process;
        let why_not = || trouble.clone().map_or(NoJournal::AnotherJoined, NoJournal::StartFailed);
        Ok(journal.as_mut().ok_or_else(why_not)?.notify(notice, host))
    });
    reply(&codec::encode(&answer).unwrap_or_default());
}

fn with_journal<T>(work: impl FnOnce(&mut Journal) -> T) -> Option<T> {
    IS_RECORDING.load(Relaxed).then(lock)??.journal.as_deref_mut().map(work)
}

impl Deref for Guard {
    type Target = Process;

    fn deref(&self) -> &Process {
        // SAFETY: this thread holds the lock, and `lock` has seen the process.
        unsafe { (*STATE.process.get()).as_ref().unwrap_unchecked() }
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut Process {
        // SAFETY: as in `deref`.
        unsafe { (*STATE.process.get()).as_mut().unwrap_unchecked() }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        STATE.holder.store(0, Release);
    }
}
