//! How far this node's monotonic clock is from the coordinator's, by which changes to files are put in order.

use std::sync::{Condvar, Mutex};

use dalsegno_os::{clock, locked};
use rustix::time::ClockId;

/// Two clocks run apart by at most one part in so many.
const DRIFT: u64 = 10_000;

/// The best so far.
static READING: (Mutex<Option<Reading>>, Condvar) = (Mutex::new(None), Condvar::new());

#[derive(Clone, Copy)]
struct Reading {
    offset: i64,
    error: u64,
    at: u64,
}

pub fn now() -> u64 {
    clock::read(ClockId::Monotonic)
}

/// The coordinator was `asked` at that time here, and has just answered with its own.
pub(crate) fn note(asked: u64, theirs: u64) {
    let (at, mut best) = (now(), locked(&READING.0));
    let error = (at - asked) / 2;
    if best.is_none_or(|best| error < best.error_at(at)) {
        *best = Some(Reading { offset: theirs.wrapping_sub(asked + error) as i64, error, at });
    }
    READING.1.notify_all();
}

/// The offset, and how wrong that may be. It waits for the first reading.
pub(crate) fn offset() -> (i64, u64) {
    let best = READING.1.wait_while(locked(&READING.0), |best| best.is_none()).ok().and_then(|best| *best);
    best.map_or((0, 0), |best| (best.offset, best.error_at(now())))
}

impl Reading {
    fn error_at(self, time: u64) -> u64 {
        self.error + time.saturating_sub(self.at) / DRIFT
    }
}
