//! Deaths at the two moments that no signal from outside can be aimed at: between an intent and its call,
//! and between that call and its record.

use rustix::process::Signal;

/// Each holds `RANK:CALL:N`, and then `:stop` if the process is only to be stopped.
pub const VARIABLES: [&str; 2] = ["_DALSEGNO_DIE_BEFORE", "_DALSEGNO_DIE_AFTER"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

#[derive(Clone)]
pub struct PlannedDeath {
    moment: Moment,
    call: String,
    calls_left: u64,
    signal: Signal,
}

impl PlannedDeath {
    pub fn parse(moment: Moment, text: &[u8], rank: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text.strip_prefix(rank)?).ok()?.strip_prefix(':')?.split(':');
        let (call, calls_left) = (words.next()?.into(), words.next()?.parse().ok()?);
        Some(Self { moment, call, calls_left, signal: words.next().map_or(Signal::KILL, |_| Signal::STOP) })
    }

    pub fn pass(&mut self, moment: Moment, call: &str) {
        if moment == self.moment && call == self.call && self.calls_left > 0 {
            self.calls_left -= 1;
            if self.calls_left == 0 {
                let _ = rustix::process::kill_process(rustix::process::getpid(), self.signal);
            }
        }
    }
}
