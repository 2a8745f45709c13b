//! Child processes. One that has ended is not run again: a replay is given its id and its status.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use dalsegno_os::aside;
use dalsegno_recovery::undo::Fit;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::FdFlags;
use rustix::process::{WaitId, WaitIdOptions};

use crate::call::Call;
use crate::files::{Files, has_unrecorded_channel, pipes};
use crate::history::STILL_RUNNING;
use crate::record::{Detail, Intent, Label, Reaped, Record};
use crate::step::{Step, Then, Verdict};
use crate::survivors::Survivors;
use crate::table::Kind;
use crate::tape::{Extras, Recall, Result, Tape, diverged, unrepeatable};

const LEFT_RUNNING: &str = "a child has left a process running";
const WAIT4: u64 = 61;

#[derive(Default)]
pub struct Children {
    running: Vec<i32>,
    /// For each child, a pipe whose other end all its descendants inherit.
    lifelines: Vec<(i32, OwnedFd)>,
    /// How the protected files were when the first of them started.
    protected: Vec<Option<[u64; 2]>>,
    survivors: Survivors,
    /// The call that is under way, and both ends of its child's lifeline.
    spawning: Option<(Label, Option<(OwnedFd, OwnedFd)>)>,
    /// The child that shares this memory has failed to run its program, and will tell so there.
    pub has_failed_to_exec: bool,
    /// Whether one may be running that is not among these, such as another thread's.
    pub has_unfollowed: bool,
    /// Whether the replay has left any out.
    pub has_skipped: bool,
}

/// How a call makes a child. `None` for a thread.
pub fn manner(call: &Call) -> Option<Step> {
    let (flags, stack) = match call.number {
        56 => (call.args[0], call.args[1]),
        57 => (0, 0),
        58 => (libc::CLONE_VM as u64, 0),
        _ => call.get::<[u64; 6]>(0).map(|arguments| (arguments[0], arguments[5]))?,
    };
    let is_plain = flags & libc::CLONE_VM as u64 == 0 && stack == 0;
    (flags & libc::CLONE_THREAD as u64 == 0).then_some(if is_plain {
        Step::Fork
    } else {
        Step::Now(Verdict::Spawn)
    })
}

impl Children {
    /// Those that are running in the history only.
    pub fn replayed(&self) -> Vec<i32> {
        self.running.iter().copied().filter(|&child| self.is_replayed(child)).collect()
    }

    pub fn is_replayed(&self, child: i32) -> bool {
        self.running.contains(&child) && self.lifelines.iter().all(|(real, _)| *real != child)
    }

    /// The end that a child must not close.
    pub fn lifeline(&self) -> Option<RawFd> {
        Some(self.spawning.as_ref()?.1.as_ref()?.1.as_raw_fd())
    }

