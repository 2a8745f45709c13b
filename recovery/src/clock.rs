//! The clock readings that a program is shown, which a restarted rank is shown again.
//!
//! Changes are recorded, each with the library call that it follows and its number since that
//! call. A reading is given the last change at or before its place, so a surplus or missing one
//! shifts nothing beyond the next call. When readings come faster than their budget, the program
//! sees time move in steps, and so every value that it sees is still in the log. Of the readings
//! between changes only the last is kept.

use dalsegno_core::ReadingPlace;

/// The one clock whose values mean something, and which is therefore never shifted.
const REALTIME: usize = 0;

/// So many changes in a row are exact. Each request earns some more, and so does each pause.
const BURST: u64 = 1024;
const EARNED: u64 = 8;
const PAUSE: u64 = 1_000_000;
/// Past the budget, a step is this fraction of the time since it ran out, within these bounds.
const STEP_FRACTION: u64 = 16;
const STEPS: (u64, u64) = (4_000, 10_000_000);
/// A value is never held for this many readings and this long, unless the rank is waiting for a
/// time that its history does not have.
const STUCK: (u32, u64) = (1000, 5_000_000_000);

/// What history says of a reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recollection {
    /// The last change at or before it, unless an earlier reading has had that.
    pub changed_to: Option<u64>,
    /// The first change after it.
    pub upcoming: Option<u64>,
}

/// Where readings are kept.
pub trait Readings {
    /// Whether an earlier incarnation got further than this one has.
    fn has_history(&self) -> bool;
    /// Called for each reading of a clock, at places that never go back.
    fn look_up(&mut self, clock: u8, place: ReadingPlace) -> Recollection;
    fn keep_change(&mut self, clock: u8, place: ReadingPlace, value: u64);
    /// A reading showed what the one before it did.
    fn keep_unchanged(&mut self, clock: u8, place: ReadingPlace, value: u64);
}

/// One of a rank's clocks, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// What the program saw last.
    pub(crate) shown: Option<u64>,
    next: ReadingPlace,
    /// `None` until the first reading that is not replayed.
    correction: Option<Correction>,
    spent: u64,
    requests: u64,
    last_real: u64,
    /// When the budget ran out.
    coarse_since: Option<u64>,
    /// The index and the real time of the reading from which replay has held the value.
    held_since: (u32, u64),
}

/// Keeps time from going back where a new process, or another node, has a clock that is behind.
#[derive(Clone, Copy, Debug)]
struct Correction {
    added: u64,
    floor: u64,
}

/// What a rank has done so far.
#[derive(Clone, Copy)]
pub struct Activity {
    pub calls: u64,
    pub requests: u64,
}

impl Clock {
    /// As it was at a checkpoint, whose readings are those from call `calls` on.
    pub(crate) fn restored(clock: u8, shown: Option<u64>, calls: u64, replay: &mut impl Readings) -> Self {
        replay.look_up(clock, ReadingPlace { call: calls.saturating_sub(1), index: u32::MAX });
        Self { shown, ..Self::default() }
    }

    /// The real clock may be behind the one that was read so far. An unchanged reading is recorded late,
    /// so the history may begin with one that this clock has passed.
    pub(crate) fn change_process(&mut self, clock: u8, replay: &mut impl Readings) {
        self.correction = None;
        if let Some(index) = self.next.index.checked_sub(1) {
            replay.look_up(clock, ReadingPlace { index, ..self.next });
        }
    }

    /// Neither allocates nor locks, as it may run in a signal handler.
    pub fn read(&mut self, clock: u8, real: u64, activity: Activity, replay: &mut impl Readings) -> u64 {
        let index = if self.next.call == activity.calls { self.next.index } else { 0 };
        let place = ReadingPlace { call: activity.calls, index };
        self.next = ReadingPlace { index: index.saturating_add(1), ..place };

        let Recollection { changed_to, upcoming } = replay.look_up(clock, place);
        if index == 0 || changed_to.is_some() {
            self.held_since = (index, real);
        }
        match changed_to {
            Some(value) => *self.shown.insert(value),
            None if upcoming.is_none() && !replay.has_history() => {
                let first = self.correction.is_none();
                let value = self.live(clock, real, activity.requests);
                if self.shown.replace(value) != Some(value) || first {
                    replay.keep_change(clock, place, value);
                } else {
                    replay.keep_unchanged(clock, place, value);
                }
                value
            }
            None => {
                let held = *self.shown.get_or_insert(upcoming.unwrap_or(real));
                let (readings, waited) = (index - self.held_since.0, real.saturating_sub(self.held_since.1));
                if readings > STUCK.0 && waited > STUCK.1 { held + (waited - STUCK.1) } else { held }
            }
        }
    }

