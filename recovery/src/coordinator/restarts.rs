//! A rank's next incarnation waits until every agent has said what is logged for it.

use std::collections::{BTreeMap, BTreeSet};

use dalsegno_core::{Incarnation, Rank};

use super::rollback::Cause;
use crate::protocol::Left;

#[derive(Debug, Default)]
pub struct Restarts {
    count: u64,
    /// Each with the blocks that have yet to answer.
    waiting: BTreeMap<Rank, (Relaunch, BTreeSet<usize>)>,
}

#[derive(Debug)]
pub struct Relaunch {
    pub rank: Rank,
    pub incarnation: Incarnation,
    pub left: Left,
}

impl Restarts {
    /// Since the whole job last started. It is also the serial number of the latest.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Without a restart, a rank can only have departed from the line that the job started from.
    pub fn cause_of_divergence(&self) -> Cause {
        if self.count == 0 { Cause::UnrepeatableLine } else { Cause::Divergence }
    }

    /// Returns the restart's serial number.
    pub fn begin(&mut self, rank: Rank, incarnation: Incarnation, blocks: usize) -> u64 {
        let relaunch = Relaunch { rank, incarnation, left: Left::default() };
        self.waiting.insert(rank, (relaunch, (0..blocks).collect()));
        self.count += 1;
        self.count
    }

    pub fn handle_logged(&mut self, block: usize, rank: Rank, of: Incarnation, left: Left) {
        if let Some((relaunch, unheard)) = self.waiting.get_mut(&rank).filter(|its| its.0.incarnation == of) {
            unheard.remove(&block);
            relaunch.left.counts.extend(left.counts);
            relaunch.left.receipts.extend(left.receipts);
        }
    }

    /// The ranks that wait to hear from the block.
    pub fn awaiting(&self, block: usize) -> impl Iterator<Item = Rank> {
        self.waiting.iter().filter(move |(_, (_, unheard))| unheard.contains(&block)).map(|(&rank, _)| rank)
    }

    /// The block's agent is gone, and its `ranks` with it.
    pub fn handle_loss(&mut self, block: usize, ranks: impl Iterator<Item = Rank>) {
        ranks.for_each(|rank| _ = self.waiting.remove(&rank));
        self.waiting.values_mut().for_each(|(_, unheard)| _ = unheard.remove(&block));
    }

    /// A rank that can be launched now.
    pub fn poll(&mut self) -> Option<Relaunch> {
        let (&rank, _) = self.waiting.iter().find(|(_, (_, unheard))| unheard.is_empty())?;
        self.waiting.remove(&rank).map(|(relaunch, _)| relaunch)
    }
}
