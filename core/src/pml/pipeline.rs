//! The receiving end of the pipeline: filling a buffer with a large payload, piece by piece.

use super::body::{Body, span, takes_directly};
use super::endpoint::Endpoint;
use super::inbound::Inbound;
use super::peers::Peer;
use crate::{
    Error, Frame, Host, Incarnation, LoanMut, Milestone, Parts, Rank, ReadOutcome, RequestId, Result, Seq,
    Status, Transport, View, checksum,
};

/// Reads the pieces that senders offer.
#[derive(Default)]
pub(super) struct Reader {
    /// Those of finished reads, kept for the next.
    spare_stages: Vec<Vec<u8>>,
}

impl Reader {
    /// Keeps up to `depth` reads of the sender's log going.
    pub(super) fn read_offers<P: Parts>(
        &mut self,
        endpoint: &mut Endpoint<P>,
        source: Rank,
        transport: &mut P::Transport,
    ) -> Result<bool> {
        let peer = &mut endpoint.peers[source];
        let Inbound { offered, bodies, reads, .. } = &mut peer.inbound;
        while reads.len() < peer.limits.depth
            && let Some(&seq) = offered.front()
        {
            let Some(Body { envelope, offers, reading, target: Some((_, buffer)), .. }) =
                bodies.get_mut(&seq).filter(|body| !body.offers.is_empty())
            else {
                offered.pop_front();
                continue;
            };
            while reads.len() < peer.limits.depth
                && let Some(piece) = offers.pop_front()
            {
                let staged = !takes_directly(buffer, envelope);
                reads.push_back((seq, piece, staged.then(|| self.spare_stages.pop().unwrap_or_default())));
                let place = match reads.back_mut() {
                    Some((_, _, Some(stage))) => {
                        stage.resize(piece.len as usize, 0);
                        stage
                    }
                    _ => buffer.place(span(piece.offset, piece.len as usize)),
                };
                // SAFETY: offers do not overlap, and while `reading` is above zero the body neither
                // completes nor takes bytes from elsewhere. A stage is kept until its read has ended.
                transport.start_read(source, piece.location, unsafe { LoanMut::new(place) })?;
                *reading += 1;
            }
        }

        let mut moved = false;
        while let Some(&(seq, piece, _)) = endpoint.peers[source].inbound.reads.front() {
            let before = endpoint.peers[source].inbound.bodies.get(&seq).map_or(0, |body| body.crc);
            let Some(outcome) = transport.finish_read(source, before)? else { break };
            moved = true;
            let Peer { inbound, outbound, .. } = &mut endpoint.peers[source];
            if piece.location.pinned {
                outbound.control.push_back(Frame::Taken { seq, upto: piece.end() });
            }
            let stage = inbound.reads.pop_front().and_then(|(.., stage)| stage);
            if let Some(body) = inbound.bodies.get_mut(&seq) {
                body.reading -= 1;
                let used = stage.map(|stage| std::mem::replace(&mut body.stage, stage));
                self.spare_stages.extend(used.filter(|used| used.capacity() > 0));
            }
            let len = piece.len as usize;
            match outcome {
                ReadOutcome::Copied => _ = land(endpoint, source, seq, piece.offset, len, piece.crc),
                ReadOutcome::Summed(crc) if crc == piece.crc => {
                    _ = accept(endpoint, source, seq, piece.offset, len, crc)
                }
                ReadOutcome::Summed(_) | ReadOutcome::Stale => distrust(endpoint, source, seq),
            }
        }
        Ok(moved)
    }
}

pub(super) fn start_filling(
    endpoint: &mut Endpoint<impl Parts>,
    source: Rank,
    seq: Seq,
    id: RequestId,
    buffer: View,
) {
    let peer = &mut endpoint.peers[source];
    if let Some(body) = peer.inbound.bodies.get_mut(&seq) {
        body.target = Some((id, buffer));
        peer.inbound.filling.insert(seq);
        peer.inbound.offered.extend((!body.offers.is_empty()).then_some(seq));
    }
    if seq >= peer.inbound.pull_below && (peer.limits.reads_program || !peer.limits.reads_log) {
        peer.outbound.control.push_back(Frame::Clear { seq });
    }
    endpoint.answer_asks(source, seq);
    endpoint.peers.mark_busy(source);
}

