//! A send of any size or mode. A large one is logged and released a fragment at a time.

use std::collections::VecDeque;

use super::carry;
use crate::pml::{Arrival, Queued, Source, flow};
use crate::progress::{Progress, Wait};
use crate::request::State;
use crate::{
    AckKind, Context, Envelope, Error, Event, Frame, Header, Host, Log, LogPosition, Milestone, Parts, Piece,
    Rank, Replay, RequestId, Result, SendCall, Seq, Tag, Transport, View, Written,
};

/// A fragment is split at a segment's end only if so much of it fits there.
const SMALLEST_PIECE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    /// Completes only once a receive has matched.
    Synchronous,
}

/// An offset in a message, and its checksum up to there.
type Place = (u64, u32);

/// A send in the course of its call.
struct Outgoing {
    id: RequestId,
    call: SendCall,
    envelope: Envelope,
    payload: View,
}

/// `is_choice` says that this send could as well have come after a background collective's. So could any after an order, while
/// the rank has a window: an order that follows from this send must not be served before it is repeated.
pub(crate) fn start_send(
    progress: &mut Progress<impl Parts>,
    payload: View,
    to: Rank,
    context: Context,
    tag: Tag,
    mode: SendMode,
    is_choice: bool,
) -> Result<RequestId> {
    if progress.pml.endpoint.host.has_mail() || progress.pml.endpoint.peers[to].outbound.throttle.is_full() {
        progress.turn()?;
    }
    if is_choice || progress.pml.matcher.expects_orders {
        progress.replay().note_choice();
    }
    let peer = &mut progress.pml.endpoint.peers[to];
    let (seq, len) = (peer.outbound.next, payload.len() as u64);
    peer.outbound.next += 1;
    let small = len <= peer.limits.eager_limit as u64;
    let repeated = seq < peer.outbound.logged_earlier;
    let send = Outgoing {
        id: progress.pml.endpoint.requests.insert(State::Sending { to, needs: 1 }),
        call: SendCall { to, context, tag, len, synchronous: mode == SendMode::Synchronous },
        envelope: Envelope { seq, context, tag, len },
        payload,
    };
    let small = small || (progress.pml.endpoint.log.is_none() && to == progress.pml.endpoint.me);
    match (progress.pml.endpoint.log.is_some(), repeated, small) {
        (true, true, _) => send.check_repeated(progress, small)?,
        (true, false, true) => staging(progress, |progress, stage| send.log_small(progress, stage))?,
        (true, false, false) => staging(progress, |progress, stage| send.log_large(progress, stage))?,
        (false, _, true) => staging(progress, |progress, stage| send.lend_small(progress, stage))?,
        (false, _, false) => send.lend_large(progress),
    }
    send.choose_ack(progress, small, repeated);
    progress.pml.endpoint.requests.meet_need(send.id);
    progress.pml.endpoint.host.milestone(Milestone::Send);
    Ok(send.id)
}

impl Outgoing {
    #[inline]
    fn log_small(&self, progress: &mut Progress<impl Parts>, stage: &mut Vec<u8>) -> Result<()> {
        let Self { call, envelope, payload, .. } = self;
        let bytes = payload.gather(0..payload.len(), stage);
        progress.pml.pusher.fanout.take(call.to);
        let piece @ Piece { location, crc, .. } = self.write_own(progress, (0, 0), bytes, bytes.len())?;
        let len = piece.len as usize;
        step_whole(progress, (*call, envelope.seq), crc)?;
        progress.pml.endpoint.check_receipt(*call, envelope, Some(crc))?;
        let carried = carry::release(progress, call.to)?;
        self.commit_last(progress)?;
        carried.map_or(Ok(()), |carried| carry::send_ahead(progress, call.to, envelope.seq, carried))?;
        let frame = Frame::Eager { envelope: *envelope, crc };
        if !send_now(progress, call.to, frame, bytes)? {
            self.enqueue(progress, Queued::Logged(frame, location, len));
        }
        Ok(())
    }

