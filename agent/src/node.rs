//! What all of an agent's threads share.

use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::thread::JoinHandle;

use dalsegno_core::Rank;
use dalsegno_os::Doorbell;
use dalsegno_recovery::Control;
use dalsegno_transports::Plan;

use crate::attendant::Mailbox;
use crate::error::During;
use crate::journals::SharedBoard;
use crate::keeper::KeeperHandle;
use crate::memory::NodeMemory;
use crate::peers::Peers;
use crate::replica::{Holder, ReplicatorHandle};
use crate::uplink::Uplink;
use crate::{AgentConfig, AgentError, RankReport, Report, Result};

pub(crate) struct Node {
    pub config: AgentConfig,
    pub memory: NodeMemory,
    pub transport: Plan,
    /// One for each rank of the block.
    pub ranks: Vec<RankPost>,
    /// Likewise, or none with logging off.
    pub keepers: Vec<KeeperHandle>,
    pub uplink: Uplink,
    pub peers: Peers,
    pub replicator: ReplicatorHandle,
    /// Other blocks' replicas.
    pub holder: Holder,
    pub disk_bytes: AtomicU64,
    pub board: SharedBoard,
}

/// The ways to reach one rank, whichever incarnation is running.
pub(crate) struct RankPost {
    pub mailbox: Mailbox,
    pub control: Control,
    pub bell: Doorbell,
    pub listener: Option<TcpListener>,
    pub gauges: Gauges,
}

/// What one thread knows of a rank, and others may look at.
#[derive(Default)]
pub(crate) struct Gauges {
    /// Zero while none runs.
    pub process: AtomicI32,
    pub takes_snapshots: AtomicBool,
    pub log_full: AtomicBool,
    pub log_bytes: AtomicU64,
    pub log_budget: AtomicU64,
    pub replicated_bytes: AtomicU64,
    pub peak_snapshot_bytes: AtomicU64,
}

impl Node {
    /// The rank must be in this block.
    pub fn post(&self, rank: Rank) -> &RankPost {
        &self.ranks[(rank.0 - self.config.blocks.range(self.config.block).start) as usize]
    }

    /// `None` for another block's rank, and with logging off.
    pub fn keeper(&self, rank: Rank) -> Option<&KeeperHandle> {
        self.keepers.get(self.config.place(rank)?)
    }

    pub fn report(&self, report: Report) {
        self.uplink.report(report);
    }

    pub fn tell(&self, rank: Rank, report: RankReport) {
        self.report(Report::Rank(rank, report));
    }

    pub fn warn(&self, words: impl ToString) {
        self.report(Report::Warning(words.to_string()));
    }

    pub fn fail(&self, error: impl Into<AgentError>) {
        self.report(Report::Failed(error.into().into()));
    }

    /// A thread's panic fails the job, which would otherwise wait for that thread for ever.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let node = Arc::clone(self);
        let guarded = move || {
            if catch_unwind(AssertUnwindSafe(|| work(&node))).is_err() {
                node.fail(AgentError::ThreadLost);
            }
        };
        std::thread::Builder::new().name(name.into()).spawn(guarded).during("start a thread")
    }
}
