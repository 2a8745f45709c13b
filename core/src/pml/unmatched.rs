//! Messages that no receive has met: held in memory, or past a limit left in their senders' logs.

use super::body::Body;
use super::endpoint::Endpoint;
use super::peers::Peers;
use crate::matching::Unexpected;
use crate::{Filter, Parts, Piece, Rank, Status};

pub(crate) struct Unmatched {
    pub(super) unexpected: Unexpected,
    /// Peers with spilled messages.
    spilling: Vec<Rank>,
    /// The most memory that `unexpected` may take.
    limit: usize,
}

impl Unmatched {
    pub(super) fn new(limit: usize) -> Self {
        Self { unexpected: Unexpected::default(), spilling: Vec::new(), limit }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.unexpected.is_empty() && !self.has_spilled()
    }

    #[inline(always)]
    pub(super) fn has_spilled(&self) -> bool {
        !self.spilling.is_empty()
    }

    #[inline(always)]
    pub fn may_have_orders(&self) -> bool {
        self.unexpected.has_orders() || self.has_spilled()
    }

    pub(super) fn hold(
        &mut self,
        endpoint: &mut Endpoint<impl Parts>,
        message: Status,
        payload: Option<&[u8]>,
    ) {
        let Status { source, envelope } = message;
        let peer = &mut endpoint.peers[source];
        let offers = (envelope.len / peer.limits.fragment_for(envelope.len) as u64) as usize;
        let extra =
            payload.map_or_else(|| size_of::<Body>() + offers.saturating_mul(size_of::<Piece>()), |_| 0);
        let weight = self.unexpected.weight().saturating_add(extra) + payload.map_or(0, <[u8]>::len);
        // Once one message is spilled all later ones are, so that what is held comes first.
        if endpoint.log.is_none() || (peer.inbound.spilled.is_empty() && weight <= self.limit) {
            self.unexpected.push(message, payload, extra);
            return;
        }
        if peer.inbound.spilled.is_empty() {
            self.spilling.push(source);
        }
        peer.inbound.spilled.note(envelope);
        if peer.inbound.bodies.remove(&envelope.seq).is_some() {
            endpoint.peers.take_over(source, envelope.seq);
        }
    }

    #[inline]
    pub(super) fn peek(&mut self, peers: &Peers, filter: &Filter) -> Option<Status> {
        let held = self.unexpected.find(filter).map(|(_, message)| message);
        held.or_else(|| self.spilling.iter().find_map(|&source| spilled_match(peers, source, filter)))
    }

    /// Lets the spilled messages that a new receive might take arrive once more.
    #[cold]
    pub(super) fn rewind_for(&mut self, peers: &mut Peers, filter: Filter) {
        for source in std::mem::take(&mut self.spilling) {
            if let Some(first) = spilled_match(peers, source, &filter) {
                let inbound = &mut peers[source].inbound;
                inbound.pull_what_has_arrived();
                inbound.next = first.envelope.seq;
                inbound.spilled.forget_from(inbound.next);
                peers.mark_busy(source);
            }
            if !peers[source].inbound.spilled.is_empty() {
                self.spilling.push(source);
            }
        }
    }

    /// Drops every unexpected message. The channels must be restored as well.
    pub fn clear(&mut self) {
        self.unexpected = Default::default();
        self.spilling.clear();
    }
}

fn spilled_match(peers: &Peers, source: Rank, filter: &Filter) -> Option<Status> {
    let envelope = peers[source].inbound.spilled.find(filter)?;
    filter.source.is_none_or(|wanted| wanted == source).then_some(Status { source, envelope })
}
