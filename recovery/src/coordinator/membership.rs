//! The blocks' agents: which are ready, who is whose buddy, and who is given up when two cannot
//! reach each other. Times are counted from any fixed moment.

use std::collections::VecDeque;
use std::time::Duration;

use super::placement::Placement;

#[derive(Debug)]
pub struct Membership {
    members: Vec<Member>,
    generations: u64,
    /// The first generation since the last loss that has ended pledges.
    pub pledged_from: u64,
}

#[derive(Clone, Debug, Default)]
struct Member {
    instance: u32,
    ready: bool,
    buddy: Option<Buddy>,
    /// Each of these instances of other blocks cannot reach it, and is believed at that time. None
    /// complains twice, so all are kept in case the first accuser is lost.
    accused: VecDeque<(usize, u32, Duration)>,
    given_up: bool,
}

#[derive(Clone, Copy, Debug)]
struct Buddy {
    block: usize,
    instance: u32,
    generation: u64,
    is_whole: bool,
}

/// `block` is to replicate from scratch to `buddy`, or no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pairing {
    pub block: usize,
    pub buddy: Option<usize>,
    pub generation: u64,
}

impl Membership {
    pub fn new(blocks: usize) -> Self {
        Self { members: vec![Member::default(); blocks], generations: 0, pledged_from: 0 }
    }

    /// Counts the agents that the block has had before this one.
    pub fn instance(&self, block: usize) -> u32 {
        self.members[block].instance
    }

    pub fn all_ready(&self) -> bool {
        self.members.iter().all(|member| member.ready)
    }

    /// Whether every block is ready, and has a whole replica if it has a buddy.
    pub fn all_protected(&self) -> bool {
        self.members.iter().all(|member| member.ready && member.buddy.is_none_or(|buddy| buddy.is_whole))
    }

    /// The block that holds this one's replica, and the replica's generation.
    pub fn replica(&self, block: usize) -> Option<(usize, u64)> {
        let buddy = self.members[block].buddy.filter(|&buddy| self.is_sound(buddy))?;
        Some((buddy.block, buddy.generation))
    }

    /// The replica that it came from is outdated from here on.
    pub fn handle_ready(&mut self, block: usize) {
        (self.members[block].ready, self.members[block].buddy) = (true, None);
    }

    /// Returns whether that is the block's current replica.
    pub fn handle_protected(&mut self, block: usize, generation: u64) -> bool {
        let buddy = self.members[block].buddy.as_mut().filter(|buddy| buddy.generation == generation);
        buddy.map(|buddy| buddy.is_whole = true).is_some()
    }

    /// The block gets a new agent. Its replica stands until that is ready.
    pub fn replace(&mut self, block: usize) {
        let Member { instance, buddy, .. } = self.members[block];
        self.members[block] = Member { instance: instance + 1, buddy, ..Member::default() };
    }

    /// Gives a new buddy to each ready block that lacks one.
    pub fn pair(&mut self, placement: &Placement) -> Vec<Pairing> {
        let mut pairings = Vec::new();
        for block in 0..self.members.len() {
            if !self.members[block].ready || self.replica(block).is_some() {
                continue;
            }
            let is_fit = |&other: &usize| self.members[other].ready && !placement.is_lost(other);
            let buddy = placement.buddies(block).find(is_fit);
            // One that is still starting will do, and is waited for.
            if buddy.is_some() || placement.buddies(block).next().is_none() {
                self.generations += 1;
                let generation = self.generations;
                self.members[block].buddy = buddy.map(|block| Buddy {
                    block,
                    instance: self.instance(block),
                    generation,
                    is_whole: false,
                });
                pairings.push(Pairing { block, buddy, generation });
            }
        }
        pairings
    }

    /// Each of these blocks replicates from scratch, as its replica may rest on a pledge that no longer holds.
    pub fn end_pledges(&mut self, blocks: Vec<usize>) -> Vec<Pairing> {
        self.pledged_from = self.generations + 1;
        let mut pairings = Vec::new();
        for block in blocks {
            let is_kept = self.replica(block).is_some();
            if let Some(buddy) = self.members[block].buddy.as_mut().filter(|_| is_kept) {
                self.generations += 1;
                (buddy.generation, buddy.is_whole) = (self.generations, false);
                pairings.push(Pairing { block, buddy: Some(buddy.block), generation: buddy.generation });
            }
        }
        pairings
    }

    /// `accuser` cannot reach this instance of `block`. By `verdict_at`, either's own silence shows.
    pub fn accuse(&mut self, accuser: usize, block: usize, instance: u32, verdict_at: Duration) {
        let accusation = (accuser, self.instance(accuser), verdict_at);
        if let Some(member) = self.members.get_mut(block).filter(|member| member.instance == instance) {
            member.accused.push_back(accusation);
        }
    }

    /// When [`Membership::poll_verdict`] next has something.
    pub fn deadline(&self) -> Option<Duration> {
        self.members.iter().filter_map(|member| member.accused.front()).map(|&(.., at)| at).min()
    }

    /// An accuser, and the block that is given up as only the way between the two is cut.
    pub fn poll_verdict(&mut self, now: Duration, placement: &Placement) -> Option<(usize, usize)> {
        let blocks = 0..self.members.len();
        let is_due = |member: &Member| member.accused.front().is_some_and(|&(.., at)| now >= at);
        while let Some(block) = self.members.iter().position(is_due) {
            let (accuser, instance, _) = self.members[block].accused.pop_front()?;
            // Complaints of the same cut from a node that is given up must not cost a second one.
            let mut neighbours = blocks.clone().filter(|&its| placement.node(its) == placement.node(accuser));
            let is_doomed = placement.is_lost(accuser) || neighbours.any(|its| self.members[its].given_up);
            if self.instance(accuser) == instance && !is_doomed {
                self.members[block].given_up = true;
                self.members[block].accused.clear();
                return Some((accuser, block));
            }
        }
        None
    }

    fn is_sound(&self, buddy: Buddy) -> bool {
        self.instance(buddy.block) == buddy.instance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_complaint_stands_when_the_first_accuser_is_lost() {
        let (mut membership, mut placement, now) = (Membership::new(3), Placement::new(3, 3), Duration::ZERO);
        [0, 2].into_iter().for_each(|accuser| membership.accuse(accuser, 1, 0, now));
        placement.lose(0);
        assert_eq!(membership.poll_verdict(now, &placement), Some((2, 1)));
    }

    #[test]
    fn a_cut_costs_one_node_however_many_blocks_complain_of_it() {
        let (mut membership, mut placement, now) = (Membership::new(3), Placement::new(3, 3), Duration::ZERO);
        placement.lose(2);
        assert_eq!(placement.settle(2), Some(0));
        for (accuser, block) in [(1, 0), (2, 1), (1, 2)] {
            membership.accuse(accuser, block, 0, now);
        }
        let verdicts: Vec<_> = std::iter::from_fn(|| membership.poll_verdict(now, &placement)).collect();
        assert_eq!(verdicts, [(1, 0), (1, 2)]);
    }
}
