//! What a receiver knows of one sender's messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::body::Body;
use crate::matching::Spilled;
use crate::{AckKind, Incarnation, Piece, Seq, SeqSet};

#[derive(Debug, Default)]
pub(crate) struct Inbound {
    /// The only message that can arrive now. Everything below is matched, held or spilled.
    pub next: Seq,
    pub matched: SeqSet,
    /// Matched by a probe, and not yet given a buffer.
    pub(super) set_aside: BTreeSet<Seq>,
    /// One more than the highest message that the program has seen without consuming it.
    pub glimpsed: Seq,
    /// Messages below this exist, and what is missing of them must be pulled from the agent.
    pub pull_below: Seq,
    /// Messages below this are known to be whole in the sender's log.
    pub logged: Seq,
    /// But this one, and all after it, were lost with a node and are not there again yet.
    pub(super) lost_from: Option<Seq>,
    /// While start-up is repeated ahead of a checkpoint, later messages may have been trimmed.
    pub ceiling: Option<Seq>,
    /// A carry has not been kept, so this message must come from the agent, which first makes its determinants safe.
    pub(super) uncarried: Option<Seq>,
    pub(super) spilled: Spilled,
    /// Large messages that have arrived and are not yet complete.
    pub(super) bodies: BTreeMap<Seq, Body>,
    /// The matched ones among `bodies`.
    pub(super) filling: BTreeSet<Seq>,
    /// Every one of those that has offers is here, so that a long backlog is never searched.
    pub(super) offered: VecDeque<Seq>,
    /// Started in the transport and not yet finished, oldest first. A piece that cannot go straight
    /// into its buffer has a stage.
    pub(super) reads: VecDeque<(Seq, Piece, Option<Vec<u8>>)>,
    /// Acknowledgements asked for and not yet true.
    pub(super) asks: BTreeSet<(Seq, AckKind)>,
    pub(super) uncredited_fragments: usize,
    /// Whether the sender has yet to hear of `pull_below`.
    pub(super) pulling_due: bool,
    /// A link has broken, and until its next handover the sender may be pushing into it unawares.
    pub(super) link_in_doubt: bool,
    pub(super) fetching_messages: bool,
    pub(super) fetching_body: bool,
    /// The earliest message whose logging the agent has been asked to report.
    pub(super) watching: Option<Seq>,
}

impl Inbound {
    pub(super) fn has_work(&self) -> bool {
        self.is_behind() || !self.filling.is_empty() || self.pulling_due || self.link_in_doubt
    }

    /// Whether a matched message has yet to be read.
    pub fn is_filling(&self) -> bool {
        !self.filling.is_empty()
    }

    pub fn seen(&self) -> Seq {
        self.matched.end().max(self.glimpsed)
    }

    /// The messages whose bytes are all in the program's buffers.
    pub fn delivered(&self) -> SeqSet {
        let mut delivered = self.matched.clone();
        self.bodies.keys().for_each(|&seq| delivered.remove(seq));
        delivered
    }

    /// Whether messages exist that will arrive only if pulled.
    pub fn is_behind(&self) -> bool {
        self.next < self.pull_below && self.admits(self.next)
    }

    #[inline]
    pub(super) fn admits(&self, seq: Seq) -> bool {
        self.ceiling.is_none_or(|ceiling| seq < ceiling)
    }

    /// Messages below this can be fetched.
    pub(super) fn fetchable(&self) -> Seq {
        self.lost_from.map_or(self.logged, |lost| lost.min(self.logged))
    }

    /// The sender will not push what is below `below`.
    pub(super) fn hand_over(&mut self, below: Seq, logged: Seq) {
        self.pull_below = self.pull_below.max(below);
        self.logged = self.logged.max(logged);
    }

    pub(super) fn pull_what_has_arrived(&mut self) {
        self.pull_below = self.pull_below.max(self.next);
        self.pulling_due |= !self.bodies.is_empty();
    }

    /// Goes on as a rank that has consumed exactly these messages and holds no others.
    pub fn restore(&mut self, consumed: SeqSet) {
        self.pull_what_has_arrived();
        self.next = consumed.first_absent(0);
        self.matched = consumed;
        self.ceiling = None;
        self.spilled = Spilled::default();
        self.bodies.clear();
    }

    pub(super) fn can_ack(&self, seq: Seq, kind: AckKind) -> bool {
        let matched = self.matched.contains(seq);
        match kind {
            AckKind::Room => matched,
            AckKind::Match => matched && !self.set_aside.contains(&seq),
            AckKind::Arrival => matched || seq < self.next,
            AckKind::Delivery => matched && !self.bodies.contains_key(&seq),
        }
    }

    pub(super) fn offer(&mut self, seq: Seq, origin: Incarnation, piece: Piece) {
        // The last piece is offered only after its commit.
        if self.pushed_body(seq, origin).is_some() && self.add_offers(seq, [piece]) {
            self.logged = self.logged.max(seq + 1);
        }
    }

    /// Returns whether all of the message has been offered.
    pub(super) fn add_offers(&mut self, seq: Seq, pieces: impl IntoIterator<Item = Piece>) -> bool {
        let Some(body) = self.bodies.get_mut(&seq) else { return false };
        if body.offers.is_empty() && body.target.is_some() {
            self.offered.push_back(seq);
        }
        pieces.into_iter().for_each(|piece| body.offer(piece));
        body.is_all_offered()
    }

    pub(super) fn streamed_into(
        &mut self,
        seq: Seq,
        origin: Incarnation,
        offset: u64,
        len: usize,
    ) -> Option<&mut [u8]> {
        self.pushed_body(seq, origin).filter(|body| body.is_starved())?.place(offset, len)
    }

    /// A body that still takes what this incarnation pushes.
    fn pushed_body(&mut self, seq: Seq, origin: Incarnation) -> Option<&mut Body> {
        self.bodies.get_mut(&seq).filter(|body| seq >= self.pull_below && body.origin == origin)
    }

    /// Keeps the matches. Whatever has only arrived is forgotten, and may never be sent again if the job has gone back.
    pub(super) fn reattach(&mut self) {
        let mut old = std::mem::take(self);
        old.bodies.retain(|&seq, _| old.matched.contains(seq));
        old.bodies.values_mut().for_each(|body| body.start_again());
        *self = Self {
            next: old.matched.first_absent(0),
            pull_below: old.seen(),
            pulling_due: !old.bodies.is_empty(),
            matched: old.matched,
            glimpsed: old.glimpsed,
            bodies: old.bodies,
            filling: old.filling,
            set_aside: old.set_aside,
            ..Self::default()
        };
    }
}
