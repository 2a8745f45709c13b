//! From one start of the whole job to the next. Each input goes to the part that it concerns, and what
//! concerns several is decided here: a lost node, a fault, and a signal.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use dalsegno_core::Rank;
use tracing::debug;

use super::agents::Agents;
use super::ending::{Ending, Flow, OWN_FAILURE, Requested, Stop, signalled, stop};
use super::files::PuttingBack;
use super::interface::{Action, Event, Input};
use super::interrupt::Interrupt;
use super::job::Job;
use super::lines::{Candidate, LineMaker};
use super::protection::Protection;
use super::ranks::Ranks;
use super::rollback::Cause;
use super::rounds::Rounds;
use super::termination::Termination;
use super::watchdog::Watchdog;
use crate::protocol::{Fault, FaultKind, Order, RankReport, RankSample, Ready, Report, SAMPLE_PERIOD};
use crate::signal;

/// A program that has not called `restore` after so long is taken to have no checkpoints.
const START_UP: Duration = SAMPLE_PERIOD.saturating_mul(20);

pub(super) struct Epoch {
    pub agents: Agents,
    pub ranks: Ranks,
    files: PuttingBack,
    rounds: Rounds,
    lines: LineMaker,
    watchdog: Watchdog,
    began: Duration,
    interrupt: Option<Interrupt>,
    termination: Option<Termination>,
}

impl Epoch {
    /// Every block must have a node.
    pub fn start(job: &mut Job, now: Duration) -> Self {
        job.epoch += 1;
        job.out.push(Action::BeginEpoch {
            number: job.epoch,
            line: job.lines.kept.last().map(|line| line.number),
        });
        job.has_started = true;
        job.first_lengths.forget_waiting();
        job.forwarded.go_back(job.lines.kept.last().map(|line| &line.generations));
        let files = PuttingBack::new(job);
        Self {
            agents: Agents::start(job, files.target()),
            files,
            ranks: Ranks::new(job),
            rounds: Rounds::new(job, now),
            lines: LineMaker::new(job, now),
            watchdog: Watchdog::new(job),
            began: now,
            interrupt: None,
            termination: None,
        }
    }

