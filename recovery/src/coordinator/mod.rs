//! The coordinator: every decision about a job as a whole, from its start or resumption to its exit status.
//!
//! It is never on a message's path. Times are counted from the job's start. The answer to an action, where
//! it has one that cannot block, is the next input.
//!
//! A job is a series of *epochs*, each with new agents. This file has the phases around them.

mod agents;
mod choice;
mod closing;
mod config;
mod ending;
mod epoch;
mod fabric;
mod files;
mod first_lengths;
mod forwarded;
mod interface;
mod interrupt;
mod job;
mod lifecycle;
mod lines;
mod membership;
mod moves;
mod outbox;
mod placement;
mod protection;
mod ranks;
mod restarts;
mod rollback;
mod rounds;
mod schedule;
mod sealer;
mod termination;
mod watch;
mod watchdog;

use std::time::Duration;

use closing::Closing;
pub use config::{Config, Drill, Nodes, Stored};
pub use ending::{Ending, OWN_FAILURE, Requested, STOPPED, Stop, TIMED_OUT, signalled};
use epoch::Epoch;
pub use first_lengths::FirstLength;
pub use interface::{Action, Event, Exit, Fate, Input, Observed};
use job::Job;
pub use lifecycle::Outcome;
pub use protection::{Protection, RankDeath, Replicas};
pub use rollback::Cause;
pub use schedule::Interval;
use tracing::{debug, trace};

use crate::protocol::Disposal;
use crate::{Lease, signal};

/// After an interrupt, so long is given to the agents' ends, and then to the last output.
pub const LAST_OUTPUT: Duration = Duration::from_millis(1500);

pub struct Coordinator {
    job: Job,
    phase: Phase,
    /// The first signal that has asked the job to end.
    interrupt: Option<i32>,
    /// When the present phase's wait is over, outside an epoch.
    limit: Option<Duration>,
    /// Of the leases that an earlier coordinator's agents may still hold.
    earlier_term: Option<Duration>,
}

enum Phase {
    /// Agents on other nodes may have missed their coordinator's end, and still run ranks.
    AwaitingLeases,
    Running(Box<Epoch>),
    Closing(Closing),
    /// The ranks' unfinished lines are being passed on.
    Flushing(AfterFlush),
    Ended,
}

enum AfterFlush {
    ResumeCommand,
    /// With what is to be said last.
    Exit {
        stop: Stop,
        disposal: Disposal,
        words: Option<String>,
    },
}

impl Coordinator {
    /// With `stored`, a stopped job is resumed. Also returns the first actions.
    pub fn start(config: Config, stored: Option<Stored>) -> (Self, Vec<Action>) {
        let earlier_term = stored.as_ref().and_then(|stored| stored.lease);
        let job = Job::new(config, stored);
        let mut coordinator = Self { job, phase: Phase::Ended, interrupt: None, limit: None, earlier_term };
        if coordinator.job.is_resumed {
            coordinator.go_back(Duration::ZERO);
        } else {
            coordinator.begin_epoch(Duration::ZERO);
        }
        let actions = coordinator.job.out.take();
        (coordinator, actions)
    }

    /// When [`Input::Timeout`] is due.
    pub fn deadline(&self) -> Option<Duration> {
        if let Phase::Running(epoch) = &self.phase { epoch.deadline(&self.job) } else { self.limit }
    }

    /// Whether the ranks run, and each block has a whole copy with its buddy.
    pub fn is_protected(&self) -> bool {
        matches!(&self.phase, Phase::Running(epoch) if epoch.agents.has_launched() && epoch.agents.all_protected())
    }

