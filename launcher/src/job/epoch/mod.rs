//! The coordinator, from one start of the whole job to the next: it hears from the agents, asks the
//! state machines of the recovery crate, and gives the orders. It is never on a message's path.

mod checkpoints;
mod members;
mod ranks;
mod showing;
mod trial;
mod watching;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use checkpoints::Rounds;
use crossbeam_channel::{Receiver, at, never, select_biased};
use dalsegno_agent::{Disposal, EarlyClocks, Fault, FaultKind, JobDir, Order, Report};
use dalsegno_core::Rank;
use dalsegno_os::Secret;
use dalsegno_recovery::enrolment::Gaps;
use dalsegno_recovery::line::Manifest;
use dalsegno_recovery::rollback::Cause;
use dalsegno_recovery::{Counts, Restarts, Roster, Supervisor, Watch};
use members::Member;
use rustix::process::Signal;
pub use trial::{CutShort, TIMED_OUT, Trial};

use super::agent_link::{Event, News, Switchboard};
use super::status::Publisher;
use super::{Job, signals};
use crate::console::LAST_OUTPUT;
use crate::failure::{Failure, OWN_FAILURE, Result, signalled};
use crate::settings::OnDivergence;

/// The status after `--stop-signal`: a temporary failure, as in sysexits.h.
pub(super) const STOPPED: u8 = 75;
/// How long the ranks have to end by themselves after an interrupt.
const GRACE: Duration = Duration::from_secs(3);

pub(super) enum Ending {
    Exit(u8, Option<String>),
    /// With the reason, and the status if the job cannot go back.
    GoBack(Cause, String, u8),
    /// No rank has run, as the line to start from cannot be read.
    LineUnusable(String),
    /// No rank has run, as a node was lost.
    NotStarted(String),
}

impl Ending {
    pub fn reason(&self) -> Option<&String> {
        match self {
            Self::Exit(_, why) => why.as_ref(),
            Self::GoBack(_, why, _) | Self::LineUnusable(why) | Self::NotStarted(why) => Some(why),
        }
    }
}

type Flow = ControlFlow<Ending>;

pub(super) struct Epoch<'job> {
    pub job: &'job mut Job,
    board: Switchboard,
    events: Receiver<Event>,
    /// One for each block.
    members: Vec<Member>,
    roster: Roster,
    launched: bool,
    supervisor: Supervisor,
    watch: Watch,
    rounds: Rounds,
    running: Vec<bool>,
    /// How far each rank has been seen to get.
    reached: Vec<Counts>,
    gaps: Vec<Gaps>,
    early_clocks: Vec<EarlyClocks>,
    restarts: Restarts,
    logs_have_gaps: bool,
    unprotected: bool,
    publisher: Publisher,
    rounds_shown: usize,
    /// The signal that is ending the job, and when its grace ends.
    interrupt: Option<(Signal, Instant)>,
}

/// How the agents' last orders went.
#[derive(Default)]
pub(super) struct Closed {
    pub trouble: Option<String>,
    /// The status for a signal that cut the wait short.
    pub interrupted: Option<u8>,
}

impl<'job> Epoch<'job> {
    pub fn start(job: &'job mut Job) -> Result<Self> {
        let (sender, events) = crossbeam_channel::unbounded();
        let secret = Secret::generate()
            .map_err(|cause| Failure::own(format!("cannot make the job's secret: {cause}")))?;
        let (outputs, disk_meter, settings) = (Arc::clone(&job.outputs), job.disk_meter(), &job.settings);
        let line = job.folders.as_ref().and_then(|folders| folders.lines.last());
        let mut epoch = Self {
            board: Switchboard {
                events: sender,
                outputs,
                disk_meter,
                reception: job.reception.clone(),
                secret,
            },
            events,
            members: Vec::new(),
            roster: Roster::new(settings.cluster.blocks.count()),
            launched: false,
            supervisor: Supervisor::new(settings.ranks, settings.log.map(|_| settings.max_restarts)),
            watch: Watch::new(settings.ranks, settings.hang_timeout),
            rounds: Rounds::new(job),
            running: vec![false; settings.ranks],
            reached: vec![Counts::ZERO; settings.ranks],
            gaps: vec![Gaps::default(); settings.ranks],
            early_clocks: job
                .folders
                .as_ref()
                .and_then(super::Folders::early_clocks)
                .unwrap_or_else(|| vec![EarlyClocks::default(); settings.ranks]),
            restarts: Restarts::default(),
            logs_have_gaps: line.is_some_and(Manifest::starts_with_gaps),
            unprotected: false,
            publisher: Publisher::start(
                job.folders.iter().flat_map(|folders| folders.paths(JobDir::status)).collect(),
            ),
            rounds_shown: 0,
            interrupt: None,
            job,
        };
        epoch.job.first_lengths.forget_waiting();
        epoch.start_members()?;
        Ok(epoch)
    }

