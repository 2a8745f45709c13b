//! When checkpoints and snapshots fall due. Times are counted from the job's start.

use std::time::Duration;

/// Taken for a checkpoint's cost until one has been measured.
const ASSUMED_COST: Duration = Duration::from_secs(1);
/// How long ranks are given to get to the same call, before any call will do.
const GRACE: Duration = Duration::from_millis(250);
/// Pressure never makes checkpoints take more than about a tenth of the time.
const COSTS_BETWEEN: u32 = 10;
/// Nobody has asked for snapshots, so they get a fiftieth of it.
const SNAPSHOT_COSTS_BETWEEN: u32 = 50;
/// Within that, a young job risks only one part in so many of its work, or this long.
const AT_RISK: (u32, Duration) = (8, Duration::from_secs(1));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interval {
    /// Young and Daly's optimum, √(2 · cost · mean time between failures).
    Auto {
        mtbf: Duration,
    },
    Every(Duration),
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// At the same `checkpoint_due` call on every rank, so that the checkpoints fit together.
    Together,
    /// At the next call, on every rank for which one is still due.
    AtOnce,
}

#[derive(Debug)]
pub struct Schedule {
    interval: Interval,
    last_round: Duration,
    /// The dearest checkpoint of the latest round that had any.
    cost: Option<Duration>,
    cost_is_current: bool,
    /// A log is filling up, and whether its disk budget is too.
    pressed: Option<bool>,
    grace_ends: Option<Duration>,
    demanded: bool,
    /// `None` once the program has turned out to take checkpoints.
    snapshots: Option<SnapshotCosts>,
}

/// What a round of snapshots costs beside the ranks' standing still.
#[derive(Clone, Copy, Debug, Default)]
struct SnapshotCosts {
    since: Duration,
    sealing: Duration,
    /// A guess for the memory that the ranks have gained since the last.
    growth: Duration,
}

impl Schedule {
    pub fn new(interval: Interval, takes_snapshots: bool, now: Duration) -> Self {
        Self {
            snapshots: takes_snapshots.then_some(SnapshotCosts { since: now, ..SnapshotCosts::default() }),
            interval,
            last_round: now,
            cost: None,
            cost_is_current: false,
            pressed: None,
            grace_ends: None,
            demanded: false,
        }
    }

    pub fn handle_checkpoint(&mut self, cost: Duration) {
        let others = self.cost.filter(|_| self.cost_is_current).unwrap_or_default();
        (self.cost, self.cost_is_current) = (Some(cost.max(others)), true);
    }

    /// The program has called `restore`.
    pub fn handle_start(&mut self) {
        if self.snapshots.take().is_some() {
            self.cost = None;
        }
    }

    pub fn handle_line(&mut self, sealing: Duration) {
        self.snapshots.iter_mut().for_each(|costs| costs.sealing = sealing);
    }

    pub fn handle_growth(&mut self, growth: Duration) {
        self.snapshots.iter_mut().for_each(|costs| costs.growth = growth);
    }

    /// An `urgent` round does not wait, whatever it costs.
    pub fn handle_pressure(&mut self, urgent: bool) {
        self.pressed = self.pressed.max(Some(urgent));
    }

    /// The next round is at once, whatever the interval.
    pub fn demand(&mut self) {
        self.demanded = true;
    }

    /// When [`Schedule::poll`] next has something.
    pub fn deadline(&self) -> Option<Duration> {
        self.next_round().into_iter().chain(self.grace_ends).min()
    }

    pub fn poll(&mut self, now: Duration) -> Option<Due> {
        if self.grace_ends.take_if(|end| now >= *end).is_some() {
            return Some(Due::AtOnce);
        }
        if now < self.next_round()? {
            return None;
        }
        // Urgent rounds can follow so closely that a rank which asks seldom would never be hastened.
        self.grace_ends = self.grace_ends.filter(|_| self.pressed == Some(true)).or(Some(now + GRACE));
        (self.last_round, self.pressed, self.cost_is_current) = (now, None, false);
        self.demanded = false;
        Some(Due::Together)
    }

