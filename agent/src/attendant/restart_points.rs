//! Where one rank can start again, and the trimming which that allows.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::{Rank, SeqSet};
use dalsegno_recovery::EventPosition;
use dalsegno_recovery::checkpoint::{self, Holdings, Record, Restart, Startup, Summary, Trimming};
use dalsegno_recovery::line::LineReport;
use rustix::process::Pid;

use super::connection::Connection;
use super::snapshots::Snapshots;
use crate::catalog::RankCatalog;
use crate::error::During;
use crate::node::Node;
use crate::peers;
use crate::replica::Base;
use crate::{AgentError, LogConfig, Point, RankReport, Report, Result};

pub(super) struct RestartPoints<'node> {
    rank: Rank,
    node: &'node Arc<Node>,
    dir: PathBuf,
    keep_all: bool,
    pub catalog: RankCatalog,
    holdings: Holdings,
    pub snapshots: Snapshots<'node>,
    /// Known once the rank has called `restore`.
    startup: Option<Startup>,
    /// Its messages were trimmed before the rank called `restore`, so no checkpoint can be restored.
    startup_lost: bool,
    /// What has been delivered, once the job has given up its protection.
    census: Option<Summary>,
}

impl<'node> RestartPoints<'node> {
    pub fn new(
        rank: Rank,
        node: &'node Arc<Node>,
        log: &LogConfig,
        catalog: RankCatalog,
        record: Option<Record>,
    ) -> Result<Self> {
        let number = record.as_ref().map(|record| record.summary.number);
        record.iter().try_for_each(|record| catalog.commit_checkpoint(record))?;
        node.post(rank)
            .gauges
            .takes_snapshots
            .store(log.snapshot_limit.is_some() && record.is_none(), Relaxed);
        let mut points = Self {
            rank,
            node,
            dir: log.job_dir.rank(rank),
            keep_all: log.keep_all,
            catalog,
            holdings: Holdings::new(rank, number, node.config.is_mirrored()),
            snapshots: Snapshots::new(rank, node, log.snapshot_limit.unwrap_or(0)),
            startup: record.map(|record| record.summary.startup),
            startup_lost: false,
            census: None,
        };
        match number {
            Some(number) => points.offer(number)?,
            None if points.holdings.cover.wants_bases() => node.replicator.offer(rank, Base::Beginning),
            None => {}
        }
        Ok(points)
    }

    pub fn next_number(&self) -> u64 {
        self.holdings.retention.next_number()
    }

    pub fn newest_checkpoint(&self) -> Option<u64> {
        self.holdings.retention.numbers().last()
    }

    /// Where the rank will go on from, unless that turns out to be damaged.
    pub fn newest(&self) -> Option<Point> {
        self.snapshots.newest().map(Point::Snapshot).or(self.newest_checkpoint().map(Point::Checkpoint))
    }

    /// The rank has called `restore`, so checkpoints take the place of snapshots if they still can.
    pub fn end_startup(&mut self, startup: Startup) {
        if self.startup.replace(startup).is_some() {
            return;
        }
        self.startup_lost = !self.holdings.retention.reaches_the_beginning();
        if self.startup_lost {
            self.node.warn(format_args!(
                "rank {} received so much before it called restore that its start-up has been trimmed, so its checkpoints \
                 cannot be used; raise --log-memory, or set --snapshots off",
                self.rank
            ));
        } else {
            self.node.post(self.rank).gauges.takes_snapshots.store(false, Relaxed);
            self.node.post(self.rank).control.set_snapshot_due(false);
            self.snapshots.clear();
        }
    }

    /// Makes the checkpoint exist.
    pub fn commit(&mut self, record: &Record) -> Result<()> {
        let number = record.summary.number;
        // A rank that is woken from a snapshot counts on from there.
        if number != self.next_number() && !self.startup_lost {
            return Err(AgentError::Rank {
                rank: self.rank,
                reason: "its checkpoints are out of order".into(),
            });
        }
        self.catalog.commit_checkpoint(record)?;
        self.holdings.retention.add();
        if self.startup_lost {
            self.holdings.retention.discard_newest();
        }
        let oldest = self.holdings.oldest();
        self.node.tell(self.rank, RankReport::Mark { point: Point::Checkpoint(number), oldest });
        Ok(())
    }

    pub fn add_snapshot(&mut self, number: u64, tether: Connection, pid: Pid) -> Result<()> {
        self.snapshots.add(number, tether, pid)?;
        self.rely_on_snapshots(false)
    }