    fn live(&mut self, clock: u8, real: u64, requests: u64) -> u64 {
        let first = self.correction.is_none();
        let floor = self.shown.unwrap_or(0);
        let added = if usize::from(clock) == REALTIME { 0 } else { floor.saturating_sub(real) };
        let correction = *self.correction.get_or_insert(Correction { added, floor });
        let now = real.saturating_add(correction.added).max(correction.floor);

        let paused = real.abs_diff(std::mem::replace(&mut self.last_real, real)) >= PAUSE;
        let made = requests - std::mem::replace(&mut self.requests, requests);
        self.spent = self.spent.saturating_sub((made + u64::from(paused)).saturating_mul(EARNED));
        let Some(shown) = self.shown.filter(|_| !first) else { return now };
        if self.spent < BURST {
            self.spent += u64::from(now != shown);
            // A polling loop that is only interrupted goes on with the steps that it had reached.
            self.coarse_since.take_if(|_| made > 0 || self.spent < BURST / 2);
            return now;
        }
        let step = now.abs_diff(*self.coarse_since.get_or_insert(now)) / STEP_FRACTION;
        if now.abs_diff(shown) >= step.clamp(STEPS.0, STEPS.1) { now } else { shown }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// One clock's changes.
    #[derive(Default)]
    struct Tape {
        replaying: bool,
        changes: VecDeque<(ReadingPlace, u64)>,
    }

    impl Readings for Tape {
        fn has_history(&self) -> bool {
            self.replaying
        }

        fn look_up(&mut self, _: u8, place: ReadingPlace) -> Recollection {
            if !self.replaying {
                return Recollection::default();
            }
            let passed = self.changes.partition_point(|&(at, _)| at <= place);
            let changed_to = self.changes.drain(..passed).next_back().map(|(_, value)| value);
            Recollection { changed_to, upcoming: self.changes.front().map(|&(_, value)| value) }
        }

        fn keep_change(&mut self, _: u8, place: ReadingPlace, value: u64) {
            self.changes.push_back((place, value));
        }

        fn keep_unchanged(&mut self, _: u8, _: ReadingPlace, _: u64) {}
    }

    /// What a new process is shown. Each reading is the call that it follows, and the real time.
    fn shown(tape: &mut Tape, readings: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let mut clock = Clock::default();
        let values = readings
            .into_iter()
            .map(|(calls, real)| clock.read(1, real, Activity { calls, requests: 0 }, tape));
        let values = values.collect();
        tape.replaying = true;
        values
    }

    #[test]
    fn a_polling_loop_logs_little_sees_time_pass_and_is_replayed_exactly() {
        let (mut tape, readings) = (Tape::default(), || (0..2_000_000).map(|at| (at / 3, at * 500)));
        let first = shown(&mut tape, readings());
        assert!(tape.changes.len() < 1500, "{} changes in a second", tape.changes.len());
        assert!(readings().zip(&first).all(|((_, real), &seen)| real - seen <= STEPS.1.min(real / 8)));
        assert!(shown(&mut tape, readings().map(|(call, real)| (call, real / 3))) == first);
    }

    #[test]
    fn an_interruption_of_a_polling_loop_costs_only_what_it_earns() {
        let mut tape = Tape::default();
        shown(&mut tape, (0..2_000_000).map(|at| (at, at * 500 + at / 10_000 * 3 * PAUSE)));
        assert!(tape.changes.len() < 1500 + 200 * (EARNED as usize + 2), "{} changes", tape.changes.len());
    }

    #[test]
    fn a_surplus_or_missing_reading_shifts_nothing_after_the_next_call() {
        let mut tape = Tape::default();
        shown(&mut tape, [(0, 10), (1, 20), (1, 30), (2, 40), (3, 50)]);
        assert_eq!(shown(&mut tape, [(0, 1), (0, 2), (1, 3), (2, 4), (3, 5)]), [10, 10, 20, 40, 50]);
    }

    #[test]
    fn a_clock_that_starts_again_goes_on_from_what_was_shown() {
        let mut tape = Tape::default();
        let mut clock = Clock::restored(2, Some(900), 7, &mut tape);
        let seen = [5, 25].map(|real| clock.read(2, real, Activity { calls: 7, requests: 0 }, &mut tape));
        assert_eq!((seen, tape.changes.len()), ([900, 920], 2));
    }

    #[test]
    fn a_snapshot_is_not_shown_a_reading_from_before_it_that_was_recorded_late() {
        let (mut tape, mut clock) = (Tape::default(), Clock::default());
        let at = |calls| Activity { calls, requests: 0 };
        assert_eq!([10, 10, 20].map(|real| clock.read(1, real, at(0), &mut tape)), [10, 10, 20]);
        let changes = [(ReadingPlace { call: 0, index: 1 }, 10), (ReadingPlace { call: 2, index: 0 }, 30)];
        let mut tape = Tape { replaying: true, changes: changes.into() };
        clock.change_process(1, &mut tape);
        assert_eq!([1, 2].map(|calls| clock.read(1, 99, at(calls), &mut tape)), [20, 30]);
    }

    #[test]
    fn a_wait_for_a_time_that_history_lacks_ends() {
        let mut tape = Tape::default();
        shown(&mut tape, [(0, 10), (1, 20)]);
        let spin = shown(&mut tape, (0..10_000).map(|at| (0, at * 1_000_000)));
        assert!(spin[4000] == 10 && spin[9999] > 1_000_000_000);
    }
}
