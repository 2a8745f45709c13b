//! What an agent is started with.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dalsegno_core::{Algorithms, Incarnation, Limits, Rank};
use dalsegno_logging::{Geometry, Storage, checkpoint_file};
use dalsegno_os::Secret;
use dalsegno_recovery::agent::Outbox;
use dalsegno_recovery::protocol::{AgentId, Blocks, Source};
use dalsegno_recovery::supervisor::LogSettings;
use dalsegno_recovery::undo::{Generation, Target};
use dalsegno_transports::{Kind, Reach, Tuning, verbs};
use serde::{Deserialize, Serialize};

use crate::{Binding, EarlyClocks, GpuBinding, JobDir, Readers};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentConfig {
    pub blocks: Blocks,
    pub id: AgentId,
    /// New each time that the whole job starts, so nothing from before can connect.
    pub secret: Secret,
    pub program: Program,
    pub working_dir: PathBuf,
    pub readers: Readers,
    pub binding: Option<Binding>,
    pub gpus: Option<GpuBinding>,
    /// Of the agent's environment, what the ranks get beside Slurm's variables. `None` is all.
    pub only_variables: Option<Vec<String>>,
    pub is_under_slurm: bool,
    /// Within the block. `None` sends that over the network too.
    pub memory: Option<Limits>,
    pub network: Option<NetworkConfig>,
    pub early_completion: bool,
    pub algorithms: Algorithms,
    pub ignores_payloads: bool,
    /// Whether the node runs another block too.
    pub is_crowded: bool,
    /// How long another agent may stay out of reach.
    pub patience: Duration,
    /// `None` with logging off.
    pub log: Option<LogConfig>,
    pub source: Source,
    pub incarnations: Vec<Incarnation>,
    /// How many restarts those reflect.
    pub restarts: u64,
    /// Whether the job runs on a cluster, where it may have several.
    pub has_other_nodes: bool,
    /// For a drill: when the coordinator hangs up, it dies of SIGKILL and tidies nothing.
    pub dies_abruptly: bool,
    pub generation: Generation,
    pub files: Option<Target>,
    /// The filter for what is reported of its decisions.
    pub trace: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NetworkConfig {
    /// Of TCP.
    pub limits: Limits,
    /// `None` if verbs is not to be tried.
    pub rdma: Option<RdmaConfig>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RdmaConfig {
    pub wishes: verbs::Wishes,
    pub limits: Limits,
    /// Whether agents talk over the port's interface too.
    pub carries_agents: bool,
}

impl RdmaConfig {
    /// The ports that a job of so many ranks can use on this machine.
    pub fn probe(
        &self,
        ranks: usize,
        log: Option<Geometry>,
    ) -> Result<Vec<verbs::Choice>, verbs::Unavailable> {
        let ports = verbs::probe(&self.wishes)?;
        verbs::check_memlock(&self.limits, ranks, log.map_or(0, |log| log.pool_size())).map(|()| ports)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    /// From the program's name on.
    pub argv: Vec<OsString>,
    /// Set for every rank, beside what it inherits.
    pub environment: Vec<(OsString, OsString)>,
    /// What `mpiexec` gives each run of ranks. Empty if all ranks run the above.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub ranks: Range<u32>,
    pub path: PathBuf,
    pub argv: Vec<OsString>,
    /// Set after the program's own.
    pub environment: Vec<(OsString, OsString)>,
    /// From the job's working folder.
    pub working_dir: Option<PathBuf>,
}

impl Program {
    /// What one rank runs, and in which folder if the job's is `working_dir`.
    pub fn of_rank(&self, rank: Rank, working_dir: &Path) -> (Self, PathBuf) {
        let Some(part) = self.parts.iter().find(|part| part.ranks.contains(&rank.0)) else {
            return (self.clone(), working_dir.into());
        };
        let environment = self.environment.iter().chain(&part.environment).cloned().collect();
        let program =
            Self { path: part.path.clone(), argv: part.argv.clone(), environment, parts: Vec::new() };
        (program, part.working_dir.as_ref().map_or(working_dir.into(), |own| working_dir.join(own)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogConfig {
    pub storage: Storage,
    pub geometry: Geometry,
    /// For each rank. `None` is a share of the free disk.
    pub disk_budget: Option<u64>,
    pub job_dir: JobDir,
    /// Lines are copied here too.
    pub shared_dir: Option<JobDir>,
    pub undo_folder: PathBuf,
    pub may_go_unprotected: bool,
    /// False if only the program decides when it takes checkpoints.
    pub checkpoints_fall_due: bool,
    /// Trim nothing.
    pub keep_all: bool,
    /// A larger snapshot is written past the page cache. `None` turns them off.
    pub snapshot_memory: Option<u64>,
    /// Absolute. Calls on paths below them are not recorded.
    pub unrecorded: Vec<PathBuf>,
    /// Whether the job is resumed with a program that may have changed.
    pub code_may_differ: bool,
    /// For each of the block's ranks, in a job that was started in format 1.
    pub early_clocks: Vec<EarlyClocks>,
}

impl AgentConfig {
    pub(crate) fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        self.blocks.ranks(self.id.block)
    }

    pub(crate) fn range(&self) -> Range<u32> {
        self.blocks.range(self.id.block)
    }

    pub(crate) fn outbox(&self) -> Outbox {
        Outbox::new(self.blocks.clone(), self.id.block)
    }

    pub(crate) fn log_settings(&self) -> Option<LogSettings> {
        self.log.as_ref().map(|log| LogSettings {
            keeps_all: log.keep_all,
            takes_snapshots: log.snapshot_memory.is_some(),
            ignores_payloads: self.ignores_payloads,
            code_may_differ: log.code_may_differ,
        })
    }

    /// Empty with logging off.
    pub(crate) fn checkpoint(&self, rank: Rank, number: u64) -> PathBuf {
        self.log
            .as_ref()
            .map(|log| checkpoint_file::path(&log.job_dir.rank(rank), number))
            .unwrap_or_default()
    }

    pub(crate) fn size(&self) -> usize {
        self.range().len()
    }

    /// A rank's place in this block, if it is here.
    pub(crate) fn place(&self, rank: Rank) -> Option<usize> {
        let range = self.range();
        range.contains(&rank.0).then(|| (rank.0 - range.start) as usize)
    }

    pub(crate) fn is_mirrored(&self) -> bool {
        self.blocks.count() > 1 && self.log.is_some()
    }

    pub(crate) fn rdma(&self) -> Option<&RdmaConfig> {
        self.network.as_ref()?.rdma.as_ref()
    }

    /// No transport that the job may come to use sends a message of this length in pieces.
    pub(crate) fn eager_limit(&self) -> usize {
        self.reach(false).eager_limit().min(self.reach(true).eager_limit())
    }

    pub(crate) fn reach(&self, uses_verbs: bool) -> Reach {
        let verbs = self.rdma().filter(|_| uses_verbs).map(|rdma| rdma.limits);
        let network = verbs.or(self.network.as_ref().map(|network| network.limits));
        let near = self.memory.or(network).unwrap_or_else(|| Kind::Shm.limits(Tuning::default(), true));
        Reach { block: self.range(), near, far: network.unwrap_or(near) }
    }
}
