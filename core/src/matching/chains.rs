//! First-in first-out lists of slot numbers, one for each filter.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};

use rustc_hash::FxBuildHasher;

use crate::Filter;

const NONE: usize = usize::MAX;
const NEIGHBOURS: u64 = 8;

/// A filter in a form that is quick to compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Key(u64, u64);

/// The first and last slot of a list.
type Ends = (usize, usize);

/// A slot is in at most one list. Every operation takes constant time, and none allocates once the
/// tables have grown.
#[derive(Debug)]
pub(super) struct Chains {
    /// The list that was used last, which may be empty. It is usually the only one.
    current: (Key, Ends),
    /// The other lists that are not empty.
    others: HashMap<Key, Ends, BuildHasherDefault<Hashed>>,
    /// The slots before and after each slot.
    links: Vec<(usize, usize)>,
}

impl From<Filter> for Key {
    #[inline(always)]
    fn from(Filter { context, source, tag }: Filter) -> Self {
        // No rank is this high, and no tag is negative.
        let (source, tag) = (source.map_or(u32::MAX, |source| source.0), tag.unwrap_or(-1));
        Self(u64::from(context.0) << 32 | u64::from(tag as u32), source.into())
    }
}

/// Programs count their tags up or down. Neighbouring tags share cache lines, so a table that outgrows the cache stays quick.
impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (group, place) = (FxBuildHasher.hash_one((self.0 / NEIGHBOURS, self.1)), self.0 % NEIGHBOURS);
        // The table takes its place from the low bits, and tells entries apart by the top seven.
        state.write_u64(group ^ place ^ place << 57);
    }
}

/// Passes a key's hash on.
#[derive(Default)]
struct Hashed(u64);

impl Hasher for Hashed {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl Default for Chains {
    fn default() -> Self {
        Self { current: (Key::default(), (NONE, NONE)), others: HashMap::default(), links: Vec::new() }
    }
}

impl Chains {
    #[inline(always)]
    pub fn first(&self, key: Key) -> Option<usize> {
        if key == self.current.0 {
            Some(self.current.1.0).filter(|&first| first != NONE)
        } else {
            self.first_of_other(key)
        }
    }

    #[inline(always)]
    pub fn push(&mut self, key: Key, slot: usize) {
        if self.links.len() <= slot {
            self.links.resize(slot + 1, (NONE, NONE));
        }
        self.turn_to(key);
        let ends = &mut self.current.1;
        let last = std::mem::replace(&mut ends.1, slot);
        self.links[slot] = (last, NONE);
        match last {
            NONE => ends.0 = slot,
            _ => self.links[last].1 = slot,
        }
    }

    /// The slot must be in this key's list.
    #[inline(always)]
    pub fn remove(&mut self, key: Key, slot: usize) {
        self.turn_to(key);
        let (before, after) = self.links[slot];
        match before {
            NONE => self.current.1.0 = after,
            _ => self.links[before].1 = after,
        }
        match after {
            NONE => self.current.1.1 = before,
            _ => self.links[after].0 = before,
        }
    }

    #[inline(always)]
    fn turn_to(&mut self, key: Key) {
        if self.current.1.0 == NONE && self.others.is_empty() {
            self.current.0 = key;
        } else if key != self.current.0 {
            self.swap_in(key);
        }
    }

    #[inline(never)]
    fn swap_in(&mut self, key: Key) {
        let ends = self.others.remove(&key).unwrap_or((NONE, NONE));
        let (key, ends) = std::mem::replace(&mut self.current, (key, ends));
        if ends.0 != NONE {
            self.others.insert(key, ends);
        }
    }

    #[inline(never)]
    fn first_of_other(&self, key: Key) -> Option<usize> {
        self.others.get(&key).map(|&(first, _)| first)
    }
}
