//! Signals from outside and from timers. A handler runs at a point that a replay can find again: after a
//! library call or a recorded one, or in a sleep.

mod blocked;
pub mod deferred;
pub mod handlers;
pub mod timers;
mod unrecorded;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use dalsegno_os::clock::wall_time;
use dalsegno_recovery::Notices;
use dalsegno_recovery::enrolment::Question;
use handlers::{Arrival, Decision, Info, bit, number_of};
use rustix::io::Errno;
pub use timers::Timers;

pub use self::blocked::Blocked;
use crate::call::{Call, failure};
use crate::host::Standing;
use crate::record::{Detail, Record, Signal};
use crate::snapshot::pending;
use crate::step::Step;
use crate::tape::Tape;

/// Those that the launcher passes on, and that do not end the job.
const FORWARDED: [i32; 2] = [libc::SIGUSR1, libc::SIGUSR2];

pub struct Signals {
    pub timers: Timers,
    pub notices: Notices,
    /// A send that its receiver has had came before any signal that the history lacks.
    pub are_held: bool,
    /// The library calls and the records before the last sleep, and how many sleeps there have been since.
    sleeps: ((u64, u64), u64),
    /// With the index of the argument that gets the time that is left.
    last_sleep: Option<(Call, Option<usize>)>,
    /// Their handlers are to run before the program goes on.
    due: VecDeque<Info>,
    /// Their handlers have run inside the library, where nothing can be recorded.
    unrecorded: Vec<Info>,
    /// Whether the program has made a `signalfd` for a forwarded signal.
    has_descriptor: bool,
}

impl Signals {
    pub fn new(notices: Notices) -> Self {
        Self {
            timers: Timers::default(),
            notices,
            are_held: false,
            sleeps: ((0, 0), 0),
            last_sleep: None,
            due: VecDeque::new(),
            unrecorded: Vec::new(),
            has_descriptor: false,
        }
    }

    pub fn decide(&mut self, tape: &mut Tape, standing: Standing, arrival: &Arrival) -> Decision {
        let (number, is_urgent) = (number_of(&arrival.info), arrival.is_ending || arrival.is_overdue);
        if FORWARDED.contains(&number) {
            self.notices.owed_signals().fetch_or(bit(number), SeqCst);
        }
        match standing {
            _ if !tape.is_live() && !arrival.is_ending && !tape.settings.is_read_only => {
                return Decision::Hold;
            }
            _ if !tape.is_live() => {}
            _ if self.are_held && !arrival.is_ending => return Decision::Wait,
            Standing::Program if is_urgent || arrival.interrupted.is_some() => {
                let is_in_it = |(sleep, _): &(Call, _)| {
                    arrival.interrupted.is_some_and(|(arguments, ends)| ends && sleep.args[..3] == arguments)
                };
                let left = self
                    .last_sleep
                    .filter(is_in_it)
                    .map(|(sleep, at)| at.and_then(|at| sleep.get(at)).unwrap_or_default());
                self.record(tape, arrival.info, left);
            }
            Standing::Library if is_urgent => self.unrecorded.push(arrival.info),
            Standing::OtherThread if is_urgent => {
                tape.give_up(|| format!("another thread handled signal {number}"))
            }
            _ => return Decision::Wait,
        }
        Decision::Run
    }

