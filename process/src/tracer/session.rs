//! The tracer's loop over the stops of all that it follows. See ptrace(2).

use std::collections::BTreeMap;

use rustix::process::{WaitOptions, WaitStatus};

use super::Start;
use super::calls::{Entered, Follower};
use super::tracee::Tracee;
use crate::state::Process;

/// Without its tracer, a program would change files unrecorded.
const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK;
const AT_A_CALL: i32 = libc::SIGTRAP | 0x80;
const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

struct Session<'a> {
    follower: Follower<'a>,
    /// The threads that are inside a call.
    inside: BTreeMap<Tracee, Entered>,
}

/// Returns once no thread is followed any more.
pub fn run(process: &mut Process, first: i32, start: Start, attached: impl FnOnce()) {
    let first = Tracee(first);
    if !first.request(libc::PTRACE_SEIZE, OPTIONS) || !first.request(libc::PTRACE_INTERRUPT, 0) {
        return;
    }
    attached();
    let mut session = Session { follower: Follower::new(process, start), inside: BTreeMap::new() };
    while let Ok(Some((thread, status))) = rustix::io::retry_on_intr(|| rustix::process::wait(ALL_CHILDREN)) {
        session.handle(Tracee(thread.as_raw_pid()), status);
    }
    session.follower.settle();
}

impl Session<'_> {
    fn handle(&mut self, tracee: Tracee, status: WaitStatus) {
        let Some(signal) = status.stopping_signal() else {
            // Its last change stays in doubt.
            self.inside.remove(&tracee);
            return;
        };
        let is_stop_signal = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal);
        let (request, signal) = match status.as_raw() >> 16 {
            0 if signal == AT_A_CALL && !self.pass_call(tracee) => (libc::PTRACE_DETACH, 0),
            0 if signal != AT_A_CALL => (libc::PTRACE_SYSCALL, signal),
            libc::PTRACE_EVENT_STOP if is_stop_signal => (libc::PTRACE_LISTEN, 0),
            libc::PTRACE_EVENT_EXEC => {
                let entered = self.inside.remove(&tracee.former_self());
                self.inside.extend(entered.map(|entered| (tracee, entered)));
                (libc::PTRACE_SYSCALL, 0)
            }
            _ => (libc::PTRACE_SYSCALL, 0),
        };
        tracee.request(request, signal);
    }

    /// Returns whether the thread is to be followed further.
    fn pass_call(&mut self, tracee: Tracee) -> bool {
        let Some(registers) = tracee.registers() else { return true };
        if let Some(entered) = self.inside.remove(&tracee) {
            return self.follower.leave(tracee, entered, registers);
        }
        // A process that has ended is not run again, so what it has written must not be lost with the node.
        if registers.orig_rax == libc::SYS_exit_group as u64 && !self.inside.values().any(Entered::is_change)
        {
            self.follower.settle();
        }
        self.follower.enter(tracee, registers).map(|entered| self.inside.insert(tracee, entered)).is_some()
    }
}
