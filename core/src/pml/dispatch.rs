//! Sorts what comes in: frames from peers, mail from the agent, and news of a broken link.

use std::ops::Range;

use super::delivery::Arrival;
use super::{Ending, Pml, flow, pipeline};
use crate::{
    Envelope, Error, Frame, Header, Host, Inbox, Mail, Parts, Rank, Result, Status, Transport, checksum,
};

impl<P: Parts> Inbox for Pml<P> {
    #[inline(always)]
    fn frame(&mut self, from: Rank, header: &Header, payload: &[u8]) -> Result<()> {
        let is_current =
            self.endpoint.peers.get(from).is_some_and(|peer| peer.incarnation == header.sender());
        match header.eager() {
            Some((envelope, crc)) if is_current => self.handle_eager(from, envelope, crc, payload),
            _ => self.handle_frame(from, header, payload),
        }
    }

    #[inline(never)]
    fn frame_in_log(
        &mut self,
        from: Rank,
        header: &Header,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> Option<u32>,
    ) -> Result<()> {
        let (envelope, crc) = match self.open(from, header)? {
            None => return Ok(()),
            Some(Frame::Eager { envelope, crc }) if envelope.len == len as u64 => (envelope, crc),
            Some(_) => {
                return Err(Error::Protocol { peer: from, what: "a frame that cannot be left in its log" });
            }
        };
        let inbound = &mut self.endpoint.peers[from].inbound;
        inbound.logged = inbound.logged.max(envelope.seq + 1);
        if !self.matcher.arrive_by_reading(&mut self.endpoint, Status { source: from, envelope }, |into| {
            read(into) == Some(crc)
        })? {
            self.endpoint.peers.take_over(from, envelope.seq);
        }
        Ok(())
    }

    /// A short message that no receive is posted for is best left where it is.
    #[inline(always)]
    fn has_enough(&self) -> bool {
        self.awaiting.is_some_and(|id| self.matcher.posted.is_empty() && self.endpoint.requests.is_done(id))
    }

    fn destination(&mut self, from: Rank, header: &Header, len: usize) -> Option<&mut [u8]> {
        let Frame::Data { seq, offset, .. } = header.frame()? else { return None };
        self.endpoint.peers.get_mut(from)?.inbound.streamed_into(seq, header.sender(), offset, len)
    }

    fn landing(&mut self, from: Rank, header: &Header, len: usize, bytes: Range<usize>) {
        if let Some(Frame::Data { seq, .. }) = header.frame()
            && self.endpoint.log.is_some()
            && self.destination(from, header, len).is_some()
            && let Some(body) = self.endpoint.peers[from].inbound.bodies.get_mut(&seq)
        {
            body.sum_ahead(len, bytes);
        }
    }

    fn landed(&mut self, from: Rank, header: &Header, len: usize) -> Result<()> {
        if let Some(Frame::Data { seq, offset, crc, ends_fragment }) = self.open(from, header)? {
            self.endpoint.host.hears_piece();
            if self.destination(from, header, len).is_some() {
                pipeline::land(&mut self.endpoint, from, seq, offset, len, crc);
            }
            if ends_fragment {
                pipeline::credit_fragment(&mut self.endpoint, from);
            }
        }
        Ok(())
    }

    fn link_lost(&mut self, peer: Rank) -> Result<()> {
        match self.endpoint.log {
            Some(_) => {
                self.endpoint.peers.resynchronise(peer);
                let peer = &mut self.endpoint.peers[peer];
                peer.inbound.link_in_doubt = true;
                peer.outbound.ask_for_echo();
            }
            None if self.ending == Ending::Running => return Err(Error::LinkLost(peer)),
            // The peer may simply have heard first that the job is over.
            None => {}
        }
        Ok(())
    }
}

impl<P: Parts> Pml<P> {
    #[inline]
    pub fn read_mail(&mut self, transport: &mut P::Transport) -> Result<bool> {
        let mut any = false;
        while self.endpoint.host.has_mail() {
            let Some(mail) = self.endpoint.host.next_mail()? else { break };
            self.handle_mail(mail, transport)?;
            any = true;
        }
        Ok(any)
    }

