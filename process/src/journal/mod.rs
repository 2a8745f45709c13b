//! The journal of a process that is, or may become, the rank. It replays until its history is used up, and
//! records from there.

mod calls;
mod life;
mod opening;
mod snapshot;

use std::os::fd::RawFd;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use dalsegno_recovery::enrolment::Question;
use snapshot::Copies;
pub use snapshot::Readiness;

use crate::agent::Surroundings;
use crate::call::Call;
use crate::children::Children;
use crate::early_clocks::EarlyClocks;
use crate::files::{Entry, Files, locks, pipes};
use crate::host::Standing;
use crate::identity::Identity;
use crate::ipc;
use crate::record::{Detail, Record};
use crate::signals::Signals;
use crate::signals::handlers::{Arrival, Decision, Info};
use crate::stack::this_thread;
use crate::step::{Step, Then};
use crate::table::{Kind, Row, Transfer};
use crate::tape::{Result, Stop, Tape, diverged};
use crate::words::Narrator;

pub struct Journal {
    pub tape: Tape,
    pub identity: Identity,
    pub children: Children,
    pub surroundings: Surroundings,
    files: Files,
    signals: Signals,
    pub ipc: ipc::Used,
    early_clocks: EarlyClocks,
    phase: Phase,
    /// Whether the output filter is waiting for the end of a replay.
    has_replayed: bool,
    /// Whether it has ever had one, and how many it has now.
    has_shared_window: bool,
    shared_windows: u64,
    /// The job's, when this process started.
    epoch: u32,
    copies: Copies,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The calls of this thread are recorded.
    Early(usize),
    /// This one is in the library, which has no log yet.
    Joining(usize),
    /// Start-up is being replayed, and a checkpoint follows it.
    BeforeCheckpoint,
    Joined,
}

impl Journal {
    /// Whether another process has turned out to be the rank.
    pub fn is_superseded(&self) -> bool {
        matches!(self.phase, Phase::Early(_)) && self.surroundings.notices.has_joined()
    }

    pub fn has_joined(&self) -> bool {
        self.tape.host().is_some()
    }

    pub fn standing(&self) -> Standing {
        match (self.phase, self.tape.host()) {
            (_, Some(host)) => (host.place)().standing,
            (Phase::Early(thread), _) if thread == this_thread() => Standing::Program,
            (Phase::Joining(thread), _) if thread == this_thread() => Standing::Library,
            _ => Standing::OtherThread,
        }
    }

    /// The short way for the commonest call, a write to a file outside a replay. `None` if this is not one.
    #[inline]
    pub fn write_at_once(&mut self, call: &Call, transfer: Transfer) -> Option<i64> {
        let id = self.files.descriptors.file_at(call.int(0)).filter(|_| self.tape.is_live())?;
        let place = Some((self.tape.host()?.place)()).filter(|place| place.standing == Standing::Program)?;
        if place.calls != self.tape.history.calls() {
            self.tape.history.advance(place.calls);
        }
        let result = self.files.write_file(&mut self.tape, id, call, transfer);
        Some(result.unwrap_or_else(|stop| stopped(&self.tape, stop)))
    }

    /// Whether the program has opened this descriptor, for a file.
    pub fn has_file(&self, descriptor: RawFd) -> bool {
        matches!(self.files.descriptors.get(descriptor), Some(Entry::File(_) | Entry::Foreign))
    }

    pub fn has_signals(&self) -> bool {
        self.signals.wants_attention()
    }

    pub fn begin(&mut self, standing: Standing, call: &Call, row: &Row) -> Step {
        let watch =
            |journal: &mut Self| journal.signals.watch(&journal.files.descriptors, standing, call, row.kind);
        match standing {
            Standing::Program => self.or_fail(|journal| {
                journal.advance()?;
                watch(journal).map_or_else(|| journal.handle(call, row), Ok)
            }),
            Standing::OtherThread => watch(self).unwrap_or_else(|| {
                self.or_fail(|journal| journal.handle_foreign(call, row, "another thread"))
            }),
            Standing::Library if self.signals.has_run_in_library() => {
                self.or_fail(|journal| journal.handle_foreign(call, row, "a signal handler"))
            }
            // Only a reduction's operation has the program's descriptors in there.
            Standing::Library if matches!(row.kind, Kind::Read(_) | Kind::Write(_) | Kind::Seek) => {
                self.or_fail(|journal| journal.handle_foreign(call, row, "a reduction's operation"))
            }
            Standing::Library => Step::PASS,
        }
    }

