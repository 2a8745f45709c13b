//! Which of a rank's checkpoints or snapshots are kept, and so what the logs must still hold.

use dalsegno_logging::numbering;

use crate::life::RestartPoint;

/// The older is for when the newer is damaged.
const KEPT: usize = 2;

/// At first the beginning is a restart point too, so nothing is trimmed until a second checkpoint exists.
#[derive(Clone, Debug)]
pub struct Retention {
    /// Oldest first.
    kept: Vec<u64>,
    has_beginning: bool,
    next: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { kept: Vec::new(), has_beginning: true, next: 0 }
    }
}

impl Retention {
    /// For a rank that has come from elsewhere with only this one.
    pub fn starting_at(number: u64, has_beginning: bool) -> Self {
        Self { kept: vec![number], has_beginning, next: number + 1 }
    }

    /// Oldest first.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.kept.iter().copied()
    }

    pub fn reaches_the_beginning(&self) -> bool {
        self.has_beginning
    }

    /// It stays for as long as it is the newest one's fallback.
    pub fn leave_the_beginning(&mut self) {
        self.has_beginning &= self.kept.len() < KEPT;
    }

    /// The next checkpoint's.
    pub fn next_number(&self) -> u64 {
        self.next
    }

    /// `None` if every restart point has been found damaged.
    pub fn newest(&self) -> Option<RestartPoint> {
        let beginning = self.has_beginning.then_some(RestartPoint::Beginning);
        self.kept.last().copied().map(RestartPoint::numbered).or(beginning)
    }

    /// The logs may be trimmed up to this one.
    pub fn trim_point(&self) -> Option<u64> {
        self.kept.first().copied().filter(|_| !self.has_beginning)
    }

    pub fn add(&mut self, number: u64) {
        self.skip(number);
        self.kept.push(number);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT));
        if !numbering::is_snapshot(number) {
            self.leave_the_beginning();
        }
    }

    /// This one has been taken, and cannot be used.
    pub fn skip(&mut self, number: u64) {
        self.next = number + 1;
    }

    /// The newest restart point is damaged.
    pub fn discard_newest(&mut self) {
        self.has_beginning &= self.kept.pop().is_some();
    }

    /// Only these are left, and not the beginning.
    pub fn keep_only(&mut self, is_usable: impl Fn(u64) -> bool) {
        self.kept.retain(|&number| is_usable(number));
        self.has_beginning = false;
    }

    pub fn discard_snapshots(&mut self) {
        self.kept.retain(|&number| !numbering::is_snapshot(number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trim_point_never_passes_the_fallback() {
        let mut retention = Retention::default();
        let add = |retention: &mut Retention| {
            retention.add(retention.next_number());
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
