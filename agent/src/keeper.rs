//! The thread that owns one rank's logs.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use dalsegno_core::{Mail, Rank};
use dalsegno_logging::{DiskFile, EventStore, PayloadStore};
use dalsegno_os::{Doorbell, Sleep};
use dalsegno_recovery::link::Letter;
use dalsegno_recovery::{Keeper, Notice};

use crate::attendant::Command;
use crate::catalog::RankCatalog;
use crate::memory::NodeMemory;
use crate::node::Node;
use crate::{AgentError, AgentEvent, LogConfig, Result};

/// A sender that stays away for one to two ticks has its backlog delivered without it.
const TICK: Duration = Duration::from_millis(1);

pub(crate) type RankKeeper = Keeper<RankCatalog, RankCatalog>;
type Job = Box<dyn FnOnce(&mut RankKeeper, &Node) + Send>;

/// How other threads get work done on the logs. `None` ends the thread.
pub(crate) struct KeeperHandle {
    jobs: Sender<Option<Job>>,
    bell: Doorbell,
}

impl KeeperHandle {
    /// Has `job` run later. Its failure fails the whole job.
    pub fn run(&self, job: impl FnOnce(&mut RankKeeper, &Node) -> Result<()> + Send + 'static) {
        self.send(Some(Box::new(|keeper, node| job(keeper, node).unwrap_or_else(|error| node.fail(error)))));
    }

    /// Has `job` run, and returns a way to wait for its result.
    pub fn ask<T, F>(&self, job: F) -> impl FnOnce() -> Result<T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut RankKeeper, &Node) -> Result<T> + Send + 'static,
    {
        let (answer, answered) = crossbeam_channel::bounded(1);
        self.send(Some(Box::new(move |keeper, node| _ = answer.send(job(keeper, node)))));
        move || answered.recv().map_err(|_| AgentError::ThreadLost)?
    }

    pub fn stop(&self) {
        self.send(None);
    }

    fn send(&self, job: Option<Job>) {
        // A thread that has gone has reported why.
        let _ = self.jobs.send(job);
        self.bell.ring();
    }
}

pub(crate) struct KeeperThread {
    rank: Rank,
    keeper: RankKeeper,
    jobs: Receiver<Option<Job>>,
    bell: Doorbell,
    next_tick: Instant,
    disk_bytes: u64,
    direct_io: bool,
}

impl KeeperThread {
    pub fn new(
        rank: Rank,
        log: &LogConfig,
        memory: &NodeMemory,
        catalog: RankCatalog,
        eager_limit: usize,
    ) -> Result<(Self, KeeperHandle)> {
        let log_memory = memory.log(rank, log.geometry)?;
        let bell = log_memory.agent_bell().clone();
        let path = LogConfig::rank_dir(&log.job_dir, rank).join("payloads");
        let disk = DiskFile::create(&path, log.geometry.segment_size)?;
        let payloads = PayloadStore::new(rank, log_memory.clone(), log.storage, disk, catalog.clone());
        let keeper = Keeper::new(
            rank,
            payloads,
            EventStore::new(log_memory, catalog),
            memory.control(rank)?,
            eager_limit,
        );
        let (sender, jobs) = crossbeam_channel::unbounded();
        let handle = KeeperHandle { jobs: sender, bell: bell.clone() };
        Ok((
            Self { rank, keeper, jobs, bell, next_tick: Instant::now(), disk_bytes: 0, direct_io: true },
            handle,
        ))
    }

    pub fn run(mut self, node: &Node) {
        let mut healthy = true;
        loop {
            // Armed before looking for work, so that a ring from here on cuts the sleep short.
            self.bell.arm(Sleep::Futex);
            let mut worked = false;
            while let Ok(job) = self.jobs.try_recv() {
                let Some(job) = job else { return };
                job(&mut self.keeper, node);
                worked = true;
            }
            // After a failure the job is ending, but others may still be waiting for answers.
            if healthy {
                match self.do_chores(node) {
                    Ok(did_some) => worked |= did_some,
                    Err(error) => (healthy, ()) = (false, node.fail(error)),
                }
            }
            if worked {
                node.post(self.rank).bell.ring();
            } else {
                let ticking = healthy && self.keeper.wants_ticks();
                self.bell.sleep(ticking.then(|| self.next_tick.saturating_duration_since(Instant::now())));
            }
        }
    }

    fn do_chores(&mut self, node: &Node) -> Result<bool> {
        let worked = self.keeper.tend()?;
        if self.keeper.wants_ticks() && Instant::now() >= self.next_tick {
            deliver(node, self.rank, self.keeper.tick()?);
            self.next_tick = Instant::now() + TICK;
        }
        if self.keeper.take_pressure() {
            node.report(AgentEvent::LogPressure);
        }
        let written = self.keeper.payloads.disk_bytes_written();
        node.disk_bytes
            .fetch_add(written - std::mem::replace(&mut self.disk_bytes, written), Ordering::Relaxed);
        if self.direct_io && !self.keeper.payloads.has_direct_io() {
            self.direct_io = false;
            let warning =
                "the job folder's file system has no direct I/O, so the log goes through the page cache";
            node.report(AgentEvent::Warning(warning.into()));
        }
        Ok(worked)
    }
}

pub(crate) fn deliver(node: &Node, sender: Rank, notices: Vec<Notice>) {
    for Notice { receiver, count } in notices {
        if let Some(post) = node.ranks.get(receiver.index()) {
            post.mailbox.send(Command::Letter(Letter::Mail(Mail::Logged { sender, count })));
        }
    }
}
