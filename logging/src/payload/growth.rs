//! Whether a log can afford more memory.
//!
//! Where a host hands pages to its guest only as they are touched, a fresh segment stops its rank for milliseconds.
//! The agent can write a used one out meanwhile, which costs a rank that sends slowly far less.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Fresh segments may take this long, and one part in so many of the rank's time.
const GRACE: Duration = Duration::from_millis(5);
const COSTS_BETWEEN: u32 = 200;
/// So many gaps between segments tell how a rank sends.
const GAPS: usize = 8;
/// With a shorter mean gap, writing every segment out would take too much of the processor, or outrun the disk.
const SHORTEST_MEAN: Duration = Duration::from_millis(4);
/// A shorter one lies within a long message, whose start would be written out before it is read.
const SHORTEST_GAP: Duration = Duration::from_millis(1);

pub(super) struct Growth {
    began: Instant,
    /// On getting pages.
    spent: Duration,
    /// When the rank could go on after its last segment. Its peers get theirs in turn, so it has waited twice.
    went_on: Option<Instant>,
    gaps: VecDeque<Duration>,
}

impl Growth {
    pub fn new(began: Instant) -> Self {
        Self { began, spent: Duration::ZERO, went_on: None, gaps: VecDeque::new() }
    }

    /// The rank has asked for a segment and has it now. Returns whether it should get no more fresh ones for now.
    pub fn is_too_dear(&mut self, asked: Instant, now: Instant) -> bool {
        self.gaps.truncate(GAPS - 1);
        let last = self.went_on.replace(now + (now - asked));
        last.into_iter().for_each(|last| self.gaps.push_front(asked.saturating_duration_since(last)));
        self.spent += now - asked;
        let is_slow = self.gaps.iter().all(|&gap| gap >= SHORTEST_GAP)
            && self.gaps.iter().sum::<Duration>() > SHORTEST_MEAN * self.gaps.len() as u32;
        is_slow && self.spent > GRACE + (now - self.began) / COSTS_BETWEEN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many fresh segments the log first stops growing, and when it has 64.
    fn grow(gap_micros: &[u64], fresh_micros: u64) -> (Option<usize>, Duration) {
        let began = Instant::now();
        let (mut growth, mut now, mut first_pause) = (Growth::new(began), began, None);
        let (mut fresh, mut is_paused) = (0, false);
        let mut gaps = gap_micros.iter().cycle();
        while fresh < 64 {
            let asked = now + Duration::from_micros(*gaps.next().unwrap());
            now = asked + Duration::from_micros(if is_paused { 0 } else { fresh_micros });
            fresh += usize::from(!is_paused);
            is_paused = growth.is_too_dear(asked, now);
            first_pause = first_pause.or(is_paused.then_some(fresh));
        }
        (first_pause, now - began)
    }

    #[test]
    fn a_slow_sender_spreads_dear_segments_over_its_run() {
        let (first_pause, took) = grow(&[30_000], 4000);
        assert_eq!(first_pause, Some(2));
        assert!((45..55).contains(&took.as_secs()), "{took:?}");
    }

    #[test]
    fn waiting_for_a_peers_fresh_segments_does_not_make_a_sender_slow() {
        assert_eq!(grow(&[8200], 8000).0, None);
    }

    #[test]
    fn cheap_segments_fast_senders_and_long_messages_are_not_paced() {
        assert_eq!(
            [grow(&[30_000], 100).0, grow(&[3000], 4000).0, grow(&[90_000, 60, 60], 4000).0],
            [None; 3]
        );
    }
}
