//! When to say what a job survives. A program may lose and regain some protection in every step, so good news waits.

use std::time::Duration;

use super::protection::Outlook;

/// A change that is not for the worse must first last so long, and four times as long each further time.
const FIRST_HOLD: Duration = Duration::from_secs(1);
/// The work at risk is told again when it passes this, and each time that it has doubled.
const MUCH_WORK: Duration = Duration::from_secs(600);

pub(super) struct Banner {
    said: Option<Outlook>,
    hold: Duration,
    notable_risk: Duration,
}

impl Banner {
    pub fn new() -> Self {
        Self { said: None, hold: FIRST_HOLD, notable_risk: MUCH_WORK }
    }

    /// The outlook that can be relied on.
    pub fn said(&self) -> Option<&Outlook> {
        self.said.as_ref()
    }

    /// Whether to say it now. The outlook has been the same for `age`.
    pub fn is_due(&mut self, outlook: &Outlook, age: Duration, at_risk: Duration) -> bool {
        let is_worse = self.said.as_ref().is_none_or(|said| outlook.strength < said.strength);
        let has_lasted = !is_worse && self.said.as_ref() != Some(outlook) && age >= self.hold;
        let is_risky = at_risk >= self.notable_risk;
        if has_lasted {
            self.hold *= 4;
        }
        if is_risky {
            self.notable_risk = 2 * at_risk;
        }
        let is_due = is_worse || has_lasted || is_risky;
        if is_due {
            self.said = Some(outlook.clone());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outlook(strength: usize) -> Outlook {
        Outlook { words: strength.to_string(), strength, replays_alone: true }
    }

    #[test]
    fn protection_that_comes_and_goes_is_told_a_few_times_and_last_as_lost() {
        let (mut banner, mut told) = (Banner::new(), Vec::new());
        for second in 0..10_000 {
            let (strength, age) = (if second % 20 < 10 { 6 } else { 5 }, Duration::from_secs(second % 10));
            told.extend(banner.is_due(&outlook(strength), age, Duration::ZERO).then_some((second, strength)));
        }
        assert_eq!(told, [(0, 6), (10, 5), (21, 6), (30, 5), (44, 6), (50, 5)]);
    }

    #[test]
    fn growing_work_at_risk_is_told_as_it_doubles() {
        let mut banner = Banner::new();
        let mut is_due =
            |&second: &u64| banner.is_due(&outlook(6), Duration::MAX, Duration::from_secs(second));
        assert_eq!((0..5000).filter(&mut is_due).collect::<Vec<_>>(), [0, 600, 1200, 2400, 4800]);
    }
}
