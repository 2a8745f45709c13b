//! How a rank waits: it spins briefly, then yields, then sleeps.

use std::time::{Duration, Instant};

use dalsegno_core::Patience;
use dalsegno_os::Doorbell;

/// Long enough for a peer that is running to answer, and short enough that little is lost when it
/// is not.
const SPIN: Duration = Duration::from_micros(100);
/// Waking a sleeper costs tens of microseconds, which matters little after a wait this long.
const YIELD: Duration = Duration::from_millis(3);
/// For so long after the log has reached the disk, more writes are expected. They need a processor too.
const WRITING: Duration = Duration::from_millis(50);
/// With more ranks than processors, the peer runs only if this rank gives way.
const CROWDED_YIELDS: u32 = 16;
const QUICK_POLLS: u32 = 512;
const SPINS_PER_CLOCK_READING: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Spin,
    Yield,
    /// Announce the sleep. The caller then looks for work once more.
    Arm,
    /// Look for work again, as the doorbell was promised.
    Linger,
    Sleep,
}

pub(crate) struct Backoff {
    crowded: bool,
    rounds: u32,
    since: Option<Instant>,
    last: Step,
    /// How much of the log was on disk at the last look, and when that was seen to change.
    stored: (u64, Option<Instant>),
}

impl Backoff {
    pub fn new(crowded: bool) -> Self {
        Self { crowded, rounds: 0, since: None, last: Step::Spin, stored: (0, None) }
    }

    /// How often a wait may poll before it first idles.
    #[inline]
    pub fn quick_polls(&self) -> u32 {
        if self.crowded { 0 } else { QUICK_POLLS }
    }

    /// Starts over. Returns whether a sleep had been announced.
    #[inline]
    pub fn reset(&mut self) -> bool {
        (self.rounds, self.since) = (0, None);
        matches!(std::mem::replace(&mut self.last, Step::Spin), Step::Arm | Step::Linger)
    }

    /// `stored` tells how much of the log is on disk.
    #[inline]
    pub fn next(&mut self, patience: Patience, stored: impl FnOnce() -> u64) -> Step {
        self.rounds = self.rounds.saturating_add(1);
        self.last = match self.last {
            // An answer from the agent ends the sleep anyway.
            Step::Arm if self.crowded || patience != Patience::Peer => Step::Sleep,
            Step::Arm => {
                self.since = Some(Instant::now());
                Step::Linger
            }
            // The last look for work must begin after the time is up.
            Step::Linger if self.since.is_none() => Step::Sleep,
            Step::Linger => {
                self.since.take_if(|armed| armed.elapsed() >= Doorbell::LINGER);
                Step::Linger
            }
            Step::Sleep => Step::Arm,
            _ if patience != Patience::Peer => Step::Arm,
            _ if self.crowded && self.rounds > CROWDED_YIELDS => Step::Arm,
            _ if self.crowded => Step::Yield,
            Step::Spin if !self.rounds.is_multiple_of(SPINS_PER_CLOCK_READING) => Step::Spin,
            _ => match self.since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < SPIN => Step::Spin,
                waited if waited < YIELD && !self.is_writing(stored()) => Step::Yield,
                _ => Step::Arm,
            },
        };
        self.last
    }

    fn is_writing(&mut self, stored: u64) -> bool {
        if stored != self.stored.0 {
            self.stored = (stored, Some(Instant::now()));
        }
        self.stored.1.is_some_and(|changed| changed.elapsed() < WRITING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_whose_log_is_being_written_sleeps_instead_of_yielding() {
        let mut backoff =
            Backoff { last: Step::Yield, since: Some(Instant::now() - SPIN), ..Backoff::new(false) };
        assert_eq!(backoff.next(Patience::Peer, || 4096), Step::Arm);
        backoff.stored = (4096, Some(Instant::now() - WRITING));
        assert!(!backoff.is_writing(4096));
    }

    #[test]
    fn a_rank_that_is_held_up_while_it_lingers_looks_once_more() {
        let mut backoff = Backoff { last: Step::Arm, ..Backoff::new(false) };
        assert_eq!(backoff.next(Patience::Peer, || 0), Step::Linger);
        std::thread::sleep(Doorbell::LINGER);
        assert_eq!(
            [(); 3].map(|()| backoff.next(Patience::Peer, || 0)),
            [Step::Linger, Step::Sleep, Step::Arm]
        );
    }
}
