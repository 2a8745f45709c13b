//! Pushing queued frames and streams into the transport, and completing the sends that wait for the disk.

use std::collections::VecDeque;

use super::endpoint::Endpoint;
use super::outbound::{Queued, Source};
use super::pinned::{Pin, Pinned};
use crate::send::Fanout;
use crate::{
    AckKind, Frame, Header, Incarnation, Loan, Location, Log, LogPosition, Parts, Piece, Rank, Replay,
    RequestId, Result, Transport, checksum,
};

pub(crate) struct Pusher {
    /// Whether a standard send completes without word from its receiver.
    pub early_completion: bool,
    /// Sends whose bytes are not yet on disk, in log order.
    pub awaiting_disk: VecDeque<(LogPosition, RequestId)>,
    /// Where scattered bytes are packed for one call of the transport.
    pub stage: Vec<u8>,
    pub fanout: Fanout,
}

impl Pusher {
    pub(super) fn new(early_completion: bool) -> Self {
        Self {
            early_completion,
            awaiting_disk: VecDeque::new(),
            stage: Vec::new(),
            fanout: Fanout::default(),
        }
    }

    pub(super) fn complete_stored_sends(&mut self, endpoint: &mut Endpoint<impl Parts>) -> bool {
        let before = self.awaiting_disk.len();
        while let Some(&(_, send)) = self.awaiting_disk.front().filter(|front| endpoint.is_stored(front.0)) {
            self.awaiting_disk.pop_front();
            endpoint.requests.meet_need(send);
        }
        self.awaiting_disk.len() < before
    }

    /// Sends what the transport has room for. Returns whether anything moved.
    pub(super) fn push<P: Parts>(
        &mut self,
        endpoint: &mut Endpoint<P>,
        to: Rank,
        transport: &mut P::Transport,
    ) -> Result<bool> {
        let moved = serve_pinned(endpoint, to, transport)?;
        let mut wire = Wire { transport, to, incarnation: endpoint.incarnation, moved };
        let outbound = &mut endpoint.peers[to].outbound;
        while let Some(&frame) = outbound.control.front() {
            if matches!(frame, Frame::Ack { kind: AckKind::Match, .. }) {
                endpoint.history.replay.secure()?;
            }
            if !wire.send(frame, &[])? {
                return Ok(wire.moved);
            }
            outbound.control.pop_front();
        }
        if self.push_queue(endpoint, &mut wire)? {
            push_streams(endpoint, &mut wire)?;
        }
        let outbound = &mut endpoint.peers[to].outbound;
        if outbound.handover_due {
            let below = outbound.handed_below.min(outbound.next);
            outbound.handover_due = !wire
                .send(Frame::Handover { below, logged: outbound.logged, echo: outbound.echo_due }, &[])?;
            outbound.echo_due &= outbound.handover_due;
        }
        Ok(wire.moved)
    }

    /// Returns whether the queue is empty.
    fn push_queue<P: Parts>(
        &mut self,
        endpoint: &mut Endpoint<P>,
        wire: &mut Wire<'_, P::Transport>,
    ) -> Result<bool> {
        let outbound = &mut endpoint.peers[wire.to].outbound;
        while let Some((_, queued)) = outbound.queue.front() {
            let done = match queued {
                Queued::Bare(frame) => wire.send(*frame, &[])?,
                Queued::Carry(frame, bytes) => wire.send(*frame, bytes)?,
                Queued::Lent(frame, payload) => {
                    wire.send(*frame, payload.gather(0..payload.len(), &mut self.stage))?
                }
                Queued::Logged(frame, location, len) => {
                    let Some(payload) = endpoint.log.as_ref().and_then(|log| log.bytes(*location, *len))
                    else {
                        outbound.hand_over();
                        break;
                    };
                    wire.send(*frame, payload)?
                }
                Queued::Flush(send) if wire.transport.is_flushed(wire.to) => {
                    endpoint.requests.meet_need(*send);
                    wire.moved = true;
                    true
                }
                Queued::Flush(_) => false,
            };
            if !done {
                return Ok(false);
            }
            outbound.queue.pop_front();
        }
        Ok(true)
    }
}

