//! Acknowledgements. Each is a state that can be asked for again, never an event that can be missed.

use super::history::History;
use super::inbound::Inbound;
use super::peers::{Peer, Peers};
use crate::{AckKind, Frame, Rank, Replay, Seq};

/// The receiver's side: answers each ask once it is true.
#[derive(Default)]
pub(crate) struct Acks {
    /// Peers that may be waiting for room.
    crowded: Vec<Rank>,
    /// Whether an acknowledgement waits for the replay to end.
    withheld: bool,
}

impl Acks {
    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        self.withheld
    }

    /// The open asks are gone, and will be made again.
    pub(super) fn forget_asks(&mut self) {
        self.crowded.clear();
    }

    pub(super) fn hear_ask(
        &mut self,
        peers: &mut Peers,
        history: &History<impl Replay>,
        from: Rank,
        seq: Seq,
        kind: AckKind,
    ) {
        if !self.acknowledge(peers, history, from, seq, kind) {
            peers[from].inbound.asks.insert((seq, kind));
            if kind == AckKind::Room && !self.crowded.contains(&from) {
                self.crowded.push(from);
            }
        }
    }

    /// Something has happened to this message: sends the acknowledgements that have become true.
    #[inline(always)]
    pub(super) fn answer_asks(
        &mut self,
        peers: &mut Peers,
        history: &History<impl Replay>,
        sender: Rank,
        seq: Seq,
    ) {
        if !peers[sender].inbound.asks.is_empty() {
            self.answer_open_asks(peers, history, sender, seq);
        }
    }

    #[inline(never)]
    fn answer_open_asks(
        &mut self,
        peers: &mut Peers,
        history: &History<impl Replay>,
        sender: Rank,
        seq: Seq,
    ) {
        for kind in AckKind::ALL {
            if peers[sender].inbound.asks.contains(&(seq, kind))
                && self.acknowledge(peers, history, sender, seq, kind)
            {
                peers[sender].inbound.asks.remove(&(seq, kind));
            }
        }
    }

    /// This rank waits for something that no queued message gives it, so it lets every slowed sender
    /// go on: what it waits for may be behind them. Returns whether there was one.
    pub fn lift_bounds(&mut self, peers: &mut Peers, wants_more: impl Fn(Rank, &Inbound) -> bool) -> bool {
        let mut any = false;
        for sender in std::mem::take(&mut self.crowded) {
            let Peer { inbound, outbound, .. } = &mut peers[sender];
            // An ask can overtake its message, and what is awaited may be among those still to come. They
            // do come only while a call wants them.
            let is_coming = wants_more(sender, inbound) && inbound.admits(inbound.next);
            let (seen, queued) = (if is_coming { inbound.next } else { Seq::MAX }, outbound.control.len());
            inbound.asks.retain(|&(seq, kind)| {
                let is_lifted = kind == AckKind::Room && seq < seen;
                outbound.control.extend(is_lifted.then_some(Frame::Ack { seq, kind }));
                !is_lifted
            });
            let is_lifted = outbound.control.len() > queued;
            if inbound.asks.iter().any(|&(_, kind)| kind == AckKind::Room) {
                self.crowded.push(sender);
            }
            if is_lifted {
                any = true;
                peers.mark_busy(sender);
            }
        }
        any
    }

    /// Every open ask is to be looked at again, once no replay is under way.
    pub fn review_asks(&mut self) {
        self.withheld = true;
    }

    pub(super) fn release_withheld(&mut self, peers: &mut Peers, history: &History<impl Replay>) {
        if !self.withheld || history.is_replaying_alone() {
            return;
        }
        self.withheld = false;
        for sender in peers.met_ranks() {
            for (seq, kind) in std::mem::take(&mut peers[sender].inbound.asks) {
                self.hear_ask(peers, history, sender, seq, kind);
            }
        }
    }

    fn acknowledge(
        &mut self,
        peers: &mut Peers,
        history: &History<impl Replay>,
        sender: Rank,
        seq: Seq,
        kind: AckKind,
    ) -> bool {
        let peer = &mut peers[sender];
        if !peer.inbound.can_ack(seq, kind) {
            return false;
        }
        // Nothing new leaves a rank until its history is used up. Room says nothing of history.
        // With gaps in the logs, the replay may need what the sender sends after this.
        if kind != AckKind::Room && history.is_replaying_alone() {
            self.withheld = true;
            return false;
        }
        peer.outbound.control.push_back(Frame::Ack { seq, kind });
        peers.mark_busy(sender);
        true
    }
}
