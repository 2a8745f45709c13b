//! How a rank waits: it spins briefly, then yields, then sleeps.

use std::time::{Duration, Instant};

use dalsegno_core::Patience;

/// Long enough for a peer that is running to answer, and short enough that little is lost when it
/// is not.
const SPIN: Duration = Duration::from_micros(100);
/// Waking a sleeper costs tens of microseconds, which matters little after a wait this long.
const YIELD: Duration = Duration::from_millis(3);
/// With more ranks than processors, the peer runs only if this rank gives way.
const CROWDED_YIELDS: u32 = 16;
const SPINS_PER_CLOCK_READING: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Spin,
    Yield,
    /// Announce the sleep. The caller then looks for work once more.
    Arm,
    Sleep,
}

pub(super) struct Backoff {
    crowded: bool,
    rounds: u32,
    since: Option<Instant>,
    last: Step,
}

impl Backoff {
    pub fn new(crowded: bool) -> Self {
        Self { crowded, rounds: 0, since: None, last: Step::Spin }
    }

    /// Starts over. Returns whether a sleep had been announced.
    #[inline]
    pub fn reset(&mut self) -> bool {
        std::mem::replace(self, Self::new(self.crowded)).last == Step::Arm
    }

    #[inline]
    pub fn next(&mut self, patience: Patience) -> Step {
        self.rounds = self.rounds.saturating_add(1);
        self.last = match self.last {
            Step::Arm => Step::Sleep,
            Step::Sleep => Step::Arm,
            _ if patience == Patience::Agent => Step::Arm,
            _ if self.crowded && self.rounds > CROWDED_YIELDS => Step::Arm,
            _ if self.crowded => Step::Yield,
            Step::Spin if !self.rounds.is_multiple_of(SPINS_PER_CLOCK_READING) => Step::Spin,
            _ => match self.since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < SPIN => Step::Spin,
                waited if waited < YIELD => Step::Yield,
                _ => Step::Arm,
            },
        };
        self.last
    }
}