    pub fn deadline(&self, job: &Job) -> Option<Duration> {
        let deadlines = [
            self.interrupt.and_then(|interrupt| interrupt.deadline(job)),
            self.termination.as_ref().map(|termination| termination.deadline),
            job.config.drill.time_limit,
            job.first_lengths.deadline(),
            self.agents.deadline(),
            self.rounds.deadline(),
            self.lines.deadline(self.agents.all_ready()),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Returns an ending once the epoch's fate is settled. Some ranks may still be running.
    pub fn handle(&mut self, job: &mut Job, input: Input, now: Duration) -> Option<Ending> {
        let mut flow = self.route(job, input, now);
        if let Some(termination) = &mut self.termination {
            flow = termination.check(&self.ranks, flow, now);
        } else if let Some(termination) = Termination::begin(job, &mut self.ranks, &flow, now) {
            (self.termination, flow) = (Some(termination), Continue(()));
        }
        match (flow, self.interrupt) {
            (Continue(()), None) if self.is_time_to_kill_all(job) => {
                (0..job.config.blocks.count()).for_each(|block| job.out.push(Action::Kill(block)));
                Some(Ending::Stop(Stop::KilledByDrill))
            }
            (Continue(()), Some(_)) if self.ranks.any_running() => None,
            (Continue(()), None) => None,
            (Break(ending @ Ending::Stop(_)), _) | (Break(ending), None) => Some(ending),
            (_, Some(Interrupt { signal, .. })) => Some(Ending::Stop(Stop::Interrupted(signal))),
        }
    }

    fn route(&mut self, job: &mut Job, input: Input, now: Duration) -> Flow {
        match input {
            Input::Report(agent, _) | Input::Marked(agent, ..) | Input::Gone { agent, .. }
                if !self.agents.is_current(agent) => {}
            Input::Report(agent, report) => self.handle_report(job, agent.block, report, now)?,
            Input::Marked(_, rank, marked) => self.lines.handle_marked(rank, marked),
            Input::Gone { agent, why, had_started } => {
                self.handle_gone(job, agent.block, why, had_started, now)?
            }
            Input::Signal(signal) => self.handle_signal(job, signal, now)?,
            Input::Timeout => self.handle_timeout(job, now)?,
            Input::LineStored(failure) => {
                self.rounds.handle_line(self.lines.sealing_time(now));
                self.lines.handle_stored(job, failure)?
            }
            Input::StreamFailed(why) => stop(why)?,
            Input::OutputFlushed(_) | Input::CannotStart(_) => {}
        }
        Continue(())
    }

    fn handle_report(&mut self, job: &mut Job, block: usize, report: Report, now: Duration) -> Flow {
        match report {
            Report::Ready(ready) => self.handle_ready(job, block, ready, now),
            Report::PutBack(count) => {
                self.files.handle_done(job, count);
                self.launch_when_protected(job);
            }
            Report::Protected(generation) => {
                self.agents.handle_protected(job, block, generation);
                self.launch_when_protected(job);
            }
            Report::Unreachable(accused) => self.agents.accuse(job, block, accused, now),
            Report::Rank(rank, report) => self.handle_rank(job, rank, report, now)?,
            Report::Logged { receiver, incarnation, left } => {
                self.ranks.handle_logged(job, block, (receiver, incarnation), left)
            }
            Report::Collected { lost, carries } => {
                self.agents.handle_collected(lost, block, carries);
                self.start_moved(job)?
            }
            Report::Samples(samples) => self.handle_samples(job, block, samples, now)?,
            Report::DueCalls(calls) => self.rounds.handle_due_calls(job, &self.agents, block, calls, now),
            Report::Pressure { urgent } => self.watchdog.handle_pressure(job, &mut self.rounds, urgent),
            Report::Line(number, rank, report) => {
                self.lines.handle_report(job, (number, rank), report, &self.ranks, now)
            }
            Report::LineFailed(number, why) => self.lines.handle_failure(job, number, &why, now),
            Report::InputWanted(position) => job.out.push(Action::FeedInput(block, position)),
            Report::Warning(words) => job.out.warn(words),
            Report::Failed(fault) => self.handle_fault(job, block, fault)?,
            Report::Suspended
            | Report::DiskBytes(_)
            | Report::Trace(_)
            | Report::Farewell(..)
            | Report::Finished(_) => {}
        }
        Continue(())
    }

    fn handle_rank(&mut self, job: &mut Job, rank: Rank, report: RankReport, now: Duration) -> Flow {
        match report {
            RankReport::Attached(from) => {
                self.ranks.note_restart_point(rank, from);
                self.ranks.handle_attached(job, rank, from)?;
            }
            RankReport::Finalizing => self.ranks.handle_finalizing(job, rank)?,
            RankReport::Aborted(code) => self.ranks.handle_abort(job, rank, code)?,
            RankReport::Ended(life) => {
                self.watchdog.forget(rank);
                self.termination.iter_mut().for_each(|termination| termination.note_end(life.end));
                self.ranks.handle_end(job, rank, life)?;
            }
            RankReport::Started(files) => {
                job.first_lengths.handle_start(rank, files, now);
                self.rounds.handle_start();
                if job.first_lengths.all_use_checkpoints() {
                    self.tell_protection(job);
                }
            }
            RankReport::Progressed => self.ranks.note_progress(rank),
            RankReport::SignalIgnored(signal) => job.forwarded.handle_ignored(rank, signal),
            RankReport::SignalRecorded(signal, generation) => {
                job.forwarded.handle_recorded(rank, signal, generation)
            }
            RankReport::Gaps(gaps) => self.ranks.note_gaps(rank, gaps),
            RankReport::CaughtUp { replayed } => {
                self.rounds.handle_caught_up(job, job.config.blocks.block_of(rank), now);
                job.out.note(Event::CaughtUp { rank, replayed });
            }
            RankReport::Saved { point, cost, generation, begins_line, meeting } => {
                job.out.note(Event::Saved(rank, point, cost));
                self.rounds.handle_saved(cost);
                self.ranks.note_restart_point(rank, point);
                let candidate = generation.map(|generation| Candidate { generation, meeting, at: now });
                self.lines.handle_saved(job, (rank, point), (candidate, begins_line), now);
            }
            RankReport::NoSnapshot => self.lines.handle_refusal(rank)?,
            RankReport::PayloadDiffered(what) => {
                job.out.note(Event::Diverged);
                job.out.say(format_args!("{what}\n  The job is going on, as --on-divergence is ignore."));
            }
            RankReport::Output(_) => {}
        }
        Continue(())
    }

    fn handle_ready(
        &mut self,
        job: &mut Job,
        block: usize,
        Ready { address, logged, checkpoints, has_own_undo_log, rdma }: Ready,
        now: Duration,
    ) {
        let arrivals = job.config.blocks.ranks(block).zip(checkpoints);
        arrivals.for_each(|(rank, checkpoint)| self.lines.handle_arrival(rank, checkpoint));
        self.agents.handle_ready(job, address, logged, has_own_undo_log, rdma);
        if self.agents.all_ready() {
            self.files.begin(job);
        }
        if self.agents.has_launched() {
            self.rounds.handle_move(job, block, now);
            self.ranks.restart_block(job, block);
        }
        self.launch_when_protected(job);
    }

    fn launch_when_protected(&mut self, job: &mut Job) {
        if let Some(logged) = self.files.target().is_none().then(|| self.agents.take_launch()).flatten() {
            self.ranks.launch_all(job, logged);
        }
    }

    fn handle_gone(
        &mut self,
        job: &mut Job,
        block: usize,
        why: String,
        had_started: bool,
        now: Duration,
    ) -> Flow {
        debug!(node = job.host(block), block, why, "an agent is gone");
        let has_launched = self.agents.has_launched();
        self.agents.note_gone(block);
        if let Some(Interrupt { signal, .. }) = self.interrupt {
            return stop(Stop::Interrupted(signal));
        }
        if self.termination.is_some() {
            return stop(Stop::Failed(why));
        }
        // A host that cannot be used at all is more likely a mistake than a failure.
        let is_unusable = !had_started && !has_launched && !job.has_gone_back() && !job.placement.has_spare();
        if is_unusable || (has_launched && !job.config.is_logged) {
            return stop(Stop::Failed(why));
        }
        if job.config.nodes.is_none() {
            return Break(Ending::GoBack(Cause::NoRestartPoint, why, OWN_FAILURE));
        }
        let is_second_loss = !job.placement.is_lost(block) && self.agents.is_collecting(job);
        self.agents.give_up_node(job, block);
        if !has_launched {
            return Break(Ending::NotStarted(why));
        }
        if !self.agents.has_replica(block) {
            return lose_replica(job, format!("{why}, and no other node had a copy of its ranks"));
        }
        // Each may have had the only copy of the other's last determinants, or receipts.
        if is_second_loss || self.ranks.await_receipts(job, block) {
            return lose_replica(job, format!("{why}, at the same time as another node"));
        }
        if job.placement.settle(block).is_none() {
            return stop(Stop::NoNodeLeft(Some(why)));
        }
        let range = job.config.blocks.range(block);
        job.out.say(format!("{why}; ranks {} to {} move to {}", range.start, range.end - 1, job.host(block)));
        self.lines.abandon(job, now);
        for rank in range.map(Rank) {
            self.watchdog.forget(rank);
            if self.agents.is_ready(block) {
                job.out.note(Event::LostWithNode(rank));
            }
        }
        self.ranks.abandon_block(job, block);
        self.agents.replace(job, block, self.ranks.incarnations(), self.rounds.is_pressed());
        self.start_moved(job)
    }

    fn start_moved(&mut self, job: &mut Job) -> Flow {
        if self.agents.start_moved(job) {
            return Continue(());
        }
        lose_replica(job, "the copy of a lost node's ranks has been lost too".into())
    }

    fn handle_fault(&mut self, job: &mut Job, block: usize, Fault { kind, message }: Fault) -> Flow {
        debug!(node = job.host(block), ?kind, why = message, "an agent cannot go on as it is");
        let why =
            if job.config.nodes.is_some() { format!("on {}: {message}", job.host(block)) } else { message };
        let (has_launched, killed) = (self.agents.has_launched(), signalled(signal::KILL));
        let (cause, code) = match kind {
            FaultKind::Divergence => return self.diverge(job, why),
            FaultKind::Unrepeatable => (self.ranks.cause_of_divergence(), OWN_FAILURE),
            FaultKind::Damage if has_launched => (Cause::Damage, OWN_FAILURE),
            FaultKind::Tangled if !job.lines.kept.is_empty() => return Break(Ending::LineTangled(why)),
            FaultKind::Damage if !job.lines.kept.is_empty() => {
                return Break(Ending::LineUnusable(why));
            }
            FaultKind::Unprotected => (Cause::Damage, killed),
            FaultKind::NoSnapshot => (Cause::NoRestartPoint, killed),
            FaultKind::NoReplica => return lose_replica(job, why),
            FaultKind::Damage | FaultKind::Tangled | FaultKind::Fatal => return stop(Stop::Failed(why)),
        };
        Break(Ending::GoBack(cause, why, code))
    }

    pub fn tell_protection(&self, job: &mut Job) {
        let protection = Protection::of(job, &self.ranks, &self.agents, &self.lines, &self.watchdog);
        if job.has_joined && job.protection.as_ref() != Some(&protection) {
            job.protection = Some(protection.clone());
            job.out.note(Event::Protection(protection));
        }
    }

    fn diverge(&self, job: &mut Job, why: String) -> Flow {
        job.out.note(Event::Diverged);
        if job.config.stops_on_divergence {
            return stop(Stop::Diverged(why));
        }
        Break(Ending::GoBack(self.ranks.cause_of_divergence(), why, OWN_FAILURE))
    }

    fn handle_samples(
        &mut self,
        job: &mut Job,
        block: usize,
        mut samples: Vec<RankSample>,
        now: Duration,
    ) -> Flow {
        samples.retain(|sample| self.ranks.is_running(sample.rank));
        self.rounds.handle_memory(block, samples.iter().map(|sample| sample.memory).sum());
        let mut observed = Vec::new();
        for sample in samples {
            self.ranks.note_counts(sample.rank, sample.sample.counts);
            observed.push(self.watchdog.observe(job, &self.ranks, sample, self.lines.is_sealing()));
            if sample.sample.log_full {
                self.watchdog.handle_pressure(job, &mut self.rounds, true);
            }
        }
        job.out.note(Event::Sampled { block, ranks: observed });
        if let Some(interrupt) = &mut self.interrupt {
            return interrupt.check(job, now);
        }
        // Once a period is enough, and no rank is judged while a node is being replaced or the job is ending.
        if block > 0 || !self.agents.all_ready() || self.termination.is_some() {
            return Continue(());
        }
        if now - self.began > START_UP || job.protection.is_some() {
            self.tell_protection(job);
        }
        match self.watchdog.check(job)? {
            // Without gaps, a replay that waits in vain finds that out itself.
            true if self.ranks.logs_have_gaps => self.diverge(
                job,
                "after the loss of a node, every rank waits for a message that none sends again".into(),
            )?,
            true => job.out.warn(
                "every rank has been waiting in a call for 10 s, so the program is probably deadlocked",
            ),
            false => {}
        }
        Continue(())
    }

    fn handle_timeout(&mut self, job: &mut Job, now: Duration) -> Flow {
        if let Some(interrupt) = &mut self.interrupt {
            interrupt.check(job, now)?;
        }
        if job.config.drill.time_limit.is_some_and(|limit| now >= limit) {
            return stop(Stop::TimedOut);
        }
        self.agents.judge_accusations(job, now);
        let (unstored, released) = job.first_lengths.release();
        unstored.into_iter().for_each(|entries| job.out.push(Action::StoreFirstLengths(entries)));
        released.into_iter().for_each(|rank| job.out.send_for(rank, Order::LengthsStored(rank)));
        self.rounds.poll(job, &self.agents, now);
        self.lines.poll(job, self.agents.all_ready(), now)
    }

    /// The first ending signal goes to the ranks, and a second ends the job at once.
    fn handle_signal(&mut self, job: &mut Job, signal: i32, now: Duration) -> Flow {
        if Some(signal) == job.config.stop_signal {
            if !self.lines.can_stop_at_a_line(job) {
                return stop(Stop::Requested(Requested::WithoutCheckpoints));
            }
            if self.lines.begin_stopping(job, now) {
                job.out.say("stopping at the next recovery line");
                self.rounds.demand();
            }
            return Continue(());
        }
        if signal::ENDING.contains(&signal) {
            if let Some(first) = self.interrupt {
                return first.handle_another(signal, now);
            }
            (self.interrupt, self.ranks.are_ending) = (Some(Interrupt::new(signal, now)), true);
        }
        debug!(signal, "a signal is passed on to the ranks");
        job.out.send_all(&Order::Signal(signal));
        Continue(())
    }

    fn is_time_to_kill_all(&self, job: &Job) -> bool {
        let drill = &job.config.drill;
        drill.kill_after_lines.is_some_and(|lines| {
            let is_due = job.lines.sealed >= lines && drill.kills.iter().all(VecDeque::is_empty);
            // A short job would else be over before it has a line to be resumed from.
            is_due || (self.ranks.all_finalizing() && !self.lines.awaits_first_line())
        })
    }
}

fn lose_replica(job: &mut Job, why: String) -> Flow {
    // They lack the lost node's share. Only lines of checkpoints are worth stopping for, as the node may come back.
    if !job.config.has_shared_dir && !job.is_resumed {
        job.lines.kept.retain(|line| !line.has_snapshots());
    }
    if !job.lines.kept.is_empty() && !job.config.has_shared_dir {
        return stop(Stop::LinesOnLostNode(why));
    }
    Break(Ending::GoBack(Cause::NoRestartPoint, why, OWN_FAILURE))
}
