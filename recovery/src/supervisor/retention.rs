//! Which of a rank's checkpoints are kept, and so what the logs must still hold.

use crate::life::RestartPoint;

/// Two restart points are kept, the older in case the newer is damaged. At first the beginning is
/// one of them, so nothing is trimmed until a second checkpoint exists.
#[derive(Clone, Debug)]
pub struct Retention {
    /// Oldest first.
    kept: Vec<RestartPoint>,
    next: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { kept: vec![RestartPoint::Beginning], next: 0 }
    }
}

impl Retention {
    /// For a rank that has come from elsewhere with only this checkpoint.
    pub fn starting_at(number: u64) -> Self {
        Self { kept: vec![RestartPoint::Checkpoint(number)], next: number + 1 }
    }

    /// Oldest first.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.kept.iter().filter_map(|point| point.checkpoint())
    }

    pub fn reaches_the_beginning(&self) -> bool {
        self.kept.first() == Some(&RestartPoint::Beginning)
    }

    /// This restart point has been lost, or is given up.
    pub fn discard(&mut self, restart: RestartPoint) {
        self.kept.retain(|kept| *kept != restart);
    }

    pub fn next_number(&self) -> u64 {
        self.next
    }

    /// `None` if every restart point has been found damaged.
    pub fn newest(&self) -> Option<RestartPoint> {
        self.kept.last().copied()
    }

    /// The logs may be trimmed up to this checkpoint.
    pub fn trim_point(&self) -> Option<u64> {
        self.kept.first()?.checkpoint()
    }

    /// Takes note of the next checkpoint.
    pub fn add(&mut self) {
        self.kept.push(RestartPoint::Checkpoint(self.next));
        self.next += 1;
        self.kept.drain(..self.kept.len().saturating_sub(2));
    }

    /// The newest restart point is damaged.
    pub fn discard_newest(&mut self) {
        self.kept.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trim_point_never_passes_the_fallback() {
        let mut retention = Retention::default();
        let add = |retention: &mut Retention| {
            retention.add();
            retention.trim_point()
        };
        assert_eq!([(); 3].map(|()| add(&mut retention)), [None, Some(0), Some(1)]);

        retention.discard_newest();
        assert_eq!(retention.newest(), Some(RestartPoint::Checkpoint(1)));
        assert_eq!(add(&mut retention), Some(1));
        assert_eq!(retention.newest(), Some(RestartPoint::Checkpoint(3)));
        retention.discard_newest();
        retention.discard_newest();
        assert_eq!(retention.newest(), None);
    }
}
