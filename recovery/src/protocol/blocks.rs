//! A job's ranks, cut into runs. Each run has an agent, and moves between nodes as a whole.

use std::ops::Range;
use std::sync::Arc;

use dalsegno_core::Rank;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks {
    /// Ascending.
    ends: Arc<[u32]>,
}

impl Blocks {
    pub fn of_sizes(sizes: impl IntoIterator<Item = usize>) -> Self {
        let ends = sizes.into_iter().scan(0, |end, size| {
            *end += size as u32;
            Some(*end)
        });
        Self { ends: ends.collect() }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn job_size(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    pub fn block_of(&self, rank: Rank) -> usize {
        self.ends.partition_point(|&end| end <= rank.0)
    }

    pub fn range(&self, block: usize) -> Range<u32> {
        block.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[block]
    }

    pub fn ranks(&self, block: usize) -> impl Iterator<Item = Rank> + use<> {
        self.range(block).map(Rank)
    }
}