pub(super) fn pulled_body(
    endpoint: &mut Endpoint<impl Parts>,
    source: Rank,
    seq: Seq,
    origin: Incarnation,
    offset: u64,
    crc: u32,
    bytes: &[u8],
) -> Result<()> {
    let inbound = &mut endpoint.peers[source].inbound;
    inbound.fetching_body = false;
    let place = inbound.bodies.get_mut(&seq).filter(|body| body.is_starved()).and_then(|body| {
        if body.origin != origin {
            // The sender died mid-message. The match stands, and its bytes start again.
            (body.origin, body.received, body.crc) = (origin, 0, 0);
        }
        body.summed = None;
        body.place(offset, bytes.len())
    });
    let placed = place.map(|place| place.copy_from_slice(bytes)).is_some();
    if placed && land(endpoint, source, seq, offset, bytes.len(), crc) {
        return Ok(());
    }
    Err(Error::Protocol { peer: source, what: "a logged payload that does not match its checksum" })
}

/// Checks bytes that have been put in the buffer, and counts them if they are right.
pub(super) fn land(
    endpoint: &mut Endpoint<impl Parts>,
    source: Rank,
    seq: Seq,
    offset: u64,
    len: usize,
    crc: u32,
) -> bool {
    let Some(body) = endpoint.peers[source].inbound.bodies.get_mut(&seq) else { return false };
    let (done, before) = body.summed.take().unwrap_or((0, body.crc));
    let differs = |bytes: &mut [u8]| bytes.get(done..).is_none_or(|rest| checksum(before, rest) != crc);
    if endpoint.log.is_some() && body.place(offset, len).is_some_and(differs) {
        distrust(endpoint, source, seq);
        return false;
    }
    accept(endpoint, source, seq, offset, len, crc)
}

/// Counts checked bytes, if they are the next.
fn accept(
    endpoint: &mut Endpoint<impl Parts>,
    source: Rank,
    seq: Seq,
    offset: u64,
    len: usize,
    crc: u32,
) -> bool {
    let envelope = endpoint.peers[source].inbound.bodies.get(&seq).map(|body| body.envelope);
    if envelope
        .is_some_and(|its| offset + len as u64 == its.len && !endpoint.sign_for(source, &its, Some(crc)))
    {
        // The bytes are right, but the rest must come from the sender's next incarnation.
        distrust(endpoint, source, seq);
        return true;
    }
    let peer = &mut endpoint.peers[source];
    let Some(body) = peer.inbound.bodies.get_mut(&seq) else { return false };
    if body.place(offset, len).is_none() {
        distrust(endpoint, source, seq);
        return false;
    }
    (body.received, body.crc) = (offset + len as u64, crc);
    if let Some((_, buffer)) = body.target.as_ref().filter(|its| !takes_directly(&its.1, &body.envelope)) {
        buffer.write_what_fits(offset as usize, &body.stage);
    }

    let (envelope, received) = (body.envelope, body.received);
    let fragment = peer.limits.fragment_for(envelope.len) as u64;
    for _ in offset / fragment..received.min(envelope.len.saturating_sub(1)) / fragment {
        endpoint.host.milestone(Milestone::Fragment);
    }
    if received == envelope.len
        && let Some(Body { target: Some((id, _)), .. }) = peer.inbound.bodies.remove(&seq)
    {
        peer.inbound.filling.remove(&seq);
        endpoint.complete_receive(id, Status { source, envelope });
    }
    true
}

/// Credits go back in batches of half the window, which keeps the window from running dry.
pub(super) fn credit_fragment(endpoint: &mut Endpoint<impl Parts>, source: Rank) {
    let peer = &mut endpoint.peers[source];
    peer.inbound.uncredited_fragments += 1;
    if peer.inbound.uncredited_fragments >= peer.limits.depth / 2 {
        let fragments = std::mem::take(&mut peer.inbound.uncredited_fragments) as u64;
        peer.outbound.control.push_back(Frame::Credit { fragments });
        endpoint.peers.mark_busy(source);
    }
}

/// The short cut failed: the rest of this payload comes from the agent.
fn distrust(endpoint: &mut Endpoint<impl Parts>, source: Rank, seq: Seq) {
    endpoint.peers[source].inbound.bodies.entry(seq).and_modify(|body| body.offers.clear());
    endpoint.peers.take_over(source, seq);
}
