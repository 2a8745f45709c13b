//! The thread that looks after the undo log: it puts files back, frees old records, and keeps them within the budget.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use dalsegno_core::Rank;
use dalsegno_os::{clock, locked, remote};
use dalsegno_recovery::Board;
use dalsegno_recovery::agent::UndoTask;
use dalsegno_recovery::protocol::{Disposal, Report};
use dalsegno_recovery::undo::{LineGenerations, Stranded, Target, UndoSettings, covers_all_files};
use dalsegno_undo::{Folder, Plan, Rollbacks, Settler, Volume, Words, find_stranded};

use crate::config::{AgentConfig, LogConfig};
use crate::error::{AgentError, During, Result};
use crate::job_clock;
use crate::job_dir::{create_private, sync_dir};
use crate::node::Node;
use crate::putting_back::{carry_out, catch_up, set_aside};

/// The coordinator puts this file into the job's undo log, so a node that finds it sees that folder.
pub const EPOCH_FILE: &str = "epoch";
/// It is there once a rank has run without a journal, so that the log lacks its changes.
const INCOMPLETE_FILE: &str = "incomplete";
const PERIOD: Duration = Duration::from_millis(500);
/// For each rank, so that records can be stored however small or full the payload log is.
const LEAST_BUDGET: u64 = 4 << 20;
/// Freeing old records takes at most one part in so many of the time.
const REST_FACTOR: u32 = 50;

pub(crate) struct UndoLog {
    folder: Folder,
    /// Whether it is in this node's job folder, for want of the job's own.
    pub is_own: bool,
    host: Option<String>,
    /// With the one that began this epoch.
    rollbacks: Rollbacks,
    /// `None` until the first rank starts, by when the files are back.
    stranded: Mutex<Option<Arc<Stranded>>>,
    words: Words,
    /// For each rank.
    disk_budget: u64,
    /// Held while the folder is being changed. It is set when the agent ends.
    has_ended: Mutex<bool>,
}

#[derive(Default)]
pub(crate) struct Plans {
    waiting: Vec<Plan>,
    /// How many files are back already.
    count: u64,
    is_incomplete: bool,
}

/// What the thread keeps from one round to the next.
#[derive(Default)]
struct Upkeep {
    oldest: LineGenerations,
    rests_until: Option<Instant>,
    synced_at: u64,
    /// How much was stored when checkpoints were last asked for, or has been since if that is less.
    pressed_at: u64,
}

impl UndoLog {
    pub fn open(config: &AgentConfig, log: &LogConfig, board: &Board, disk_budget: u64) -> Result<Self> {
        let is_own = !log.undo_folder.join(EPOCH_FILE).exists();
        let folder = if is_own {
            log.job_dir.undo_log()
        } else {
            Folder { path: log.undo_folder.clone(), job: log.job_dir.id }
        };
        folder.create()?;
        let host: Option<String> =
            config.has_other_nodes.then(|| rustix::system::uname().nodename().to_string_lossy().into());
        let words = Words::new(board.for_the_undo_log());
        (0..config.size())
            .filter_map(|place| board.of(place))
            .for_each(|notices| notices.generations().start(config.generation));
        let mut rollbacks = Rollbacks::read(&folder)?;
        if let Some(host) = host.as_deref().filter(|_| folder.has_local_files()) {
            catch_up(config, &folder.volume(Some(host)), &rollbacks)?;
        }
        config.files.iter().for_each(|target| rollbacks.add(config.generation.epoch(), target));
        if host.is_none() && (log.shared_dir.is_some() || !remote::is_local(&folder.path)) {
            folder.note_running_alone()?;
        }
        let undo = Self {
            folder,
            is_own,
            host,
            rollbacks,
            stranded: Mutex::default(),
            words,
            disk_budget,
            has_ended: Mutex::new(false),
        };
        undo.words.set_room(disk_budget.max(LEAST_BUDGET).saturating_mul(config.size() as u64));
        undo.set_clock(config);
        Ok(undo)
    }

    pub fn settings(&self, config: &AgentConfig, log: &LogConfig, rank: Rank) -> Result<UndoSettings> {
        let (Folder { path: folder, job }, host) = (self.folder.clone(), self.host.clone());
        Ok(UndoSettings {
            folder,
            job,
            rank,
            block: config.id.block,
            host,
            may_go_unprotected: log.may_go_unprotected,
            stranded: Stranded::clone(&*self.stranded(config)?),
        })
    }

    pub fn stranded(&self, config: &AgentConfig) -> Result<Arc<Stranded>> {
        let mut known = locked(&self.stranded);
        if known.is_none() && self.folder.has_local_files() {
            let (host, ranks) = (self.host.as_deref(), config.ranks().collect());
            let mut found = find_stranded(&self.folder, host, &ranks, &self.rollbacks)?;
            found.retain(|path, _| !dalsegno_process::is_disposable(path));
            *known = Some(found.into());
        }
        Ok(known.get_or_insert_default().clone())
    }

    pub fn note_joining(&self, rank: Rank) -> Result<()> {
        Ok(self.folder.note_remade(rank, self.host.as_deref())?)
    }

    pub fn settler(&self, config: &AgentConfig) -> Settler {
        Settler::new(&self.folder, self.host.as_deref(), config.id.block)
    }

    /// Fails if a file cannot be put back. What an earlier agent had begun is finished first.
    pub fn plan(&self, config: &AgentConfig, target: &Target) -> Result<Plans> {
        let is_incomplete = self.folder.path.join(INCOMPLETE_FILE).exists();
        if is_incomplete && target.line.is_some() && !target.allows_changes {
            return Err(AgentError::NoJournal);
        }
        let mut plans = Plans { is_incomplete, ..Plans::default() };
        for volume in self.claim(config)? {
            plans.count += volume.interrupted(target)?.map_or(Ok(0), |plan| carry_out(config, plan))?;
            plans.waiting.push(volume.plan(target)?);
        }
        Ok(plans)
    }

