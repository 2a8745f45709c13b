//! What one rank is doing, from the words that it shares with its agent.

use crate::control::Control;
use crate::protocol::Sample;

/// A rank counts as polling for so many samples after a poll that found nothing.
const POLL_MEMORY: u32 = 4;

#[derive(Clone, Debug)]
pub struct Sampler {
    pulse: u64,
    since_poll: u32,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { pulse: 0, since_poll: POLL_MEMORY }
    }
}

impl Sampler {
    /// Once in each period. The caller adds what only the kernel and the log server know.
    pub fn sample(&mut self, control: &Control) -> Sample {
        let has_polled = std::mem::replace(&mut self.pulse, control.pulse()) != self.pulse;
        self.since_poll = if has_polled { 0 } else { self.since_poll.saturating_add(1) };
        let awaited = control.awaited().filter(|wait| !wait.polling || self.since_poll < POLL_MEMORY);
        Sample { counts: control.counts(), pieces: control.pieces(), awaited, ..Sample::default() }
    }
}
