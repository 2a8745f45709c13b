//! Acknowledgements. Each is a state that can be asked for again, never an event that can be missed.

use super::peers::Peer;
use super::{Inbound, Pml};
use crate::{AckKind, Event, Frame, Parts, Rank, Replay, RequestId, Result, Seq};

impl Inbound {
    fn can_ack(&self, seq: Seq, kind: AckKind) -> bool {
        let matched = self.matched.contains(seq);
        match kind {
            AckKind::Room => matched,
            AckKind::Match => matched && !self.set_aside.contains(&seq),
            AckKind::Arrival => matched || seq < self.next,
            AckKind::Delivery => matched && !self.bodies.contains_key(&seq),
        }
    }
}

impl<P: Parts> Pml<P> {
    /// Keeps the send from completing until it is acknowledged.
    pub fn await_ack(&mut self, to: Rank, seq: Seq, kind: AckKind, send: RequestId) {
        if kind == AckKind::Room || !self.replay.was_acked(to, seq) {
            self.requests.add_need(send);
            self.peers[to].outbound.waiters.insert((seq, kind), send);
            self.ask(to, seq, kind);
        }
    }

    /// Counts an early completion against the bound. Past it, the send waits for its own delivery
    /// or for room, whichever comes first.
    #[inline]
    pub fn throttle(&mut self, to: Rank, seq: Seq, len: u64, send: RequestId) {
        let throttle = &mut self.peers[to].outbound.throttle;
        if throttle.is_full() {
            throttle.slow(seq, len);
            self.await_ack(to, seq, AckKind::Room, send);
        } else if throttle.charge(seq, len) {
            self.ask(to, seq, AckKind::Room);
        }
    }

    fn ask(&mut self, to: Rank, seq: Seq, kind: AckKind) {
        self.peers[to].outbound.control.push_back(Frame::Ask { seq, kind });
        self.mark_busy(to);
    }

    pub(super) fn hear_ack(&mut self, from: Rank, seq: Seq, kind: AckKind) -> Result<()> {
        let outbound = &mut self.peers[from].outbound;
        if let Some(send) = outbound.waiters.remove(&(seq, kind)) {
            if kind != AckKind::Room {
                self.replay.record(Event::Acked { to: from, seq })?;
            }
            self.requests.meet_need(send);
        }
        if kind == AckKind::Room {
            outbound.throttle.relieve(seq);
            while let Some((seq, len)) = outbound.throttle.admit() {
                // If this send becomes a mark, its own open ask serves for that.
                if let Some(send) = outbound.waiters.remove(&(seq, kind)) {
                    outbound.throttle.charge(seq, len);
                    self.requests.meet_need(send);
                }
            }
        }
        Ok(())
    }

    pub(super) fn hear_ask(&mut self, from: Rank, seq: Seq, kind: AckKind) {
        if !self.acknowledge(from, seq, kind) {
            self.peers[from].inbound.asks.insert((seq, kind));
            if kind == AckKind::Room && !self.crowded.contains(&from) {
                self.crowded.push(from);
            }
        }
    }

    /// Something has happened to this message: sends the acknowledgements that have become true.
    #[inline(always)]
    pub(super) fn answer_asks(&mut self, sender: Rank, seq: Seq) {
        if !self.peers[sender].inbound.asks.is_empty() {
            self.answer_open_asks(sender, seq);
        }
    }

    #[inline(never)]
    fn answer_open_asks(&mut self, sender: Rank, seq: Seq) {
        for kind in AckKind::ALL {
            if self.peers[sender].inbound.asks.contains(&(seq, kind)) && self.acknowledge(sender, seq, kind) {
                self.peers[sender].inbound.asks.remove(&(seq, kind));
            }
        }
    }

    /// This rank waits for something that no queued message gives it, so it lets every slowed sender
    /// go on: what it waits for may be behind them. Returns whether there was one.
    pub fn lift_bounds(&mut self) -> bool {
        let mut any = false;
        for sender in std::mem::take(&mut self.crowded) {
            // An ask can overtake its message, and what is awaited may be among those still to come. They
            // do come only while a call wants them.
            let is_wanted = self.wants_more(sender);
            let Peer { inbound, outbound, .. } = &mut self.peers[sender];
            let seen = if is_wanted && inbound.admits(inbound.next) { inbound.next } else { Seq::MAX };
            let lifted = inbound.asks.extract_if(.., |&(seq, kind)| kind == AckKind::Room && seq < seen);
            let queued = outbound.control.len();
            outbound.control.extend(lifted.map(|(seq, kind)| Frame::Ack { seq, kind }));
            let is_lifted = outbound.control.len() > queued;
            if inbound.asks.iter().any(|&(_, kind)| kind == AckKind::Room) {
                self.crowded.push(sender);
            }
            if is_lifted {
                any = true;
                self.mark_busy(sender);
            }
        }
        any
    }

    /// Every open ask is to be looked at again, once no replay is under way.
    pub fn review_asks(&mut self) {
        self.acks_withheld = true;
    }

    pub(super) fn release_withheld_acks(&mut self) {
        if !self.acks_withheld || (self.replay.is_replaying() && !self.logs_have_gaps) {
            return;
        }
        self.acks_withheld = false;
        for sender in self.peers.met_ranks() {
            for (seq, kind) in std::mem::take(&mut self.peers[sender].inbound.asks) {
                self.hear_ask(sender, seq, kind);
            }
        }
    }

    fn acknowledge(&mut self, sender: Rank, seq: Seq, kind: AckKind) -> bool {
        let peer = &mut self.peers[sender];
        if !peer.inbound.can_ack(seq, kind) {
            return false;
        }
        // Nothing new leaves a rank until its history is used up. Room says nothing of history.
        // With gaps in the logs, the replay may need what the sender sends after this.
        if kind != AckKind::Room && self.replay.is_replaying() && !self.logs_have_gaps {
            self.acks_withheld = true;
            return false;
        }
        peer.outbound.control.push_back(Frame::Ack { seq, kind });
        self.mark_busy(sender);
        true
    }
}
