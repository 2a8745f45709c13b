//! The coordinator's part in sealing a line. Times are counted from any fixed moment.
//!
//! The agents *pin* their checkpoints, so that nothing is trimmed. If no clean line is among them,
//! they *hold* every rank's events for the cut. They *copy* their shares, are *released*, and sync.

use std::time::Duration;

use dalsegno_core::Rank;

use super::choice::choose;
use crate::checkpoint::Record;
use crate::image::RankImage;
use crate::line::{LineOrder, LineReport, Share};

/// After one line, so that a program which checkpoints very often does not keep the disk busy.
const REST: Duration = Duration::from_millis(250);
/// A line's syncs hold up the logs' writes, so lines get one part in so many of the time.
const COSTS_BETWEEN: u32 = 30;
/// Unless that would put more than one part in so many of the job's work at risk.
const AT_RISK: u32 = 8;
/// Where each send waits for the disk, a line stops the program. It gets a smaller part, and even a young job risks this long.
const DIRECT: (u32, Duration) = (100, Duration::from_secs(30));

#[derive(Debug, PartialEq, Eq)]
pub enum Sealing {
    Order(u64, LineOrder),
    /// Every share is on disk, and the manifest can be written.
    Done {
        number: u64,
        clean: bool,
        ranks: Vec<RankImage>,
    },
}

#[derive(Debug)]
pub struct Sealer {
    /// For each rank: the lowest checkpoint that is newer than the last line's, and whether it has one.
    wanted: Vec<(u64, bool)>,
    lacking: usize,
    next_number: u64,
    not_before: Duration,
    /// When the epoch began. `None` once the job is to stop at a line.
    paced_since: Option<Duration>,
    sends_await_disk: bool,
    current: Option<Current>,
}

#[derive(Debug, Default)]
struct Current {
    number: u64,
    began: Duration,
    candidates: Vec<Vec<Record>>,
    /// For each rank, its newest checkpoint since the pinning began, which may be no candidate.
    late: Vec<Option<u64>>,
    shares: Vec<Share>,
    clean: bool,
    pinned: usize,
    held: usize,
    copied: usize,
    stored: Vec<RankImage>,
}

