//! The way in for every call, signal and notice.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_os::{clock, originals};
use dalsegno_recovery::codec;
use dalsegno_recovery::enrolment::{Failure, Question, Role};
use dalsegno_undo::Pending;
use rustix::fs::Access;
use rustix::time::ClockId;

use crate::call::Call;
use crate::files::is_clone;
use crate::heap::Heap;
use crate::hiding;
use crate::host::{Host, NoJournal, Notice, Reply, Standing};
use crate::identity::own_id;
use crate::journal::Journal;
use crate::signals::handlers::{self, Arrival, Decision};
use crate::stack::{STACK, this_thread};
use crate::state::{self, Guard, Process, is_recording, lock};
use crate::step::{Step, Then, Verdict};
use crate::table::{self, Kind, Queue, Row};
use crate::wanted::SPAWNED;
use crate::{children, clocks, ipc, queues, snapshot, tracer, undo};

const MAP_DROPPABLE: i32 = 8;
/// So long a snapshot waits for other threads' changes to files, before it is put off.
const DRAINING: u64 = 50_000_000;

/// While this is set, no thread begins a call.
static IS_DRAINING: AtomicBool = AtomicBool::new(false);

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
        Kind::Remap if !undo::may_widen_a_mapping(call) || !Heap::is_in_use() => return Verdict::Pass,
        Kind::Spawn if children::manner(call).is_none() => {
            snapshot::avoid_kept_ids();
            return Verdict::Pass;
        }
        Kind::Futex => return clocks::wait_until(call).map_or(Verdict::Pass, Verdict::Done),
        Kind::Sleep(_) => clocks::wait_until(call),
        Kind::Usage => clocks::usage(call),
        Kind::Times => Some(clocks::times(call)),
        Kind::Queue(Queue::Create) => queues::refusal(call),
        _ => None,
    };
    match early {
        Some(result) => Verdict::Done(result),
        None if Host::joined().is_some_and(|host| host.progress_thread.load(Relaxed) == this_thread()) => {
            Verdict::Pass
        }
        None => {
            while IS_DRAINING.load(Relaxed) && !state::is_inside() {
                rustix::thread::sched_yield();
            }
            lock().map_or(Verdict::Pass, |process| carry_out(process, call, row))
        }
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
    let (step, standing) = begin(&mut process, call, row);
    let (step, pending) = prepare_undoing(&mut process, step, standing, call, row);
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
            let changes = usize::from(pending.is_some());
            process.changes_under_way += changes;
            drop(process);
            // `pthread_cancel` may unwind from in there, which aborts where the compiler has ruled that out.
            let result = std::hint::black_box(Call::make as fn(&Call) -> i64)(&real.call);
            let Some(again) = lock() else {
                std::mem::forget((real, then, pending));
                return Verdict::Done(result);
            };
            process = again;
            process.changes_under_way = process.changes_under_way.saturating_sub(changes);
            pending
                .zip(process.undo_so_far())
                .into_iter()
                .for_each(|(pending, undo)| undo.after(pending, &real.call, result));
            if matches!(row.kind, Kind::Wait) {
                let Process { helper, launch, .. } = &mut *process;
                helper.finish_waiting(&launch.agent, call, result);
            }
            match &mut process.journal {
                Some(journal) => journal.finish(call, then, result),
                None => drop(then),
            }
            Verdict::Done(result)
        }
    };
    if standing == Some(Standing::Program) {
        let at_point = position(&process) != before;
        run_handlers(process, |journal| match verdict {
            Verdict::Done(_) => journal.leave(at_point),
            _ => journal.next_signal(at_point),
        });
    }
    verdict
}

/// For a call of another process, which this one traces.
pub fn prepare(process: &mut Process, call: &Call, row: &Row) -> (Step, Option<Pending>) {
    let (step, standing) = begin(process, call, row);
    prepare_undoing(process, step, standing, call, row)
}

/// Also returns whose call it is, if the process has a journal.
fn begin(process: &mut Process, call: &Call, row: &Row) -> (Step, Option<Standing>) {
    process.calls += 1;
    let is_guest = process.is_guest();
    if !is_guest && process.journal.as_ref().is_some_and(|journal| journal.is_superseded()) {
        process.retire(Role::Wrapper { streams: Vec::new() });
    }
    let standing = process.journal.as_ref().filter(|_| !is_guest).map(|journal| journal.standing());
    let has_joined = process.journal.as_ref().is_some_and(|journal| journal.has_joined());
    if standing != Some(Standing::Library) {
        keep_originals(process, call, row);
        if matches!(row.kind, Kind::Ipc(ipc) if ipc::opens_a_lasting_object(call, ipc)) {
            process.note_unrecorded(Path::new(row.name));
            process.journal.iter_mut().for_each(|journal| journal.ipc.lasting = Some(row.name));
        }
    }
    if matches!(row.kind, Kind::Exit | Kind::Exec(_)) && standing.is_some() && !has_joined {
        // A wrapper hides how its program has ended, so the agent takes a silent end for a death.
        process.launch.agent.tell(&Question::Leaves);
    }
    let step = match (row.kind, process.journal.as_mut(), standing) {
        (Kind::Sigaction, journal, _) if !is_guest && (journal.is_some() || process.launch.was_enrolled) => {
            handlers::sigaction(call).map_or(Step::PASS, Step::done)
        }
        (Kind::Exec(at), journal, _) => {
            match journal {
                Some(journal) if is_guest => journal.children.has_failed_to_exec = false,
                Some(journal) if has_joined => journal.tape.give_up(|| "it became another program".into()),
                _ => {}
            }
            let step = process.helper.exec(&process.launch, call, at, has_joined);
            tracer::follow_if_needed(
                process,
                if let Step::Blocking(real, _) = &step { &real.call } else { call },
                at,
            );
            step
        }
        // glibc's `fork` holds the locks of `malloc`, which this copy of the journal allocates with.
        (Kind::Spawn, Some(_), Some(Standing::Program | Standing::OtherThread))
            if !Heap::is_in_use() && matches!(children::manner(call), Some(Step::Fork)) =>
        {
            process.has_forked_unseen = true;
            Step::Fork
        }
        (_, Some(journal), Some(standing)) => journal.begin(standing, call, row),
        (Kind::Exit, Some(journal), None) => {
            journal.children.has_failed_to_exec = true;
            Step::PASS
        }
        (kind, Some(journal), None) => {
            let kept =
                journal.children.lifeline().and_then(|lifeline| children::before_exec(call, kind, lifeline));
            kept.map_or(Step::PASS, Step::done)
        }
        (Kind::Spawn, None, _) => {
            children::manner(call).filter(|step| matches!(step, Step::Fork)).unwrap_or(Step::PASS)
        }
        (_, None, _) => {
            let Process { helper, launch, .. } = process;
            if launch.checks_paths {
                helper.own_undo(&launch.agent).into_iter().for_each(|undo| undo.check_reach(call, row));
                helper.handle_in_a_rerun(&launch.agent, call, row)
            } else {
                helper.handle(&launch.agent, call, row)
            }
        }
    };
    (step, standing)
}

