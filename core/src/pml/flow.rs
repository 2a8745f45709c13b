//! Flow control at the sender: a send waits for the acknowledgements that its mode and the bound call for.

use super::endpoint::Endpoint;
use super::peers::Peers;
use crate::{AckKind, Event, Frame, Parts, Rank, Replay, RequestId, Result, Seq};

/// Keeps the send from completing until it is acknowledged.
pub fn await_ack(endpoint: &mut Endpoint<impl Parts>, to: Rank, seq: Seq, kind: AckKind, send: RequestId) {
    if kind == AckKind::Room || !endpoint.history.replay.was_acked(to, seq) {
        endpoint.requests.add_need(send);
        endpoint.peers[to].outbound.waiters.insert((seq, kind), send);
        ask(&mut endpoint.peers, to, seq, kind);
    } else if kind == AckKind::Match {
        endpoint.peers[to].outbound.matched = seq + 1;
    }
}

/// Counts an early completion against the bound. Past it, the send waits for its own delivery
/// or for room, whichever comes first.
#[inline]
pub fn throttle(endpoint: &mut Endpoint<impl Parts>, to: Rank, seq: Seq, len: u64, send: RequestId) {
    let throttle = &mut endpoint.peers[to].outbound.throttle;
    if throttle.is_full() {
        throttle.slow(seq, len);
        await_ack(endpoint, to, seq, AckKind::Room, send);
    } else if throttle.charge(seq, len) {
        ask(&mut endpoint.peers, to, seq, AckKind::Room);
    }
}

pub(super) fn hear_ack(
    endpoint: &mut Endpoint<impl Parts>,
    from: Rank,
    seq: Seq,
    kind: AckKind,
) -> Result<()> {
    let outbound = &mut endpoint.peers[from].outbound;
    if let Some(send) = outbound.waiters.remove(&(seq, kind)) {
        if kind != AckKind::Room {
            endpoint.history.replay.record(Event::Acked { to: from, seq })?;
        }
        if kind == AckKind::Match {
            outbound.matched = outbound.matched.max(seq + 1);
        }
        endpoint.requests.meet_need(send);
    }
    if kind == AckKind::Room {
        outbound.throttle.relieve(seq);
        while let Some((seq, len)) = outbound.throttle.admit() {
            // If this send becomes a mark, its own open ask serves for that.
            if let Some(send) = outbound.waiters.remove(&(seq, kind)) {
                outbound.throttle.charge(seq, len);
                endpoint.requests.meet_need(send);
            }
        }
    }
    Ok(())
}

fn ask(peers: &mut Peers, to: Rank, seq: Seq, kind: AckKind) {
    peers[to].outbound.control.push_back(Frame::Ask { seq, kind });
    peers.mark_busy(to);
}
