//! A drill's loss of a node, and its stop signal. They are made between the coordinator and its agents, so the
//! coordinator learns of them only as it would of real ones.

use std::collections::BTreeMap;

use dalsegno_core::{Milestone, Rank};
use dalsegno_recovery::KillPoint;
use dalsegno_recovery::coordinator::Input;
use dalsegno_recovery::protocol::{Order, RankReport, RankSample, Report};

#[derive(Clone, Copy, Debug)]
pub enum Disruption {
    /// The node that the rank starts on is lost when the rank, after its own kills, gets to this point.
    NodeLoss { node: usize, rank: Rank, point: KillPoint },
    /// The stop signal comes once the rank is seen this far and so many kills have landed, and at the latest
    /// when all ranks finalize.
    Stop { rank: Rank, milestone: Milestone, count: u64, kills: usize },
}

/// What the driver is to do.
pub(super) enum Blow {
    KillNode {
        node: usize,
        rank: Rank,
        point: KillPoint,
    },
    /// The node's agent is gone. It was the buddy of these blocks, with these generations.
    RemoveStorage {
        node: usize,
        replicas: Vec<(usize, u64)>,
    },
    SignalStop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    /// The rank's next drilled death stands for its node's.
    Armed,
    Struck,
    Done,
}

pub(super) struct Disruptor {
    disruption: Disruption,
    stage: Stage,
    kills_landed: usize,
    /// For each block, its buddy and its replica's generation.
    buddies: BTreeMap<usize, (usize, u64)>,
    due: Option<Blow>,
}

impl Disruptor {
    pub fn new(disruption: Disruption) -> Self {
        Self { disruption, stage: Stage::Waiting, kills_landed: 0, buddies: BTreeMap::new(), due: None }
    }

    /// Returns the order as the block's agent is to get it.
    pub fn handle_order(&mut self, block: usize, mut order: Order) -> Option<Order> {
        match (self.disruption, &mut order) {
            (Disruption::NodeLoss { rank, point, .. }, Order::Launch(its, launch))
                if *its == rank && self.stage == Stage::Waiting && launch.kill.is_none() =>
            {
                (launch.kill, self.stage) = (Some(point), Stage::Armed)
            }
            (Disruption::NodeLoss { .. }, Order::Buddy(Some(replica))) => {
                self.buddies.insert(block, (replica.buddy.block, replica.generation));
            }
            // The job is stopped before any rank can exit.
            (Disruption::Stop { .. }, Order::ReleaseFinalize) => {
                self.signal_stop();
                return None;
            }
            _ => {}
        }
        Some(order)
    }

    /// Returns the input, unless it is lost with a node.
    pub fn handle_input(&mut self, input: Input) -> Option<Input> {
        match (self.disruption, &input) {
            (
                Disruption::NodeLoss { node, rank, point },
                Input::Report(_, Report::Rank(its, RankReport::Ended(life))),
            ) if *its == rank && self.stage == Stage::Armed => {
                if life.drilled {
                    (self.stage, self.due) = (Stage::Struck, Some(Blow::KillNode { node, rank, point }));
                    return None;
                }
                self.stage = Stage::Waiting;
            }
            (Disruption::NodeLoss { node, .. }, Input::Gone { agent, .. })
                if agent.block == node && self.stage == Stage::Struck =>
            {
                let held = self.buddies.iter().filter(|(_, (buddy, _))| *buddy == node);
                let replicas = held.map(|(&block, &(_, generation))| (block, generation)).collect();
                (self.stage, self.due) = (Stage::Done, Some(Blow::RemoveStorage { node, replicas }));
            }
            (Disruption::Stop { .. }, Input::Report(_, Report::Rank(_, RankReport::Ended(life)))) => {
                self.kills_landed += usize::from(life.drilled)
            }
            (Disruption::Stop { rank, milestone, count, kills }, Input::Report(_, Report::Samples(all))) => {
                let is_there = |its: &RankSample| its.rank == rank && its.sample.counts[milestone] >= count;
                if self.kills_landed >= kills && all.iter().any(is_there) {
                    self.signal_stop();
                }
            }
            _ => {}
        }
        Some(input)
    }

    /// The ranks of the epoch before are gone, with the kill that one of them was given.
    pub fn handle_new_epoch(&mut self) {
        if self.stage == Stage::Armed {
            self.stage = Stage::Waiting;
        }
    }

    pub fn poll(&mut self) -> Option<Blow> {
        self.due.take()
    }

    pub fn lost_node(&self) -> Option<usize> {
        match self.disruption {
            Disruption::NodeLoss { node, .. } if self.stage == Stage::Done => Some(node),
            _ => None,
        }
    }

    fn signal_stop(&mut self) {
        if self.stage == Stage::Waiting {
            (self.stage, self.due) = (Stage::Done, Some(Blow::SignalStop));
        }
    }
}
