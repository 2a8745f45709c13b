//! Handing each call to the module for its kind.

use dalsegno_os::clock;
use rustix::io::Errno;

use crate::call::{Call, failure};
use crate::files::pipes;
use crate::record::Label;
use crate::signals::Signals;
use crate::signals::deferred::{self, Receiver};
use crate::step::{Step, Then};
use crate::table::{Fill, Ipc, Kind, Queue, Row};
use crate::tape::{Extras, Recall, Result};
use crate::{children, input};

use super::{Journal, Phase};

impl Journal {
    pub(super) fn handle(&mut self, call: &Call, row: &Row) -> Result<Step> {
        if !self.phase.has_joined() && !matches!(row.kind, Kind::OwnId | Kind::Sleep(_) | Kind::Polls(_)) {
            self.early_clocks.record_unchanged(&mut self.tape);
        }
        if let Some(step) = self.read_exact_input(call, row) {
            return Ok(step);
        }
        let Self { tape, files, identity, children, signals, .. } = self;
        if tape.is_live() {
            tape.undo.check_reach(call, row);
        }
        match row.kind {
            Kind::Examine(object, fill) => files.examine(tape, identity, call, object, fill),
            Kind::Change(objects, doubt) => files.change(tape, call, row, objects, doubt),
            Kind::Open(object, flags) => files.open(tape, identity, call, object, flags),
            Kind::List => files.list(tape, call),
            Kind::Read(transfer) => files.read(tape, call, transfer),
            Kind::Write(transfer) => files.write(tape, call, transfer),
            Kind::Copy { .. } => files.copy(tape, call, row.kind),
            Kind::Seek => files.seek(tape, call),
            Kind::Fcntl => files.fcntl(tape, call),
            Kind::Flock => files.locks.lock_whole(&mut files.descriptors, tape, call),
            Kind::Ioctl => files.ioctl(tape, call),
            Kind::Map => {
                let is_start_up = files.awaits_checkpoint(tape) && tape.extras != Extras::Make;
                files.mappings.map(&mut files.descriptors, tape, call, is_start_up)
            }
            Kind::Enter(object) => files.enter(tape, call, object),
            Kind::WorkingFolder => Ok(files.paths.tell_folder(call).map_or(Step::PASS, Step::done)),
            Kind::Spawn => {
                children.spawn(tape, files, call, self.surroundings.notices.generations().helpers_changes())
            }
            Kind::Wait => children.wait(tape, files, call),
            Kind::Sleep(left_at) => Ok(signals.sleep(tape, call, left_at)),
            Kind::Polls(poll) => Ok(pipes::poll(&files.descriptors, tape, call, poll)?
                .unwrap_or_else(|| signals.sleep(tape, call, None))),
            Kind::Ask(fill) => self.ask(call, row, fill),
            Kind::Usage => self.ask(call, row, Fill::Fixed(1, 144)),
            Kind::AwaitSignal => self.ask(call, row, Fill::Fixed(1, 128)),
            Kind::PendingSignals => self.ask(call, row, Fill::Fixed(0, call.args[1].min(8) as usize)),
            Kind::Kill if identity.real_id(call.int(0)).abs() != identity.real && call.int(0) != 0 => {
                self.kill(call, row)
            }
            Kind::Exit if tape.is_live() => {
                files.descriptors.release();
                Ok(Step::PASS)
            }
            Kind::Exit if self.phase == Phase::Joined => {
                let missed = tape.history.take_all();
                self.check_missed(missed).map(|()| Step::PASS)
            }
            _ => self.handle_for_any_thread(call, row, true),
        }
    }

    pub(super) fn handle_foreign(&mut self, call: &Call, row: &Row, who: &str) -> Result<Step> {
        if let Some(step) = self.read_exact_input(call, row) {
            return Ok(step);
        }
        self.tape.undo.check_reach(call, row);
        match row.kind {
            Kind::Spawn => {
                self.tape.give_up(|| format!("{who} started a child"));
                self.children.has_unfollowed = true;
                self.files.descriptors.realise_all(&self.tape);
                Ok(children::manner(call).unwrap_or(Step::PASS))
            }
            Kind::Open(..)
            | Kind::Examine(..)
            | Kind::Change(..)
            | Kind::Enter(_)
            | Kind::Fcntl
            | Kind::Flock
            | Kind::Ioctl
            | Kind::Map
            | Kind::Read(_)
            | Kind::Write(_)
            | Kind::Copy { .. }
            | Kind::Seek
            | Kind::List => self.files.handle_foreign(&mut self.tape, call, row.kind, who),
            _ => self.handle_for_any_thread(call, row, false),
        }
    }

