//! The journal through a process's life: its start, the join, and restart points.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;

use dalsegno_recovery::codec;
use dalsegno_recovery::enrolment::{Enrolment, Failure, Origin, Question};
use serde_bytes::ByteBuf;

use crate::agent::Surroundings;
use crate::children::{self, Children};
use crate::clocks::{self, EarlyClocks};
use crate::early::{self, EarlyJournal};
use crate::files::{Carried, Files, Paths};
use crate::identity::{Identity, own_id};
use crate::interface::{Host, Notice, Records};
use crate::record::{Detail, Record, Start, to_bytes, to_path};
use crate::signals::handlers;
use crate::signals::{Signals, Timers};
use crate::stack::this_thread;
use crate::start::Launch;
use crate::tape::{Extras, Result, Stop, Tape, unrepeatable};

use super::{Journal, Phase, stopped};

impl Journal {
    /// `swap_canary` takes the word that the first process had, and returns this one's.
    pub fn open(
        launch: &Launch,
        surroundings: Surroundings,
        mut settings: Enrolment,
        [early, sender, receiver]: [OwnedFd; 3],
        swap_canary: impl FnOnce(Option<u64>) -> u64,
    ) -> std::io::Result<Self> {
        let (mut early, bytes) = EarlyJournal::open(early)?;
        let records = early::records(&bytes).map(decode).collect::<Result<Vec<_>>>();
        let mut records = records.unwrap_or_else(|stop| launch.agent.fail(stop.into()));
        if let Some(start) = children::start_of_killed(&records).filter(|_| !settings.has_joined) {
            records.truncate(start);
            early.truncate(&bytes, start)?;
        }
        let old_readings = (0..).zip(std::mem::take(&mut settings.readings));
        let mut readings: Vec<_> = old_readings
            .flat_map(|(clock, values)| (0..).zip(values).map(move |(index, value)| (clock, index, value)))
            .collect();
        let (mut tape, mut first) =
            (Tape::new(launch.agent.clone(), settings, early, launch.planned_death.clone()), None);
        for record in records {
            match record {
                Record { detail: Detail::Start(start), .. } => first = Some(*start),
                Record { detail: Detail::Reading { clock, index, value }, .. } => {
                    readings.push((clock, index, value))
                }
                record => tape.history.push(0, record),
            }
        }
        tape.extras = match (&first, tape.settings.origin) {
            (None, _) => Extras::Make,
            (_, Origin::Beginning) => Extras::Diverge,
            _ => Extras::SpareExisting,
        };
        let (mut identity, has_replayed) =
            (Identity::new(surroundings.board.clone()), first.is_some() || tape.has_more);
        let mut paths = Paths::new(surroundings.unrecorded.clone());
        paths.spares_code = tape.settings.code_may_differ;
        let given_folder = paths.folder.clone();
        first.iter().for_each(|first| paths.begin_in(to_path(&first.folder)));
        let began = first.as_ref().map_or_else(clocks::file_time, |first| first.at);
        let mut files = Files::new(paths, [sender, receiver], began, surroundings.notices.clone());
        let canary = swap_canary(first.as_ref().map(|first| first.canary));
        let first = first.unwrap_or_else(|| {
            let (folder, inherited) = (to_bytes(&files.paths.folder), files.survey());
            let start = Start {
                id: tape.settings.id,
                at: began,
                process: identity.real,
                parent: identity.shown_parent,
                canary,
                arguments: launch.arguments,
                folder,
                folder_inode: files.paths.inode,
                inherited,
            };
            tape.keep(&Record::unlabelled(Detail::Start(Box::new(start.clone()))));
            start
        });
        // A checkpoint holds all that the rank needs, and may be resumed elsewhere and with another program.
        let is_same_job = tape.settings.origin != Origin::Checkpoint
            && !tape.settings.code_may_differ
            && !tape.settings.is_read_only;
        let departure = if given_folder != to_path(&first.folder) {
            Some("its wrapper started it in another folder the second time")
        } else {
            (first.arguments != launch.arguments && surroundings.notices.has_dropped_write())
                .then_some("its wrapper, which had written files, gave it other arguments the second time")
        };
        (identity.shown, identity.shown_parent) = (first.process, first.parent);
        files.paths.inode = first.folder_inode;
        handlers::set_shown_id(identity.shown);
        files.inherit(&tape, first.inherited);
        if tape.settings.has_joined {
            surroundings.notices.set_process(identity.shown, identity.real);
        }
        let mut journal = Self {
            signals: Signals::new(surroundings.notices.clone()),
            early_clocks: EarlyClocks::new(readings),
            children: Children::default(),
            phase: Phase::Early(this_thread()),
            tape,
            identity,
            surroundings,
            files,
            has_replayed,
        };
        journal.or_fail(|journal| {
            let obstacle = journal.tape.history.obstacle(Vec::new()).filter(|_| !journal.tape.has_more);
            journal.tape.history.extract(|record| matches!(record.detail, Detail::Unrepeatable(_)));
            journal.files.check_loaded(&mut journal.tape, is_same_job)?;
            let departure = departure.filter(|_| is_same_job).map(String::from);
            obstacle.or(departure).map_or_else(|| journal.advance(), unrepeatable)
        });
        Ok(journal)
    }

