//! Where a drill holds a rank up for a while, in place of killing it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use dalsegno_core::{Milestone, Rank};
use dalsegno_recovery::KillPoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub rank: Rank,
    pub milestone: Milestone,
    pub count: u64,
    pub length: Duration,
}

impl Pause {
    /// Lists the pauses of a whole job, for its ranks.
    pub const VARIABLE: &str = "_DALSEGNO_PAUSES";

    /// The value of [`Pause::VARIABLE`].
    pub fn list(pauses: &[Self]) -> String {
        let words = |pause: &Self| {
            let Self { rank, milestone, count, length } = *pause;
            format!("{rank}:{}:{count}:{} ", milestone as usize, length.as_millis())
        };
        pauses.iter().map(words).collect()
    }

    pub(crate) fn of_rank(rank: Rank) -> VecDeque<Self> {
        let list = std::env::var(Self::VARIABLE).unwrap_or_default();
        list.split_whitespace().filter_map(Self::parse).filter(|pause| pause.rank == rank).collect()
    }

    pub(crate) fn point(&self) -> KillPoint {
        KillPoint::At(self.milestone, self.count)
    }

    /// It spins, so that the process's CPU time moves as well as the time of day.
    pub(crate) fn take(self) {
        let began = Instant::now();
        while began.elapsed() < self.length {
            std::hint::spin_loop();
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(':').map(|number| number.parse::<u64>().ok());
        let mut next = || numbers.next().flatten();
        Some(Self {
            rank: Rank(next()?.try_into().ok()?),
            milestone: *Milestone::ALL.get(next()? as usize)?,
            count: next()?,
            length: Duration::from_millis(next()?),
        })
    }
}
