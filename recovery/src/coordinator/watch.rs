//! Telling a rank that hangs from those that wait for it, and a log that stays full from a slow one.
//!
//! Time is counted in samples, so a job that is suspended as a whole raises no alarm.

use std::time::Duration;

use dalsegno_core::{Rank, WaitKind};

use crate::protocol::{SAMPLE_PERIOD, Sample};

/// A full log is given this long while every rank waits, and the longer time while one may yet
/// take the checkpoint that frees it.
const FULL_AND_STILL: Duration = Duration::from_secs(1);
const FULL: Duration = Duration::from_secs(20);
const STANDSTILL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Hung(Rank),
    /// The rank waits for room in its log, and none is coming.
    LogFull(Rank),
    /// Every rank has long been blocked in a call, and none on storage.
    Standstill,
}

#[derive(Debug)]
pub struct Watch {
    hang_timeout: Option<Duration>,
    /// For each rank that runs: its last sample, and how long it has been so.
    ranks: Vec<Option<(Sample, Duration)>>,
}

impl Watch {
    pub fn new(size: usize, hang_timeout: Option<Duration>) -> Self {
        Self { hang_timeout, ranks: vec![None; size] }
    }

    /// How long its samples have been the same.
    pub fn age(&self, rank: Rank) -> Duration {
        self.ranks[rank.index()].map(|(_, age)| age).unwrap_or_default()
    }

    /// The rank has ended, or its alarm has been dealt with.
    pub fn forget(&mut self, rank: Rank) {
        self.ranks[rank.index()] = None;
    }

    /// Returns whether a signal has stopped the rank since its last sample.
    pub fn handle_sample(&mut self, rank: Rank, sample: Sample) -> bool {
        let before = self.ranks[rank.index()];
        let age = before
            .filter(|(before, _)| *before == sample)
            .map_or(Duration::ZERO, |(_, age)| age + SAMPLE_PERIOD);
        self.ranks[rank.index()] = Some((sample, age));
        sample.stopped && !before.is_some_and(|(before, _)| before.stopped)
    }

    pub fn alarms(&self) -> Vec<Alarm> {
        let running =
            || Rank::all(self.ranks.len()).zip(&self.ranks).filter_map(|(rank, seen)| Some((rank, (*seen)?)));
        let waits = |sample: &Sample| sample.awaited.filter(|_| !sample.stopped);
        let all_wait = |least| running().all(|(_, (sample, age))| waits(&sample).is_some() && age >= least);
        let (timeout, still) = (self.hang_timeout.unwrap_or(Duration::MAX), all_wait(FULL_AND_STILL));
        let long_waits =
            running().filter(|(_, (_, age))| *age >= timeout).filter_map(|(_, (sample, _))| waits(&sample));
        let mut awaited: Vec<_> =
            long_waits.filter(|wait| wait.kind != WaitKind::Storage).map(|wait| wait.peer).collect();
        awaited.sort_unstable();
        let is_awaited = |rank| awaited.first() == Some(&None) || awaited.binary_search(&Some(rank)).is_ok();

        let alarm = |(rank, (sample, age)): (Rank, (Sample, Duration))| match waits(&sample) {
            None => (age >= timeout && (sample.stopped || is_awaited(rank))).then_some(Alarm::Hung(rank)),
            Some(wait) => (wait.kind == WaitKind::Storage && sample.log_full && (still || age >= FULL))
                .then_some(Alarm::LogFull(rank)),
        };
        let mut alarms: Vec<_> = running().filter_map(alarm).collect();
        let is_blocked = |seen: &Option<(Sample, _)>| {
            seen.and_then(|seen| seen.0.awaited)
                .is_some_and(|wait| !wait.polling && wait.kind != WaitKind::Storage)
        };
        if alarms.is_empty() && all_wait(STANDSTILL) && self.ranks.iter().all(is_blocked) {
            alarms.push(Alarm::Standstill);
        }
        alarms
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_core::Awaited;

    use super::*;
    use crate::Counts;

    const COMPUTING: Sample =
        Sample { counts: Counts::ZERO, awaited: None, stopped: false, log_full: false, pieces: 0 };

    fn waiting(kind: WaitKind, peer: Option<u32>) -> Sample {
        Sample {
            awaited: Some(Awaited { kind, peer: peer.map(Rank), tag: None, polling: false }),
            ..COMPUTING
        }
    }

    fn alarms_after(seconds: u32, timeout: Option<u64>, samples: &[Sample]) -> Vec<Alarm> {
        let mut watch = Watch::new(samples.len(), timeout.map(Duration::from_secs));
        for (rank, &sample) in (0..=seconds * 4).flat_map(|_| Rank::all(samples.len()).zip(samples)) {
            watch.handle_sample(rank, sample);
        }
        watch.alarms()
    }

    #[test]
    fn only_the_end_of_a_chain_of_waits_hangs() {
        let chain =
            [waiting(WaitKind::Message, Some(1)), waiting(WaitKind::Message, Some(2)), COMPUTING, COMPUTING];
        assert_eq!(alarms_after(3, Some(3), &chain), [Alarm::Hung(Rank(2))]);
        assert_eq!(alarms_after(2, Some(3), &chain), []);
        assert_eq!(alarms_after(100, None, &chain), []);
    }

    #[test]
    fn a_transfer_that_moves_however_slowly_is_no_standstill() {
        let (mut watch, wait) = (Watch::new(2, None), waiting(WaitKind::Message, None));
        for period in 0..100 {
            watch.handle_sample(Rank(0), wait);
            watch.handle_sample(Rank(1), Sample { pieces: period / 30, ..wait });
            assert_eq!(watch.alarms(), []);
        }
    }

    #[test]
    fn a_rank_that_is_stopped_inside_a_wait_hangs_too() {
        let wait = waiting(WaitKind::Message, None);
        assert_eq!(
            alarms_after(3, Some(3), &[wait, Sample { stopped: true, ..wait }]),
            [Alarm::Hung(Rank(1))]
        );
        assert_eq!(alarms_after(10, Some(3), &[wait, wait]), [Alarm::Standstill]);
    }

    #[test]
    fn a_slow_disk_is_no_standstill() {
        let waits = [waiting(WaitKind::Storage, None), waiting(WaitKind::Message, Some(0))];
        assert_eq!(alarms_after(100, Some(3), &waits), []);
    }

    #[test]
    fn a_full_log_waits_longer_while_a_checkpoint_may_come() {
        let full = Sample { log_full: true, ..waiting(WaitKind::Storage, None) };
        assert_eq!(
            alarms_after(1, None, &[full, waiting(WaitKind::Message, Some(0))]),
            [Alarm::LogFull(Rank(0))]
        );
        assert_eq!(alarms_after(19, None, &[full, COMPUTING]), []);
        assert_eq!(alarms_after(20, None, &[full, COMPUTING]), [Alarm::LogFull(Rank(0))]);
    }
}