    /// A rank has no journal. That is no loss if no file is to be recorded.
    pub fn note_missing_journal(&self, config: &AgentConfig) -> Result<()> {
        if config.log.as_ref().is_some_and(|log| covers_all_files(&log.unrecorded)) {
            return Ok(());
        }
        let mark = self.folder.path.join(INCOMPLETE_FILE);
        create_private(&mark).and_then(|_| sync_dir(&self.folder.path)).on_file("create", &mark)
    }

    /// Every rank has ended.
    pub fn finish(&self, config: &AgentConfig, disposal: Disposal) {
        *locked(&self.has_ended) = true;
        match disposal {
            Disposal::Remove => {
                self.folder.remove_remade();
                self.folder.remove_stashes()
            }
            Disposal::Keep | Disposal::Leave => self.folder.close(self.host.as_deref(), config.id.block),
        }
    }

    pub fn run(&self, node: &Arc<Node>, mut plans: Plans, tasks: &Receiver<UndoTask>) {
        let (mut upkeep, mut next) = (Upkeep::default(), Instant::now() + PERIOD);
        loop {
            let task = tasks.recv_deadline(next);
            let has_ended = locked(&self.has_ended);
            match task {
                _ if *has_ended => return,
                Ok(UndoTask::PutBack) => match self
                    .note_rollback(&node.config)
                    .and_then(|()| put_back(node, std::mem::take(&mut plans)))
                {
                    Ok(count) => node.report(Report::PutBack(count)),
                    Err(error) => node.fail(error),
                },
                Ok(UndoTask::ForgetBefore(oldest)) => upkeep.oldest = oldest,
                Err(RecvTimeoutError::Timeout) => {
                    self.set_clock(&node.config);
                    if node.ranks.iter().any(|rank| rank.gauges.process.load(Relaxed) != 0) {
                        self.free_old_records(node, &mut upkeep);
                        // A sync may take long, and the job's end does not wait for it.
                        drop(has_ended);
                        self.measure(node, &mut upkeep);
                    }
                    next = Instant::now() + PERIOD;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// The volumes that this agent looks after.
    fn claim(&self, config: &AgentConfig) -> Result<Vec<Volume>> {
        let mut volumes = Vec::new();
        for host in [None].into_iter().chain(self.host.as_deref().map(Some)) {
            let volume = self.folder.volume(host);
            volumes.extend(volume.claim(config.generation.epoch(), config.id.block)?.then_some(volume));
        }
        Ok(volumes)
    }

    /// For the volumes of nodes that the job lacks now, and may have again.
    fn note_rollback(&self, config: &AgentConfig) -> Result<()> {
        if self.folder.has_local_files()
            && self.folder.volume(None).claim(config.generation.epoch(), config.id.block)?
        {
            self.rollbacks.write(&self.folder)?;
        }
        Ok(())
    }

    fn set_clock(&self, config: &AgentConfig) {
        if config.has_other_nodes {
            let (offset, error) = job_clock::offset();
            self.words.set_clock(offset, if config.blocks.count() > 1 { error } else { 0 });
        }
    }

    fn free_old_records(&self, node: &Node, upkeep: &mut Upkeep) {
        let began = Instant::now();
        if upkeep.rests_until.is_none_or(|until| began >= until) {
            let free = |volumes: Vec<Volume>| {
                Ok(volumes.iter().try_for_each(|volume| volume.forget_before(&upkeep.oldest))?)
            };
            self.claim(&node.config)
                .and_then(free)
                .unwrap_or_else(|error| node.warn(format_args!("old undo records stay: {error}")));
            upkeep.rests_until = Some(began + began.elapsed() * REST_FACTOR);
        }
    }

    fn measure(&self, node: &Node, upkeep: &mut Upkeep) {
        let since = std::mem::replace(&mut upkeep.synced_at, clock::file_time());
        let stored = self.folder.tend(self.host.as_deref(), node.config.id.block, since);
        let free = node.ranks.iter().map(|rank| {
            rank.gauges.log_budget.load(Relaxed).saturating_sub(rank.gauges.log_bytes.load(Relaxed))
        });
        let budget =
            free.map(|free| free.min(self.disk_budget).max(LEAST_BUDGET)).fold(0, u64::saturating_add);
        self.words.set_room(budget.saturating_sub(stored));
        upkeep.pressed_at = upkeep.pressed_at.min(stored);
        if stored - upkeep.pressed_at > budget / 4 {
            upkeep.pressed_at = stored;
            node.report(Report::Pressure { urgent: stored > budget / 2 });
        }
    }
}

fn put_back(node: &Node, Plans { waiting, count, is_incomplete }: Plans) -> Result<u64> {
    if is_incomplete {
        node.warn("a rank had no journal, so its files are left as they are");
        // A rank that still has none marks it again.
        node.undo.iter().for_each(|undo| _ = std::fs::remove_file(undo.folder.path.join(INCOMPLETE_FILE)));
    }
    waiting.into_iter().try_fold(count, |count, plan| {
        plan.conflicts.iter().for_each(|conflict| node.warn(format_args!("{conflict}; it is left as it is")));
        node.config
            .files
            .iter()
            .filter(|target| target.sets_aside)
            .try_for_each(|target| set_aside(node, &plan, target))?;
        Ok(count + carry_out(&node.config, plan)?)
    })
}
