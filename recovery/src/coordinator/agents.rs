//! The agents of an epoch: starting them, pairing them as buddies, and giving up those that cannot be reached.

use std::collections::BTreeSet;
use std::time::Duration;

use dalsegno_core::{Incarnation, Rank, Seq};
use tracing::debug;

use super::fabric::Fabric;
use super::interface::{Action, Event};
use super::job::Job;
use super::membership::{Membership, Pairing};
use super::moves::{Incarnations, Moves};
use crate::Lease;
use crate::causal::Carry;
use crate::protocol::{AgentId, Assignment, BlockAddress, Order, RdmaOffer, Replica, Source};
use crate::undo::{Generation, Target};

/// Sender, receiver and count.
pub(super) type Logged = Vec<(Rank, Rank, Seq)>;

pub(super) struct Agents {
    membership: Membership,
    /// One for each block.
    members: Vec<Member>,
    fabric: Fabric,
    moves: Moves,
    has_launched: bool,
}

#[derive(Clone, Default)]
struct Member {
    /// `None` until it is ready.
    address: Option<BlockAddress>,
    /// What it came with.
    logged: Logged,
    has_own_undo_log: bool,
    is_gone: bool,
}

impl Agents {
    /// Every block must have a node.
    pub fn start(job: &mut Job, files: Option<&Target>) -> Self {
        let count = job.config.blocks.count();
        let agents = Self {
            membership: Membership::new(count),
            members: vec![Member::default(); count],
            fabric: Fabric::new(count),
            moves: Moves::default(),
            has_launched: false,
        };
        let incarnations = vec![Incarnation::default(); job.config.size()];
        for block in 0..count {
            let range = job.config.blocks.range(block);
            let source = job.lines.kept.last().map_or(Source::Nothing, |line| Source::Line {
                number: line.number,
                ranks: line.ranks[range.start as usize..range.end as usize].to_vec(),
            });
            agents.start_agent(job, block, source, (incarnations.clone(), 0), files.cloned());
        }
        agents
    }

    /// Whether the ranks have been launched.
    pub fn has_launched(&self) -> bool {
        self.has_launched
    }

    pub fn is_current(&self, agent: AgentId) -> bool {
        self.membership.instance(agent.block) == agent.instance
    }

    pub fn is_ready(&self, block: usize) -> bool {
        self.members[block].address.is_some()
    }

    pub fn all_ready(&self) -> bool {
        self.membership.all_ready()
    }

    pub fn all_protected(&self) -> bool {
        self.membership.all_protected()
    }

    /// Those that have yet to be reported gone.
    pub fn remaining(&self) -> Vec<AgentId> {
        let blocks = (0..self.members.len()).filter(|&block| !self.members[block].is_gone);
        blocks.map(|block| AgentId { block, instance: self.membership.instance(block) }).collect()
    }

    pub fn handle_ready(
        &mut self,
        job: &mut Job,
        address: BlockAddress,
        logged: Logged,
        has_own_undo_log: bool,
        rdma: RdmaOffer,
    ) {
        let block = address.id.block;
        self.fabric.note_offer(block, rdma);
        self.members[block] =
            Member { address: Some(address.clone()), logged, has_own_undo_log, is_gone: false };
        self.membership.handle_ready(block);
        let node = job.placement.node(block);
        if job.placement.load(node) > 1 {
            let sharing: Vec<_> =
                self.survivors(job).filter(|&other| job.placement.node(other) == node).collect();
            sharing.into_iter().for_each(|other| job.out.send(other, Order::ShareNode));
        }
        let all = || Order::Locate(self.members.iter().filter_map(|member| member.address.clone()).collect());
        if self.has_launched {
            self.fabric.tell(job, block);
            job.out.send(block, all());
            job.out.send_all(&Order::Locate(vec![address]));
            for entry in std::mem::take(&mut self.members[block].logged) {
                job.out.send_for(entry.1, Order::Logged(vec![entry]));
            }
        } else if self.all_ready() {
            self.fabric.decide(job);
            job.out.send_all(&all());
        } else {
            return;
        }
        self.pair_buddies(job);
    }

    pub fn handle_protected(&mut self, job: &mut Job, block: usize, generation: u64) {
        if self.membership.handle_protected(block, generation) && self.has_launched && self.all_protected() {
            job.out.say("every node's ranks have a copy on another again");
        }
    }

    /// Once, when the ranks may be launched: what the agents came with.
    pub fn take_launch(&mut self) -> Option<Logged> {
        (self.all_protected() && !std::mem::replace(&mut self.has_launched, true))
            .then(|| self.members.iter_mut().flat_map(|member| std::mem::take(&mut member.logged)).collect())
    }

    pub fn note_gone(&mut self, block: usize) {
        self.members[block].is_gone = true;
    }

    /// The block's node is never used again.
    pub fn give_up_node(&self, job: &mut Job, block: usize) {
        let node = job.placement.node(block);
        if !job.placement.is_lost(block) {
            job.out.note(Event::NodeLost(node));
        }
        if self.members[block].has_own_undo_log && job.has_launched {
            job.lost_undo_log = Some(job.host(block).into());
        }
        job.placement.lose(node);
        // Its other blocks may still hold their leases.
        let blocks = (0..self.members.len()).filter(|&other| job.placement.node(other) == node);
        blocks.for_each(|other| job.out.push(Action::Sever(other)));
    }

