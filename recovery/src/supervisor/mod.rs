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
mod snapshots;

use dalsegno_core::Rank;
use fetches::Fetches;
use incarnation::Stage;
pub use interface::{Action, Arrived, Input, LogSettings, Measures, Pid, Questioner, Settings};
use job_view::JobView;
use outbox::Outbox;
use processes::{Admission, Processes, RankState};
use recording::Recording;
use refusal::Result;
use restart_points::RestartPoints;
use tracing::{debug, trace};

use crate::agent::Command;
use crate::control::Control;
use crate::life::RestartPoint;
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
            Input::Measured(request, measures) => {
                let running = processes.running.as_ref();
                running
                    .map_or(Ok(()), |running| requests::serve_measured(rank, running, request, measures))?
            }
            Input::Question(question, from) => log
                .iter()
                .zip([question])
                .for_each(|(&log, question)| questions::answer(rank, processes, log, question, from)),
            Input::Started(process) => processes.handle_started(rank, process),
            Input::RankCalls { pid, can_step_aside } => {
                if processes.admit_rank(rank, pid, can_step_aside)? == Admission::Welcome {
                    self.choose_restart_point()?;
                }
            }
            Input::StubCalls { pid, rank: successor } => {
                if processes.admit_stub(rank, pid, successor) == Admission::Welcome {
                    self.choose_restart_point()?;
                }
            }
            Input::Checked(damage) => self.handle_checked(damage)?,
            Input::Ends { process, has_wrapper_ended } => {
                processes.handle_ends(rank, process, has_wrapper_ended)
            }
            Input::LinkClosed => processes.handle_link_closed(rank),
            Input::StubClosed => processes.handle_stub_closed(rank),
            Input::StubSignalled(signal) => rank.out.push(Action::Signal { signal, wrapper_too: false }),
            Input::Dead { end, has_vanished } => {
                fetches.set_asker(None);
                processes.handle_dead(rank, end, has_vanished);
            }
            Input::SnapshotCalls(_)
            | Input::Dormant { .. }
            | Input::SnapshotUnfit(_)
            | Input::NotWoken(_) => self.handle_snapshot(input)?,
        }
        Ok(())
    }

    fn obey(&mut self, command: Command) -> Result {
        let Self { rank, processes, fetches, view, .. } = self;
        let RankState { out, points, control, recording, .. } = rank;
        match (command, points) {
            (Command::Launch(launch), _) => {
                launch.logged_from.iter().for_each(|&(sender, count)| view.note_logged(sender, count));
                fetches.set_asker(Some((out.rank, launch.incarnation)));
                processes.launch(rank, *launch)?;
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
            (Command::Signal(signal), _) if recording.holds_back(signal, processes.running.is_some()) => {
                out.push(Action::OweSignal(signal))
            }
            (Command::Signal(signal), _) => out.push(Action::Signal { signal, wrapper_too: true }),
            (Command::LengthsStored, _) => {
                if processes
                    .running
                    .as_mut()
                    .is_some_and(|running| std::mem::take(&mut running.awaits_lengths))
                {
                    self.post(Letter::Done);
                }
            }
            (Command::Kill, _) => processes.bury(rank),
            (Command::Stop, _) => processes.end_all(rank),
            (Command::SnapshotDue { pressed }, Some(points)) if points.snapshots.are_taken() => {
                points.rely_on_snapshots(out, pressed);
                control.set_snapshot_due(true);
            }
            (Command::Pin(line), Some(points)) => points.pin(out, line),
            (Command::Unpin, Some(points)) => points.unpin(out),
            (Command::Buddy(generation), Some(points)) => points.change_buddy(out, generation),
            (Command::Noted(number), Some(points)) => points.offer(out, number),
            (Command::Replicated(generation, base), Some(points)) => {
                points.note_replicated(out, generation, base)
            }
            (Command::SnapshotDue { .. }, _) | (_, None) => {}
        }
        Ok(())
    }

    fn handle_snapshot(&mut self, input: Input) -> Result {
        let RankState { out, points: Some(points), .. } = &mut self.rank else { return Ok(()) };
        match input {
            // One that is not expected ends when it is hung up on.
            Input::SnapshotCalls(number) if points.snapshots.is_expected(number) => {
                out.push(Action::AwaitSnapshot(number))
            }
            Input::Dormant { pause, lost } => {
                points.snapshots.add(out, pause, &lost);
                points.rely_on_snapshots(out, false);
            }
            Input::SnapshotUnfit(why) => snapshots::refuse(out, &why),
            Input::NotWoken(why) => {
                points.snapshots.discard_newest(out, &why);
                self.processes.wake_or_spawn(&mut self.rank)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// An incarnation that was not woken from a snapshot goes on from the newest checkpoint that is whole.
    fn choose_restart_point(&mut self) -> Result {
        let RankState { out, points, .. } = &mut self.rank;
        let is_open = self.processes.running.as_ref().is_some_and(|running| running.from.is_none());
        let newest = points.as_ref().filter(|_| is_open).map(|points| points.newest_checkpoint(out.rank));
        match newest.transpose()?.flatten() {
            Some(record) => out.push(Action::CheckCheckpoint(record.summary.number, record.summary.digest)),
            None => self.welcome()?,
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
        let record = points.newest_checkpoint(out.rank)?.cloned();
        running.from = record.map(|record| (RestartPoint::Checkpoint(record.summary.number), record));
        self.welcome()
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
            checkpoint: running.from.as_ref().map(|(_, record)| record.summary.clone()),
            next_checkpoint: points.next_number(),
            reached: launch.reached,
            logs_have_gaps: launch.logs_have_gaps,
            first_lengths: launch.first_lengths.clone(),
            ..Past::default()
        });
        control.set_restarts_seen(self.view.restarts_seen());
        let (past, incarnations) = (Box::new(past.unwrap_or_default()), self.view.incarnations().to_vec());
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
