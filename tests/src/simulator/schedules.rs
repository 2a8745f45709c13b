//! Hard schedules that need several nodes. A seed still picks the settings, the other messages and
//! the order of the steps.

use std::time::Duration;

use dalsegno_core::Rank;

use super::cluster::TERM;
use super::faults::{Condition, Fault, Script};
use super::plan::{Collective, Message, Plan};
use super::random::Random;
use super::world::World;

/// Each has a node to itself.
const SENDER: Rank = Rank(0);
const BUDDY: Rank = Rank(1);
const RECEIVER: Rank = Rank(2);

#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    /// A send completes early, its sender takes a checkpoint, and its node is lost. Then the receiver
    /// dies, the buddy's node is lost, and the first two happen again. Only then is the message received.
    UndeliveredMessageOutlivesNodes,
    /// A node is cut off while its rank sends, is replaced, and comes back.
    CutOffNodeComesBack,
    /// A sender's node is lost before its buddy has heard of a send. The receiver takes a checkpoint, and is lost before it has handed
    /// its receipt over.
    ReceiptIsLostToo,
}

impl Schedule {
    /// No rank begins the last round until the script has ended.
    pub(super) fn prepare(self, random: &mut Random) -> (Plan, Script) {
        // In a ring of three, one of the two would have the other's replica.
        let mut plan = Plan::for_script(if matches!(self, Self::ReceiptIsLostToo) { 4 } else { 3 }, random);
        let (len, last) = (plan.length(random), plan.rounds.len() - 1);
        plan.rounds[0].collective = Some(Collective::Broadcast { root: SENDER.index(), len });
        let round = &mut plan.rounds[plan.startup];
        let (from, to) = (SENDER.index(), RECEIVER.index());
        let message = Message { from, to, len, synchronous: false, deferred_to: None };
        if matches!(self, Self::ReceiptIsLostToo) {
            (round.messages, round.collective, round.stays_away) = (vec![message], None, None);
            round.checkpoints[to] = true;
        } else {
            round.messages.push(Message { deferred_to: Some(last), ..message });
            round.checkpoints[from] = true;
        }
        let script: &[(Condition, Fault)] = match self {
            Self::UndeliveredMessageOutlivesNodes => &[
                (is_past_the_send_with_the_buddy, Fault::Vanish(SENDER)),
                (|world| is_back(world, SENDER, 1) && is_back(world, RECEIVER, 0), Fault::Kill(RECEIVER)),
                (|world| is_back(world, RECEIVER, 1), Fault::Vanish(BUDDY)),
                (|world| is_back(world, BUDDY, 1), Fault::Vanish(SENDER)),
                (|world| is_back(world, SENDER, 2), Fault::Kill(RECEIVER)),
            ],
            Self::CutOffNodeComesBack => &[
                (is_about_to_send, Fault::Cut { rank: SENDER, from: None, lasts: Duration::MAX }),
                (|world| is_back(world, SENDER, 1), Fault::Heal),
            ],
            Self::ReceiptIsLostToo => &[
                (
                    |world| world.oracle.is_sent((world.site.plan.startup, 0)),
                    Fault::Cut { rank: SENDER, from: Some(BUDDY), lasts: TERM },
                ),
                (|world| world.oracle.is_received((world.site.plan.startup, 0)), Fault::Vanish(SENDER)),
                (
                    |world| world.agents[SENDER.index()].id.instance > 0 || world.witness.epochs > 1,
                    Fault::KillAgent(RECEIVER),
                ),
            ],
        };
        (plan, script.iter().copied().collect())
    }
}

fn is_about_to_send(world: &World) -> bool {
    world.oracle.has_ended_round(SENDER.index(), world.site.plan.startup - 1)
}

fn is_past_the_send_with_the_buddy(world: &World) -> bool {
    world.agents[BUDDY.index()]
        .replication
        .bases(SENDER.index())
        .any(|(_, state)| state.round > world.site.plan.startup)
}

/// Whether this incarnation has joined, and every node has a copy on another.
fn is_back(world: &World, rank: Rank, incarnation: u32) -> bool {
    let joined = world.agents[rank.index()].ranks.get(&rank).and_then(|rank| rank.process.incarnation);
    joined.is_some_and(|its| its.0 == incarnation) && world.launcher.coordinator.is_protected()
}