    /// The pipeline: each fragment is released to the transport as soon as it is logged, and moves
    /// while the next is logged.
    fn log_large(&self, progress: &mut Progress<impl Parts>, stage: &mut Vec<u8>) -> Result<()> {
        let Self { call, envelope, payload, .. } = self;
        let (len, mut limits) = (payload.len(), progress.pml.endpoint.peers[call.to].limits);
        limits.fragment_size = limits.fragment_for(envelope.len);
        // The log has the only packed copy of a scattered payload.
        limits.reads_program &= payload.is_contiguous();
        let is_digested = was_one_step(progress);
        progress.pml.endpoint.check_is_comparable(*call, envelope.seq)?;
        progress.pml.endpoint.step(match is_digested {
            true => Event::Send { call: *call, digest: payload.checksum() },
            false => Event::Begin { call: *call },
        })?;
        progress.pml.endpoint.check_receipt(*call, envelope, None)?;
        let carried = carry::release(progress, call.to)?;
        if is_pushed(progress, call.to, envelope.seq) {
            carried.map_or(Ok(()), |carried| carry::send_ahead(progress, call.to, envelope.seq, carried))?;
            let stream = Source::Log { pieces: VecDeque::new(), len: envelope.len };
            self.announce(progress, (!limits.reads_log).then_some(stream));
            if limits.reads_program {
                self.lend_for_pinning(progress, 0);
            }
            progress.service()?;
        } else {
            let outbound = &mut progress.pml.endpoint.peers[call.to].outbound;
            outbound.drops = outbound.drops.wrapping_add(1);
        }

        let (mut logged, mut crc, mut unreleased) = (0, 0, Vec::new());
        let mut ahead = progress.pml.pusher.fanout.take(call.to);
        let followers = if ahead.is_empty() { self.followers(progress) } else { Vec::new() };
        while logged < len {
            let fragment_end = len.min((logged / limits.fragment_size + 1) * limits.fragment_size);
            if limits.reads_program && limits.pipelined && fragment_end < len {
                // The device reads this fragment while it is logged. Only the last must wait.
                progress.pml.endpoint.peers[call.to].outbound.pinned.allow(envelope.seq, fragment_end);
                progress.turn()?;
            }
            let end = fragment_end.min(logged + limits.max_payload).min(payload.piece_limit(logged));
            let piece = match ahead.pop_front() {
                Some(piece) => piece,
                None => self.log_piece(
                    progress,
                    &followers,
                    (logged as u64, crc),
                    payload.gather(logged..end, stage),
                )?,
            };
            (logged, crc) = (piece.end() as usize, piece.crc);
            unreleased.push(piece);
            if logged == len {
                if !is_digested {
                    finish_digest(progress, (*call, envelope.seq), crc)?;
                }
                progress.pml.endpoint.check_receipt(*call, envelope, Some(crc))?;
                self.commit_last(progress)?;
                if !(limits.reads_program && self.finish_from_program(progress)?) {
                    self.release(progress, &mut unreleased)?;
                }
            }
            if logged == fragment_end && logged < len {
                if limits.pipelined && !limits.reads_program {
                    self.release(progress, &mut unreleased)?;
                    progress.turn()?;
                }
                progress.pml.endpoint.host.milestone(Milestone::Fragment);
            }
        }
        Ok(())
    }

