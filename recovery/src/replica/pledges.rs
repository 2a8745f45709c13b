//! Which messages a replica can do without.
//!
//! A receiver *pledges* a restart point: if a sender's node is lost, it will not go back before that. The sender's
//! replica then leaves out what that point has consumed. The loss of any node ends all pledges.

use std::collections::BTreeMap;

use dalsegno_core::Rank;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Summary;

#[derive(Debug, Serialize, Deserialize)]
pub struct Pledge {
    pub receiver: Rank,
    /// Of the receiver's own replica.
    pub generation: u64,
    /// As far as it concerns the sender.
    pub point: Summary,
}

/// The newest that a block's ranks have had, by sender and receiver.
#[derive(Default)]
pub struct Pledges(BTreeMap<(Rank, Rank), Pledge>);

impl Pledges {
    /// One from a lost node may come after its successor's.
    pub fn note(&mut self, sender: Rank, pledge: Pledge) {
        if self.of(sender, pledge.receiver).is_none_or(|known| known.generation <= pledge.generation) {
            self.0.insert((sender, pledge.receiver), pledge);
        }
    }

    pub fn of(&self, sender: Rank, receiver: Rank) -> Option<&Pledge> {
        self.0.get(&(sender, receiver))
    }

    /// For a rank of the block, which tells itself too.
    pub fn has_made_one(&self, rank: Rank) -> bool {
        self.of(rank, rank).is_some()
    }
}
