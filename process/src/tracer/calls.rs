//! What the tracer does as a thread enters a call, and as it leaves that.

use std::collections::BTreeSet;

use dalsegno_recovery::enrolment::Question;
use dalsegno_undo::Pending;
use libc::user_regs_struct as Registers;
use rustix::io::Errno;

use super::mirror::Mirror;
use super::program::gains_privileges;
use super::tracee::Tracee;
use super::{ARE_YOU_THERE, LEAVE, Start};
use crate::call::{Call, failure};
use crate::dispatch;
use crate::files::is_clone;
use crate::helper::without_emptying;
use crate::hiding;
use crate::state::Process;
use crate::step::{Step, Verdict};
use crate::table::{self, Kind, Object, Queue, Row};

/// The code segment of a 64-bit program. Another numbers its calls differently.
const LONG_MODE: u64 = 0x33;

pub struct Follower<'a> {
    process: &'a mut Process,
    start: Start,
    /// The inodes that have been read as standard input.
    inputs: BTreeSet<u64>,
    /// Where files have been mapped so that they may be written.
    mapped: BTreeSet<u64>,
    /// The other threads of processes that have come to record their own changes.
    dismissed: BTreeSet<Tracee>,
}

/// A call that is under way.
pub struct Entered {
    call: Call,
    /// Whether another is being made in its place, and what the thread is then told instead of that one's result.
    is_replaced: bool,
    result: Option<i64>,
    change: Option<(Mirror, Pending)>,
}

impl Entered {
    pub fn is_change(&self) -> bool {
        self.change.is_some()
    }
}

impl<'a> Follower<'a> {
    pub fn new(process: &'a mut Process, start: Start) -> Self {
        Self { process, start, inputs: BTreeSet::new(), mapped: BTreeSet::new(), dismissed: BTreeSet::new() }
    }

