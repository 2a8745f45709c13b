//! One sender's unexpected messages for which there was no room. They stay in its log.

use std::collections::BTreeMap;

use crate::{Context, Envelope, Filter, Seq, Tag};

/// Remembers only the first spilled message of each context and tag. That answers a probe, and
/// tells a receive from where the channel must be read again.
#[derive(Debug, Default)]
pub(crate) struct Spilled {
    firsts: BTreeMap<(Context, Tag), Envelope>,
}

impl Spilled {
    pub fn is_empty(&self) -> bool {
        self.firsts.is_empty()
    }

    pub fn note(&mut self, envelope: Envelope) {
        self.firsts.entry((envelope.context, envelope.tag)).or_insert(envelope);
    }

    /// The earliest message with the filter's context and tag.
    pub fn find(&self, filter: &Filter) -> Option<Envelope> {
        let (lowest, highest) = filter.tag.map_or((Tag::MIN, Tag::MAX), |tag| (tag, tag));
        let accepted = self.firsts.range((filter.context, lowest)..=(filter.context, highest));
        accepted.map(|(_, envelope)| *envelope).min_by_key(|envelope| envelope.seq)
    }

    /// The message with this number, if it is the first of its context and tag.
    pub fn numbered(&self, seq: Seq) -> Option<Envelope> {
        self.firsts.values().copied().find(|envelope| envelope.seq == seq)
    }

    /// Messages from `seq` on will arrive again.
    pub fn forget_from(&mut self, seq: Seq) {
        self.firsts.retain(|_, envelope| envelope.seq < seq);
    }
}
