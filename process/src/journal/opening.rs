//! Opening the journal as a process starts, on what its rank's earlier processes recorded before the join.

use std::os::fd::OwnedFd;
use std::path::Path;

use dalsegno_os::clock;
use dalsegno_recovery::RestartPoint;
use dalsegno_recovery::enrolment::Enrolment;

use crate::agent::Surroundings;
use crate::children::{self, Children};
use crate::early::{self, EarlyJournal};
use crate::early_clocks::EarlyClocks;
use crate::files::{Files, Paths};
use crate::identity::Identity;
use crate::launch::Launch;
use crate::record::{Detail, Record, Start, to_bytes, to_path};
use crate::signals::{Signals, handlers};
use crate::stack::this_thread;
use crate::tape::{Extras, Result, Tape, unrepeatable};
use crate::undo::Undo;

use super::life::decode;
use super::{Journal, Phase};

/// The early journal, sorted.
struct Past {
    tape: Tape,
    clocks: EarlyClocks,
    /// `None` in the rank's first process.
    start: Option<Start>,
}

impl Past {
    fn load(launch: &Launch, undo: Undo, mut settings: Enrolment, early: OwnedFd) -> std::io::Result<Self> {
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
        let mut tape = Tape::new(launch.agent.clone(), undo, settings, early, launch.planned_death.clone());
        let mut start = None;
        for record in records {
            match record.detail {
                Detail::Start(first) => start = Some(*first),
                Detail::Reading { clock, index, value } => readings.push((clock, index, value)),
                _ => tape.history.push(0, record),
            }
        }
        tape.extras = match (&start, tape.settings.from) {
            (None, _) => Extras::Make,
            (_, RestartPoint::Beginning) => Extras::Diverge,
            _ => Extras::SpareExisting,
        };
        Ok(Self { tape, clocks: EarlyClocks::new(readings), start })
    }
}

impl Journal {
    /// `swap_canary` takes the word that the first process had, and returns this one's.
    pub fn open(
        launch: &Launch,
        surroundings: Surroundings,
        settings: Enrolment,
        [early, locker]: [OwnedFd; 2],
        swap_canary: impl FnOnce(Option<u64>) -> u64,
    ) -> std::io::Result<Self> {
        let undo = Undo::new(launch.agent.clone(), surroundings.clone());
        let Past { tape, clocks, start } = Past::load(launch, undo, settings, early)?;
        let mut paths = Paths::new(surroundings.unrecorded.clone());
        paths.spares_code = tape.settings.code_may_differ;
        let given_folder = paths.folder.clone();
        start.iter().for_each(|start| paths.begin_in(to_path(&start.folder)));
        let began = start.as_ref().map_or_else(clock::file_time, |start| start.at);
        let canary = swap_canary(start.as_ref().map(|start| start.canary));
        let mut journal = Self {
            signals: Signals::new(surroundings.notices.clone()),
            early_clocks: clocks,
            children: Children::default(),
            phase: Phase::Early(this_thread()),
            identity: Identity::new(surroundings.board.clone()),
            files: Files::new(paths, locker, began, surroundings.notices.clone()),
            ipc: Default::default(),
            has_shared_window: false,
            shared_windows: 0,
            has_replayed: start.is_some() || tape.has_more,
            epoch: surroundings.notices.generations().current().epoch(),
            copies: Default::default(),
            tape,
            surroundings,
        };
        let start = start.unwrap_or_else(|| journal.record_start(launch, began, canary));
        let departure = journal.departure(launch, &given_folder, &start);
        journal.take_on(start);
        journal.or_fail(|journal| journal.begin_replay(departure));
        Ok(journal)
    }

    fn record_start(&mut self, launch: &Launch, began: u64, canary: u64) -> Start {
        let start = Start {
            id: self.tape.settings.id,
            at: began,
            process: self.identity.real,
            parent: self.identity.shown_parent,
            canary,
            arguments: launch.arguments,
            folder: to_bytes(&self.files.paths.folder),
            folder_inode: self.files.paths.inode,
            inherited: self.files.survey(),
        };
        self.tape.keep(&Record::unlabelled(Detail::Start(Box::new(start.clone()))));
        start
    }

    /// How this process was started otherwise than the first.
    fn departure(&self, launch: &Launch, folder: &Path, first: &Start) -> Option<&'static str> {
        if folder != to_path(&first.folder) {
            return Some("its wrapper started it in another folder the second time");
        }
        (first.arguments != launch.arguments && self.surroundings.notices.has_dropped_write())
            .then_some("its wrapper, which had written files, gave it other arguments the second time")
    }

    /// Becomes the first process, as far as the program can tell.
    fn take_on(&mut self, first: Start) {
        (self.identity.shown, self.identity.shown_parent) = (first.process, first.parent);
        self.files.paths.inode = first.folder_inode;
        handlers::set_shown_id(self.identity.shown);
        self.files.inherit(&self.tape, first.inherited);
        if self.tape.settings.has_joined {
            self.surroundings.notices.set_process(self.identity.shown, self.identity.real);
        }
    }

    fn begin_replay(&mut self, departure: Option<&str>) -> Result<()> {
        let settings = &self.tape.settings;
        // A checkpoint holds all that the rank needs, and may be resumed elsewhere and with another program.
        let is_same_job =
            !self.tape.is_from_checkpoint && !settings.code_may_differ && !settings.is_read_only;
        let obstacle = self.tape.history.obstacle(Vec::new()).filter(|_| !self.tape.has_more);
        self.tape.history.extract(|record| matches!(record.detail, Detail::Unrepeatable(_)));
        self.files.mappings.check_loaded(&mut self.tape, is_same_job)?;
        let departure = departure.filter(|_| is_same_job).map(String::from);
        obstacle.or(departure).map_or_else(|| self.advance(), unrepeatable)
    }
}
