//! The actions that one input has led to so far.

use dalsegno_core::Rank;

use super::interface::Action;
use crate::agent::Message;
use crate::output::OutputReport;
use crate::peer::Parcel;
use crate::protocol::{Blocks, RankReport, Report};

pub(super) struct Outbox {
    pub rank: Rank,
    pub blocks: Blocks,
    actions: Vec<Action>,
}

impl Outbox {
    pub fn new(rank: Rank, blocks: Blocks) -> Self {
        Self { rank, blocks, actions: Vec::new() }
    }

    pub fn is_mirrored(&self) -> bool {
        self.blocks.count() > 1
    }

    pub fn take(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn push(&mut self, action: Action) {
        tracing::trace!(rank = %self.rank, ?action);
        self.actions.push(action);
    }

    pub fn report(&mut self, report: Report) {
        self.push(Action::Post(Message::Coordinator(report)));
    }

    pub fn tell(&mut self, report: RankReport) {
        self.report(Report::Rank(self.rank, report));
    }

    pub fn tell_of_output(&mut self, report: OutputReport) {
        self.tell(RankReport::Output(report));
    }

    pub fn warn(&mut self, words: impl ToString) {
        self.report(Report::Warning(words.to_string()));
    }

    pub fn send(&mut self, parcels: impl IntoIterator<Item = Parcel>) {
        let block = self.blocks.block_of(self.rank);
        parcels
            .into_iter()
            .for_each(|parcel| self.push(Action::Post(Message::leaving(&self.blocks, block, parcel))));
    }
}
