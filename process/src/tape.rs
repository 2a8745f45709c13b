//! Where records come from and go to, and whether a call is a first one or a repeated one.

use std::os::fd::RawFd;
use std::path::Path;

use dalsegno_recovery::divergence::{Difference, Divergence};
use dalsegno_recovery::enrolment::{Enrolment, Failure, Question};
use dalsegno_recovery::{RecordKind, codec};

use crate::agent::{Agent, Surroundings};
use crate::drill::{Moment, PlannedDeath};
use crate::early::EarlyJournal;
use crate::history::History;
use crate::host::Host;
use crate::record::{Detail, Intent, Label, Record};
use crate::undo::Undo;

/// Why a call cannot be handled as things stand. Nothing has been done for it yet.
pub enum Stop {
    /// The history is used up. The call is handled again once the process has been made real.
    GoLive,
    Fail(Failure),
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Fail(failure) => failure,
            Stop::GoLive => Self::Damaged("the journal has ended twice".into()),
        }
    }
}

pub type Result<T> = std::result::Result<T, Stop>;

pub enum Recall {
    Live,
    Recorded(Record),
    /// A replay makes a call that the history lacks. It is not recorded.
    Extra,
}

/// What becomes of a change that the history lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extras {
    Diverge,
    /// After a checkpoint. What exists is left as it is, since an undisturbed rank would not touch it here.
    SpareExisting,
    /// The start-up has no records, and runs for real.
    Make,
}

enum Sink {
    Early(EarlyJournal),
    Log(&'static Host),
}

pub struct Tape {
    pub history: History,
    pub settings: Enrolment,
    pub extras: Extras,
    /// Whether the rank goes on from a checkpoint, which is settled only at the join.
    pub is_from_checkpoint: bool,
    /// Set while the library has a history beyond this one: steps, or a checkpoint to jump to.
    pub has_more: bool,
    /// Counts the records that have been made or met.
    pub position: u64,
    pub agent: Agent,
    /// Every change that is made for real goes through it.
    pub undo: Undo,
    is_live: bool,
    /// The call in which the last incarnation died.
    in_doubt: Option<(Label, Intent)>,
    /// What the journal has failed to hold since the last restart point.
    unrepeatable: Option<String>,
    has_changed_early: bool,
    sink: Sink,
    encoded: Vec<u8>,
    planned_death: Option<PlannedDeath>,
}

impl Tape {
    pub fn new(
        agent: Agent,
        undo: Undo,
        settings: Enrolment,
        early: EarlyJournal,
        planned_death: Option<PlannedDeath>,
    ) -> Self {
        Self {
            history: History::default(),
            extras: Extras::Diverge,
            is_from_checkpoint: settings.from.checkpoint().is_some(),
            has_more: settings.has_joined,
            position: 0,
            agent,
            undo,
            is_live: false,
            in_doubt: None,
            unrepeatable: None,
            has_changed_early: false,
            sink: Sink::Early(early),
            encoded: Vec::new(),
            planned_death: planned_death.filter(|_| settings.is_first_incarnation),
            settings,
        }
    }

    pub fn is_live(&self) -> bool {
        self.is_live
    }

    pub fn host(&self) -> Option<&'static Host> {
        if let Sink::Log(host) = self.sink { Some(host) } else { None }
    }

    /// The one that the program must not close.
    pub fn descriptor(&self) -> Option<RawFd> {
        if let Sink::Early(early) = &self.sink { Some(early.descriptor()) } else { None }
    }

    /// For a call that changes nothing.
    pub fn recall(&mut self, label: Label) -> Result<Recall> {
        self.recall_or_give_up(label, |record| matches!(record.detail, Detail::Printed))
    }

    pub fn recall_change(&mut self, label: Label) -> Result<Recall> {
        self.recall_or_give_up(label, |record| !record.is_change())
    }

    /// Whether an extra change may be made if it destroys nothing. `what` finishes "it tried to".
    pub fn judge_extra(&self, what: &str, path: &Path) -> Result<Extras> {
        match self.extras {
            Extras::Diverge if !self.settings.is_read_only => {
                diverged(format!("it tried to {what} {}, which it had not done here", path.display()))
            }
            extras => Ok(extras),
        }
    }

    /// Whether to make an extra change.
    pub fn makes_extra(&self, what: &str, path: &Path, destroys: bool) -> Result<bool> {
        Ok((self.judge_extra(what, path)? == Extras::Make || !destroys) && !self.settings.is_read_only)
    }

    pub fn is_used_up(&self) -> bool {
        !self.is_live && self.may_go_live() && self.history.is_empty()
    }

    /// Returns the records that were left.
    pub fn go_live(&mut self) -> Vec<Record> {
        self.is_live = true;
        self.history.take_all()
    }

    /// This process has been restored from a snapshot.
    pub fn replay_again(&mut self, agent: Agent, surroundings: Surroundings, settings: Enrolment) {
        (self.is_live, self.in_doubt, self.planned_death, self.has_more) = (false, None, None, true);
        self.undo.move_in(agent.clone(), surroundings);
        (self.agent, self.settings) = (agent, settings);
    }

    pub fn doubt(&self) -> Option<(Label, Intent)> {
        self.in_doubt
    }

    pub fn set_doubt(&mut self, label: Label, intent: Intent) {
        self.in_doubt = Some((label, intent));
    }