    /// Whether what the library's thread does now may be a handler's doing.
    pub fn has_run_in_library(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    /// The history goes on from a snapshot. Handlers that had run inside its call were recorded only when that ended.
    pub fn skip_handled(&mut self, tape: &mut Tape) {
        let is_handled = |record: &Record| match (&record.detail, self.unrecorded.first()) {
            (Detail::Signal(signal), Some(&info)) if signal.info == info => {
                self.timers.note_signal(number_of(&self.unrecorded.remove(0)), signal.at);
                true
            }
            _ => false,
        };
        tape.history.extract(is_handled);
        for number in self.unrecorded.iter().map(number_of) {
            self.timers.note_signal(number, self.timers.last_seen());
            self.notices.owed_signals().fetch_and(!bit(number), SeqCst);
        }
    }

    pub fn sleep(&mut self, tape: &mut Tape, call: &Call, left_at: Option<usize>) -> Step {
        self.sleeps = (place(tape), self.sleeps_here(tape) + 1);
        self.last_sleep = Some((*call, left_at));
        let is_endless = matches!(call.number as i64, 34 | 130);
        let (info, left) = match tape.history.next_signal() {
            Some(signal) if is_endless || signal.sleeps <= self.sleeps.1 => match signal.interrupts {
                None if !is_endless => return Step::make((*call).into()),
                left => (self.replay(tape), left),
            },
            _ => {
                let Some(info) = self.may_take(tape).then(handlers::take_waiting).flatten() else {
                    return Step::PASS;
                };
                let left = left_at.and_then(|at| call.get(at - 1)).unwrap_or_default();
                self.record(tape, info, Some(left));
                (Some(info), Some(left))
            }
        };
        self.due.extend(info);
        // Such a call lets the signal through by itself.
        if info.is_some_and(|info| handlers::is_blocked(number_of(&info))) {
            return Step::PASS;
        }
        left_at.zip(left).into_iter().for_each(|(at, left)| call.set(at, left));
        Step::done(failure(Errno::INTR))
    }

    /// The program has passed the point of this record without meeting it.
    pub fn catch_up(&mut self, signal: &Signal) {
        self.timers.note_signal(number_of(&signal.info), signal.at);
        self.due.push_back(signal.info);
    }

    /// A signal whose handler is to run now. In a first execution that must be `at_point`.
    pub fn next(&mut self, tape: &mut Tape, at_point: bool) -> Option<Info> {
        if at_point {
            std::mem::take(&mut self.unrecorded).into_iter().for_each(|info| self.record(tape, info, None));
        }
        let sleeps = self.sleeps_here(tape);
        let is_here = |signal: &Signal| signal.interrupts.is_none() && signal.sleeps <= sleeps;
        match self.due.pop_front() {
            None if tape.history.next_signal().is_some_and(is_here) => self.replay(tape),
            None if self.may_take(tape) && at_point => {
                handlers::take_waiting().inspect(|&info| self.record(tape, info, None))
            }
            due => due,
        }
    }

    pub fn wants_attention(&self) -> bool {
        handlers::is_any_waiting() || !self.unrecorded.is_empty()
    }

    /// What came while the rank was dead or replaying is handled from here on.
    pub fn go_live(&mut self, tape: &mut Tape) {
        // Before the join it may be ignored only because a wrapper has left it so.
        if tape.host().is_some() {
            for number in self.owed().filter(|&number| handlers::is_ignored(number)) {
                self.note_taken(tape, number);
            }
        }
        self.owed().for_each(handlers::add_waiting);
        handlers::limit_waits();
        self.timers.arm(self.notices.died_at());
    }

    /// The agent holds signals back until a rank that starts again has joined, though that may be live before.
    pub fn take_held(&self) {
        let has_come = |number| {
            handlers::is_waiting(number) || self.unrecorded.iter().any(|info| number_of(info) == number)
        };
        self.owed().filter(|&number| !has_come(number)).for_each(handlers::add_waiting);
        handlers::limit_waits();
    }

    /// The history has the signal now, so it is owed no more.
    pub fn note_taken(&self, tape: &mut Tape, number: i32) {
        if FORWARDED.contains(&number) {
            self.notices.owed_signals().fetch_and(!bit(number), SeqCst);
            deferred::take_kept(number);
            deferred::take_sent(number);
            tape.agent.tell(&Question::SignalRecorded(number));
        }
    }

    /// The history has answered a wait with this signal. A copy from a snapshot must not answer another.
    pub fn note_taken_again(number: i32) {
        if FORWARDED.contains(&number) {
            pending::discard(number);
        }
    }

    pub fn owed(&self) -> impl Iterator<Item = i32> + use<> {
        let owed = self.notices.owed_signals().load(SeqCst);
        FORWARDED.into_iter().filter(move |&number| owed & bit(number) != 0)
    }

    fn may_take(&self, tape: &Tape) -> bool {
        tape.is_live() && !self.are_held
    }

    fn record(&mut self, tape: &mut Tape, info: Info, interrupts: Option<[i64; 2]>) {
        let signal = Signal { info, at: wall_time(), sleeps: self.sleeps_here(tape), interrupts };
        self.timers.note_signal(number_of(&info), signal.at);
        tape.record(&Record::unlabelled(Detail::Signal(Box::new(signal))));
        self.note_taken(tape, number_of(&info));
    }

    fn replay(&mut self, tape: &mut Tape) -> Option<Info> {
        let &Signal { info, at, .. } = tape.history.next_signal()?;
        self.timers.note_signal(number_of(&info), at);
        tape.history.drop_next();
        tape.position += 1;
        Some(info)
    }

    fn sleeps_here(&self, tape: &Tape) -> u64 {
        if self.sleeps.0 == place(tape) { self.sleeps.1 } else { 0 }
    }
}

fn place(tape: &Tape) -> (u64, u64) {
    (tape.history.calls(), tape.position)
}
