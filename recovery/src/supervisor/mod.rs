//! A rank's supervisor: every decision about its incarnations, one after another, and its restart points.
//!
//! It decides nothing about restarts. It reports each end, and launches what the coordinator orders.

mod buddy_copy;
mod fetches;
mod incarnation;
mod interface;
mod job_view;
mod outbox;
mod processes;
mod questions;
mod recording;
mod refusal;
mod requests;
mod restart_points;
mod retention;

use dalsegno_core::Rank;
use fetches::Fetches;
use incarnation::Stage;
pub use interface::{Action, Arrived, Input, LogSettings, Pid, Questioner, Settings};
use job_view::JobView;
use outbox::Outbox;
use processes::{Processes, RankState};
use recording::Recording;
use refusal::Result;
use restart_points::RestartPoints;
use tracing::{debug, trace};

use crate::agent::Command;
use crate::control::Control;
use crate::link::{Letter, Past};
use crate::output::OutputReport;
use crate::protocol::RankReport;
use crate::undo::Generations;

pub struct Supervisor {
    rank: RankState,
    processes: Processes,
    fetches: Fetches,
    view: JobView,
    log: Option<LogSettings>,
}

impl Supervisor {
    /// Also returns the first actions.
    pub fn start(
        Settings { rank, blocks, log }: Settings,
        control: Control,
        generations: Generations,
        arrived: Arrived,
    ) -> (Self, Vec<Action>) {
        let fetches = Fetches::new(blocks.range(blocks.block_of(rank)));
        let mut out = Outbox::new(rank, blocks);
        let points = log.map(|log| RestartPoints::new(&mut out, log, arrived.checkpoint));
        control.set_takes_snapshots(points.as_ref().is_some_and(RestartPoints::takes_snapshots));
        let (recording, actions) =
            (Recording::new(arrived.has_events, arrived.has_early_journal), out.take());
        let rank = RankState { out, control, generations, points, recording, replayed_before: 0 };
        let view = JobView::new(arrived.incarnations, arrived.restarts);
        (Self { rank, processes: Processes::default(), fetches, view, log }, actions)
    }

    pub fn handle(&mut self, input: Input) -> Vec<Action> {
        trace!(rank = %self.rank.out.rank, ?input);
        if let Err(refusal) = self.route(input) {
            debug!(rank = %self.rank.out.rank, %refusal, "a rank cannot go on");
            self.rank.out.push(Action::Fail(refusal.into()));
        }
        self.rank.out.take()
    }

    fn route(&mut self, input: Input) -> Result {
        let Self { rank, processes, fetches, log, .. } = self;
        match input {
            Input::Command(command) => self.obey(command)?,
            Input::Output(stream, bytes) => {
                // No orphans: whoever reads this may act on it.
                rank.out.push(Action::Secure);
                rank.out.tell_of_output(OutputReport::Written(stream, bytes));
            }
            Input::Request(request) => requests::serve(rank, processes.running.as_mut(), fetches, request),
            Input::Measured(request, input) => {
                let running = processes.running.as_ref();
                running.map_or(Ok(()), |running| requests::serve_measured(rank, running, request, input))?
            }
            Input::Question(question, from) => log
                .iter()
                .zip([question])
                .for_each(|(&log, question)| questions::answer(rank, processes, log, question, from)),
            Input::Started(process) => processes.handle_started(process),
            Input::RankCalls { pid, is_restored } => match processes.admit_rank(rank, pid, is_restored)? {
                true if is_restored => self.welcome()?,
                true => self.choose_restart_point()?,
                false => {}
            },
            Input::Checked(damage) => self.handle_checked(damage)?,
            Input::SignalIgnored(signal) => rank.out.tell(RankReport::SignalIgnored(signal)),
            Input::Exited => processes.bury(rank),
            Input::LinkClosed => processes.handle_link_closed(rank),
            Input::Dead { end, has_vanished } => {
                fetches.set_asker(None);
                processes.handle_dead(rank, end, has_vanished);
            }
        }
        Ok(())
    }