    /// `changes` counts those that the rank's other processes have made to files.
    pub fn spawn(&mut self, tape: &mut Tape, files: &mut Files, call: &Call, changes: u64) -> Result<Step> {
        let label = Label::of(call.number, 0, &[]);
        match tape.recall_change(label)? {
            Recall::Recorded(Record { result: error @ ..0, .. }) => return Ok(Step::done(error)),
            // It had no effect, but for the word that it left in this memory.
            Recall::Recorded(Record { detail: Detail::Filled(_), .. }) => files.descriptors.realise_all(tape),
            // It lives beyond the checkpoint, which does not hold it.
            Recall::Recorded(Record { result, .. })
                if files.awaits_checkpoint(tape)
                    && !tape.history.has_end_of(result as i32)
                    && !tape.settings.is_read_only =>
            {
                files.descriptors.realise_all(tape)
            }
            Recall::Recorded(Record { result, .. }) => {
                self.running.push(result as i32);
                self.has_skipped = true;
                files.descriptors.share_with_child(true);
                return Ok(Step::done(result));
            }
            Recall::Extra if tape.extras == Extras::Diverge && !tape.settings.is_read_only => {
                return diverged("it started a child where it had not".into());
            }
            Recall::Extra => files.descriptors.realise_all(tape),
            Recall::Live if tape.take_doubt(label).is_some() => return unrepeatable(STILL_RUNNING.into()),
            Recall::Live => tape.intend(&Record::new(label, 0, Detail::Intent(Intent::Spawn)), "spawn"),
        }
        let has_channel = has_unrecorded_channel(matches!(manner(call), Some(Step::Fork)));
        self.survivors.note_spawn(self.running.is_empty().then_some(changes), has_channel);
        if has_channel {
            tape.give_up(|| "it shared memory or a socket with a child".into());
        }
        let lifeline =
            rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).ok().and_then(|(ours, theirs)| {
                let ends = (aside::descriptor(ours), aside::descriptor(theirs));
                aside::mark_as_ours(&ends.1);
                rustix::io::fcntl_setfd(&ends.1, FdFlags::empty()).ok().map(|()| ends)
            });
        if self.running.is_empty() {
            self.protected = files.protected_versions();
        }
        (self.spawning, self.has_failed_to_exec) = (Some((label, lifeline)), false);
        Ok(manner(call).unwrap_or(Step::PASS))
    }

    /// In the parent.
    pub fn finish_spawning(&mut self, tape: &mut Tape, files: &mut Files, result: i64) {
        let Some((label, lifeline)) = self.spawning.take() else { return };
        let has_run = result > 0 && !self.has_failed_to_exec;
        tape.note(label, result, if has_run { Detail::Spawned } else { Detail::nothing() });
        if has_run {
            self.running.push(result as i32);
            self.lifelines.extend(lifeline.map(|(ours, _)| (result as i32, ours)));
            files.descriptors.share_with_child(false);
        }
    }

    pub fn wait(&mut self, tape: &mut Tape, files: &mut Files, call: &Call) -> Result<Step> {
        let named = if call.number == WAIT4 { call.int(0) } else { call.int(1) };
        if self.running.is_empty()
            || (named > 0
                && !self.running.contains(&named)
                && (call.number == WAIT4 || call.int(0) == libc::P_PID as i32))
        {
            return Ok(Step::PASS);
        }
        let label = Label::of(call.number, 0, &[named as u64]);
        let Recall::Recorded(Record { result, detail: Detail::Reaped(reaped), .. }) = tape.recall(label)?
        else {
            return Ok(Step::Blocking((*call).into(), Then::Wait(label)));
        };
        outputs(call).into_iter().zip(&reaped.filled).for_each(|((at, _), bytes)| call.fill(at, bytes));
        files.descriptors.set_offsets(&reaped.offsets);
        self.note_end(files, reaped.ended);
        Ok(Step::done(result))
    }

    pub fn finish_waiting(
        &mut self,
        tape: &mut Tape,
        files: &mut Files,
        call: &Call,
        label: Label,
        result: i64,
    ) {
        let filled =
            outputs(call).map(|(at, len)| call.bytes(at, if result < 0 { 0 } else { len }).to_vec().into());
        let is_gone = |&child: &i32| {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            rustix::process::Pid::from_raw(child)
                .is_some_and(|child| rustix::process::waitid(WaitId::Pid(child), options).is_err())
        };
        let named = if call.number == WAIT4 {
            result as i32
        } else {
            call.get::<[i32; 5]>(2).map_or(0, |info| info[4])
        };
        // With SIGCHLD ignored, a wait fails once the children have gone.
        let ended = self.running.iter().copied().filter(|&child| child == named || result < 0).find(is_gone);
        let offsets =
            if ended.is_some() && tape.is_live() { files.descriptors.measure() } else { Vec::new() };
        self.note_end(files, ended);
        if self.has_descendants() {
            tape.give_up(|| LEFT_RUNNING.into());
        } else if ended.is_some() && files.protected_versions() != self.protected {
            // A restart would cut that away, and not run the child again.
            tape.give_up(|| "a protected file changed while it had a child".into());
        } else if ended.is_some() && !files.descriptors.has_children && pipes::has_unread(&files.descriptors)
        {
            tape.give_up(|| "a child left bytes in a pipe of which it has both ends".into());
        }
        tape.note(label, result, Detail::Reaped(Box::new(Reaped { filled, ended, offsets })));
    }

    /// Why a restart point that is taken now would not hold the rank's children.
    pub fn obstacle(&mut self, files: &mut Files, is_live: bool) -> Option<&'static str> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_any = rustix::process::waitid(WaitId::All, options).is_ok();
        self.has_unfollowed &= has_any;
        if is_live && !has_any {
            self.running.clear();
            files.descriptors.has_children = false;
        }
        (has_any || !self.running.is_empty())
            .then_some(STILL_RUNNING)
            .or(self.has_descendants().then_some(LEFT_RUNNING))
    }

    /// The rank has joined, or has come to its `restore`. A replay cannot tell what a child that it left out has done.
    pub fn pass_start_up(&mut self, files: &Files) {
        let has_pipe =
            files.descriptors.numbers().any(|at| pipes::of_child(&files.descriptors, at).is_some());
        self.survivors.add(&self.running, has_pipe || !self.replayed().is_empty());
    }

    /// Whether the whole job could go on from a checkpoint that is taken now. `changes` is as for `spawn`.
    pub fn fit(&mut self, changes: u64) -> Fit {
        let fit = self.survivors.fit(&self.running, changes);
        if self.has_unfollowed || self.has_descendants() { Fit::No } else { fit }
    }

    /// The rank has jumped to a checkpoint, by which the children that were not run again had ended.
    pub fn restore(&mut self, files: &mut Files) {
        let replayed = self.replayed();
        self.running.retain(|child| !replayed.contains(child));
        files.descriptors.has_children = !self.running.is_empty();
    }

    fn note_end(&mut self, files: &mut Files, child: Option<i32>) {
        self.running.retain(|&running| Some(running) != child);
        files.descriptors.has_children = !self.running.is_empty();
    }

    /// Of the children that have ended.
    fn has_descendants(&mut self) -> bool {
        let is_cut = |end: &OwnedFd| {
            rustix::event::poll(&mut [PollFd::new(end, PollFlags::HUP)], Some(&Timespec::default())) == Ok(1)
        };
        self.lifelines.retain(|(child, end)| self.running.contains(child) || !is_cut(end));
        self.lifelines.iter().any(|(child, _)| !self.running.contains(child))
    }
}

