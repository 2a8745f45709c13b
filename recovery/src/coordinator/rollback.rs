//! Where a whole job goes back to, when restarting single ranks cannot keep the promise.

use crate::line::Manifest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A rank departed from its history.
    Divergence,
    /// It did so with no death since the job last went back, so that line cannot be repeated.
    UnrepeatableLine,
    /// A stored file is damaged, or ranks were lost with all copies of their logs.
    Damage,
    /// What a rank would restart from is gone, and the job never had more to fall back on.
    NoRestartPoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The last of those that are left.
    Line,
    Beginning,
    Stop,
}

#[derive(Debug)]
pub struct Rollbacks {
    most_in_a_row: u32,
    in_a_row: u32,
    furthest: u64,
    furthest_line: u64,
}

impl Rollbacks {
    pub fn new(most_in_a_row: u32) -> Self {
        Self { most_in_a_row, in_a_row: 0, furthest: 0, furthest_line: 0 }
    }

    /// Whether the job, having made `progress` sends and receives and so many before its `line`, may go back once
    /// more. A job that never repeats itself can get further by its lines while it stays short of an earlier attempt.
    pub fn allow(&mut self, progress: u64, line: u64) -> bool {
        if progress > self.furthest || line > self.furthest_line {
            (self.furthest, self.furthest_line) = (self.furthest.max(progress), self.furthest_line.max(line));
            self.in_a_row = 0;
        }
        self.in_a_row += 1;
        self.in_a_row <= self.most_in_a_row
    }
}

impl Cause {
    /// Drops the lines that belong to a history which is given up.
    pub fn choose(self, lines: &mut Vec<Manifest>) -> Target {
        if self == Self::UnrepeatableLine
            && lines.pop().is_some_and(|line| line.clean && !line.has_snapshots())
        {
            // All that a clean line of checkpoints replays is the start-up, which every line shares.
            lines.clear();
        }
        if matches!(self, Self::Divergence | Self::UnrepeatableLine) {
            lines.truncate(lines.iter().rposition(|line| line.clean).map_or(0, |at| at + 1));
        }
        match (lines.is_empty(), self) {
            (false, _) => Target::Line,
            (true, Self::Damage) => Target::Stop,
            (true, _) => Target::Beginning,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_has_its_target() {
        let cases: [(Cause, &[bool], Target, usize); 9] = [
            (Cause::Divergence, &[true, true, false], Target::Line, 2),
            (Cause::Divergence, &[false, false], Target::Beginning, 0),
            (Cause::Divergence, &[], Target::Beginning, 0),
            (Cause::UnrepeatableLine, &[true, false, false], Target::Line, 1),
            (Cause::UnrepeatableLine, &[true, true], Target::Beginning, 0),
            (Cause::Damage, &[true, false], Target::Line, 2),
            (Cause::Damage, &[], Target::Stop, 0),
            (Cause::NoRestartPoint, &[false], Target::Line, 1),
            (Cause::NoRestartPoint, &[], Target::Beginning, 0),
        ];
        for (cause, clean, target, left) in cases {
            let line = |&clean| Manifest { clean, ..Manifest::default() };
            let mut lines = clean.iter().map(line).collect();
            assert_eq!((cause.choose(&mut lines), lines.len()), (target, left), "{cause:?} with {clean:?}");
        }
    }

    #[test]
    fn a_job_that_gets_no_further_stops_going_back() {
        let mut rollbacks = Rollbacks::new(2);
        assert_eq!(
            [(5, 0), (5, 0), (9, 0), (3, 0), (9, 0), (4, 2), (4, 2), (4, 2)]
                .map(|(progress, line)| rollbacks.allow(progress, line)),
            [true, true, true, true, false, true, true, false]
        );
    }
}