    /// The intent of this very call, if the last incarnation died in it.
    pub fn take_doubt(&mut self, label: Label) -> Option<Intent> {
        self.in_doubt.take_if(|(doubted, _)| *doubted == label).map(|(_, intent)| intent)
    }

    /// Does nothing in a replay.
    pub fn record(&mut self, record: &Record) {
        if self.is_live {
            self.position += 1;
            self.keep(record);
        }
    }

    /// Records a call's result, and returns that.
    pub fn note(&mut self, label: Label, result: i64, detail: Detail) -> i64 {
        self.record(&Record::new(label, result, detail));
        result
    }

    /// The rank is about to change something on the strength of what it has been told so far.
    pub fn secure(&mut self) {
        match self.sink {
            _ if !self.settings.is_mirrored => {}
            Sink::Log(host) => (host.secure)(),
            Sink::Early(_) if !std::mem::replace(&mut self.has_changed_early, true) => {
                self.agent.tell(&Question::ChangesEarly)
            }
            Sink::Early(_) => {}
        }
    }

    /// Comes before a change that must not be made twice. `name` is the call's, for a drill.
    pub fn intend(&mut self, record: &Record, name: &str) {
        self.keep(record);
        self.secure();
        self.pass(Moment::Before, name);
    }

    /// Records the result of such a change of a name. The file cannot tell it, so the loss of the node must not take it.
    pub fn conclude(&mut self, record: &Record) {
        self.position += 1;
        self.keep_as(record, RecordKind::Determinant);
        self.secure();
    }

    pub fn pass(&mut self, moment: Moment, name: &str) {
        self.planned_death.iter_mut().for_each(|death| death.pass(moment, name));
    }

    /// The rank is about to do what the journal cannot hold. Any thread may call this.
    pub fn give_up(&mut self, cause: impl FnOnce() -> String) {
        if self.unrepeatable.is_none() {
            let cause = self.unrepeatable.insert(cause()).clone();
            match &mut self.sink {
                Sink::Log(_) => self.agent.tell(&Question::Unrepeatable { cause, lasts: false }),
                Sink::Early(_) if self.settings.has_joined => {}
                Sink::Early(early) => {
                    let record = codec::encode(&Record::unlabelled(Detail::Unrepeatable(cause)));
                    let _ = early.append(&record.unwrap_or_default());
                }
            }
        }
    }

    pub fn pass_restart_point(&mut self) {
        self.unrepeatable = None;
    }

    /// Records go to the event log from here on. With `hands_over`, the early ones go there first.
    pub fn join(&mut self, host: &'static Host, hands_over: bool) {
        let Sink::Early(early) = std::mem::replace(&mut self.sink, Sink::Log(host)) else { return };
        if let Some(cause) = self.unrepeatable.take() {
            self.give_up(|| cause);
        }
        if hands_over {
            match early.contents() {
                Ok(bytes) => self.keep(&Record::unlabelled(Detail::Early(bytes.into()))),
                Err(cause) => self.give_up(|| format!("its early journal cannot be read: {cause}")),
            }
        }
    }

    fn may_go_live(&self) -> bool {
        !self.has_more && !self.settings.is_read_only
    }

    /// A call without a record is a new one if nothing that matters is left of the history.
    fn recall_or_give_up(&mut self, label: Label, dispensable: impl Fn(&Record) -> bool) -> Result<Recall> {
        if self.is_live {
            return Ok(Recall::Live);
        }
        match self.history.take(label) {
            Some(Record { detail: Detail::Intent(intent), .. }) if self.may_go_live() => {
                self.set_doubt(label, intent);
                Err(Stop::GoLive)
            }
            Some(Record { detail: Detail::Intent(_), .. }) => Ok(Recall::Extra),
            Some(record) => {
                self.position += 1;
                Ok(Recall::Recorded(record))
            }
            None if self.may_go_live()
                && self.history.has_only(|record| {
                    dispensable(record) && !matches!(record.detail, Detail::Intent(_))
                }) =>
            {
                Err(Stop::GoLive)
            }
            None => Ok(Recall::Extra),
        }
    }

    /// As `record`, for one that no call of a replay meets in its turn.
    pub fn keep(&mut self, record: &Record) {
        self.keep_as(record, record.kind());
    }

    fn keep_as(&mut self, record: &Record, kind: RecordKind) {
        self.encoded.clear();
        let is_encoded = codec::encode_into(record, &mut self.encoded).is_ok();
        let trouble = match &mut self.sink {
            Sink::Log(host) if is_encoded && host.append(&self.encoded, kind) => return,
            Sink::Log(_) => "two of its threads used files and MPI at once".into(),
            Sink::Early(early) if early.is_full() => {
                format!("its journal reached {} MiB before it joined the job", EarlyJournal::LIMIT >> 20)
            }
            Sink::Early(early) => match early.append(&self.encoded) {
                Ok(()) => return,
                Err(cause) => format!("its early journal cannot be written: {cause}"),
            },
        };
        self.give_up(|| trouble);
    }
}

pub fn diverged<T>(words: String) -> Result<T> {
    differed(words, None)
}

pub fn differed<T>(words: String, difference: Option<Difference>) -> Result<T> {
    Err(Stop::Fail(Failure::Diverged(Box::new(Divergence { words, difference, stack: crate::backtrace() }))))
}

pub fn unrepeatable<T>(cause: String) -> Result<T> {
    Err(Stop::Fail(Failure::Unrepeatable(cause)))
}