    /// Returns when the epoch's fate is settled. Some ranks may still be running.
    pub fn run(&mut self) -> Ending {
        loop {
            let deadlines = [
                self.rounds.deadline(self.all_ready()),
                self.members_deadline(),
                self.job.first_lengths.deadline(),
            ];
            let timer = deadlines.into_iter().flatten().min();
            let flow = select_biased! {
                recv(self.job.signals) -> signal => signal.map_or(Continue(()), |signal| self.handle_signal(signal)),
                recv(self.interrupt.map_or_else(never, |(_, end)| at(end))) -> _ => self.interrupted(),
                recv(self.job.trial.deadline.map_or_else(never, at)) -> _ => self.time_out(),
                recv(timer.map_or_else(never, at)) -> _ => {
                    self.judge_accusations();
                    self.store_first_lengths();
                    self.tend_rounds()
                }
                recv(self.events) -> event => event.map_or(Continue(()), |event| self.handle(event)),
            };
            match (flow, self.interrupt) {
                (Continue(()), None) if self.is_time_to_kill_all() => return self.kill_all(),
                (Continue(()), _) => {}
                (Break(Ending::Exit(code, why)), _) => return Ending::Exit(code, why),
                (Break(_), Some((signal, _))) => return interruption(signal),
                (Break(ending), None) => return ending,
            }
        }
    }

    /// The sends and receives that the job has made since its beginning.
    pub fn progress(&self) -> u64 {
        self.reached.iter().map(Counts::messages).sum()
    }

    /// Returns when every agent is gone and its output passed on, unless a signal cuts that short.
    pub fn finish(mut self, disposal: Disposal) -> Closed {
        self.publisher.stop();
        for member in &self.members {
            member.link.send(Order::Finish(disposal));
            if member.address.is_none() && self.board.reception.is_some() {
                member.link.sever();
            }
        }
        let (mut closed, mut limit) =
            (Closed::default(), self.interrupt.map(|(signal, _)| (signal, Instant::now() + LAST_OUTPUT)));
        while self.members.iter().any(|member| !member.gone) {
            select_biased! {
                recv(self.job.signals) -> signal => {
                    self.job.told_to_stop |= signal.is_ok_and(|signal| Some(signal) == self.job.settings.stop_signal);
                    limit = limit.or(signal.ok().filter(|signal| signals::ENDING.contains(signal)).map(|signal| (signal, Instant::now() + LAST_OUTPUT)));
                }
                recv(limit.map_or_else(never, |(_, end)| at(end))) -> _ => return Closed { interrupted: limit.map(|limit| signalled(limit.0.as_raw())), ..closed },
                recv(self.events) -> event => match event {
                    Ok(Event { block, news: News::Report(Report::Finished(totals)), .. }) => match totals {
                        Ok(totals) => self.job.settings.cluster.blocks.ranks(block).zip(totals).for_each(|(rank, totals)| self.job.record.ranks[rank.index()].totals.add(totals)),
                        Err(fault) => closed.trouble = Some(fault.message),
                    },
                    Ok(Event { block, instance, news: News::Gone(_) }) => self.members[block].gone |= self.roster.instance(block) == instance,
                    Ok(Event { news: News::Report(Report::Farewell(rank, farewell)), .. }) => self.job.chronicle.note_farewell(rank, farewell),
                    Ok(Event { news: News::Report(Report::Warning(words)), .. }) => self.job.warn(words),
                    _ => {}
                },
            }
        }
        // A signal that came meanwhile must not let the job start again.
        Closed {
            interrupted: limit.filter(|_| self.interrupt.is_none()).map(|limit| signalled(limit.0.as_raw())),
            ..closed
        }
    }