    /// `pressed` says that a log is under pressure.
    pub fn rely_on_snapshots(&mut self, pressed: bool) -> Result<()> {
        self.snapshots.pressed |= pressed;
        // Until a log is under pressure the beginning is kept too, which a later `restore` needs.
        if self.snapshots.has_fallback() && self.snapshots.pressed && !self.keep_all {
            self.holdings.retention.discard(Restart::Beginning);
            self.declare_void();
        }
        self.trim()
    }

    /// The job goes on unprotected: nothing that this rank has been delivered is kept for it.
    pub fn give_up(&mut self, consumed: Vec<(Rank, SeqSet)>) -> Result<()> {
        while self.holdings.retention.newest().is_some() {
            self.holdings.retention.discard_newest();
        }
        self.snapshots.clear();
        self.node.post(self.rank).gauges.takes_snapshots.store(false, Relaxed);
        let (startup, events) =
            (self.startup.clone().unwrap_or_default(), EventPosition { event: u64::MAX, misses: 0 });
        self.census = Some(Summary { startup, events, consumed, ..Summary::default() });
        self.declare_void();
        self.trim()
    }

    pub fn pin(&mut self, line: u64) -> Result<()> {
        self.holdings.pinned = true;
        let records = self
            .holdings
            .retention
            .numbers()
            .map(|number| self.catalog.checkpoint(number))
            .collect::<Result<_>>()?;
        self.node.report(Report::Line(line, self.rank, LineReport::Pinned(records)));
        Ok(())
    }

    pub fn unpin(&mut self) -> Result<()> {
        self.holdings.pinned = false;
        self.trim()
    }

    /// Has a checkpoint replicated, unless it is gone already.
    pub fn offer(&mut self, number: u64) -> Result<()> {
        let record =
            self.holdings.wants_replica(number).then(|| self.catalog.checkpoint(number)).transpose()?;
        if let Some(record) = record.filter(|record| self.holdings.cover.admit(&record.summary)) {
            let path = checkpoint::path(&self.dir, number);
            let base = (record, File::open(&path).on_file("read", &path)?);
            self.node.replicator.offer(self.rank, Base::Checkpoint(Arc::new(base)));
        }
        Ok(())
    }

    pub fn change_buddy(&mut self, generation: Option<u64>) -> Result<()> {
        self.holdings.cover.change_buddy(generation);
        self.trim()
    }

    pub fn note_replicated(&mut self, generation: u64, base: Base) -> Result<()> {
        self.holdings.cover.note_replicated(generation, base.map(|checkpoint| checkpoint.0.summary.clone()));
        self.trim()
    }

    /// Frees what no restart point here or with the buddy can ask for: files, this rank's events, and
    /// its senders' messages.
    pub fn trim(&mut self) -> Result<()> {
        if self.keep_all {
            return Ok(());
        }
        let otherwise = self.census.as_ref().or(self.snapshots.oldest());
        let look_up = |number| self.catalog.checkpoint(number).map(|record| record.summary);
        let Trimming { spent, parcels } = self.holdings.trim(otherwise, look_up)?;
        for number in spent {
            self.catalog.forget_checkpoint(number)?;
            // A file that stays behind only takes space, and goes with the job's folder.
            let _ = std::fs::remove_file(checkpoint::path(&self.dir, number));
        }
        peers::send_all(self.node, parcels);
        Ok(())
    }

    /// The newest checkpoint that is whole. `None` means the beginning.
    pub fn choose(&mut self) -> Result<Option<Record>> {
        let is_whole = |number| {
            let checked = checkpoint::check(
                &checkpoint::path(&self.dir, number),
                self.catalog.checkpoint(number)?.summary.seal,
            );
            let warn = |damage: &_| {
                self.node.warn(format_args!("rank {} goes further back, as {damage}", self.rank))
            };
            Result::Ok(checked.inspect_err(warn).is_ok())
        };
        match self.holdings.choose(is_whole)? {
            Some(Restart::Checkpoint(number)) => self.catalog.checkpoint(number).map(Some),
            Some(Restart::Beginning) => Ok(None),
            None if self.census.is_some() => Err(AgentError::Unprotected(self.rank)),
            None if self.startup.is_none() || self.startup_lost => Err(AgentError::NoSnapshot(self.rank)),
            None => Err(AgentError::NoCheckpoint(self.rank)),
        }
    }

    fn declare_void(&mut self) {
        if self.holdings.cover.declare_void() {
            self.node.replicator.offer(self.rank, Base::Void);
        }
    }
}
