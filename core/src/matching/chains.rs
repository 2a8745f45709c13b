//! First-in first-out lists of slot numbers, one for each filter.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::Filter;

const NONE: usize = usize::MAX;

/// A slot is in at most one list. Every operation takes constant time, and none allocates once the
/// tables have grown.
#[derive(Debug, Default)]
pub(super) struct Chains {
    /// The first and last slot of each list that is not empty.
    ends: FxHashMap<Filter, (usize, usize)>,
    /// The slots before and after each slot.
    links: Vec<(usize, usize)>,
}

impl Chains {
    #[inline]
    pub fn first(&self, filter: &Filter) -> Option<usize> {
        self.ends.get(filter).map(|&(first, _)| first)
    }

    #[inline]
    pub fn push(&mut self, filter: Filter, slot: usize) {
        if self.links.len() <= slot {
            self.links.resize(slot + 1, (NONE, NONE));
        }
        let ends = self.ends.entry(filter).or_insert((slot, NONE));
        let last = std::mem::replace(&mut ends.1, slot);
        self.links[slot] = (last, NONE);
        if last != NONE {
            self.links[last].1 = slot;
        }
    }

    #[inline]
    pub fn remove(&mut self, filter: Filter, slot: usize) {
        let Entry::Occupied(mut ends) = self.ends.entry(filter) else { return };
        let (before, after) = self.links[slot];
        if (before, after) == (NONE, NONE) {
            ends.remove();
            return;
        }
        match before {
            NONE => ends.get_mut().0 = after,
            _ => self.links[before].1 = after,
        }
        match after {
            NONE => ends.get_mut().1 = before,
            _ => self.links[after].0 = before,
        }
    }
}