    fn handle(&mut self, Event { block, instance, news }: Event) -> Flow {
        let report = match news {
            _ if self.roster.instance(block) != instance => return Continue(()),
            News::Report(report) => report,
            News::Gone(why) => return self.handle_gone(block, why),
            News::OutputFailed(cause) => {
                let (code, why) = super::output_failure(&cause);
                return Break(Ending::Exit(code, why));
            }
        };
        match report {
            Report::Ready(ready) => self.handle_ready(block, ready),
            Report::Protected(generation) => self.handle_protected(block, generation),
            Report::Unreachable { block: accused, instance } => self.accuse(block, accused, instance),
            Report::Rank(rank, report) => return self.handle_rank(rank, report),
            Report::Logged { receiver, incarnation, counts } => {
                self.handle_logged(block, receiver, incarnation, counts)
            }
            Report::Samples(samples) => return self.handle_samples(block, samples),
            Report::DueCalls(calls) => self.handle_due_calls(block, calls),
            Report::Pressure { .. } if self.unprotected => self.tell_all(&Order::Census),
            Report::Pressure { urgent } => self.rounds.handle_pressure(urgent),
            Report::Line(number, rank, report) => return self.handle_line(number, rank, report),
            Report::LineFailed(number, why) => self.handle_line_failure(number, &why),
            Report::InputWanted(position) => self.feed(block, position),
            Report::Warning(words) => self.job.warn(words),
            Report::Failed(fault) => return self.handle_fault(block, fault),
            Report::DiskBytes(_) | Report::Farewell(..) | Report::Finished(_) => {}
        }
        Continue(())
    }

    fn handle_fault(&mut self, block: usize, Fault { kind, message }: Fault) -> Flow {
        let (settings, has_line) =
            (&self.job.settings, self.job.folders.as_ref().is_some_and(|folders| !folders.lines.is_empty()));
        let why = match &settings.cluster.remote {
            Some(_) => format!("on {}: {message}", self.host(block)),
            None => message,
        };
        let killed = signalled(Signal::KILL.as_raw());
        match kind {
            FaultKind::Divergence => self.diverged(why),
            FaultKind::Unrepeatable => {
                Break(Ending::GoBack(self.restarts.cause_of_divergence(), why, OWN_FAILURE))
            }
            FaultKind::Damage if !self.launched && has_line => Break(Ending::LineUnusable(why)),
            FaultKind::Damage if self.launched => Break(Ending::GoBack(Cause::Damage, why, OWN_FAILURE)),
            FaultKind::Unprotected => Break(Ending::GoBack(Cause::Damage, why, killed)),
            FaultKind::NoSnapshot => Break(Ending::GoBack(Cause::NoRestartPoint, why, killed)),
            FaultKind::NoReplica => self.replica_lost(why),
            FaultKind::Damage | FaultKind::Fatal => stop(OWN_FAILURE, why),
        }
    }

    fn diverged(&mut self, why: String) -> Flow {
        self.job.record.divergences += 1;
        let cause = self.restarts.cause_of_divergence();
        match self.job.settings.on_divergence {
            OnDivergence::Stop => stop(OWN_FAILURE, why),
            OnDivergence::Rollback | OnDivergence::Ignore => Break(Ending::GoBack(cause, why, OWN_FAILURE)),
        }
    }

    /// The source may take long, so another thread waits for it.
    fn feed(&self, block: usize, position: u64) {
        let (input, send, events, instance) = (
            self.job.input.clone(),
            self.members[block].link.sender(),
            self.board.events.clone(),
            self.roster.instance(block),
        );
        std::thread::spawn(move || match input.read_at(position) {
            Ok(bytes) => send(Order::Input(bytes)),
            Err(cause) => {
                let fault = Fault {
                    kind: FaultKind::Fatal,
                    message: format!("cannot record standard input: {cause}"),
                };
                let _ = events.send(Event { block, instance, news: News::Report(Report::Failed(fault)) });
            }
        });
    }

    /// The first ending signal goes to the ranks, and a second ends the job at once.
    fn handle_signal(&mut self, signal: Signal) -> Flow {
        if Some(signal) == self.job.settings.stop_signal {
            self.job.told_to_stop = true;
            return self.begin_stopping();
        }
        if signals::ENDING.contains(&signal) {
            if let Some((first, _)) = self.interrupt {
                let why =
                    format_args!("the job was ended by signal {}, and at once by a second", first.as_raw());
                return stop(signalled(first.as_raw()), why);
            }
            self.interrupt = Some((signal, Instant::now() + GRACE));
        }
        self.tell_all(&Order::Signal(signal.as_raw()));
        if self.running.contains(&true) { Continue(()) } else { self.interrupted() }
    }

    fn interrupted(&self) -> Flow {
        self.interrupt.map_or(Continue(()), |(signal, _)| Break(interruption(signal)))
    }

    fn tell_all(&self, order: &Order) {
        self.members.iter().for_each(|member| member.link.send(order.clone()));
    }

    fn tell(&self, rank: Rank, order: Order) {
        self.members[self.job.settings.cluster.blocks.block_of(rank)].link.send(order);
    }
}

fn stop(code: u8, why: impl ToString) -> Flow {
    Break(Ending::Exit(code, Some(why.to_string())))
}

fn interruption(signal: Signal) -> Ending {
    let failure = Failure::interrupted(signal.as_raw());
    Ending::Exit(failure.exit_code(), Some(failure.to_string()))
}
