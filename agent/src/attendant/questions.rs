//! Answering the journals of the rank's processes, and deciding whether the rank can be replayed alone.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use dalsegno_os::clock::{file_time, wall_time};
use dalsegno_os::family;
use dalsegno_recovery::Notices;
use dalsegno_recovery::enrolment::{Enrolment, Failure, Gaps, Origin, Question, Role};
use rustix::process::{Pid, Signal};

use super::Attendant;
use super::connection::Connection;
use crate::journals::{self, EarlySearch, Journals};
use crate::{AgentError, Launch, Point, RankReport, Result};

/// What the agent knows of one rank's journal.
#[derive(Default)]
pub(super) struct Recording {
    pub journals: Journals,
    gaps: Gaps,
    has_launched: bool,
    /// From a restart until the journal is used up.
    is_replaying: bool,
    /// Whether a wrapper may have changed files.
    has_helpers: bool,
    /// The process waits to be killed.
    failed: Option<Connection>,
}

impl Attendant<'_> {
    /// An incarnation is about to start.
    pub(super) fn prepare_journal(&mut self, launch: &Launch) -> Result<()> {
        let (Some(points), Some(keeper)) = (&self.points, self.node.keeper(self.rank)) else { return Ok(()) };
        let recording = &mut self.recording;
        if !std::mem::replace(&mut recording.has_launched, true) {
            let summary = points
                .newest_checkpoint()
                .map(|number| points.catalog.checkpoint(number))
                .transpose()?
                .map(|record| record.summary);
            let search = keeper.ask(move |logs, _| {
                let mut search = EarlySearch::default();
                logs.keeper.read_history(summary.as_ref(), |events| search.take(events))?;
                Ok(search)
            })()?;
            recording.journals = Journals::import(search)?;
            recording.has_helpers = recording.journals.has_joined;
            recording.gaps = launch.gaps.moved(!recording.journals.is_empty());
        }
        recording.is_replaying = recording.journals.has_joined || !recording.journals.is_empty();
        recording.failed = None;
        Ok(())
    }

    /// The rank's command is about to start.
    pub(super) fn begin_command(&mut self) -> Result<()> {
        self.check_repeatable(self.points.as_ref().and_then(|points| points.newest()), true)?;
        self.recording.journals.begin();
        let began = wall_time();
        // What the command makes must be dated later than what is there.
        while self.recording.is_replaying && self.recording.has_helpers && file_time() < began {
            std::thread::sleep(Duration::from_micros(500));
        }
        self.notices()
            .into_iter()
            .for_each(|notices| notices.begin(self.recording.is_replaying.then_some(began)));
        Ok(())
    }

    pub(super) fn check_repeatable(&self, from: Option<Point>, starts_command: bool) -> Result<()> {
        let (checkpoint, snapshot) = match from {
            Some(Point::Checkpoint(number)) => (Some(number), None),
            Some(Point::Snapshot(number)) => (None, Some(number)),
            None => (None, None),
        };
        let cause = self.recording.gaps.obstacle(checkpoint, snapshot, starts_command);
        cause.map_or(Ok(()), |cause| Err(AgentError::Unrepeatable { rank: self.rank, cause }))
    }

    pub(super) fn note_death(&self) {
        // The time stays that of the last incarnation which may have changed anything.
        self.notices()
            .into_iter()
            .for_each(|notices| notices.set_dead((!self.recording.is_replaying).then(wall_time)));
    }

    /// A signal for the program waits until the replay has brought its handler back. Returns whether this one does.
    pub(super) fn holds_back(&self, signal: Signal) -> bool {
        let waits = matches!(signal, Signal::USR1 | Signal::USR2)
            && (self.recording.is_replaying || self.running.is_none());
        let notices = self.notices().filter(|_| waits && self.recording.journals.has_joined);
        notices
            .inspect(|notices| _ = notices.owed_signals().fetch_or(1 << (signal.as_raw() - 1), SeqCst))
            .is_some()
    }

    /// The rank is about to do what its journal cannot hold. If that `lasts`, the checkpoint that it is taking
    /// does not lie beyond it.
    pub(super) fn note_unrepeatable(&mut self, cause: String, lasts: bool) {
        if let Some(points) = &self.points {
            self.recording.gaps.add(
                cause,
                points.next_number() + u64::from(lasts),
                points.snapshots.next_number(),
            );
            self.report_gaps();
        }
    }

    pub(super) fn note_no_journal(&mut self, why: &str) {
        self.node.warn(format_args!("a rank has no journal, so the whole job goes back if it dies: {why}"));
        self.recording.gaps.add(format!("it has no journal: {why}"), u64::MAX, u64::MAX);
        self.report_gaps();
    }

    pub(super) fn answer(&mut self, mut link: Connection, process: Pid) -> Result<()> {
        let (Some(question), Some(_)) = (journals::hear(&mut link), &self.running) else { return Ok(()) };
        match question {
            Question::Enrol { program, is_joining } => {
                return self.introduce(link, process, Some((program, is_joining)));
            }
            Question::Role => return self.introduce(link, process, None),
            Question::Unrepeatable { cause, lasts } => self.note_unrepeatable(cause, lasts),
            Question::WrapperChanges(path) if self.recording.gaps.wrapper_changed.is_none() => {
                self.recording.gaps.wrapper_changed = Some(path);
                self.report_gaps();
            }
            Question::Appends(path) => self.node.tell(self.rank, RankReport::Appends(path)),
            Question::ReadsPipe { inode } if self.is_input(inode) && self.is_child(process) => {
                self.note_unrepeatable("a child read its standard input".into(), false);
            }
            Question::ChangesEarly => {
                self.recording.gaps.changed_early = true;
                self.report_gaps();
            }
            Question::Live { skipped_children } if self.recording.journals.is_last(process) => {
                self.recording.is_replaying = false;
                self.notices().inspect(Notices::end_rerun);
                self.drain_output();
                self.node.tell(self.rank, RankReport::Live { skipped_children });
            }
            Question::WrapperChanges(_) | Question::ReadsPipe { .. } | Question::Live { .. } => {}
            Question::Failed(failure) => {
                let rank = self.rank;
                self.recording.failed = Some(link);
                self.node.fail(match failure {
                    Failure::Diverged(how) => {
                        AgentError::Diverged(format!("rank {rank} departed from its history: {how}"))
                    }
                    Failure::Unrepeatable(cause) => AgentError::Unrepeatable { rank, cause },
                    Failure::Damaged(what) => AgentError::Journal { rank, what },
                });
            }
        }
        Ok(())
    }

    pub(super) fn notices(&self) -> Option<Notices> {
        self.node.board.board.of(self.node.config.place(self.rank)?)
    }

    fn introduce(&mut self, link: Connection, process: Pid, enrols: Option<(u32, bool)>) -> Result<()> {
        let (node, has_joined) = (self.node, self.notices().is_some_and(|notices| notices.has_joined()));
        let (Some(log), Some(points), Some(running)) = (&node.config.log, &self.points, &self.running) else {
            return Ok(());
        };
        let settings = Enrolment {
            origin: match points.newest() {
                Some(Point::Checkpoint(_)) => Origin::Checkpoint,
                Some(Point::Snapshot(_)) => Origin::Snapshot,
                None => Origin::Beginning,
            },
            readings: running.launch.early_clocks.readings(),
            is_first_incarnation: running.launch.incarnation.0 == 0 && !self.recording.is_replaying,
            is_mirrored: node.config.is_mirrored(),
            ignores_payloads: node.config.ignores_payloads,
            code_may_differ: log.code_may_differ,
            ..Enrolment::default()
        };
        self.recording.has_helpers |= enrols.is_none();
        let is_child = self.is_child(process);
        let enrolled = enrols.filter(|_| !has_joined).map(|(program, is_joining)| {
            self.recording.journals.enrol(process, program, is_joining, settings)
        });
        let (role, descriptors) = enrolled.transpose()?.flatten().unwrap_or_else(|| {
            (if is_child { Role::Child } else { Role::Wrapper { streams: Vec::new() } }, &[])
        });
        node.board.answer(
            link,
            node.config.place(self.rank).unwrap_or_default(),
            &log.unrecorded,
            role,
            descriptors,
        )
    }

    /// Of the rank, once that has joined.
    fn is_child(&self, process: Pid) -> bool {
        let is_running = self.notices().is_some_and(|notices| notices.has_joined())
            && self.running.as_ref().is_some_and(|running| !running.in_epilogue);
        let rank =
            Pid::from_raw(self.node.post(self.rank).gauges.process.load(Relaxed)).filter(|_| is_running);
        std::iter::successors(Some(process), |&process| family::parent(process))
            .any(|ancestor| Some(ancestor) == rank)
    }

    fn is_input(&self, inode: u64) -> bool {
        let input = self.feed.as_ref().and_then(|feed| rustix::fs::fstat(feed.ranks_end().ok()?).ok());
        input.is_some_and(|input| input.st_ino == inode)
    }

    fn report_gaps(&self) {
        self.node.tell(self.rank, RankReport::Gaps(self.recording.gaps.clone()));
    }
}