/// The sending end of the pipeline, where the receiver cannot read the log.
fn push_streams<P: Parts>(endpoint: &mut Endpoint<P>, wire: &mut Wire<'_, P::Transport>) -> Result<()> {
    let peer = &mut endpoint.peers[wire.to];
    let (outbound, limits) = (&mut peer.outbound, peer.limits);
    let logged = |piece: &Piece| endpoint.log.as_ref()?.bytes(piece.location, piece.len as usize);
    // Streams that no receive asks for must not pile up beyond what the log's memory holds.
    if let Some((_, Source::Log { pieces, .. })) = outbound.streams.first_key_value()
        && pieces.front().is_some_and(|piece| logged(piece).is_none())
    {
        outbound.hand_over();
    }

    while outbound.in_flight < limits.depth
        && let Some(&seq) = outbound.cleared.front()
    {
        let (offset, crc, payload, location, len) = match outbound.streams.get_mut(&seq) {
            Some(Source::Log { pieces, len }) => {
                let Some(piece) = pieces.front() else { break };
                let Some(payload) = logged(piece) else {
                    outbound.hand_over();
                    break;
                };
                (piece.offset, piece.crc, payload, Some(piece.location), *len)
            }
            Some(Source::Program { payload, sent, stage, .. }) => {
                let piece = *sent..limits.piece_end(*sent).min(payload.piece_limit(*sent));
                let bytes = if stage.is_empty() { payload.gather(piece, stage) } else { &stage[..] };
                (*sent as u64, 0, bytes, None, payload.len() as u64)
            }
            None => {
                outbound.cleared.pop_front();
                continue;
            }
        };
        let end = offset + payload.len() as u64;
        let ends_fragment = end == len || end.is_multiple_of(limits.fragment_size as u64);
        if !wire.send_from(Frame::Data { seq, offset, crc, ends_fragment }, payload, location)? {
            break;
        }
        outbound.in_flight += usize::from(ends_fragment);
        match outbound.streams.get_mut(&seq) {
            Some(Source::Log { pieces, .. }) => _ = pieces.pop_front(),
            Some(Source::Program { sent, stage, .. }) => {
                *sent = end as usize;
                stage.clear();
            }
            None => {}
        }
        if end == len {
            outbound.cleared.pop_front();
            if let Some(Source::Program { send, .. }) = outbound.streams.remove(&seq) {
                outbound.queue.push_back((seq, Queued::Flush(send)));
            }
        }
    }
    Ok(())
}

/// Unpins what has been read or given up, then pins and offers more. Returns whether it did any.
fn serve_pinned<P: Parts>(
    endpoint: &mut Endpoint<P>,
    to: Rank,
    transport: &mut P::Transport,
) -> Result<bool> {
    let peer = &mut endpoint.peers[to];
    let (Pinned { messages, cleared, pins, released }, limits) = (&mut peer.outbound.pinned, peer.limits);
    let mut moved = !released.is_empty();
    let is_over = |pin: &mut Pin| pin.is_read || !messages.contains_key(&pin.seq);
    pins.extract_if(.., is_over).for_each(|pin| transport.unpin(pin.location, pin.is_read));
    released.drain(..).for_each(|send| endpoint.requests.meet_need(send));

    while pins.len() < limits.depth
        && let Some(&seq) = cleared.front()
    {
        let Some(message) = messages.get_mut(&seq).filter(|its| its.offered < its.payload.len()) else {
            cleared.pop_front();
            continue;
        };
        let end = limits.piece_end(message.offered).min(message.payload.piece_limit(message.offered));
        let range = message.offered..message.allowed.min(end);
        if range.is_empty() {
            break;
        }
        let mut stage = Vec::new();
        // SAFETY: the payload is lent until its pins are gone, and the stage is kept with its pin.
        let part = unsafe { Loan::new(message.payload.gather(range.clone(), &mut stage)) };
        if endpoint.log.is_some() {
            message.crc = checksum(message.crc, part.bytes());
        }
        let location = match transport.pin(to, part) {
            Ok(location) => location,
            // Some memory cannot be pinned, and the log serves as well.
            Err(_) if endpoint.log.is_some() => {
                peer.outbound.hand_over();
                return serve_pinned(endpoint, to, transport).map(|_| true);
            }
            Err(error) => return Err(error),
        };
        let piece = Piece { offset: range.start as u64, len: range.len() as u32, crc: message.crc, location };
        pins.push(Pin { seq, end: piece.end(), location, is_read: false, _stage: stage });
        peer.outbound.queue.push_back((seq, Queued::Bare(Frame::Offer { seq, piece })));
        (message.offered, moved) = (range.end, true);
    }
    Ok(moved)
}

/// One receiver's end of the transport.
struct Wire<'a, T> {
    transport: &'a mut T,
    to: Rank,
    incarnation: Incarnation,
    moved: bool,
}

impl<T: Transport> Wire<'_, T> {
    fn send(&mut self, frame: Frame, payload: &[u8]) -> Result<bool> {
        let sent = self.transport.send(self.to, &Header::new(self.incarnation, frame), payload)?;
        self.moved |= sent;
        Ok(sent)
    }

    fn send_from(&mut self, frame: Frame, payload: &[u8], location: Option<Location>) -> Result<bool> {
        let Some(location) = location else { return self.send(frame, payload) };
        let sent =
            self.transport.send_logged(self.to, &Header::new(self.incarnation, frame), payload, location)?;
        self.moved |= sent;
        Ok(sent)
    }
}
