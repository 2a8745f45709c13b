//! What the clocks show before the rank has joined.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::{CLOCKS, ReadingPlace};
use dalsegno_recovery::clock::{Activity, Clock, Readings, Recollection};

use crate::record::{Detail, Record};
use crate::tape::Tape;

/// The last readings before the join, below which no clock goes after it.
pub static FLOORS: [AtomicU64; CLOCKS] = [const { AtomicU64::new(0) }; CLOCKS];

#[derive(Default)]
pub struct EarlyClocks {
    clocks: [Clock; CLOCKS],
    /// Each clock's changes that are yet to be met, the latest first.
    changes: [Vec<(u32, u64)>; CLOCKS],
    /// Each clock's last reading, if it showed no change and is not recorded yet.
    unchanged: [Option<(u32, u64)>; CLOCKS],
}

impl EarlyClocks {
    /// They must come in order.
    pub fn new(readings: impl IntoIterator<Item = (u8, u32, u64)>) -> Self {
        let mut early = Self::default();
        for (clock, index, value) in readings {
            early
                .changes
                .get_mut(usize::from(clock))
                .into_iter()
                .for_each(|changes| changes.push((index, value)));
        }
        early.changes.iter_mut().for_each(|changes| changes.reverse());
        early
    }

    pub fn read(&mut self, tape: &mut Tape, clock: u8, real: u64) -> u64 {
        let mut state = self.clocks[usize::from(clock)];
        let shown = state.read(clock, real, Activity { calls: 0, requests: 0 }, &mut Keeping(self, tape));
        self.clocks[usize::from(clock)] = state;
        FLOORS[usize::from(clock)].store(shown, Relaxed);
        shown
    }

    /// The program is about to do something that may depend on them.
    pub fn record_unchanged(&mut self, tape: &mut Tape) {
        for (clock, unchanged) in (0..).zip(&mut self.unchanged) {
            unchanged.take().into_iter().for_each(|(index, value)| tape.keep(&reading(clock, index, value)));
        }
    }
}

struct Keeping<'a>(&'a mut EarlyClocks, &'a mut Tape);

impl Readings for Keeping<'_> {
    fn has_history(&self) -> bool {
        self.1.has_more || !self.1.history.is_empty()
    }

    fn look_up(&mut self, clock: u8, place: ReadingPlace) -> Recollection {
        let changes = &mut self.0.changes[usize::from(clock)];
        let changed_to = std::iter::from_fn(|| changes.pop_if(|(index, _)| *index <= place.index))
            .last()
            .map(|(_, value)| value);
        Recollection { changed_to, upcoming: changes.last().map(|&(_, value)| value) }
    }

    fn keep_change(&mut self, clock: u8, place: ReadingPlace, value: u64) {
        self.0.unchanged[usize::from(clock)] = None;
        self.1.keep(&reading(clock, place.index, value));
    }

    fn keep_unchanged(&mut self, clock: u8, place: ReadingPlace, value: u64) {
        self.0.unchanged[usize::from(clock)] = Some((place.index, value));
    }
}

fn reading(clock: u8, index: u32, value: u64) -> Record {
    Record::unlabelled(Detail::Reading { clock, index, value })
}
