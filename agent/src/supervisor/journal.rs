//! What the journals of a rank's processes share with its agent: their early journals, and the board.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_os::clock::{file_time, wall_time};
use dalsegno_os::family;
use dalsegno_recovery::Notices;
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::enrolment::{Enrolment, Question, Role};
use dalsegno_recovery::supervisor::{Input, Questioner};
use dalsegno_recovery::undo::Generations;
use rustix::process::Pid;

use crate::connection::Connection;
use crate::error::{AgentError, Result};
use crate::journals::{self, EarlySearch, Journals};
use crate::node::Node;

pub(super) struct Journal<'node> {
    node: &'node Node,
    rank: Rank,
    place: usize,
    journals: Journals,
    notices: Notices,
    /// Whether a process that may call `restore` has started, or any has joined.
    pub may_restore: bool,
    /// When the command was started. Other ranks' wrappers may be ahead in the first, so there it is when the agent was.
    prepared_since: u64,
    has_begun: bool,
}

impl<'node> Journal<'node> {
    /// Takes the early journal out of the events that the rank has come with.
    pub fn import(node: &'node Node, rank: Rank, checkpoint: Option<&Record>) -> Result<Self> {
        let (summary, place) =
            (checkpoint.map(|record| record.summary.clone()), node.config.place(rank).unwrap_or_default());
        let search = node.log(rank).map(|log| {
            log.read(move |logs| {
                let mut search = EarlySearch::default();
                logs.read_history(summary.as_ref(), |events| search.take(events))?;
                Ok(search)
            })
        });
        let journals = Journals::import(search.transpose()?.unwrap_or_default())?;
        Ok(Self {
            node,
            rank,
            place,
            journals,
            may_restore: false,
            prepared_since: file_time(),
            has_begun: false,
            notices: node.board.board.of(place).ok_or(AgentError::ThreadLost)?,
        })
    }

    /// Whether there were events, and an early journal among them.
    pub fn found(&self) -> (bool, bool) {
        (self.journals.has_joined, !self.journals.is_empty())
    }

    pub fn generations(&self) -> Generations {
        self.notices.generations()
    }

    pub fn begin_command(&mut self, is_rerun: bool, had_helpers: bool) {
        self.journals.begin();
        self.may_restore = false;
        let began = wall_time();
        while is_rerun && had_helpers && file_time() < began {
            std::thread::sleep(Duration::from_micros(500));
        }
        if std::mem::replace(&mut self.has_begun, true) {
            self.prepared_since = file_time();
        }
        self.notices.begin(is_rerun.then_some(began));
    }

    pub fn join(&mut self, process: i32) {
        Pid::from_raw(process).into_iter().for_each(|process| self.journals.join(process));
    }

    pub fn set_joined(&self) {
        self.notices.set_joined();
    }

    pub fn end_rerun(&self) {
        self.notices.end_rerun();
    }

    /// The time stays that of the last incarnation which may have changed anything.
    pub fn note_death(&self, was_live: bool) {
        self.notices.set_dead(was_live.then(wall_time));
    }

    pub fn owe_signal(&self, signal: i32) {
        self.notices.owed_signals().fetch_or(1 << (signal - 1), SeqCst);
    }

    /// `input` is the inode of the rank's standard input.
    pub fn hear(&mut self, link: &mut Connection, process: Pid, input: Option<u64>) -> Option<Input> {
        let (question, rank) =
            (journals::hear(link)?, Pid::from_raw(self.node.rank(self.rank).gauges.process.load(Relaxed)));
        let mut ancestors = std::iter::successors(Some(process), |&process| family::parent(process));
        let descends_from_rank = ancestors.any(|ancestor| Some(ancestor) == rank);
        match question {
            Question::JoinsAlone => {
                // A process that gets no answer fails.
                let _ =
                    link.queue(&(descends_from_rank && Some(process) != rank && self.notices.has_joined()));
                link.write_some();
            }
            Question::Enrol { may_restore, .. } => self.may_restore |= may_restore,
            Question::Summons => self.summon(),
            Question::OpenWindow(name, len) => _ = self.node.windows.open(name, len, link),
            Question::CloseWindow(name) => self.node.windows.close(name),
            _ => {}
        }
        let questioner = Questioner {
            pid: process.as_raw_pid(),
            descends_from_rank,
            is_last: self.journals.is_last(process),
            names_input: matches!(question, Question::ReadsPipe { inode, .. } if Some(inode) == input),
        };
        Some(Input::Question(question, questioner))
    }

    fn summon(&self) {
        let meetings = self.node.board.board.meetings();
        for (_, rank) in self.node.ranks.iter().enumerate().filter(|&(place, _)| meetings.is_sharer(place)) {
            rank.control.join_round();
            rank.bell.ring();
        }
    }

    pub fn introduce(
        &mut self,
        link: Connection,
        process: Pid,
        enrols: Option<(u32, bool, Enrolment)>,
        is_child: bool,
    ) -> Result<()> {
        let Some(log) = &self.node.config.log else { return Ok(()) };
        let enrolled = enrols.map(|(program, is_joining, settings)| {
            let readings =
                log.early_clocks.get(self.place).map(|clocks| clocks.readings()).unwrap_or_default();
            let snapshot =
                settings.from.snapshot().map(|number| self.node.config.checkpoint(self.rank, number));
            self.journals.enrol(
                process,
                program,
                is_joining,
                Enrolment { readings, snapshot, prepared_since: self.prepared_since, ..settings },
            )
        });
        let other = || (if is_child { Role::Child } else { Role::Wrapper { streams: Vec::new() } }, &[][..]);
        let (role, descriptors) = enrolled.transpose()?.flatten().unwrap_or_else(other);
        let undo = self
            .node
            .undo
            .as_ref()
            .map(|undo| undo.settings(&self.node.config, log, self.rank))
            .transpose()?;
        self.node.board.answer(link, self.place, (&log.unrecorded, undo), role, descriptors)
    }
}
