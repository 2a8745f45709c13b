//! When a rank takes a snapshot of its own accord, so that the logs can be trimmed before they reach the disk.

use std::time::{Duration, Instant};

use dalsegno_logging::{EVENT_SIZE, Geometry};

use crate::patience::Step;

/// A rank that has consumed so many times its own memory takes one anyway. Writing that costs far less than
/// writing those messages would.
const CONSUMED_PER_WRITTEN: u64 = 8;
/// In bytes a second: for memory that no snapshot has held yet, and for a disk that no log has reached.
const ASSUMED_RATE: u64 = 1_000_000_000;

/// How far a rank has got.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Volume {
    /// Of its senders' logs.
    pub bytes: u64,
    /// Sent and received, each of which may have an event.
    pub messages: u64,
}

pub(crate) struct Trimming {
    /// The rank looks again once either is reached.
    pub review_at: Volume,
    /// A log in memory holds two intervals and the time that trimming takes, so each gets a quarter.
    interval: Volume,
    /// No more bytes than this come between two snapshots.
    allowance: u64,
    last: Image,
    /// So many bytes count as consumed while the rank has nothing to do.
    head_start: u64,
}

/// The latest snapshot.
#[derive(Clone, Copy, Default)]
struct Image {
    at: Volume,
    ended: Option<Instant>,
    size: u64,
    cost: Duration,
}

impl Volume {
    const NEVER: Self = Self { bytes: u64::MAX, messages: u64::MAX };
}

impl Trimming {
    pub fn never() -> Self {
        Self {
            review_at: Volume::NEVER,
            interval: Volume::NEVER,
            allowance: u64::MAX,
            last: Image::default(),
            head_start: 0,
        }
    }

    pub fn new(geometry: &Geometry, allowance: u64) -> Self {
        let interval = Volume {
            bytes: allowance.min(geometry.pool_size() as u64 / 4),
            messages: geometry.events as u64 / 4,
        };
        Self { review_at: interval, interval, allowance, last: Image::default(), head_start: 0 }
    }

    /// A long wait is often for a peer's snapshot. One that is nearly due is then taken beside that, and not after it.
    #[inline]
    pub fn note_wait(&mut self, step: Step) {
        self.head_start = match step {
            Step::Spin => 0,
            Step::Yield => self.interval.bytes / 16,
            Step::Arm | Step::Linger | Step::Sleep => self.interval.bytes / 4,
        };
    }

    #[inline(always)]
    pub fn is_to_review(&self, at: Volume) -> bool {
        at.bytes + self.head_start >= self.review_at.bytes || at.messages >= self.review_at.messages
    }

    /// A snapshot of a rank of this `size` has just been taken, or restored.
    pub fn note_image(&mut self, at: Volume, size: u64, cost: Duration, now: Instant) {
        self.last = Image { at, ended: Some(now), size, cost };
        self.review_at = Volume {
            bytes: at.bytes.saturating_add(self.interval.bytes),
            messages: at.messages.saturating_add(self.interval.messages),
        };
    }

    pub fn note_refusal(&mut self, at: Volume) {
        self.last.at = at;
        self.review_at = Volume { bytes: at.bytes.saturating_add(self.allowance), ..Volume::NEVER };
    }

    /// `disk_rate` is in bytes a second, or zero if it is not known.
    pub fn is_worth_it(&mut self, at: Volume, size: u64, disk_rate: u64, now: Instant) -> bool {
        let at = Volume { bytes: at.bytes + self.head_start, ..at };
        let Image { at: then, ended, cost, .. } = self.last;
        let (bytes, messages) = (at.bytes - then.bytes, at.messages.saturating_sub(then.messages));
        let time_for = |bytes: u64, rate: u64| Duration::from_secs_f64(bytes as f64 / rate as f64);
        let writing = time_for(bytes, if disk_rate == 0 { ASSUMED_RATE } else { disk_rate });
        // A disk that keeps up costs the rank nothing.
        let disk_sets_the_pace = ended.is_some_and(|ended| now - ended < writing * 3 / 2);
        let is_cheaper = cost + time_for(size.saturating_sub(self.last.size), ASSUMED_RATE) < writing * 2 / 3;
        let enough = size.saturating_mul(CONSUMED_PER_WRITTEN).min(self.allowance);
        if bytes >= self.interval.bytes && (bytes >= enough || disk_sets_the_pace && is_cheaper)
            || messages >= self.interval.messages && size <= messages * EVENT_SIZE as u64
        {
            return true;
        }
        if at.bytes >= self.review_at.bytes {
            let next = at.bytes.saturating_add(self.interval.bytes).min(then.bytes.saturating_add(enough));
            self.review_at.bytes = next.max(then.bytes.saturating_add(self.interval.bytes));
        }
        if at.messages >= self.review_at.messages {
            self.review_at.messages = u64::MAX;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// With intervals of 64 MiB or 100,000 messages, after a snapshot of that size and cost.
    fn is_taken(
        (size, cost): (u64, u64),
        (bytes, messages): (u64, u64),
        millis: u64,
        disk_rate: u64,
    ) -> bool {
        let geometry = Geometry { segment_size: 2 << 20, segments: 128, events: 400_000 };
        let (mut trimming, began) = (Trimming::new(&geometry, u64::MAX), Instant::now());
        trimming.note_image(Volume::default(), size * MIB, Duration::from_millis(cost), began);
        let at = Volume { bytes: bytes * MIB, messages };
        trimming.is_worth_it(at, size * MIB, disk_rate, began + Duration::from_millis(millis))
    }

    #[test]
    fn a_middling_image_is_taken_only_where_the_disk_would_be_slower() {
        assert!(is_taken((32, 15), (64, 4), 30, 0));
        assert!(!is_taken((32, 15), (64, 4), 1000, 0), "the disk keeps up");
        assert!(!is_taken((32, 15), (64, 4), 12, 6_000_000_000), "the disk is cheaper");
        assert!(!is_taken((512, 260), (64, 4), 30, 0));
        assert!(is_taken((512, 260), (4096, 256), 60_000, 0));
    }

    #[test]
    fn an_idle_rank_takes_the_image_that_is_nearly_due() {
        let geometry = Geometry { segment_size: 2 << 20, segments: 128, events: 400_000 };
        let is_due = |mib: u64, step| {
            let (mut trimming, at) =
                (Trimming::new(&geometry, u64::MAX), Volume { bytes: mib * MIB, messages: 1 });
            trimming.note_wait(step);
            trimming.is_to_review(at) && trimming.is_worth_it(at, MIB, 0, Instant::now())
        };
        assert_eq!(
            [is_due(63, Step::Spin), is_due(63, Step::Yield), is_due(50, Step::Yield)],
            [false, true, false]
        );
        assert_eq!([is_due(50, Step::Sleep), is_due(40, Step::Sleep)], [true, false]);
    }

    #[test]
    fn a_tiny_image_is_taken_before_the_events_spill() {
        assert!(is_taken((2, 3), (7, 100_000), 30, 0));
        assert!(!is_taken((2, 3), (7, 99_999), 30, 0));
        assert!(!is_taken((32, 15), (7, 100_000), 30, 0));
    }
}
