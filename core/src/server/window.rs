//! One window at its target.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::exposed::Exposed;
use super::locks::Lock;
use super::order::Synchronization;
use crate::Rank;

/// A checkpoint must keep it, beside the window's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetState {
    lock: Lock,
    /// The access epochs that origins have ended, and that the program has yet to wait for.
    pub(crate) completions: usize,
    /// Those that have yet to hear of an access outside the window.
    pub(super) at_fault: BTreeSet<Rank>,
}

pub(crate) struct Window {
    pub memory: Exposed,
    pub state: TargetState,
}

impl TargetState {
    /// Adds the ranks that get a reply, each with whether it has been at fault.
    pub(super) fn synchronize(
        &mut self,
        origin: Rank,
        call: Synchronization,
        replies: &mut Vec<(Rank, bool)>,
    ) {
        match call {
            Synchronization::Lock { is_exclusive } => self.lock.ask(origin, is_exclusive),
            Synchronization::LockFurther => self.lock.ask_first(origin),
            Synchronization::Unlock => self.lock.release(),
            Synchronization::Flush => {}
            Synchronization::Complete => self.completions += 1,
        }
        let asker = matches!(call, Synchronization::Unlock | Synchronization::Flush).then_some(origin);
        let answered = asker.into_iter().chain(std::iter::from_fn(|| self.lock.grant()));
        replies.extend(answered.map(|rank| (rank, self.at_fault.remove(&rank))));
    }
}
