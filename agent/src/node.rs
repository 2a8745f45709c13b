//! What all of an agent's threads share.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crossbeam_channel::Sender;
use dalsegno_core::Rank;
use dalsegno_os::Doorbell;
use dalsegno_recovery::Control;
use dalsegno_transports::Plan;

use crate::attendant::Mailbox;
use crate::keeper::KeeperHandle;
use crate::memory::NodeMemory;
use crate::{AgentConfig, AgentError, AgentEvent};

pub(crate) struct Node {
    pub config: AgentConfig,
    pub memory: NodeMemory,
    pub transport: Plan,
    pub ranks: Vec<RankPost>,
    /// One for each rank, or none with logging off.
    pub keepers: Vec<KeeperHandle>,
    pub disk_bytes: Arc<AtomicU64>,
    pub events: Sender<AgentEvent>,
}

/// The ways to reach one rank, whichever incarnation is running.
pub(crate) struct RankPost {
    pub mailbox: Mailbox,
    pub control: Control,
    pub bell: Doorbell,
    pub listener: Option<TcpListener>,
}

impl Node {
    pub fn post(&self, rank: Rank) -> &RankPost {
        &self.ranks[rank.index()]
    }

    pub fn report(&self, event: AgentEvent) {
        // Nobody listens once the job is over.
        let _ = self.events.send(event);
    }

    pub fn fail(&self, error: impl Into<AgentError>) {
        self.report(AgentEvent::Failed(error.into()));
    }
}

/// A random value from the kernel.
pub(crate) fn random_token() -> std::io::Result<[u8; 16]> {
    let mut token = [0; 16];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty()))?;
    Ok(token)
}