    /// `None` if the thread is to be let go.
    pub fn enter(&mut self, tracee: Tracee, registers: Registers) -> Option<Entered> {
        let Registers { orig_rax: number, rdi, rsi, rdx, r10, r8, r9, .. } = registers;
        let call = Call { number, args: [rdi, rsi, rdx, r10, r8, r9] };
        let mut entered = Entered { call, is_replaced: false, result: None, change: None };
        if self.dismissed.remove(&tracee) {
            return None;
        }
        if registers.cs != LONG_MODE {
            self.lose_track(tracee);
            return None;
        }
        // It is about to have another tracer: a debugger, or a sanitizer that looks for leaks.
        if [(libc::SYS_ptrace, libc::PTRACE_TRACEME as i32), (libc::SYS_prctl, libc::PR_SET_PTRACER)]
            .contains(&(number as i64, call.int(0)))
            && self.start == Start::Now
        {
            return self.let_go(tracee);
        }
        let Some(row) = table::find(number).filter(|_| self.start == Start::Now) else {
            return Some(entered);
        };
        let mut instead = None;
        if self.process.launch.checks_paths {
            self.check_reach(tracee, &call, row);
        }
        match row.kind {
            Kind::OwnId if rdi == LEAVE => {
                let threads = std::fs::read_dir(tracee.in_proc("task")).into_iter().flatten().flatten();
                let threads =
                    threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok().map(Tracee));
                self.dismissed.extend(threads.filter(|&thread| thread != tracee));
                return None;
            }
            Kind::OwnId if rdi == ARE_YOU_THERE => entered.result = Some(0),
            Kind::Exec(at) => {
                let (folder, path) = if at == 2 { (libc::AT_FDCWD, rdi) } else { (call.int(0), rsi) };
                let path = tracee.string(path).and_then(|path| tracee.absolute(folder, &path));
                if tracee.is_in_a_container() || path.is_ok_and(|path| gains_privileges(&path)) {
                    return self.let_go(tracee);
                }
            }

            Kind::Read(_) if call.int(0) == 0 => self.note_input(tracee),
            Kind::Absent | Kind::Queue(Queue::Create) => entered.result = Some(failure(Errno::NOSYS)),
            Kind::Ioctl if is_clone(&call) => entered.result = Some(failure(Errno::OPNOTSUPP)),
            Kind::Queue(_) => self.lose_track(tracee),
            Kind::Remap if number == libc::SYS_mremap as u64 && rdx > rsi && self.mapped.contains(&rdi) => {
                self.lose_track(tracee)
            }
            _ => match Mirror::of(tracee, &call, row) {
                Ok(Some(_)) if tracee.is_in_a_container() => return self.let_go(tracee),
                Ok(Some(mirror)) => instead = self.prepare(&mut entered, mirror, row),
                // The call itself will fail.
                Ok(None) | Err(Errno::NOENT | Errno::IO | Errno::INVAL | Errno::SRCH) => {}
                Err(_) => self.lose_track(tracee),
            },
        }
        if let Some(instead) = instead.or(entered.result.map(|_| Call::new(libc::SYS_getpid, []))) {
            entered.is_replaced = true;
            tracee.set_registers(with_call(registers, &instead));
        }
        Some(entered)
    }

    /// Returns whether the thread is to be followed further.
    pub fn leave(&mut self, tracee: Tracee, entered: Entered, mut registers: Registers) -> bool {
        let Entered { call, is_replaced, result, change } = entered;
        let (result, kind) =
            (result.unwrap_or(registers.rax as i64), table::find(call.number).map(|row| row.kind));
        if let Some((mirror, mut pending)) = change {
            let reached = mirror.moves.and_then(|descriptor| tracee.state_of(descriptor).ok());
            reached.into_iter().for_each(|(offset, _)| pending.set_reached(offset));
            self.process
                .undo_so_far()
                .into_iter()
                .zip([pending])
                .for_each(|(undo, pending)| undo.after(pending, &mirror.call, result));
            self.mapped.extend(matches!(kind, Some(Kind::Map)).then_some(result as u64));
        }
        match kind {
            Some(Kind::Exec(_)) if self.start == Start::AtExec => {
                self.start = Start::Now;
                return result == 0;
            }
            Some(Kind::List) if result > 0 => hide_own_folders(tracee, &call, registers),
            _ if is_replaced => {
                registers.rax = result as u64;
                tracee.set_registers(with_call(registers, &call));
            }
            _ => {}
        }
        true
    }

    /// No change is under way.
    pub fn settle(&mut self) {
        self.process.undo_so_far().into_iter().for_each(|undo| undo.leave(true));
    }

    /// Returns the call that is to be made in its place, as in a wrapper that runs again.
    fn prepare(&mut self, entered: &mut Entered, mirror: Mirror, row: &Row) -> Option<Call> {
        let (step, pending) = dispatch::prepare(self.process, &mirror.call, table::find(mirror.call.number)?);
        let is_gentle = matches!(&step, Step::Blocking(real, _) if real.call.args != mirror.call.args);
        entered.change = pending.map(|pending| (mirror, pending));
        match (step, row.kind) {
            (Step::Now(Verdict::Done(result)), kind) => {
                entered.result = Some(result);
                let moves = matches!(kind, Kind::Write(transfer) if transfer.offset(&entered.call).is_none());
                moves.then(|| {
                    Call::new(libc::SYS_lseek, [entered.call.args[0], result as u64, libc::SEEK_CUR as u64])
                })
            }
            (_, Kind::Open(object, fixed)) if is_gentle => {
                Some(without_emptying(&entered.call, object, fixed))
            }
            _ => None,
        }
    }

    /// For a call that changes nothing. The others are checked as they are recorded.
    fn check_reach(&mut self, tracee: Tracee, call: &Call, row: &Row) {
        let object = match row.kind {
            Kind::Open(object, _) | Kind::Examine(object, _) | Kind::Enter(object) => object,
            Kind::List => Object::Descriptor(0),
            _ => return,
        };
        let Process { helper, launch, .. } = &mut *self.process;
        if let (Ok(mirror), Some(undo)) =
            (Mirror::naming(tracee, call, object), helper.own_undo(&launch.agent))
        {
            undo.check_reach(&mirror.call, row);
        }
    }

    fn note_input(&mut self, tracee: Tracee) {
        let Process { helper, launch, .. } = &mut *self.process;
        if let Some(input) =
            rustix::fs::stat(tracee.in_proc("fd/0")).ok().filter(|input| self.inputs.insert(input.st_ino))
        {
            launch.agent.tell(&Question::ReadsPipe {
                inode: input.st_ino,
                for_a_child: helper.is_child(&launch.agent),
            });
        }
    }

    /// It cannot be followed further. A wrapper's process may yet become the rank, which has its journal.
    fn let_go(&mut self, tracee: Tracee) -> Option<Entered> {
        if super::has_rank_joined(self.process) {
            self.lose_track(tracee);
        }
        None
    }

    fn lose_track(&mut self, tracee: Tracee) {
        let exe = tracee.in_proc("exe");
        self.process.note_unrecorded(&std::fs::read_link(&exe).unwrap_or(exe));
    }
}

/// The thread has made a `getdents`.
fn hide_own_folders(tracee: Tracee, call: &Call, mut registers: Registers) {
    let entries = tracee.read(call.args[1], registers.rax as usize).unwrap_or_default();
    match hiding::without_own_folders(call, &entries, &[]) {
        None => return,
        // No entry would be the folder's end, so it makes the call again.
        Some(shown) if shown.is_empty() => (registers.rax, registers.rip) = (call.number, registers.rip - 2),
        Some(shown) if tracee.write(call.args[1], &shown).is_ok() => registers.rax = shown.len() as u64,
        Some(_) => return,
    }
    tracee.set_registers(registers);
}

fn with_call(registers: Registers, call: &Call) -> Registers {
    let [rdi, rsi, rdx, r10, r8, r9] = call.args;
    Registers { orig_rax: call.number, rdi, rsi, rdx, r10, r8, r9, ..registers }
}
