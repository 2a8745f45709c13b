//! A job's course over time, kept in its folders for `report`. However long the job, it stays small.

use std::collections::BTreeMap;

use dalsegno_agent::JobDir;
use dalsegno_core::Rank;
use dalsegno_logging::FileDigest;
use dalsegno_logging::Traffic;
use serde::{Deserialize, Serialize};

use super::stored;

/// Of each series. All ranks' checkpoints together have a bound too.
const MOST_POINTS: usize = 400;
const MOST_CHECKPOINTS: usize = 20_000;
/// The traffic of a larger job is counted between groups of ranks.
const MOST_GROUPS: usize = 32;
/// A larger job has two series of log sizes: the largest, and the mean.
pub const MOST_LOG_SERIES: usize = 6;

/// Times are seconds since the job started or was resumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// Why the job ended, unless it succeeded.
    pub ending: Option<String>,
    /// For each rank: when, and whether it was a snapshot.
    pub checkpoints: Vec<Thinned<(f64, bool)>>,
    pub outages: Vec<Outage>,
    pub lines: Thinned<f64>,
    pub rollbacks: Vec<f64>,
    pub log_sizes: Thinned<(f64, Vec<u64>)>,
    /// How many ranks count as one in `traffic`.
    pub group_size: usize,
    /// By sender and receiver.
    pub traffic: BTreeMap<(usize, usize), Traffic>,
    pub last_output: String,
    /// Of all the standard input that was recorded.
    pub input: FileDigest,
    /// What `--report` writes.
    pub json: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    pub rank: Rank,
    pub at: f64,
    /// When its successor had caught up, if it did.
    pub back_at: Option<f64>,
    pub description: String,
}

/// Keeps an even choice of what it is given, and always the last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thinned<T> {
    pub kept: Vec<T>,
    pub given: u64,
    /// One in so many stays.
    stride: u64,
    most: usize,
}

impl History {
    pub(super) fn new(ranks: usize) -> Self {
        let checkpoints = vec![Thinned::up_to((MOST_CHECKPOINTS / ranks).clamp(4, MOST_POINTS)); ranks];
        let mut history = Self { checkpoints, group_size: ranks.div_ceil(MOST_GROUPS), ..Self::default() };
        history.note_log_sizes(0.0, vec![0; ranks]);
        history
    }

    pub fn read(dir: &JobDir) -> Result<Self, stored::StoreError> {
        stored::read(&dir.history())
    }

    /// `sizes` has one for each rank.
    pub(super) fn note_log_sizes(&mut self, at: f64, mut sizes: Vec<u64>) {
        if sizes.len() > MOST_LOG_SERIES {
            sizes = vec![
                sizes.iter().copied().max().unwrap_or(0),
                sizes.iter().sum::<u64>() / sizes.len() as u64,
            ];
        }
        self.log_sizes.push((at, sizes));
    }

    pub(super) fn note_traffic(&mut self, sender: Rank, receiver: Rank, traffic: Traffic) {
        let groups = (sender.index() / self.group_size, receiver.index() / self.group_size);
        self.traffic.entry(groups).or_default().add(traffic);
    }
}

impl<T> Default for Thinned<T> {
    fn default() -> Self {
        Self::up_to(MOST_POINTS)
    }
}

impl<T> Thinned<T> {
    fn up_to(most: usize) -> Self {
        Self { kept: Vec::new(), given: 0, stride: 1, most }
    }

    pub(super) fn push(&mut self, item: T) {
        // The one before stayed only for being the last.
        if self.given.checked_sub(1).is_some_and(|before| !before.is_multiple_of(self.stride)) {
            self.kept.pop();
        }
        if self.kept.len() >= self.most {
            let mut stays = [true, false].into_iter().cycle();
            self.kept.retain(|_| stays.next() == Some(true));
            self.stride *= 2;
        }
        self.kept.push(item);
        self.given += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_keeps_its_first_its_last_and_an_even_choice_between() {
        let mut series = Thinned::up_to(8);
        (0..100).for_each(|item| series.push(item));
        assert_eq!(series.kept, [0, 16, 32, 48, 64, 80, 96, 99]);
    }
}
