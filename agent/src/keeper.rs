//! The thread that owns one rank's logs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use dalsegno_core::Rank;
use dalsegno_logging::{DiskFile, EventStore, LogMemory, PayloadStore};
use dalsegno_os::Sleep;
use dalsegno_recovery::Keeper;

use crate::catalog::RankCatalog;
use crate::memory::NodeMemory;
use crate::node::Node;
use crate::peers;
use crate::replica::Mirror;
use crate::{AgentConfig, AgentError, LogConfig, Report, Result, machine};

/// A sender that stays away for one to two ticks has its backlog delivered without it.
const TICK: Duration = Duration::from_millis(1);
/// Unless the user has said, the block's logs take at most this fraction of the free disk.
const DISK_SHARE: u64 = 2;

pub(crate) type RankKeeper = Keeper<RankCatalog, RankCatalog>;
type Job = Box<dyn FnOnce(&mut Logs, &Arc<Node>) + Send>;

pub(crate) struct Logs {
    pub keeper: RankKeeper,
    pub mirror: Mirror,
}

/// How other threads get work done on the logs.
pub(crate) struct KeeperHandle {
    jobs: Sender<Job>,
    pub memory: LogMemory,
}

impl KeeperHandle {
    /// Has `job` run later. Its failure fails the whole job.
    pub fn run(&self, job: impl FnOnce(&mut Logs, &Arc<Node>) -> Result<()> + Send + 'static) {
        self.send(Box::new(|logs, node| job(logs, node).unwrap_or_else(|error| node.fail(error))));
    }

    /// Has `job` run, and returns a way to wait for its result.
    pub fn ask<T, F>(&self, job: F) -> impl FnOnce() -> Result<T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Logs, &Arc<Node>) -> Result<T> + Send + 'static,
    {
        let (answer, answered) = crossbeam_channel::bounded(1);
        self.send(Box::new(move |logs, node| _ = answer.send(job(logs, node))));
        move || answered.recv().map_err(|_| AgentError::ThreadLost)?
    }

    fn send(&self, job: Job) {
        // A thread that has gone has reported why.
        let _ = self.jobs.send(job);
        self.memory.agent_bell().ring();
    }
}

pub(crate) struct KeeperThread {
    pub logs: Logs,
    jobs: Receiver<Job>,
    memory: LogMemory,
    next_tick: Instant,
    disk_bytes: u64,
    direct_io: bool,
}

impl KeeperThread {
    pub fn new(
        rank: Rank,
        place: usize,
        config: &AgentConfig,
        log: &LogConfig,
        memory: &NodeMemory,
        catalog: RankCatalog,
    ) -> Result<(Self, KeeperHandle)> {
        let (control, memory) = (memory.control(place)?, memory.log(place, log.geometry)?);
        let disk = DiskFile::create(&log.job_dir.payloads(rank), log.geometry.segment_size)?;
        let mut payloads = PayloadStore::new(rank, memory.clone(), log.storage, disk, catalog.clone());
        let share = || Some(machine::free_disk(&log.job_dir.path)? / DISK_SHARE / config.size() as u64);
        payloads.disk_budget = log.disk_budget.or_else(share).unwrap_or(u64::MAX);
        let mut keeper = Keeper::new(
            rank,
            payloads,
            EventStore::new(memory.clone(), catalog),
            control,
            config.reach().eager_limit(),
        );
        if config.memory.is_some() {
            keeper.neighbours = config.blocks.range(config.block);
        }
        let (sender, jobs) = crossbeam_channel::unbounded();
        let (logs, handle) = (
            Logs { keeper, mirror: Mirror::new(memory.clone(), config.is_mirrored()) },
            KeeperHandle { jobs: sender, memory: memory.clone() },
        );
        Ok((Self { logs, jobs, memory, next_tick: Instant::now(), disk_bytes: 0, direct_io: true }, handle))
    }

    pub fn run(mut self, node: &Arc<Node>) {
        // The disk stands still from the end of one write until this thread starts the next.
        dalsegno_os::run_promptly();
        let (bell, mut healthy) = (self.memory.agent_bell().clone(), true);
        loop {
            // Armed before looking for work, so that a ring from here on cuts the sleep short.
            bell.arm(Sleep::Futex);
            let mut worked = false;
            while let Ok(job) = self.jobs.try_recv() {
                job(&mut self.logs, node);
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
                node.post(self.logs.keeper.rank()).bell.ring();
            } else {
                let tick = self.logs.keeper.wants_ticks().then_some(self.next_tick);
                let wake = tick.into_iter().chain(self.logs.mirror.deadline()).min().filter(|_| healthy);
                bell.sleep(wake.map(|at| at.saturating_duration_since(Instant::now())));
            }
        }
    }

    fn do_chores(&mut self, node: &Arc<Node>) -> Result<bool> {
        let Logs { keeper, mirror } = &mut self.logs;
        mirror.tend(keeper, node)?;
        let worked = keeper.tend()?;
        if keeper.wants_ticks() && Instant::now() >= self.next_tick {
            peers::send_all(node, keeper.tick()?);
            self.next_tick = Instant::now() + TICK;
        }
        if keeper.take_pressure() {
            let urgent = keeper.payloads.disk_fill() > 0.5;
            if urgent {
                make_due_here(node);
            }
            node.report(Report::Pressure { urgent });
        }
        let gauges = &node.post(keeper.rank()).gauges;
        gauges.log_full.store(keeper.payloads.is_full(), Relaxed);
        gauges.log_budget.store(keeper.payloads.budget(), Relaxed);
        gauges.log_bytes.store(keeper.payloads.held_bytes(), Relaxed);
        let written = keeper.payloads.disk_bytes_written();
        node.disk_bytes.fetch_add(written - std::mem::replace(&mut self.disk_bytes, written), Relaxed);
        if self.direct_io && !keeper.payloads.has_direct_io() {
            self.direct_io = false;
            node.warn(
                "the job folder's file system has no direct I/O, so the log goes through the page cache",
            );
        }
        Ok(worked)
    }
}

/// A fast sender can use its budget up before the coordinator answers, and then waits inside a send,
/// where it cannot take a checkpoint. Several nodes must still agree on the call.
fn make_due_here(node: &Node) {
    if !node.config.is_mirrored() && node.config.log.as_ref().is_some_and(|log| log.checkpoints_fall_due) {
        let lead = node.ranks.iter().map(|post| post.control.due_calls()).max().unwrap_or(0);
        // The rank in the lead may be making its next call right now.
        node.ranks.iter().for_each(|post| post.control.make_due(lead + 2));
    }
}