    fn next_round(&self) -> Option<Duration> {
        let whole = self.snapshots.map(|costs| self.cost.unwrap_or_default() + costs.sealing + costs.growth);
        let shortest = whole
            .map_or(self.cost.unwrap_or_default() * COSTS_BETWEEN, |whole| whole * SNAPSHOT_COSTS_BETWEEN);
        let mut interval = match self.interval {
            _ if self.demanded => Duration::ZERO,
            Interval::Never => return None,
            // Snapshots that took longer than the interval would otherwise leave the program no time at all.
            Interval::Every(interval) => interval + self.snapshots.and(self.cost).unwrap_or_default(),
            Interval::Auto { mtbf } => {
                let cost = whole.or(self.cost).unwrap_or(ASSUMED_COST);
                let best = Duration::from_secs_f64((2.0 * cost.as_secs_f64() * mtbf.as_secs_f64()).sqrt());
                let at_risk = |costs: SnapshotCosts| (self.last_round - costs.since) / AT_RISK.0;
                self.snapshots.map_or(best, |costs| best.min(at_risk(costs)).max(AT_RISK.1).max(shortest))
            }
        };
        if let Some(urgent) = self.pressed {
            interval = interval.min(if urgent { Duration::ZERO } else { shortest });
        }
        Some(self.last_round.saturating_add(interval))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn urgent_rounds_do_not_put_the_end_of_the_grace_off() {
        let mut schedule = Schedule::new(Interval::Every(Duration::from_secs(60)), false, Duration::ZERO);
        let dues = [0, 100, 200, 250].map(|millis| {
            schedule.handle_pressure(true);
            schedule.poll(Duration::from_millis(millis)).unwrap()
        });
        assert_eq!(dues, [Due::Together, Due::Together, Due::Together, Due::AtOnce]);
    }

    #[test]
    fn auto_follows_the_dearest_measured_cost() {
        let mut schedule = Schedule::new(Interval::Auto { mtbf: seconds(10_000) }, false, Duration::ZERO);
        schedule.handle_checkpoint(seconds(2));
        schedule.handle_checkpoint(seconds(1));
        assert_eq!(schedule.poll(seconds(199)), None);
        assert_eq!(schedule.poll(seconds(200)), Some(Due::Together));
        assert_eq!(schedule.poll(seconds(201)), Some(Due::AtOnce));
        assert_eq!(schedule.deadline(), Some(seconds(400)));
    }

    #[test]
    fn snapshots_take_a_fiftieth_of_the_time_with_all_their_costs() {
        let mut schedule = Schedule::new(Interval::Auto { mtbf: seconds(100_000) }, true, Duration::ZERO);
        assert_eq!(schedule.deadline(), Some(seconds(1)));
        schedule.handle_checkpoint(seconds(1));
        schedule.handle_line(seconds(2));
        schedule.handle_growth(seconds(2));
        schedule.handle_pressure(false);
        assert_eq!(schedule.deadline(), Some(seconds(250)));
        // An old job's are as far apart as its checkpoints would be.
        assert_eq!(schedule.poll(seconds(80_000)), Some(Due::Together));
        assert_eq!(schedule.poll(seconds(80_001)), Some(Due::AtOnce));
        assert_eq!(schedule.deadline(), Some(seconds(81_000)));
    }

    #[test]
    fn snapshots_that_outlast_their_interval_leave_the_program_that_much_time() {
        let mut schedule = Schedule::new(Interval::Every(seconds(1)), true, Duration::ZERO);
        schedule.handle_checkpoint(seconds(3));
        assert_eq!(schedule.deadline(), Some(seconds(4)));
    }

    #[test]
    fn pressure_hastens_a_round_unless_checkpoints_are_off() {
        let (mut timed, mut never) = (
            Schedule::new(Interval::Every(seconds(500)), false, Duration::ZERO),
            Schedule::new(Interval::Never, false, Duration::ZERO),
        );
        for schedule in [&mut timed, &mut never] {
            schedule.handle_checkpoint(seconds(1));
            schedule.handle_pressure(false);
        }
        assert_eq!((timed.deadline(), never.deadline()), (Some(seconds(10)), None));
    }
}