/// For a call that is still to be made for real. The journal sees to those that it makes itself.
fn prepare_undoing(
    process: &mut Process,
    step: Step,
    standing: Option<Standing>,
    call: &Call,
    row: &Row,
) -> (Step, Option<Pending>) {
    let real = match &step {
        Step::Now(Verdict::Pass) => *call,
        Step::Blocking(real, _) => real.call,
        _ => return (step, None),
    };
    // Inside the library, only a reduction's operation or a signal's handler has the program's files.
    let is_librarys =
        |journal: &Journal| !matches!(row.kind, Kind::Write(_)) || !journal.has_file(call.int(0));
    if process.trouble.is_some()
        || standing == Some(Standing::Library) && process.journal.as_deref().is_some_and(is_librarys)
    {
        return (step, None);
    }
    let is_guest = process.is_guest();
    let Process { journal, helper, launch, .. } = process;
    let is_helper = is_guest || journal.is_none();
    let undo = match (row.kind, journal) {
        (Kind::List, _) => return (Step::done(hiding::list(&real)), None),
        // Callers copy the bytes instead.
        (Kind::Ioctl, _) if is_clone(call) => return (Step::done(-i64::from(libc::EOPNOTSUPP)), None),
        (Kind::Exit | Kind::Exec(_), _) if !is_guest => {
            process.undo_so_far().into_iter().for_each(|undo| undo.leave(matches!(row.kind, Kind::Exit)));
            return (step, None);
        }
        (kind, _) if !undo::may_change(&real, kind) => None,
        (_, Some(journal)) => Some(&mut journal.tape.undo),
        (kind, None) => helper.undo(&launch.agent, &real, kind),
    };
    let before = if is_helper { undo::Undo::before_helpers } else { undo::Undo::before };
    match (undo.and_then(|undo| before(undo, &real, row)), step) {
        (Some(pending), Step::Now(_)) => (Step::Blocking(real.into(), Then::Nothing), Some(pending)),
        (pending, step) => (step, pending),
    }
}

/// A drill puts back what the job has changed.
fn keep_originals(process: &mut Process, call: &Call, row: &Row) {
    let Some(folder) = &process.launch.originals else { return };
    for path in process.helper.changed_paths(&process.launch.agent, call, row.kind) {
        if let Err(cause) = originals::save(folder, &path) {
            // Fortran first tries to open every file for writing.
            if matches!(row.kind, Kind::Open(..)) && rustix::fs::access(&path, Access::WRITE_OK).is_err() {
                continue;
            }
            let path = path.display();
            let why = format!("the drill cannot keep a copy of {path}, so that is not changed: {cause}");
            process.launch.agent.fail(Failure::NoUndo(why));
        }
    }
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
    if !is_recording() {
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

/// `reply` gets an encoded [`Reply`].
pub fn notify(notice: &[u8], host: &'static Host, reply: impl FnOnce(&[u8])) {
    let Some(mut process) = lock() else { return };
    let notice = codec::decode(notice).map_err(|_| NoJournal::Garbled);
    if matches!(notice, Ok(Notice::Snapshot(_))) {
        let Some(drained) = drain(process) else { return };
        process = drained;
    }
    let answer: Reply = notice.and_then(|notice| {
        match notice {
            Notice::Joining => process.enrol(true, false),
            Notice::Snapshot(order) => {
                let outcome = snapshot::take(&mut process, *order);
                return codec::encode(&outcome).map(Into::into).map_err(|_| NoJournal::Garbled);
            }
            _ => {}
        }
        let Process { journal, trouble, .. } = &mut *process;
        let why_not = || trouble.clone().map_or(NoJournal::AnotherJoined, NoJournal::StartFailed);
        Ok(journal.as_mut().ok_or_else(why_not)?.notify(notice, host))
    });
    reply(&codec::encode(&answer).unwrap_or_default());
}

/// A change whose record lies before a snapshot must not come after it.
fn drain(mut process: Guard) -> Option<Guard> {
    let began = clock::read(ClockId::Monotonic);
    while process.changes_under_way > 0 && clock::read(ClockId::Monotonic) - began < DRAINING {
        IS_DRAINING.store(true, Relaxed);
        drop(process);
        rustix::thread::sched_yield();
        process = lock()?;
    }
    IS_DRAINING.store(false, Relaxed);
    Some(process)
}
