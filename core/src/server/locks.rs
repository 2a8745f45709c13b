//! A window's lock at its target. It is granted in the order of asking, so that a writer does not starve.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Rank;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lock {
    holders: usize,
    is_exclusive: bool,
    /// Each with whether it wants the lock alone.
    waiting: VecDeque<(Rank, bool)>,
}

impl Lock {
    pub fn ask(&mut self, origin: Rank, is_exclusive: bool) {
        self.waiting.push_back((origin, is_exclusive));
    }

    /// For a reader that holds another lock. Behind a writer, it could be waiting for a reader that waits for that one.
    pub fn ask_first(&mut self, origin: Rank) {
        self.waiting.push_front((origin, false));
    }

    pub fn release(&mut self) {
        self.holders = self.holders.saturating_sub(1);
    }

    /// The next rank that gets it now.
    pub fn grant(&mut self) -> Option<Rank> {
        let &(origin, is_exclusive) = self.waiting.front()?;
        if self.holders > 0 && (is_exclusive || self.is_exclusive) {
            return None;
        }
        self.waiting.pop_front();
        (self.holders, self.is_exclusive) = (self.holders + 1, is_exclusive);
        Some(origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_share_it_and_do_not_overtake_a_writer() {
        let mut lock = Lock::default();
        (0..).zip([false, false, true, false]).for_each(|(rank, alone)| lock.ask(Rank(rank), alone));
        let mut grants = vec![Vec::from_iter(std::iter::from_fn(|| lock.grant()))];
        for _ in 0..3 {
            lock.release();
            grants.push(std::iter::from_fn(|| lock.grant()).collect());
        }
        assert_eq!(grants, [vec![Rank(0), Rank(1)], vec![], vec![Rank(2)], vec![Rank(3)]]);
    }
}
