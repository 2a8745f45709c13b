//! Children that outlive a rank's start-up. A checkpoint does not hold them, and a restored rank starts them again.

use dalsegno_recovery::undo::Fit;

/// Starting one again is right only if it has no state that matters: no channel to the rank, and no part in its files.
#[derive(Default)]
pub struct Survivors {
    ids: Vec<i32>,
    /// How many changes the rank's other processes had made when the first of its running children started.
    changes_before: u64,
    has_channel: bool,
    /// Every later checkpoint would bring back one that has ended, or has lost its state.
    have_state: bool,
}

impl Survivors {
    /// `changes` is given for a child that has no running sibling.
    pub fn note_spawn(&mut self, changes: Option<u64>, has_channel: bool) {
        if let Some(changes) = changes.filter(|_| self.ids.is_empty()) {
            (self.changes_before, self.has_channel) = (changes, false);
        }
        self.has_channel |= has_channel;
    }

    /// These are running at the end of a part of start-up.
    pub fn add(&mut self, running: &[i32], may_have_state: bool) {
        self.have_state |= !running.is_empty() && (may_have_state || self.has_channel);
        self.ids.extend(running);
    }

    /// Whether a restored rank would have just these running children, as they are now.
    pub fn fit(&mut self, running: &[i32], changes: u64) -> Fit {
        self.have_state |= self.ids.iter().any(|id| changes != self.changes_before || !running.contains(id));
        match running {
            _ if self.have_state || running.iter().any(|id| !self.ids.contains(id)) => Fit::No,
            [] => Fit::Yes,
            _ => Fit::While(changes),
        }
    }
}