    /// `None` unless the call reads standard input, and must take only one byte of it.
    fn read_exact_input(&self, call: &Call, row: &Row) -> Option<Step> {
        let Kind::Read(transfer) = row.kind else { return None };
        if self.files.descriptors.get(call.int(0)).is_some() {
            return None;
        }
        input::one_byte(self.tape.host(), call, transfer).map(|read| Step::make(read.into()))
    }

    fn handle_for_any_thread(&mut self, call: &Call, row: &Row, records: bool) -> Result<Step> {
        let Self { tape, files, identity, .. } = self;
        match row.kind {
            Kind::Close => files.close(tape, call, records),
            Kind::CloseRange => files.close_range(tape, call, records),
            Kind::Duplicate => files.duplicate(
                tape,
                call,
                (call.number != libc::SYS_dup as u64).then(|| call.int(1)),
                records,
            ),
            Kind::Pipe(ends) => Ok(files.make_pipe(call, ends)),
            Kind::Timer(kind) => self.signals.timers.handle(tape, call, kind, records),
            Kind::OwnId => Ok(Step::done(identity.shown_id(call.make() as i32).into())),
            Kind::ParentId => Ok(Step::done(identity.shown_parent.into())),
            Kind::Absent => Ok(Step::done(failure(Errno::NOSYS))),
            Kind::Ipc(ipc) => {
                let is_segment = matches!(ipc, Ipc::Attach);
                files.mappings.has_mapped |= is_segment;
                self.ipc.semaphore_or_queue |= !is_segment;
                tape.give_up(|| format!("it used {}", row.name));
                Ok(Step::PASS)
            }
            Kind::SignalDescriptor => {
                tape.give_up(|| "it asked for signals through signalfd".into());
                Ok(Step::PASS)
            }
            Kind::Queue(queue @ (Queue::Submit | Queue::Enter)) => {
                tape.give_up(|| format!("it used {}", queue.name()));
                Ok(Step::PASS)
            }
            _ => Ok(identity.translate(call, row).map_or(Step::PASS, |real| Step::make(real.into()))),
        }
    }

    fn ask(&mut self, call: &Call, row: &Row, fill: Fill) -> Result<Step> {
        let label = fill.label(call, 0);
        if let Recall::Recorded(record) = self.tape.recall(label)? {
            self.note_awaited_signal(call, record.result).into_iter().for_each(Signals::note_taken_again);
            return Ok(fill.replay(call, &record));
        }
        if matches!(row.kind, Kind::AwaitSignal) {
            deferred::send(call.get(0).unwrap_or(0), Receiver::ThisThread);
        }
        Ok(Step::Blocking(
            self.identity.translate(call, row).unwrap_or(*call).into(),
            Then::Answer(label, fill),
        ))
    }

    /// Of another process, which is not signalled again.
    fn kill(&mut self, call: &Call, row: &Row) -> Result<Step> {
        let label = Label::of(call.number, 0, &[call.int(0) as u64, call.int(1) as u64]);
        if let Recall::Recorded(record) = self.tape.recall(label)? {
            return Ok(Step::done(record.result));
        }
        // The id of a child that was not run again may be a stranger's.
        if self.tape.settings.is_read_only || self.children.is_replayed(call.int(0)) {
            return Ok(Step::done(0));
        }
        self.tape.secure();
        Ok(Step::Blocking(
            self.identity.translate(call, row).unwrap_or(*call).into(),
            Then::Answer(label, Fill::Nothing),
        ))
    }

    /// Returns the result, if the call is a wait for a signal.
    pub(super) fn note_awaited_signal(&mut self, call: &Call, result: i64) -> Option<i32> {
        let number = (call.number == libc::SYS_rt_sigtimedwait as u64).then_some(result as i32)?;
        self.signals.timers.note_signal(number, clock::wall_time());
        Some(number)
    }
}