impl Sealer {
    pub fn new(size: usize, next_number: u64, sends_await_disk: bool, now: Duration) -> Self {
        Self {
            wanted: vec![(0, false); size],
            lacking: size,
            next_number,
            not_before: Duration::ZERO,
            paced_since: Some(now),
            sends_await_disk,
            current: None,
        }
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// The line that is being sealed.
    pub fn current(&self) -> Option<u64> {
        self.current.as_ref().map(|current| current.number)
    }

    pub fn handle_checkpoint(&mut self, rank: Rank, number: u64) {
        self.current.iter_mut().for_each(|current| current.late[rank.index()] = Some(number));
        let (lowest, has) = &mut self.wanted[rank.index()];
        if number >= *lowest && !std::mem::replace(has, true) {
            self.lacking -= 1;
        }
    }

    /// The rank has moved, and numbers its checkpoints from `next` again. No line may be under way.
    pub fn handle_move(&mut self, rank: Rank, next: u64) {
        self.lacking += usize::from(std::mem::replace(&mut self.wanted[rank.index()], (next, false)).1);
    }

    /// When [`Sealer::poll`] next has something.
    pub fn deadline(&self) -> Option<Duration> {
        (self.lacking == 0 && self.current.is_none()).then_some(self.not_before)
    }

    pub fn poll(&mut self, now: Duration) -> Option<Sealing> {
        self.deadline().filter(|&deadline| now >= deadline)?;
        let (number, candidates) = (self.next_number, vec![Vec::new(); self.wanted.len()]);
        self.next_number += 1;
        self.current = Some(Current {
            number,
            began: now,
            candidates,
            late: vec![None; self.wanted.len()],
            ..Current::default()
        });
        Some(Sealing::Order(number, LineOrder::Pin))
    }

    pub fn rest(&mut self, now: Duration) {
        self.not_before = now + REST;
    }

    /// No later line waits for more than the shortest rest.
    pub fn hasten(&mut self, now: Duration) {
        (self.paced_since, self.not_before) = (None, self.not_before.min(now + REST));
    }

    pub fn give_up(&mut self, now: Duration) -> Option<Sealing> {
        self.rest(now);
        self.current.take().map(|current| Sealing::Order(current.number, LineOrder::Release))
    }

    pub fn handle(&mut self, number: u64, rank: Rank, report: LineReport, now: Duration) -> Option<Sealing> {
        let (size, current) =
            (self.wanted.len(), self.current.as_mut().filter(|current| current.number == number)?);
        let is_last = |count: &mut usize| {
            *count += 1;
            (*count == size).then_some(())
        };
        match report {
            LineReport::Pinned(mut records) => {
                records.retain(|record| record.summary.number >= self.wanted[rank.index()].0);
                current.candidates[rank.index()] = records;
                is_last(&mut current.pinned)?;
                self.settle_on_checkpoints(now)
            }
            LineReport::Held(_) => is_last(&mut current.held).map(|()| current.copy()),
            LineReport::Copied => {
                is_last(&mut current.copied).map(|()| Sealing::Order(number, LineOrder::Release))
            }
            LineReport::Stored(image) => {
                current.stored.push(*image);
                let Current { clean, began, stored: mut ranks, .. } =
                    self.current.take_if(|current| current.stored.len() == size)?;
                ranks.sort_by_key(|image| image.rank);
                let (costs, least) =
                    if self.sends_await_disk { DIRECT } else { (COSTS_BETWEEN, Duration::ZERO) };
                let at_risk =
                    self.paced_since.map_or(Duration::ZERO, |since| least.max((now - since) / AT_RISK));
                self.not_before = now + at_risk.min((now - began) * costs).max(REST);
                Some(Sealing::Done { number, clean, ranks })
            }
        }
    }

    fn settle_on_checkpoints(&mut self, now: Duration) -> Option<Sealing> {
        let current = self.current.as_mut()?;
        let chosen = choose(&current.candidates);
        for (rank, (lowest, has)) in self.wanted.iter_mut().enumerate() {
            *lowest = chosen.as_ref().map_or(*lowest, |(shares, _)| shares[rank].record.summary.number + 1);
            let pinned = current.candidates[rank].last().map(|newest| newest.summary.number);
            *has = pinned.max(current.late[rank]) >= Some(*lowest);
        }
        self.lacking = self.wanted.iter().filter(|(_, has)| !has).count();
        let Some(chosen) = chosen else { return self.give_up(now) };
        (current.shares, current.clean) = chosen;
        Some(if current.clean { current.copy() } else { Sealing::Order(current.number, LineOrder::Hold) })
    }
}

impl Current {
    fn copy(&mut self) -> Sealing {
        Sealing::Order(
            self.number,
            LineOrder::Copy { shares: std::mem::take(&mut self.shares), clean: self.clean },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::Summary;

    #[test]
    fn a_line_is_begun_by_the_last_ranks_newer_checkpoint_or_by_the_end_of_the_rest() {
        let (mut sealer, ranks) = (Sealer::new(2, 1, false, Duration::ZERO), [Rank(0), Rank(1)]);
        // When the last checkpoint comes, and when the line must begin.
        let times = [(Duration::ZERO, Duration::ZERO), (REST / 2, REST), (REST * 3, REST * 3)];
        for (number, (saved, begun)) in (0..).zip(times) {
            sealer.handle_checkpoint(ranks[0], number);
            assert_eq!(sealer.poll(Duration::MAX), None);
            sealer.handle_checkpoint(ranks[1], number);
            assert_eq!(sealer.deadline().map(|deadline| deadline.max(saved)), Some(begun));
            assert_eq!(sealer.poll(begun), Some(Sealing::Order(number + 1, LineOrder::Pin)));

            // No later step waits for the clock.
            let mut answer = |report: &dyn Fn(Rank) -> LineReport| {
                ranks.map(|rank| sealer.handle(number + 1, rank, report(rank), begun))
            };
            let record = Record { summary: Summary { number, ..Summary::default() }, input: 0 };
            let pinned = answer(&|_| LineReport::Pinned(vec![record.clone()]));
            assert!(matches!(pinned, [None, Some(Sealing::Order(_, LineOrder::Copy { clean: true, .. }))]));
            let stored = answer(&|rank| LineReport::Stored(Box::new(RankImage::beginning(rank))));
            assert!(matches!(stored, [None, Some(Sealing::Done { .. })]));
        }
    }

    #[test]
    fn a_dear_line_puts_the_next_off_unless_the_job_is_young_or_is_to_stop() {
        let seconds = Duration::from_secs;
        for (began, is_direct, stops, next) in [
            (999, false, false, seconds(1030)),
            (79, false, false, seconds(90)),
            (999, false, true, seconds(1000) + REST),
            (999, true, false, seconds(1100)),
            (79, true, false, seconds(110)),
            (999, true, true, seconds(1000) + REST),
        ] {
            let (mut sealer, sealed) = (Sealer::new(1, 1, is_direct, Duration::ZERO), seconds(began + 1));
            sealer.handle_checkpoint(Rank(0), 0);
            sealer.poll(seconds(began));
            sealer.handle(1, Rank(0), LineReport::Pinned(vec![Record::default()]), seconds(began));
            sealer.handle(1, Rank(0), LineReport::Stored(Box::new(RankImage::beginning(Rank(0)))), sealed);
            sealer.handle_checkpoint(Rank(0), 1);
            stops.then(|| sealer.hasten(sealed));
            assert_eq!(sealer.deadline(), Some(next));
        }
    }

    #[test]
    fn a_checkpoint_between_two_ranks_pins_counts_for_the_next_line() {
        let (mut sealer, now, ranks) =
            (Sealer::new(2, 1, false, Duration::ZERO), Duration::ZERO, [Rank(0), Rank(1)]);
        ranks.into_iter().for_each(|rank| sealer.handle_checkpoint(rank, 0));
        assert_eq!(sealer.poll(now), Some(Sealing::Order(1, LineOrder::Pin)));
        for rank in ranks {
            sealer.handle(1, rank, LineReport::Pinned(vec![Record::default()]), now);
            sealer.handle_checkpoint(rank, 1);
        }
        for rank in ranks {
            sealer.handle(1, rank, LineReport::Stored(Box::new(RankImage::beginning(rank))), now);
        }
        assert_eq!(sealer.poll(now + REST), Some(Sealing::Order(2, LineOrder::Pin)));
    }
}
