//! Getting messages from the sender's agent, without the sender's help.

use super::Pml;
use super::arrival::Arrival;
use crate::{AckKind, Error, Fetch, Fetched, Filter, Frame, Host, Parts, Rank, Result, Seq, checksum};

impl<P: Parts> Pml<P> {
    /// Asks the agent for what is missing. One request of each kind is open at a time.
    pub(super) fn pull(&mut self, sender: Rank) -> Result<()> {
        let inbound = &self.peers[sender].inbound;
        let in_doubt = inbound.link_in_doubt && inbound.admits(inbound.next);
        let messages_wanted = (inbound.is_behind() || in_doubt) && self.wants_more(sender);
        let peer = &mut self.peers[sender];
        let inbound = &mut peer.inbound;
        if inbound.pulling_due && peer.outbound.control.is_empty() {
            peer.outbound.control.push_back(Frame::Pulling { below: inbound.pull_below });
            inbound.pulling_due = false;
        }

        // Only whole messages can be fetched. The agent says when one has become so.
        let (mut unfinished, fetchable) = (None, inbound.fetchable());
        if messages_wanted && inbound.next >= fetchable {
            unfinished = Some(inbound.next);
        } else if messages_wanted && !std::mem::replace(&mut inbound.fetching_messages, true) {
            self.host.fetch(sender, Fetch::Messages { from: inbound.next })?;
        }
        if !inbound.fetching_body {
            for &seq in inbound.filling.iter().filter(|&&seq| seq < inbound.pull_below) {
                let Some(body) = inbound.bodies.get(&seq).filter(|body| body.is_starved()) else { continue };
                if seq < fetchable {
                    inbound.fetching_body = true;
                    self.host
                        .fetch(sender, Fetch::Body { seq, origin: body.origin, offset: body.received })?;
                    break;
                }
                unfinished = Some(unfinished.map_or(seq, |other: Seq| other.min(seq)));
            }
        }
        if let Some(seq) = unfinished
            && inbound.watching.is_none_or(|watched| watched < fetchable || watched > seq)
        {
            inbound.watching = Some(seq);
            self.host.fetch(sender, Fetch::Watch { seq })?;
        }
        Ok(())
    }

    /// A link can fail so that only the sender's end shows it, and the sender may be away. So a long
    /// wait asks the agents of the senders that it has heard from or names.
    pub(super) fn check_logs(&mut self) -> Result<()> {
        for sender in Rank::all(self.peers.size()).filter(|_| self.log.is_some()) {
            let inbound = &self.peers[sender].inbound;
            let awaited = (inbound.next > 0 || self.posted.names(sender)) && self.wants_more(sender);
            let filling = inbound.filling.iter().copied().filter(|&seq| seq >= inbound.pull_below).min();
            if let Some(seq) = filling.or(awaited.then_some(inbound.next)) {
                self.host.fetch(sender, Fetch::Check { seq })?;
            }
        }
        Ok(())
    }

    /// Whether an answer from the agent is what this rank is waiting for.
    pub fn is_fetching(&self) -> bool {
        let inbound = |&rank: &Rank| &self.peers[rank].inbound;
        self.busy.iter().map(inbound).any(|inbound| inbound.fetching_messages || inbound.fetching_body)
    }

    pub fn is_fetching_for(&self, filter: &Filter) -> bool {
        let mut senders =
            self.busy.iter().filter(|&&sender| filter.source.is_none_or(|source| source == sender));
        senders.any(|&sender| self.peers[sender].inbound.fetching_messages)
    }

    pub(super) fn hear_logged(&mut self, sender: Rank, count: Seq) {
        let inbound = &mut self.peers[sender].inbound;
        inbound.hand_over(count, count);
        inbound.lost_from = None;
        inbound.pulling_due |= inbound.is_behind() || !inbound.bodies.is_empty();
        self.mark_busy(sender);
    }

    /// The fetch must not stay open until then: sending that message again may take something that
    /// this rank does only after it has fetched an earlier one.
    pub(super) fn hear_lost(&mut self, sender: Rank, fetch: Fetch) {
        let inbound = &mut self.peers[sender].inbound;
        let (seq, fetching) = match fetch {
            Fetch::Messages { from } => (from, &mut inbound.fetching_messages),
            Fetch::Body { seq, .. } => (seq, &mut inbound.fetching_body),
            Fetch::Watch { .. } | Fetch::Check { .. } => return,
        };
        *fetching = false;
        (inbound.lost_from, inbound.watching) = (Some(seq.min(inbound.fetchable())), None);
        // A replay that began before the loss learns of it here.
        self.logs_have_gaps = true;
        self.mark_busy(sender);
    }

    pub(super) fn pulled_messages(&mut self, sender: Rank, messages: Vec<Fetched>) -> Result<()> {
        self.peers[sender].inbound.fetching_messages = false;
        for Fetched { envelope, origin, crc, payload, pieces } in messages {
            let arrival = match &payload {
                None => Arrival::Large(origin),
                Some(bytes) if bytes.len() as u64 == envelope.len && checksum(0, bytes) == crc => {
                    Arrival::Small(bytes)
                }
                Some(_) => {
                    let what = "a logged message that does not match its checksum";
                    return Err(Error::Protocol { peer: sender, what });
                }
            };
            // The batch may reach past what was handed over, and the sender must then not push it.
            let inbound = &mut self.peers[sender].inbound;
            inbound.pulling_due |= envelope.seq >= inbound.pull_below;
            inbound.hand_over(envelope.seq + 1, envelope.seq + 1);
            if envelope.seq == inbound.next {
                self.arrive(sender, envelope, arrival)?;
                if let Some(body) = self.peers[sender].inbound.bodies.get_mut(&envelope.seq) {
                    pieces.into_iter().for_each(|piece| body.offer(piece));
                }
            }
        }
        self.mark_busy(sender);
        Ok(())
    }

    /// Messages are pulled on demand, so that a long history is not all held at once.
    pub(super) fn wants_more(&self, sender: Rank) -> bool {
        let inbound = &self.peers[sender].inbound;
        self.posted.wants(sender)
            || self.probing.is_some_and(|filter| filter.source.is_none_or(|source| source == sender))
            || inbound.asks.range((inbound.next, AckKind::Match)..).any(|ask| ask.1 == AckKind::Arrival)
    }
}
