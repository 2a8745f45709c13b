//! The words by which the ranks of a block count their `checkpoint_due` calls, and are told of checkpoints and snapshots.

use std::sync::Arc;

use crate::control::Control;

#[derive(Clone, Debug)]
pub struct DueWords(Arc<[Control]>);

impl DueWords {
    pub fn new(controls: impl IntoIterator<Item = Control>) -> Self {
        Self(controls.into_iter().collect())
    }

    pub(super) fn controls(&self) -> &[Control] {
        &self.0
    }

    /// The most calls that a rank has made.
    pub(super) fn lead(&self) -> u64 {
        self.0.iter().map(Control::due_calls).max().unwrap_or(0)
    }

    /// At this call, or else at one that all here can meet.
    pub(super) fn make_due(&self, call: Option<u64>) {
        // The rank in the lead may be making its next call right now.
        let call = call.unwrap_or_else(|| self.lead() + 2);
        self.0.iter().for_each(|control| control.make_due(call));
    }

    pub(super) fn announce_round(&self) {
        self.0.iter().for_each(Control::announce_round);
    }

    pub(super) fn begin_round(&self) {
        self.0.iter().for_each(Control::begin_round);
    }

    pub(super) fn hasten(&self) {
        self.0.iter().for_each(Control::hasten_due);
    }
}