    fn handle_mail(&mut self, mail: Mail, transport: &mut P::Transport) -> Result<()> {
        match mail {
            Mail::Logged { sender, count } => self.puller().hear_logged(sender, count),
            Mail::Messages { sender, messages } => self.puller().pulled_messages(sender, messages)?,
            Mail::Body { sender, seq, origin, offset, crc, bytes } => {
                self.endpoint.host.hears_piece();
                pipeline::pulled_body(&mut self.endpoint, sender, seq, origin, offset, crc, &bytes)?;
            }
            Mail::Lost { sender, fetch } => self.puller().hear_lost(sender, fetch),
            Mail::Restarted { rank, incarnation } => {
                transport.restarted(rank, incarnation);
                let has_spoken =
                    self.endpoint.peers.get(rank).is_some_and(|peer| peer.incarnation >= incarnation);
                self.endpoint.peers.restarted(rank, incarnation);
                if has_spoken {
                    // Our answers may have gone into its dead link.
                    self.endpoint.peers[rank].outbound.ask_for_echo();
                }
            }
            Mail::Census => self.endpoint.host.census(self.endpoint.peers.delivered())?,
            Mail::Quiet => self.puller().check_logs()?,
            Mail::AllFinalizing => self.ending = Ending::AllFinalizing,
        }
        Ok(())
    }

    /// Decodes a header. `None` means that it came from a dead incarnation.
    #[inline]
    fn open(&mut self, from: Rank, header: &Header) -> Result<Option<Frame>> {
        let (Some(peer), Some(frame)) =
            ((from.index() < self.endpoint.peers.size()).then(|| &self.endpoint.peers[from]), header.frame())
        else {
            return Err(Error::Protocol { peer: from, what: "a frame that cannot be decoded" });
        };
        if header.sender() < peer.incarnation {
            return Ok(None);
        }
        if header.sender() > peer.incarnation {
            self.endpoint.peers.restarted(from, header.sender());
        }
        Ok(Some(frame))
    }

    #[inline(always)]
    fn handle_eager(&mut self, from: Rank, envelope: Envelope, crc: u32, payload: &[u8]) -> Result<()> {
        if envelope.len != payload.len() as u64 {
            return Err(Error::Protocol { peer: from, what: "a message of another length than it declared" });
        }
        let is_damaged = self.endpoint.log.is_some() && checksum(0, payload) != crc;
        if is_damaged || !self.endpoint.takes_pushed(from, &envelope, Some(crc)) {
            self.endpoint.peers.take_over(from, envelope.seq);
            return Ok(());
        }
        self.matcher.arrive(&mut self.endpoint, from, envelope, Arrival::Small(payload))
    }

    #[inline(never)]
    fn handle_frame(&mut self, from: Rank, header: &Header, payload: &[u8]) -> Result<()> {
        let Some(frame) = self.open(from, header)? else { return Ok(()) };
        let peer = &mut self.endpoint.peers[from];
        match frame {
            Frame::Eager { envelope, crc } => return self.handle_eager(from, envelope, crc, payload),
            Frame::Announce { envelope } => {
                if !self.endpoint.takes_pushed(from, &envelope, None) {
                    self.endpoint.peers.take_over(from, envelope.seq);
                    return Ok(());
                }
                return self.matcher.arrive(
                    &mut self.endpoint,
                    from,
                    envelope,
                    Arrival::Large(header.sender()),
                );
            }
            Frame::Carry { seq, page, crc } => {
                // It builds on the carries of the messages before it.
                let is_kept = seq == peer.inbound.next
                    && peer.inbound.uncarried != Some(seq)
                    && checksum(0, payload) == crc
                    && self.endpoint.host.keep((from, header.sender()), page, payload, crc);
                if !is_kept {
                    peer.inbound.uncarried = Some(seq.max(peer.inbound.next));
                }
                return Ok(());
            }
            Frame::Offer { seq, piece } => {
                peer.inbound.offer(seq, header.sender(), piece);
                self.endpoint.host.hears_piece();
            }
            Frame::Clear { seq } => peer.outbound.clear(seq),
            Frame::Data { .. } => {
                if let Some(place) = self.destination(from, header, payload.len()) {
                    place.copy_from_slice(payload);
                    self.landing(from, header, payload.len(), 0..0);
                }
                return self.landed(from, header, payload.len());
            }
            Frame::Credit { fragments } => peer.outbound.credit(fragments),
            Frame::Ask { seq, kind } => {
                self.endpoint.acks.hear_ask(&mut self.endpoint.peers, &self.endpoint.history, from, seq, kind)
            }
            Frame::Ack { seq, kind } => flow::hear_ack(&mut self.endpoint, from, seq, kind)?,
            Frame::Handover { below, logged, echo } => {
                peer.inbound.hand_over(below, logged);
                if echo {
                    peer.outbound.start_afresh();
                    peer.outbound.handover_due = true;
                }
                peer.inbound.link_in_doubt = false;
            }
            Frame::Pulling { below } => peer.outbound.drop_below(below),
            Frame::Taken { seq, upto } => peer.outbound.pinned.take(seq, upto),
        }
        self.endpoint.peers.mark_busy(from);
        Ok(())
    }
}
