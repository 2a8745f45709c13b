//! The nodes, the cuts between them, and the parcels that travel between their agents.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use dalsegno_recovery::Parcel;
use dalsegno_recovery::protocol::AgentId;

use super::random::Random;

/// The term of an agent's lease.
pub const TERM: Duration = Duration::from_secs(1);
/// How long another agent may stay out of reach.
pub const PATIENCE: Duration = TERM.saturating_mul(2);

#[derive(Clone, Copy)]
pub struct Cut {
    pub node: usize,
    /// `None` is every other node, and the coordinator.
    pub from: Option<usize>,
    pub until: Duration,
}

#[derive(Default)]
pub struct Cluster {
    pub cuts: Vec<Cut>,
    /// Gone for good, with their disks.
    pub vanished: BTreeSet<usize>,
    nodes: BTreeMap<AgentId, usize>,
    /// By sender and receiver.
    connections: BTreeMap<(AgentId, AgentId), Connection>,
}

#[derive(Default)]
struct Connection {
    parcels: VecDeque<Parcel>,
    stuck_since: Option<Duration>,
    /// Nothing is sent twice, so it stays so.
    failed: bool,
}

pub enum Carried {
    Parcel(Parcel),
    /// The sender has waited too long.
    Failure,
}

impl Cluster {
    /// The whole job starts again.
    pub fn forget_agents(&mut self) {
        self.nodes.clear();
        self.connections.clear();
    }

    pub fn place(&mut self, agent: AgentId, node: usize) {
        self.nodes.insert(agent, node);
    }

    pub fn node(&self, agent: AgentId) -> usize {
        self.nodes[&agent]
    }

    pub fn exists(&self, agent: AgentId) -> bool {
        self.vanished.is_empty() || !self.vanished.contains(&self.node(agent))
    }

    pub fn reaches_coordinator(&self, agent: AgentId) -> bool {
        self.exists(agent) && !self.cuts.iter().any(|cut| cut.node == self.node(agent) && cut.from.is_none())
    }

    pub fn connects(&self, a: AgentId, b: AgentId) -> bool {
        if self.cuts.is_empty() && self.vanished.is_empty() {
            return true;
        }
        let parts = |cut: &Cut, node, other| cut.node == node && cut.from.is_none_or(|from| from == other);
        let (exist, a, b) = (self.exists(a) && self.exists(b), self.node(a), self.node(b));
        exist && (a == b || !self.cuts.iter().any(|cut| parts(cut, a, b) || parts(cut, b, a)))
    }

    pub fn send(&mut self, from: AgentId, to: AgentId, parcel: Parcel) {
        let connection = self.connections.entry((from, to)).or_default();
        connection.parcels.extend((!connection.failed).then_some(parcel));
    }

    /// An agent has died with some of what it sent still in its own buffers.
    pub fn lose_unsent(&mut self, agent: AgentId, random: &mut Random) {
        for (_, Connection { parcels, .. }) in self.connections.iter_mut().filter(|(ends, _)| ends.0 == agent)
        {
            parcels.truncate(random.below(parcels.len() + 1));
        }
    }

    /// Moves one of the connections that the agents of `block` have opened.
    pub fn carry(
        &mut self,
        block: usize,
        now: Duration,
        random: &mut Random,
    ) -> Option<(AgentId, AgentId, Carried)> {
        let first = |block| (AgentId { block, instance: 0 }, AgentId { block: 0, instance: 0 });
        let opened = self.connections.range(first(block)..first(block + 1));
        let mut busy = opened.filter(|(_, connection)| !connection.parcels.is_empty());
        let (&(from, to), _) = busy.nth(random.below(busy.clone().count().max(1)))?;
        let (is_open, connection) = (self.connects(from, to), self.connections.get_mut(&(from, to))?);
        if is_open {
            connection.stuck_since = None;
            return Some((from, to, Carried::Parcel(connection.parcels.pop_front()?)));
        }
        (now - *connection.stuck_since.get_or_insert(now) > PATIENCE).then(|| {
            *connection = Connection { failed: true, ..Connection::default() };
            (from, to, Carried::Failure)
        })
    }
}