    pub fn has_replica(&self, block: usize) -> bool {
        self.replica(block, Vec::new()).is_some()
    }

    /// Whether the survivors have yet to say what they were carried from a lost node.
    pub fn is_collecting(&self, job: &Job) -> bool {
        self.moves.is_collecting() || (0..self.members.len()).any(|block| job.placement.is_lost(block))
    }

    /// The block's next agent is started by [`Agents::start_moved`]. Ranks make pledges once a log `is_pressed`.
    pub fn replace(&mut self, job: &mut Job, block: usize, incarnations: Incarnations, is_pressed: bool) {
        let was_ready = self.is_ready(block);
        self.membership.replace(block);
        self.members[block] = Member { is_gone: true, ..Member::default() };
        job.out.hold(block);
        let survivors: Option<BTreeSet<_>> = was_ready.then(|| self.survivors(job).collect());
        let next: Vec<_> = job
            .config
            .blocks
            .ranks(block)
            .map(|rank| Incarnation(incarnations.0[rank.index()].0 + 1))
            .collect();
        for &survivor in survivors.iter().flatten() {
            let has_buddy =
                self.membership.replica(survivor).is_some_and(|(buddy, _)| !job.placement.is_lost(buddy));
            job.out.send(survivor, Order::Collect { lost: block, next: next.clone(), has_buddy });
        }
        self.moves.begin(block, survivors, incarnations);
        // A block that gets a neighbour must not count on later pledges either.
        let is_concerned =
            |&other: &usize| is_pressed || job.placement.node(other) == job.placement.node(block);
        let concerned = Vec::from_iter(self.survivors(job).filter(is_concerned));
        let pairings = self.membership.end_pledges(concerned);
        self.announce(job, pairings);
        self.pair_buddies(job);
    }

    pub fn handle_collected(&mut self, lost: usize, survivor: usize, carries: Vec<Carry>) {
        self.moves.handle_collected(lost, survivor, carries);
    }

    /// Starts the agents for which all has been collected. Returns false if a replica is gone.
    pub fn start_moved(&mut self, job: &mut Job) -> bool {
        while let Some((block, carries, incarnations)) = self.moves.poll() {
            debug!(
                block,
                runs = carries.iter().flat_map(Carry::runs).count(),
                "the survivors have said what a lost block had carried to them"
            );
            let Some(source) = self.replica(block, carries) else { return false };
            self.start_agent(job, block, source, incarnations, None);
            self.members[block].is_gone = false;
            job.out.release(block).into_iter().for_each(|order| job.out.send(block, order));
        }
        true
    }

    pub fn accuse(&mut self, job: &Job, accuser: usize, accused: AgentId, now: Duration) {
        debug!(node = job.host(accuser), ?accused, "an agent cannot reach another");
        let verdict_at = Lease::surely_over(job.config.lease(), now);
        self.membership.accuse(accuser, accused.block, accused.instance, verdict_at);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.membership.deadline()
    }

    pub fn judge_accusations(&mut self, job: &mut Job, now: Duration) {
        while let Some((accuser, block)) = self.membership.poll_verdict(now, &job.placement) {
            job.out.say(format!("{} cannot reach {}, which is given up", job.host(accuser), job.host(block)));
            job.out.push(Action::Sever(block));
        }
    }

    /// The blocks that are ready, on nodes that the job still has.
    fn survivors(&self, job: &Job) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&block| self.is_ready(block) && !job.placement.is_lost(block))
    }

    /// Where another agent can get the block's ranks from.
    fn replica(&self, block: usize, carries: Vec<Carry>) -> Option<Source> {
        let (buddy, generation) = self.membership.replica(block)?;
        Some(Source::Replica { holder: self.members[buddy].address.clone()?, generation, carries })
    }

    fn start_agent(
        &self,
        job: &mut Job,
        block: usize,
        source: Source,
        (incarnations, restarts): Incarnations,
        files: Option<Target>,
    ) {
        let (id, node) =
            (AgentId { block, instance: self.membership.instance(block) }, job.placement.node(block));
        debug!(node = job.host(block), ?id, %source, "an agent is started");
        let generation = Generation::starting(job.epoch, id.instance, matches!(source, Source::Nothing));
        let is_crowded = job.placement.load(node) > 1;
        let assignment = Assignment { id, source, incarnations, restarts, is_crowded, generation, files };
        job.out.push(Action::StartAgent { node, assignment });
    }

    fn pair_buddies(&mut self, job: &mut Job) {
        if job.config.is_logged {
            let pairings = self.membership.pair(&job.placement);
            self.announce(job, pairings);
        }
    }

    fn announce(&self, job: &mut Job, pairings: Vec<Pairing>) {
        for Pairing { block, buddy, generation } in pairings {
            debug!(
                node = job.host(block),
                buddy = buddy.map(|buddy| job.host(buddy)),
                generation,
                "a block is told its buddy, if it can have one"
            );
            let buddy = buddy.map(|block| AgentId { block, instance: self.membership.instance(block) });
            let is_alone = job.placement.load(job.placement.node(block)) == 1;
            let pledged_from = is_alone.then_some(self.membership.pledged_from);
            job.out.send(block, Order::Buddy(buddy.map(|buddy| Replica { buddy, generation, pledged_from })));
            if buddy.is_none() && self.has_launched {
                job.out.warn("all ranks are on one node now, so the job will not survive its loss");
            }
        }
    }
}
