//! A rank's processes: starting an incarnation or waking it from a snapshot, admitting it, and burying it.

use tracing::debug;

use super::incarnation::{Circumstances, Incarnation, Stage};
use super::interface::{Action, Pid};
use super::outbox::Outbox;
use super::recording::Recording;
use super::refusal::Result;
use super::restart_points::RestartPoints;
use crate::agent::{LogTask, Message};
use crate::control::Control;
use crate::life::{End, Life, RestartPoint};
use crate::output::OutputReport;
use crate::protocol::{Launch, RankReport};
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
    /// Set while there is a wrapper with a stub: whether that has ended. The rank is then the agent's child,
    /// and can die and be woken from a snapshot without the wrapper's knowing.
    wrapper: Option<bool>,
    /// Whether any incarnation has joined from behind a wrapper.
    was_wrapped: bool,
    /// Whether the rank has joined since its command was last started.
    pub has_command_joined: bool,
    /// Its process is being killed.
    dying: Option<Incarnation>,
    /// How many incarnations in a row have lost a suspect, and never joined.
    vanishings: u32,
}

/// What is left to do for a process that has called as the rank.
#[derive(PartialEq, Eq)]
pub(super) enum Admission {
    Nothing,
    Welcome,
}

impl RankState {
    /// Input and output go on from `point`. The rank must not be reading or writing.
    pub fn seek(&mut self, point: RestartPoint, input: u64) {
        self.out.push(Action::DrainOutput);
        self.out.tell_of_output(OutputReport::Seek(point));
        self.out.push(Action::SeekInput(input));
    }

    fn newest_snapshot(&self) -> Option<RestartPoint> {
        self.points.as_ref().map(RestartPoints::newest).filter(|point| point.snapshot().is_some())
    }

    fn clear_snapshots(&mut self) {
        self.points.iter_mut().for_each(|points| points.snapshots.clear(&mut self.out));
    }
}

impl Processes {
    pub fn launch(&mut self, rank: &mut RankState, launch: Launch) -> Result {
        rank.recording.launch(&launch.gaps);
        rank.control.reset();
        rank.replayed_before = rank.control.replayed();
        self.running =
            Some(Incarnation { launch, changes_before: rank.control.changes(), ..Incarnation::default() });
        // A snapshot from behind a wrapper that is gone is woken once a new wrapper has its stub.
        if self.wrapper == Some(false) || !self.was_wrapped {
            self.wake_or_spawn(rank)
        } else {
            self.spawn(rank)
        }
    }

    pub fn wake_or_spawn(&mut self, rank: &mut RankState) -> Result {
        rank.points.iter_mut().for_each(|points| points.snapshots.forget_expected());
        let record = rank.points.as_ref().and_then(|points| points.snapshots.newest().cloned());
        let Some((record, running)) = record.zip(self.running.as_mut()) else { return self.spawn(rank) };
        let (number, point) = (record.summary.number, RestartPoint::Snapshot(record.summary.number));
        debug!(rank = %rank.out.rank, number, "a rank has a snapshot, which is woken");
        rank.recording.check(&rank.out, point, false)?;
        running.from = Some((point, record));
        rank.out.push(Action::Wake(number));
        Ok(())
    }

    pub fn handle_started(&mut self, rank: &mut RankState, process: Pid) {
        let Some(running) = &mut self.running else { return };
        running.process = process;
        if let Some((point, record)) = &running.from {
            // It neither reads nor writes until it has been welcomed.
            rank.seek(*point, record.input);
        }
    }

    pub fn admit_rank(&mut self, rank: &mut RankState, pid: Pid, can_step_aside: bool) -> Result<Admission> {
        let Some(running) = self.running.as_mut().filter(|running| running.stage == Stage::Starting) else {
            return Ok(Admission::Nothing);
        };
        let is_wrapped = pid != running.process;
        self.was_wrapped |= is_wrapped;
        if is_wrapped && can_step_aside && rank.newest_snapshot().is_some() {
            rank.out.push(Action::HoldAsStub);
            (self.wrapper, running.suspects) = (Some(false), Vec::new());
            return self.wake_or_spawn(rank).map(|()| Admission::Nothing);
        }
        let starts_over = running.from.is_none();
        if starts_over {
            // Its own snapshots take their place.
            rank.clear_snapshots();
            rank.recording.has_joined = true;
        }
        (running.stage, running.is_wrapped, running.joiner) = (Stage::Calling, is_wrapped, pid);
        rank.out.push(Action::Join { pid, starts_over });
        if is_wrapped
            && can_step_aside
            && rank.points.as_ref().is_some_and(|points| points.snapshots.are_taken())
        {
            rank.out.push(Action::StepAside);
            return Ok(Admission::Nothing);
        }
        Ok(Admission::Welcome)
    }

    /// The process that was told to step aside has left its link to `successor`, or has had to keep it.
    pub fn admit_stub(&mut self, rank: &mut RankState, pid: Pid, successor: Option<Pid>) -> Admission {
        let Some(running) = self.running.as_mut().filter(|running| running.stage == Stage::Calling) else {
            return Admission::Nothing;
        };
        running.joiner = successor.unwrap_or(pid);
        if let Some(successor) = successor {
            rank.out.push(Action::Adopt(successor));
            (self.wrapper, running.process, running.is_wrapped) = (Some(false), successor, false);
            running.suspects.clear();
        }
        Admission::Welcome
    }

    pub fn handle_ends(&mut self, rank: &mut RankState, process: Option<End>, has_wrapper_ended: bool) {
        self.wrapper = self.wrapper.map(|_| has_wrapper_ended);
        let Some(running) = &mut self.running else { return };
        match (process, self.wrapper) {
            (Some(End::Exited(code)), Some(_)) => {
                (self.wrapper, running.stage) = (None, Stage::Epilogue);
                rank.out.push(Action::BeginEpilogue(code));
                if has_wrapper_ended {
                    self.bury(rank);
                }
            }
            (Some(_), _) | (_, Some(true)) => self.bury(rank),
            (None, _) => {}
        }
    }

    /// The wrapper must not go on without its stub.
    pub fn handle_stub_closed(&mut self, rank: &mut RankState) {
        self.end_wrapper(rank);
        self.bury(rank);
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
        match end {
            End::Killed(signal) => rank.out.push(Action::KeepCoreDump(signal)),
            End::Exited(_) => rank.clear_snapshots(),
        }
        if rank.control.changes() > dead.changes_before {
            rank.out.tell(RankReport::Progressed);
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

    /// The job is ending.
    pub fn end_all(&mut self, rank: &mut RankState) {
        self.bury(rank);
        self.end_wrapper(rank);
        rank.clear_snapshots();
    }

    /// Starts the command from its beginning.
    fn spawn(&mut self, rank: &mut RankState) -> Result {
        let from = rank.points.as_ref().map(RestartPoints::newest).unwrap_or_default();
        debug!(rank = %rank.out.rank, ?from, "a rank's command is started");
        self.end_wrapper(rank);
        self.running.iter_mut().for_each(|running| running.from = None);
        self.has_command_joined = false;
        rank.recording.begin_command(&mut rank.out, from)?;
        rank.seek(RestartPoint::Beginning, 0);
        rank.out.push(Action::Spawn);
        Ok(())
    }

    fn end_wrapper(&mut self, rank: &mut RankState) {
        if self.wrapper.take().is_some() {
            rank.out.push(Action::EndWrapper);
        }
    }
}