    pub fn notify(&mut self, notice: Notice, host: &'static Host) -> ByteBuf {
        let mut reply = Vec::new();
        let outcome = match notice {
            Notice::Joining => {
                self.or_fail(Self::advance);
                self.early_clocks.record_unchanged(&mut self.tape);
                self.phase = Phase::Joining(this_thread());
                Ok(())
            }
            Notice::Joined { records, has_early_journal, is_before_checkpoint } => {
                self.join(host, records, !has_early_journal && !is_before_checkpoint, is_before_checkpoint)
            }
            Notice::Saving => self.save().map(|state| reply = state),
            Notice::Saved => {
                self.tape.pass_restart_point();
                self.files.pass_restart_point();
                Ok(())
            }
            Notice::Dormant => {
                self.files.let_go();
                Ok(())
            }
            Notice::Woken { records } => {
                self.tape.replay_again();
                self.files.died_at = self.surroundings.notices.died_at();
                (self.has_replayed, self.children.has_skipped) = (true, false);
                self.note_new_process();
                self.files.check_mappings().and_then(|()| self.load(records))
            }
            Notice::Restored { protected, checkpoint } => self.restore(&protected, checkpoint),
            Notice::IsReadOnly => {
                reply.extend(self.tape.settings.is_read_only.then_some(1));
                Ok(())
            }
        };
        outcome.unwrap_or_else(|stop| stopped(&self.tape, stop));
        host.attention.store(true, SeqCst);
        reply.into()
    }

    fn join(
        &mut self,
        host: &'static Host,
        records: Records,
        hands_over: bool,
        is_before_checkpoint: bool,
    ) -> Result<()> {
        let missed = self.tape.history.take_all();
        self.check_missed(missed)?;
        self.phase = if is_before_checkpoint { Phase::BeforeCheckpoint } else { Phase::Joined };
        if !is_before_checkpoint && !self.tape.settings.is_read_only {
            self.tape.extras = Extras::Diverge;
        }
        self.tape.settings.origin = if is_before_checkpoint { Origin::Checkpoint } else { Origin::Beginning };
        self.tape.join(host, hands_over);
        clocks::set_host(Some(host));
        if self.note_new_process() && self.tape.is_live() {
            self.signals.timers.arm(Some(clocks::wall_time()));
        }
        self.load(records)
    }

    /// Returns whether this is a copy of the process that was here before.
    fn note_new_process(&mut self) -> bool {
        let is_new = std::mem::replace(&mut self.identity.real, own_id()) != self.identity.real;
        if is_new {
            handlers::forget_all();
            self.signals.timers.lose();
        }
        self.surroundings.notices.set_process(self.identity.shown, self.identity.real);
        is_new
    }

    fn load(&mut self, records: Records) -> Result<()> {
        for (calls, record) in records {
            self.tape.history.push(calls, decode(&record)?);
        }
        let is_checked =
            self.phase == Phase::Joined && !self.tape.is_live() && !self.tape.settings.is_read_only;
        let is_same_code = is_checked && !self.tape.settings.code_may_differ;
        self.files.check_loaded(&mut self.tape, is_same_code)?;
        self.tape
            .history
            .obstacle(self.children.replayed())
            .filter(|_| is_checked)
            .map_or(Ok(()), unrepeatable)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        let mapped = self.files.note_mappings();
        let lasting =
            self.children.obstacle(&mut self.files, self.tape.is_live()).map(String::from).or_else(|| {
                let path = mapped?;
                Some(format!("it has a writable shared mapping of {}", path.display()))
            });
        lasting
            .into_iter()
            .for_each(|cause| self.tape.agent.tell(&Question::Unrepeatable { cause, lasts: true }));
        let state = (self.files.carry(&self.tape)?, self.signals.timers.saved(self.tape.is_live()));
        codec::encode(&state).map_err(damaged)
    }

    fn restore(&mut self, protected: &[ByteBuf], checkpoint: Option<(ByteBuf, Records)>) -> Result<()> {
        let mut carried = None;
        if let Some((state, records)) = checkpoint {
            // A checkpoint from before the journal has no such state.
            let (files, timers): (Vec<Carried>, Timers) =
                if state.is_empty() { Default::default() } else { codec::decode(&state).map_err(damaged)? };
            self.tape.history.take_all();
            self.tape.history.advance(self.tape.host().map_or(0, |host| (host.place)().calls));
            (self.phase, self.tape.extras, carried) = (Phase::Joined, Extras::SpareExisting, Some(files));
            self.children.restore(&mut self.files);
            self.signals.timers.restore(timers);
            self.load(records)?;
        }
        self.files.restore(
            &mut self.tape,
            protected.iter().map(|path| to_path(path).into()).collect(),
            carried,
        )
    }
}

fn decode(record: &[u8]) -> Result<Record> {
    codec::decode(record).map_err(damaged)
}

fn damaged(cause: codec::CodecError) -> Stop {
    Stop::Fail(Failure::Damaged(format!("the journal is damaged: {cause}")))
}