    pub fn finish(&mut self, call: &Call, then: Then, result: i64) {
        let Self { tape, files, children, .. } = self;
        match then {
            Then::Nothing => {}
            Then::Answer(label, fill) => {
                tape.record(&fill.record(call, label, result));
                if let Some(number) = self.note_awaited_signal(call, result) {
                    self.signals.note_taken(&mut self.tape, number);
                }
            }
            Then::Open(opening) => files.finish_opening(tape, opening, result),
            Then::OpenForeign(opening) => files.finish_foreign_opening(tape, opening, result),
            Then::ReadPipe(transfer, label) => {
                pipes::finish_reading(&mut files.descriptors, tape, call, transfer, label, result)
            }
            Then::Poll(label, poll) => pipes::finish_polling(tape, call, label, poll, result),
            Then::Lock(locking) => locks::finish(&mut files.descriptors, tape, locking, result),
            Then::AwaitSignal => self.signals.finish_awaiting(tape, call, result),
            Then::ReadSignals(transfer) => self.signals.finish_reading(tape, call, transfer, result),
            Then::Wait(label) => children.finish_waiting(tape, files, call, label, result),
        }
    }

    /// In the parent.
    pub fn finish_spawning(&mut self, result: i64) {
        if self.standing() == Standing::Program {
            self.children.finish_spawning(&mut self.tape, &mut self.files, result);
        }
    }

    /// The recorded thread is about to get control back, from a library call or a recorded one if `at_point`.
    /// Returns a signal whose handler is to run first.
    pub fn leave(&mut self, at_point: bool) -> Option<Info> {
        self.or_fail(Self::advance);
        let signal = self.signals.next(&mut self.tape, at_point);
        if let Some(host) = self.tape.host() {
            let is_repeating = !self.tape.is_live() || self.signals.are_held;
            host.attention.store(is_repeating || self.signals.wants_attention(), SeqCst);
        }
        signal
    }

    /// As `leave`, before a call that is still to be made. Its record may be the history's last.
    pub fn next_signal(&mut self, at_point: bool) -> Option<Info> {
        self.signals.next(&mut self.tape, at_point)
    }

    pub fn signal_arrived(&mut self, arrival: &Arrival) -> Decision {
        let standing = self.standing();
        if standing == Standing::Program {
            self.or_fail(Self::advance);
        }
        self.tape.host().inspect(|host| host.attention.store(true, SeqCst));
        self.signals.decide(&mut self.tape, standing, arrival)
    }

    pub fn note_loaded(&mut self, path: &Path) {
        if self.standing() == Standing::Program {
            self.or_fail(Self::advance);
            self.files.mappings.note_loaded(&self.files.paths, &mut self.tape, path);
        }
    }

    pub fn read_early(&mut self, clock: u8, real: u64) -> u64 {
        if self.standing() == Standing::Program {
            self.early_clocks.read(&mut self.tape, clock, real)
        } else {
            real
        }
    }

    /// Catches up with the library, and ends the replay if nothing is left of it.
    fn advance(&mut self) -> Result<()> {
        if let Some(host) = self.tape.host() {
            // Only what the progress thread did may lie between here and the end of the history.
            if !self.tape.is_live() && self.tape.history.is_empty() {
                (host.serve_again)();
            }
            let place = (host.place)();
            self.tape.has_more = place.has_steps || self.phase == Phase::BeforeCheckpoint;
            self.signals.are_held = place.has_sends;
            if place.calls != self.tape.history.calls() {
                let missed = self.tape.history.advance(place.calls);
                self.check_missed(missed)?;
            }
        }
        if self.tape.is_used_up() {
            self.go_live()?;
        }
        self.files.write_buffers(&mut self.tape)
    }

    fn check_missed(&mut self, missed: Vec<Record>) -> Result<()> {
        for record in missed {
            self.files.note_missed(&record);
            match &record.detail {
                Detail::Signal(signal) => self.signals.catch_up(signal),
                _ if record.is_change()
                    && !self.files.awaits_checkpoint(&self.tape)
                    && !self.tape.settings.is_read_only =>
                {
                    let mut narrator = Narrator::default();
                    self.files
                        .name_of(record.label.file)
                        .into_iter()
                        .for_each(|name| narrator.learn(record.label.file, name));
                    return diverged(format!(
                        "it left out a call that it had made here: {}",
                        narrator.sentence(&record)
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn go_live(&mut self) -> Result<()> {
        let missed = self.tape.go_live();
        self.check_missed(missed)?;
        self.files.go_live(&mut self.tape)?;
        self.signals.go_live(&mut self.tape);
        if std::mem::take(&mut self.has_replayed) {
            self.tape.agent.tell(&Question::Live { skipped_children: self.children.has_skipped });
        }
        Ok(())
    }

    /// Makes the process real if `work` asks for that, and tries again. A failure ends the rank.
    fn or_fail<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> T {
        let outcome = match work(self) {
            Err(Stop::GoLive) => self.go_live().and_then(|()| work(self)),
            outcome => outcome,
        };
        outcome.unwrap_or_else(|stop| stopped(&self.tape, stop))
    }
}

impl Phase {
    fn has_joined(self) -> bool {
        matches!(self, Self::BeforeCheckpoint | Self::Joined)
    }
}

fn stopped(tape: &Tape, stop: Stop) -> ! {
    tape.agent.fail(stop.into())
}
