//! A set of sequence numbers. Tags let a receiver consume out of order, so a count is not enough.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Seq;

/// Costs nothing beyond a counter while numbers are added in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeqSet {
    /// Every number below this is in the set, and this one is not.
    prefix: Seq,
    /// Start to end of each later run. No two runs touch.
    runs: BTreeMap<Seq, Seq>,
}

impl SeqSet {
    #[inline(always)]
    pub fn insert(&mut self, seq: Seq) {
        if seq == self.prefix && self.runs.is_empty() {
            self.prefix += 1;
        } else {
            self.insert_out_of_order(seq);
        }
    }

    fn insert_out_of_order(&mut self, seq: Seq) {
        if !self.contains(seq) {
            let end = self.runs.remove(&(seq + 1)).unwrap_or(seq + 1);
            if seq == self.prefix {
                self.prefix = end;
            } else if let Some((_, before)) =
                self.runs.range_mut(..seq).next_back().filter(|run| *run.1 == seq)
            {
                *before = end;
            } else {
                self.runs.insert(seq, end);
            }
        }
    }

    pub fn remove(&mut self, seq: Seq) {
        let end = self.first_absent(seq);
        if seq < self.prefix {
            self.prefix = seq;
        } else if end > seq && self.runs.remove(&seq).is_none() {
            self.runs.range_mut(..seq).next_back().into_iter().for_each(|(_, end)| *end = seq);
        }
        if end > seq + 1 {
            self.runs.insert(seq + 1, end);
        }
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.first_absent(seq) > seq
    }

    pub fn covers(&self, range: Range<Seq>) -> bool {
        self.first_absent(range.start) >= range.end
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = Self { prefix: self.prefix.min(other.prefix), runs: BTreeMap::new() };
        let (mut ours, mut theirs) = (self.ranges().peekable(), other.ranges().peekable());
        while let Some((one, another)) = ours.peek().zip(theirs.peek()) {
            let (start, end) = (one.start.max(another.start), one.end.min(another.end));
            both.runs.extend((0 < start && start < end).then_some((start, end)));
            _ = if one.end < another.end { ours.next() } else { theirs.next() };
        }
        both
    }

    fn ranges(&self) -> impl Iterator<Item = Range<Seq>> {
        std::iter::once(0..self.prefix).chain(self.runs.iter().map(|(&start, &end)| start..end))
    }

    /// The lowest number from `seq` on that is not in the set.
    #[inline(always)]
    pub fn first_absent(&self, seq: Seq) -> Seq {
        if self.runs.is_empty() { seq.max(self.prefix) } else { self.first_absent_among_runs(seq) }
    }

    fn first_absent_among_runs(&self, seq: Seq) -> Seq {
        if seq <= self.prefix {
            return self.prefix;
        }
        self.runs.range(..=seq).next_back().map_or(seq, |(_, &end)| end.max(seq))
    }

    /// One more than the highest number in the set.
    pub fn end(&self) -> Seq {
        self.runs.last_key_value().map_or(self.prefix, |(_, &end)| end)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_plain_set(numbers in prop::collection::vec((0..40u64, 0..4), 0..80)) {
            let (mut set, mut model) = (SeqSet::default(), BTreeSet::new());
            for (number, choice) in numbers {
                if choice == 0 {
                    set.remove(number);
                    model.remove(&number);
                } else {
                    set.insert(number);
                    model.insert(number);
                }
                for from in 0..42 {
                    prop_assert_eq!(Some(set.first_absent(from)), (from..).find(|n| !model.contains(n)));
                }
                prop_assert_eq!(set.end(), model.last().map_or(0, |last| last + 1));
            }
        }
    }
}