    /// The log has this message already, and its receiver gets it from there.
    fn check_repeated(&self, progress: &mut Progress<impl Parts>, small: bool) -> Result<()> {
        let (call, payload) = (self.call, &self.payload);
        progress.pml.pusher.fanout.take(call.to);
        let peer = &mut progress.pml.endpoint.peers[call.to];
        peer.outbound.logged = self.envelope.seq + 1;
        let inner_fragments = payload.len().saturating_sub(1) / peer.limits.fragment_for(call.len);
        let (recorded, digest) = (progress.replay().peek_step(), payload.checksum());
        if was_one_step(progress) || small && recorded != Some(Event::Begin { call }) {
            if matches!(recorded, Some(Event::Send { call: then, digest: had }) if then == call && had != digest)
            {
                progress.pml.endpoint.host.compare_payload(call.to, self.envelope.seq, payload);
            }
            return progress.pml.endpoint.step(Event::Send { call, digest });
        }
        progress.pml.endpoint.step(Event::Begin { call })?;
        if !small {
            (0..inner_fragments).for_each(|_| progress.pml.endpoint.host.milestone(Milestone::Fragment));
        }
        if matches!(progress.replay().peek_step(), Some(Event::Digest { digest: had }) if had != digest) {
            progress.pml.endpoint.host.compare_payload(call.to, self.envelope.seq, payload);
        }
        finish_digest(progress, (call, self.envelope.seq), digest)
    }

    fn lend_small(&self, progress: &mut Progress<impl Parts>, stage: &mut Vec<u8>) -> Result<()> {
        let (to, frame) = (self.call.to, Frame::Eager { envelope: self.envelope, crc: 0 });
        if to == progress.pml.endpoint.me {
            return progress.pml.matcher.arrive(
                &mut progress.pml.endpoint,
                to,
                self.envelope,
                Arrival::Own(&self.payload),
            );
        }
        let sent = send_now(progress, to, frame, self.payload.gather(0..self.payload.len(), stage))?;
        if !sent {
            self.enqueue(progress, Queued::Lent(frame, self.payload.clone()));
        }
        if !(sent && progress.transport.is_flushed(to)) {
            progress.pml.endpoint.requests.add_need(self.id);
            self.enqueue(progress, Queued::Flush(self.id));
        }
        Ok(())
    }

    fn lend_large(&self, progress: &mut Progress<impl Parts>) {
        if progress.pml.endpoint.peers[self.call.to].limits.reads_program {
            self.announce(progress, None);
            return self.lend_for_pinning(progress, self.payload.len());
        }
        progress.pml.endpoint.requests.add_need(self.id);
        let (payload, stage) = (self.payload.clone(), Vec::new());
        self.announce(progress, Some(Source::Program { payload, sent: 0, stage, send: self.id }));
    }

    fn lend_for_pinning(&self, progress: &mut Progress<impl Parts>, allowed: usize) {
        progress.pml.endpoint.requests.add_need(self.id);
        let pinned = &mut progress.pml.endpoint.peers[self.call.to].outbound.pinned;
        pinned.add(self.envelope.seq, self.payload.clone(), self.id, allowed);
    }

    /// The payload is logged. If no receive has matched yet it is read from the log instead, so that
    /// the send can complete early; this then returns false.
    fn finish_from_program(&self, progress: &mut Progress<impl Parts>) -> Result<bool> {
        progress.turn()?;
        Ok(progress.pml.endpoint.peers[self.call.to].outbound.pinned.allow_all_or_withdraw(self.envelope.seq))
    }

    /// Decides what the receiver must have done before the send completes.
    #[inline]
    fn choose_ack(&self, progress: &mut Progress<impl Parts>, small: bool, repeated: bool) {
        let (to, Envelope { seq, len, .. }) = (self.call.to, self.envelope);
        if self.call.synchronous {
            progress.pml.endpoint.peers[to].outbound.synchronous = seq + 1;
            flow::await_ack(&mut progress.pml.endpoint, to, seq, AckKind::Match, self.id);
        } else if !progress.pml.pusher.early_completion {
            flow::await_ack(
                &mut progress.pml.endpoint,
                to,
                seq,
                if small { AckKind::Arrival } else { AckKind::Delivery },
                self.id,
            );
        } else if !repeated
            && !progress.history().is_replaying()
            && (small || progress.pml.endpoint.log.is_some())
        {
            // A replay logs again what was lost with a node, and its receiver may have exited by now.
            flow::throttle(&mut progress.pml.endpoint, to, seq, len, self.id);
        }
    }