    fn obey(&mut self, command: Command) -> Result {
        let Self { rank, processes, fetches, view, .. } = self;
        let is_starting_again = processes.is_starting_again(rank);
        let RankState { out, points, recording, .. } = rank;
        match (command, points) {
            (Command::Launch(launch), _) => {
                launch.left.counts.iter().for_each(|&(sender, count)| view.note_logged(sender, count));
                fetches.set_asker(Some((out.rank, launch.incarnation)));
                processes.launch(rank, *launch);
                self.choose_restart_point()?;
            }
            (Command::Letter(letter), _) => {
                view.remember(&letter);
                self.post(letter);
            }
            (Command::Answer(incarnation, mail), _) => {
                if fetches.accept(incarnation, &mail) {
                    self.post(Letter::Mail(mail));
                }
            }
            (Command::Moved(address), _) => {
                let moved = out.blocks.range(address.id.block);
                let first = Rank(moved.start);
                out.send(fetches.open_with(moved));
                self.post(Letter::Moved { first, addresses: address.ranks });
            }
            (Command::Input(bytes), _) => out.push(Action::RecordInput(bytes)),
            (Command::Signal(signal), _)
                if recording.holds_back(signal, processes.running.is_some(), is_starting_again) =>
            {
                out.push(Action::OweSignal(signal))
            }
            (Command::Signal(signal), _) => {
                processes.running.iter_mut().for_each(|running| running.was_signalled = true);
                out.push(Action::Signal(signal))
            }
            (Command::LengthsStored, _) => {
                if processes
                    .running
                    .as_mut()
                    .is_some_and(|running| std::mem::take(&mut running.awaits_lengths))
                {
                    self.post(Letter::Done);
                }
            }
            (Command::Kill | Command::Stop, _) => processes.bury(rank),
            (Command::RoundBegun { pressed }, Some(points)) => points.begin_round(out, pressed),
            (Command::BeginPledging, Some(points)) => points.begin_pledging(),
            (Command::Lost(block), Some(points)) => points.keep_pledge(out, block)?,
            (Command::Pin(line), Some(points)) => points.pin(out, line),
            (Command::Unpin, Some(points)) => points.unpin(out),
            (Command::Buddy(generation), Some(points)) => points.change_buddy(out, generation),
            (Command::Noted(number), Some(points)) => points.offer(out, number),
            (Command::Replicated(generation, base), Some(points)) => {
                points.note_replicated(out, generation, base)
            }
            (_, None) => {}
        }
        Ok(())
    }

    /// An incarnation goes on from the newest restart point that is whole. A snapshot is checked before the
    /// command starts, as its process becomes that at once, and a checkpoint when the process has called.
    fn choose_restart_point(&mut self) -> Result {
        let (has_called, RankState { out, points, .. }) = (self.has_called(), &mut self.rank);
        let newest = points.as_ref().map(|points| points.newest_record(out.rank)).transpose()?.flatten();
        match newest.map(|record| &record.summary).filter(|summary| summary.is_snapshot() != has_called) {
            Some(summary) => out.push(Action::CheckCheckpoint(summary.number, summary.digest)),
            None => self.go_on()?,
        }
        Ok(())
    }

    fn handle_checked(&mut self, damage: Option<String>) -> Result {
        let (RankState { out, points: Some(points), .. }, Some(running)) =
            (&mut self.rank, &mut self.processes.running)
        else {
            return Ok(());
        };
        if let Some(damage) = damage {
            points.discard_damaged(out, &damage);
            return self.choose_restart_point();
        }
        running.from = points.newest_record(out.rank)?.map(|record| (record.summary.point(), record.clone()));
        self.go_on()
    }

    fn go_on(&mut self) -> Result {
        if self.has_called() { self.welcome() } else { self.processes.spawn(&mut self.rank) }
    }

    fn has_called(&self) -> bool {
        self.processes.running.as_ref().is_some_and(|running| running.stage == Stage::Calling)
    }

    /// Tells the incarnation where its predecessors left off.
    fn welcome(&mut self) -> Result {
        let (RankState { out, points, control, recording, .. }, Some(running)) =
            (&mut self.rank, &mut self.processes.running)
        else {
            return Ok(());
        };
        let (from, launch) = (running.point(), &running.launch);
        debug!(rank = %out.rank, incarnation = launch.incarnation.0, ?from, "a rank joins");
        recording.check(out, from, false)?;
        let past = points.as_ref().map(|points| Past {
            logged_from: self.view.logged_from(),
            receipts: launch.left.receipts.clone(),
            checkpoint: running.from.as_ref().map(|(_, record)| record.summary.clone()),
            next_checkpoint: points.next_number(),
            reached: launch.reached,
            logs_have_gaps: launch.logs_have_gaps,
            first_lengths: launch.first_lengths.clone(),
            ..Past::default()
        });
        control.set_restarts_seen(self.view.restarts_seen());
        let (past, incarnations) = (Box::new(past.unwrap_or_default()), self.view.incarnations().to_vec());
        out.push(Action::DrainOutput);
        out.tell_of_output(OutputReport::Joined { from, is_wrapped: running.is_wrapped });
        out.push(Action::Welcome { pid: running.joiner, past, incarnations, kill: launch.kill });
        out.tell(RankReport::Attached(from));
        (running.stage, self.processes.has_command_joined) = (Stage::Joined, true);
        self.view.first_letter().into_iter().for_each(|letter| self.post(letter));
        Ok(())
    }

    /// Sends a letter to the rank, if it has been welcomed.
    fn post(&mut self, letter: Letter) {
        if self.processes.running.as_ref().is_some_and(|running| running.has_joined()) {
            self.rank.out.push(Action::Letter(letter));
        }
    }
}