    pub fn handle(&mut self, input: Input, now: Duration) -> Vec<Action> {
        trace!(?input);
        let ending_signal = self.note_signal(&input);
        let is_late = matches!(input, Input::Timeout) && self.limit.is_some_and(|limit| now >= limit);
        match (std::mem::replace(&mut self.phase, Phase::Ended), input) {
            (Phase::Ended, _) => {}
            (_, Input::CannotStart(why)) => self.fail(Stop::Failed(why), now),
            (Phase::AwaitingLeases, _) if self.job.is_told_to_stop => {
                self.exit(Stop::Requested(Requested::BeforeStart), Disposal::Leave)
            }
            (Phase::AwaitingLeases, _) if ending_signal.is_some() => {
                self.exit(Stop::Interrupted(ending_signal.unwrap_or_default()), Disposal::Leave)
            }
            (Phase::AwaitingLeases, _) if is_late => self.begin_epoch(now),
            (Phase::Running(mut epoch), input) => match epoch.handle(&mut self.job, input, now) {
                None => self.phase = Phase::Running(epoch),
                Some(ending) => {
                    let verdict = self.job.judge(ending, epoch.ranks.progress());
                    if self.job.protection.is_none()
                        && verdict.as_ref().is_some_and(|stop| stop.exit_code() == 0)
                    {
                        epoch.tell_protection(&mut self.job);
                    }
                    let closing = Closing::begin(&mut self.job, &epoch.agents, verdict);
                    self.limit = self.interrupt.map(|_| now + LAST_OUTPUT);
                    self.go_on_closing(closing, false, now);
                }
            },
            (Phase::Closing(mut closing), input) => {
                self.limit = self.limit.or(ending_signal.map(|_| now + LAST_OUTPUT));
                closing.handle(&mut self.job, input);
                self.go_on_closing(closing, is_late, now);
            }
            (Phase::Flushing(then), Input::OutputFlushed(failure)) => self.flushed(then, failure, now),
            (Phase::Flushing(then), _) if is_late || ending_signal.is_some() => {
                self.flushed(then, ending_signal.or(self.interrupt).map(Stop::Interrupted), now)
            }
            (Phase::Flushing(AfterFlush::ResumeCommand), _) if self.job.is_told_to_stop => {
                self.flushed(AfterFlush::ResumeCommand, None, now)
            }
            (phase, _) => self.phase = phase,
        }
        self.job.out.take()
    }

    /// No phase may lose a signal. Returns it if it is one of those that end a job.
    fn note_signal(&mut self, input: &Input) -> Option<i32> {
        let &Input::Signal(signal) = input else { return None };
        debug!(signal, "a signal has come");
        let ending = signal::ENDING.contains(&signal).then_some(signal);
        if Some(signal) == self.job.config.stop_signal {
            self.job.is_told_to_stop = true;
        } else if signal::PASSED_ON.contains(&signal) {
            self.job.forwarded.handle_signal(signal, self.job.config.size());
        } else {
            self.interrupt = self.interrupt.or(ending);
        }
        ending
    }

    fn begin_epoch(&mut self, now: Duration) {
        self.limit = None;
        if let Some(term) = self.earlier_term.take() {
            let wait = Lease::surely_over(term, Duration::ZERO);
            self.job
                .out
                .say(format_args!("waiting {wait:?} for the leases of the job's earlier nodes to end"));
            (self.phase, self.limit) = (Phase::AwaitingLeases, Some(now + wait));
        } else if (0..self.job.config.blocks.count()).all(|block| self.job.placement.settle(block).is_some())
        {
            self.phase = Phase::Running(Box::new(Epoch::start(&mut self.job, now)));
        } else {
            self.fail(Stop::NoNodeLeft(None), now);
        }
    }

    fn go_on_closing(&mut self, closing: Closing, is_late: bool, now: Duration) {
        if !closing.all_gone() && !is_late {
            self.phase = Phase::Closing(closing);
            return;
        }
        self.job.out.push(Action::EndEpoch { all_gone: closing.all_gone() });
        let Closing { verdict, disposal, trouble, .. } = closing;
        // A signal that came meanwhile must not let the job start again.
        let Some(mut stop) = verdict.or_else(|| self.signalled_stop()) else {
            self.job.out.note(Event::WentBack);
            return self.go_back(now);
        };
        let words = trouble
            .filter(|_| stop.exit_code() != OWN_FAILURE)
            .map(|why| format!("the job's logs are not whole: {why}"));
        if let Some(why) = words.as_ref().filter(|_| stop.exit_code() == 0) {
            stop = Stop::Failed(why.clone());
        }
        self.flush(AfterFlush::Exit { stop, disposal, words }, now);
    }