/// Where these records start a child that was then killed, if that is the last that they change. In a wrapper
/// that child was the rank, before it joined, and must be started again.
pub fn start_of_killed(records: &[Record]) -> Option<usize> {
    let last = records
        .iter()
        .rposition(Record::is_change)
        .filter(|&at| matches!(records[at].detail, Detail::Spawned))?;
    let is_its_death = |record: &Record| {
        let Detail::Reaped(reaped) = &record.detail else { return false };
        // A shell in between turns the signal into an exit status.
        let is_killed = |status| libc::WIFSIGNALED(status) || libc::WEXITSTATUS(status) > 128;
        reaped.ended == Some(records[last].result as i32)
            && reaped.filled[0][..].try_into().is_ok_and(|status| is_killed(i32::from_ne_bytes(status)))
    };
    records[last..].iter().any(is_its_death).then_some(())?;
    records[..last].iter().rposition(|record| matches!(record.detail, Detail::Intent(Intent::Spawn)))
}

/// A call of a child that shares its parent's memory, and has yet to run its program.
pub fn before_exec(call: &Call, kind: Kind, lifeline: RawFd) -> Option<i64> {
    let (first, last, kept) = (call.args[0] as u32, call.args[1] as u32, lifeline as u32);
    match kind {
        Kind::Close if first == kept => Some(0),
        Kind::CloseRange if (first..=last).contains(&kept) => {
            let parts =
                [(first, kept - 1), (kept + 1, last)].into_iter().filter(|(first, last)| first <= last);
            Some(
                parts
                    .map(|(first, last)| call.with(0, first.into()).with(1, last.into()).make())
                    .min()
                    .unwrap_or(0),
            )
        }
        _ => None,
    }
}

/// The arguments that a wait fills, and their sizes.
fn outputs(call: &Call) -> [(usize, usize); 2] {
    if call.number == WAIT4 { [(1, 4), (3, 144)] } else { [(2, 128), (4, 144)] }
}
