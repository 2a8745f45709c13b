//! The newest known agent of each block, and the way to it.

use std::collections::BTreeMap;

use crate::protocol::AgentId;

#[derive(Debug)]
pub struct Routes<W>(BTreeMap<usize, (u32, W)>);

impl<W> Default for Routes<W> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<W> Routes<W> {
    /// From the coordinator, or from the agent itself, whose question may come first.
    pub fn learn(&mut self, agent: AgentId, way: W) {
        if self.0.get(&agent.block).is_none_or(|&(known, _)| known < agent.instance) {
            self.0.insert(agent.block, (agent.instance, way));
        }
    }

    pub fn find(&mut self, block: usize) -> Option<(AgentId, &mut W)> {
        self.0.get_mut(&block).map(|(instance, way)| (AgentId { block, instance: *instance }, way))
    }

    /// Such an agent may come back from a partition before its lease tells it, and is not listened to.
    pub fn is_replaced(&self, agent: AgentId) -> bool {
        self.0.get(&agent.block).is_some_and(|&(known, _)| known > agent.instance)
    }
}