    /// The later receivers of this payload whose messages are cut alike, and are not in the log yet.
    fn followers(&self, progress: &Progress<impl Parts>) -> Vec<(Rank, Envelope)> {
        let peers = &progress.pml.endpoint.peers;
        let follower = |to: Rank| {
            let (peer, seq) = (&peers[to], peers[to].outbound.next);
            (peer.limits == peers[self.call.to].limits && seq >= peer.outbound.logged_earlier)
                .then_some((to, Envelope { seq, ..self.envelope }))
        };
        progress.pml.pusher.fanout.unserved().filter_map(follower).collect()
    }

    /// Logs the start of `bytes`. Unless that ends the message, it is committed, and logged for the followers too.
    fn log_piece(
        &self,
        progress: &mut Progress<impl Parts>,
        followers: &[(Rank, Envelope)],
        place: Place,
        bytes: &[u8],
    ) -> Result<Piece> {
        let own = self.write_own(progress, place, bytes, bytes.len().min(SMALLEST_PIECE))?;
        if own.end() < self.envelope.len {
            log(progress)?.commit();
            let (mut newest, bytes) = (own, &bytes[..own.len as usize]);
            for (to, envelope) in followers {
                newest = write(progress, (*to, envelope), place, Some(newest), bytes, bytes.len())?;
                log(progress)?.commit();
                progress.pml.pusher.fanout.add(*to, newest);
            }
        }
        Ok(own)
    }

    #[inline]
    fn write_own(
        &self,
        progress: &mut Progress<impl Parts>,
        place: Place,
        bytes: &[u8],
        least: usize,
    ) -> Result<Piece> {
        let earlier = progress.pml.pusher.fanout.last(place.0, bytes.len());
        let piece = write(progress, (self.call.to, &self.envelope), place, earlier, bytes, least)?;
        if piece.end() == self.envelope.len {
            progress.pml.pusher.fanout.note_last(piece);
        }
        Ok(piece)
    }

    /// Makes the message whole in the log, and ties the send to its reaching the disk.
    #[inline]
    fn commit_last(&self, progress: &mut Progress<impl Parts>) -> Result<()> {
        let position = log(progress)?.commit();
        progress.pml.endpoint.peers[self.call.to].outbound.logged = self.envelope.seq + 1;
        if progress.pml.endpoint.is_stored(position) { Ok(()) } else { self.await_disk(progress, position) }
    }

    fn await_disk(&self, progress: &mut Progress<impl Parts>, position: LogPosition) -> Result<()> {
        if !progress.pml.endpoint.peers[self.call.to].limits.pipelined {
            return progress
                .wait_while(|pml| Ok((!pml.endpoint.is_stored(position)).then_some(Wait::Storage)));
        }
        progress.pml.endpoint.requests.add_need(self.id);
        progress.pml.pusher.awaiting_disk.push_back((position, self.id));
        Ok(())
    }

    fn announce(&self, progress: &mut Progress<impl Parts>, stream: Option<Source>) {
        if let Some(stream) = stream {
            progress.pml.endpoint.peers[self.call.to].outbound.streams.insert(self.envelope.seq, stream);
        }
        self.enqueue(progress, Queued::Bare(Frame::Announce { envelope: self.envelope }));
    }

    /// Lets logged pieces travel.
    fn release(&self, progress: &mut Progress<impl Parts>, pieces: &mut Vec<Piece>) -> Result<()> {
        let (to, seq) = (self.call.to, self.envelope.seq);
        let pushed = is_pushed(progress, to, seq);
        let peer = &mut progress.pml.endpoint.peers[to];
        if let Some(Source::Log { pieces: stream, .. }) = peer.outbound.streams.get_mut(&seq) {
            stream.extend(&*pieces);
            progress.pml.endpoint.peers.mark_busy(to);
        } else if pushed && peer.limits.reads_log {
            for frame in pieces.iter().map(|&piece| Frame::Offer { seq, piece }) {
                if !send_now(progress, to, frame, &[])? {
                    self.enqueue(progress, Queued::Bare(frame));
                }
            }
        }
        pieces.clear();
        Ok(())
    }

