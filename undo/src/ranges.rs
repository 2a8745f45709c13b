//! Sets of a file's bytes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each range's end, by its start. No two touch.
#[derive(Clone, Debug, Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&other, &other_end)) =
            self.0.range(..=end).next_back().filter(|&(_, &its)| its >= start)
        {
            self.0.remove(&other);
            (start, end) = (start.min(other), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    /// The parts of `range` that are not in the set.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let first = self.0.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        let (mut gaps, mut next) = (Vec::new(), range.start);
        for (&start, &end) in self.0.range(first..range.end.max(first)) {
            gaps.extend((start > next).then_some(next..start));
            next = next.max(end);
        }
        gaps.extend((next < range.end).then_some(next..range.end));
        gaps
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        !range.is_empty() && self.0.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_touch_become_one() {
        let mut ranges = Ranges::default();
        [2..4, 8..9, 4..6, 12..14, 11..20, 7..7].into_iter().for_each(|range| ranges.insert(range));
        assert_eq!(ranges.iter().collect::<Vec<_>>(), [2..6, 8..9, 11..20]);
        assert_eq!(ranges.gaps(3..25), [6..8, 9..11, 20..25]);
        assert!(ranges.overlaps(&(5..8)) && !ranges.overlaps(&(6..8)) && ranges.gaps(12..13).is_empty());
    }
}