    /// For a job that is between two epochs.
    fn signalled_stop(&mut self) -> Option<Stop> {
        let requested = self.job.is_told_to_stop.then_some(Stop::Requested(Requested::WhileGoingBack));
        let stop = self.interrupt.map(Stop::Interrupted).or(requested)?;
        stop.words().into_iter().for_each(|words| self.job.out.say(words));
        Some(stop)
    }

    fn go_back(&mut self, now: Duration) {
        let job = &self.job;
        if job.config.has_resume_command && job.lines.kept.is_empty() && (job.is_resumed || job.has_joined) {
            return self.flush(AfterFlush::ResumeCommand, now);
        }
        if let Some(host) = &job.lost_undo_log {
            return self.fail(Stop::UndoLogLost(host.clone()), now);
        }
        let line = job.lines.kept.last();
        let name = line.map_or("the beginning".into(), |line| format!("recovery line {}", line.number));
        // Until a resumed job has run, only the lines know what it has printed.
        self.start_from(&name, job.is_resumed && !job.has_joined, now);
    }

    fn start_from(&mut self, name: &str, afresh: bool, now: Duration) {
        let job = &mut self.job;
        let words = match (job.is_resumed && !job.has_started, job.has_launched) {
            (true, _) => "resuming from",
            (false, true) => "the whole job goes back to",
            (false, false) => "the job starts again from",
        };
        job.out.push(Action::RewindOutput { line: job.lines.kept.last().cloned().map(Box::new), afresh });
        job.out.say(format_args!("{words} {name}"));
        self.begin_epoch(now);
    }

    /// No agent runs.
    fn fail(&mut self, stop: Stop, now: Duration) {
        self.job.out.note(Event::EpochEnded(Ending::Stop(stop.clone())));
        let has_run = self.job.has_joined || self.job.is_resumed || self.job.config.keeps_folder;
        let disposal = if has_run { Disposal::Leave } else { Disposal::Remove };
        self.flush(AfterFlush::Exit { words: stop.words(), stop, disposal }, now);
    }

    fn flush(&mut self, then: AfterFlush, now: Duration) {
        let job = &mut self.job;
        // What a resumed job holds of its line, before it has run, is for the next attempt to print.
        let has_failed = matches!(&then, AfterFlush::Exit { stop, .. } if stop.exit_code() != 0);
        if has_failed && job.is_resumed && !job.has_joined && !job.lines.kept.is_empty() {
            return self.flushed(then, None, now);
        }
        job.out.push(Action::FlushOutput);
        (self.phase, self.limit) = (Phase::Flushing(then), self.interrupt.map(|_| now + LAST_OUTPUT));
    }

    fn flushed(&mut self, then: AfterFlush, failure: Option<Stop>, now: Duration) {
        match then {
            // If the sink has failed, the next program's output finds that out.
            AfterFlush::ResumeCommand => match self.signalled_stop() {
                Some(stop) => self.exit(stop, Disposal::Leave),
                None => {
                    self.job.keeps_files = true;
                    self.job.out.push(Action::UseResumeCommand);
                    self.start_from("what --resume-command starts", true, now);
                }
            },
            AfterFlush::Exit { stop, disposal, words } => {
                let failure = failure.filter(|_| stop.exit_code() == 0);
                let complaint = if let Some(Stop::Failed(why)) = &failure { Some(why.clone()) } else { None };
                complaint.into_iter().chain(words).for_each(|words| self.job.out.say(words));
                self.exit(failure.unwrap_or(stop), disposal);
            }
        }
    }

    fn exit(&mut self, stop: Stop, disposal: Disposal) {
        debug!(?stop, ?disposal, "the job ends");
        (self.phase, self.limit) = (Phase::Ended, None);
        self.job.out.push(Action::Exit(Exit { stop, disposal, has_lines: !self.job.lines.kept.is_empty() }));
    }
}