    fn enqueue(&self, progress: &mut Progress<impl Parts>, queued: Queued) {
        progress.pml.endpoint.peers[self.call.to].outbound.queue.push_back((self.envelope.seq, queued));
        progress.pml.endpoint.peers.mark_busy(self.call.to);
    }
}

/// Lends out the buffer into which scattered payloads are packed.
#[inline]
fn staging<P: Parts>(
    progress: &mut Progress<P>,
    send: impl FnOnce(&mut Progress<P>, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut stage = std::mem::take(&mut progress.pml.pusher.stage);
    let sent = send(progress, &mut stage);
    progress.pml.pusher.stage = stage;
    sent
}

/// A small send is one step, and a large one two. A job that is resumed on other nodes has other
/// limits, so in a replay the history says which.
fn was_one_step(progress: &mut Progress<impl Parts>) -> bool {
    matches!(progress.replay().peek_step(), Some(Event::Send { .. }))
}

#[inline]
fn step_whole(progress: &mut Progress<impl Parts>, (call, seq): (SendCall, Seq), digest: u32) -> Result<()> {
    progress.pml.endpoint.check_is_comparable(call, seq)?;
    if progress.replay().peek_step() == Some(Event::Begin { call }) {
        progress.pml.endpoint.step(Event::Begin { call })?;
        return finish_digest(progress, (call, seq), digest);
    }
    progress.pml.endpoint.step(Event::Send { call, digest })
}

fn finish_digest(
    progress: &mut Progress<impl Parts>,
    (call, seq): (SendCall, Seq),
    digest: u32,
) -> Result<()> {
    progress.pml.endpoint.check_is_comparable(call, seq)?;
    progress.pml.endpoint.step(Event::Digest { digest }).map_err(|error| match error {
        Error::Diverged(what) => Error::Diverged(format!("{what}, in {call}")),
        other => other,
    })
}

/// Shares the `earlier` piece, or else writes at least `least` of `bytes` to the log, once there is room.
#[inline]
fn write(
    progress: &mut Progress<impl Parts>,
    (to, envelope): (Rank, &Envelope),
    (offset, crc): Place,
    earlier: Option<Piece>,
    bytes: &[u8],
    least: usize,
) -> Result<Piece> {
    let piece = |Written { location, len, crc }| Piece { offset, len: len as u32, crc, location };
    if let Some(earlier) = earlier
        && let Some(shared) = log(progress)?.share(to, envelope, crc, earlier)
    {
        return Ok(piece(shared));
    }
    if !log(progress)?.reserve(least) {
        progress.wait_while(|pml| {
            Ok(pml.endpoint.log.as_mut().and_then(|log| (!log.reserve(least)).then_some(Wait::Storage)))
        })?;
    }
    let (sharers, log) = (progress.pml.pusher.fanout.waiting(), log(progress)?);
    let len = if sharers == 0 { bytes.len() } else { log.room_beside(sharers).clamp(least, bytes.len()) };
    Ok(piece(log.write(to, envelope, offset, crc, &bytes[..len])))
}

fn is_pushed(progress: &Progress<impl Parts>, to: Rank, seq: Seq) -> bool {
    seq >= progress.pml.endpoint.peers[to].outbound.handed_below
}

/// Sends at once, unless that would overtake the queue.
#[inline]
fn send_now(progress: &mut Progress<impl Parts>, to: Rank, frame: Frame, payload: &[u8]) -> Result<bool> {
    let sent = progress.pml.endpoint.peers[to].outbound.queue.is_empty()
        && progress.transport.send(to, &Header::new(progress.pml.endpoint.incarnation, frame), payload)?;
    if !progress.transport.is_flushed(to) {
        progress.pml.endpoint.peers.mark_busy(to);
    }
    Ok(sent)
}

#[inline]
fn log<P: Parts>(progress: &mut Progress<P>) -> Result<&mut P::Log> {
    progress.pml.endpoint.log.as_mut().ok_or_else(|| Error::System("logging is off".into()))
}
