//! A rank's processes: starting an incarnation, admitting it, and burying it.

use tracing::debug;

use super::incarnation::{Circumstances, Incarnation, Stage};
use super::interface::{Action, Pid};
use super::outbox::Outbox;
use super::recording::Recording;
use super::refusal::{Refusal, Result};
use super::restart_points::RestartPoints;
use crate::agent::{LogTask, Message};
use crate::control::Control;
use crate::life::{End, Life, RestartPoint};
use crate::output::OutputReport;
use crate::protocol::{Launch, RankReport, Report};
use crate::undo::Generations;

/// What happens more often in a row is the wrapper's own doing, as with `program --help | head`.
const MOST_VANISHINGS: u32 = 2;

/// What the processes' course depends on, and changes.
pub(super) struct RankState {
    pub out: Outbox,
    pub control: Control,
    pub generations: Generations,
    /// `None` with logging off.
    pub points: Option<RestartPoints>,
    pub recording: Recording,
    /// The rank's count of replayed messages when its latest incarnation started.
    pub replayed_before: u64,
}

#[derive(Default)]
pub(super) struct Processes {
    pub running: Option<Incarnation>,
    /// Whether any incarnation has joined from behind a wrapper.
    was_wrapped: bool,
    /// Whether the rank has joined since its command was last started.
    pub has_command_joined: bool,
    /// Its process is being killed.
    dying: Option<Incarnation>,
    /// How many incarnations in a row have lost a suspect, and never joined.
    vanishings: u32,
}

impl RankState {
    /// Input and output go on from `point`. The rank must not be reading or writing.
    pub fn seek(&mut self, point: RestartPoint, input: u64) {
        self.out.push(Action::DrainOutput);
        self.out.tell_of_output(OutputReport::Seek(point));
        self.out.push(Action::SeekInput(input));
    }
}

impl Processes {
    pub fn launch(&mut self, rank: &mut RankState, launch: Launch) {
        rank.recording.launch(&launch.gaps);
        launch.owed_signals.iter().for_each(|&signal| rank.out.push(Action::OweSignal(signal)));
        rank.control.reset();
        rank.replayed_before = rank.control.replayed();
        self.running =
            Some(Incarnation { launch, changes_before: rank.control.changes(), ..Incarnation::default() });
    }

    /// Whether the job has gone back or is resumed, and the rank has yet to join it.
    pub fn is_starting_again(&self, rank: &RankState) -> bool {
        rank.points.is_some()
            && rank.generations.current().epoch() > 1
            && !self.running.as_ref().is_some_and(Incarnation::has_joined)
    }

    pub fn handle_started(&mut self, process: Pid) {
        self.running.iter_mut().for_each(|running| running.process = process);
    }

    /// Returns whether the caller is to be welcomed.
    pub fn admit_rank(&mut self, rank: &mut RankState, pid: Pid, is_restored: bool) -> Result<bool> {
        let Some(running) = self.running.as_mut().filter(|running| running.stage == Stage::Starting) else {
            return Ok(false);
        };
        if is_restored != running.point().snapshot().is_some() {
            rank.out.push(Action::HoldCaller);
            return Err(Refusal::Unrepeatable(
                rank.out.rank,
                "its new process has no journal to restore it".into(),
            ));
        }
        let is_wrapped = pid != running.process;
        self.was_wrapped |= is_wrapped;
        rank.recording.has_joined = true;
        (running.stage, running.is_wrapped, running.joiner) = (Stage::Calling, is_wrapped, pid);
        rank.out.push(Action::Join { pid, starts_over: !is_restored });
        Ok(true)
    }

    pub fn handle_link_closed(&mut self, rank: &mut RankState) {
        rank.out.push(Action::CloseLink);
        if self.running.as_ref().is_some_and(|running| running.has_died_unseen(rank.control.is_exiting())) {
            self.bury(rank);
        }
    }

    /// Ends the running incarnation.
    pub fn bury(&mut self, rank: &mut RankState) {
        if let Some(running) = self.running.take() {
            rank.out.push(Action::Bury(if running.has_joined() {
                Vec::new()
            } else {
                running.suspects.clone()
            }));
            self.dying = Some(running);
        }
    }

    /// Takes all that the incarnation has left, and reports it.
    pub fn handle_dead(&mut self, rank: &mut RankState, end: End, has_vanished: bool) {
        let Some(dead) = self.dying.take() else { return };
        self.vanishings = if has_vanished && !dead.has_joined() { self.vanishings + 1 } else { 0 };
        let seen = Circumstances {
            is_exiting: rank.control.is_exiting(),
            was_wrapped: self.was_wrapped,
            has_vanished: has_vanished && (self.vanishings <= MOST_VANISHINGS || self.was_wrapped),
        };
        let (shown, end) = (end, dead.true_end(end, seen));
        debug!(rank = %rank.out.rank, ?end, of_its_command = ?shown, stage = ?dead.stage, "an incarnation has ended");
        rank.out.push(Action::NoteDeath { was_live: !rank.recording.is_replaying });
        rank.out.push(if dead.has_joined() { Action::ReadLastWords } else { Action::CloseLink });
        rank.out.push(Action::DrainOutput);
        if let End::Killed(signal) = end {
            rank.out.push(Action::KeepCoreDump(signal));
        }
        if rank.control.changes() > dead.changes_before {
            rank.out.tell(RankReport::Progressed);
        }
        // As a script does that finds the program's output, and takes the work for done.
        if end == End::Exited(0) && !dead.has_joined() && !dead.was_signalled && rank.recording.has_joined {
            let why = "its wrapper has ended without starting the program again".into();
            rank.out.report(Report::Failed(Refusal::Rank(rank.out.rank, why).into()));
        }
        let life = Life { end, reached: rank.control.counts(), drilled: rank.control.is_drilled() };
        if rank.points.is_some() {
            rank.out.push(Action::RecordLife(dead.launch.incarnation, life));
            // Its receivers are told first what they must fetch.
            rank.out.push(Action::Post(Message::LogServer(rank.out.rank, LogTask::RankEnded(life))));
        } else {
            rank.out.tell(RankReport::Ended(life));
        }
    }

    /// Starts the command from its beginning.
    pub fn spawn(&mut self, rank: &mut RankState) -> Result {
        let from = rank.points.as_ref().map(RestartPoints::newest).unwrap_or_default();
        debug!(rank = %rank.out.rank, ?from, "a rank's command is started");
        self.has_command_joined = false;
        rank.recording.begin_command(&mut rank.out, from)?;
        rank.seek(RestartPoint::Beginning, 0);
        rank.out.push(Action::Spawn);
        Ok(())
    }
}
