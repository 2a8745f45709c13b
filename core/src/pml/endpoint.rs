//! What all parts of the protocol work on: who the rank is, its peers and requests, and its ways out.

use super::ack::Acks;
use super::history::History;
use super::peers::Peers;
use crate::request::{Requests, State};
use crate::{
    Envelope, Error, Event, Host, Incarnation, Log, LogPosition, Milestone, Parts, Rank, Receipt, RequestId,
    Result, SendCall, Seq, Setup, Status, Transport,
};

/// At most what a log adds to a small message.
const RECORD_OVERHEAD: u64 = 128;

pub(crate) struct Endpoint<P: Parts> {
    pub me: Rank,
    pub incarnation: Incarnation,
    /// `None` with logging off: there is then no agent's copy to fall back on.
    pub log: Option<P::Log>,
    pub history: History<P::Replay>,
    pub host: P::Host,
    pub requests: Requests,
    pub peers: Peers,
    pub acks: Acks,
    /// About how much of its senders' logs this process has consumed.
    pub consumed_bytes: u64,
    /// False in a wait that cannot be left for a snapshot.
    pub can_pause: bool,
}

impl<P: Parts> Endpoint<P> {
    pub fn new(
        setup: &Setup,
        transport: &P::Transport,
        log: Option<P::Log>,
        replay: P::Replay,
        host: P::Host,
    ) -> Self {
        Self {
            me: setup.rank,
            incarnation: setup.incarnations[setup.rank.index()],
            log,
            history: History::new(setup, replay),
            host,
            requests: Requests::default(),
            peers: Peers::new(setup, transport),
            acks: Acks::default(),
            consumed_bytes: 0,
            can_pause: true,
        }
    }

    /// Whether a message that comes now must wait for this rank's snapshot, as it may follow its sender's. It is
    /// asked once the message has been seen.
    #[inline(always)]
    pub(super) fn holds_back(&self) -> bool {
        self.host.is_in_round() && self.can_pause
    }

    /// See [`History::step`].
    #[inline]
    pub fn step(&mut self, step: Event) -> Result<()> {
        self.history.step(step, |what| self.host.payload_differed(what))
    }

    /// See [`Host::sign_for`].
    #[inline(always)]
    pub(super) fn sign_for(&self, sender: Rank, envelope: &Envelope, crc: Option<u32>) -> bool {
        self.host.sign_for(sender, self.peers[sender].incarnation, envelope, crc)
    }

    /// As `sign_for`, for a message that its sender has pushed. It may depend on any earlier one's carry.
    #[inline(always)]
    pub(super) fn takes_pushed(&self, sender: Rank, envelope: &Envelope, crc: Option<u32>) -> bool {
        let (peer, seq) = (&self.peers[sender], envelope.seq);
        seq <= peer.inbound.next
            && peer.inbound.uncarried != Some(seq)
            && self.host.sign_for(sender, peer.incarnation, envelope, crc)
    }

    /// Holds a send to what its receiver has had under that number.
    #[inline]
    pub fn check_receipt(&mut self, call: SendCall, envelope: &Envelope, crc: Option<u32>) -> Result<()> {
        let Some(had) = self.peers[call.to].outbound.receipts.of(envelope.seq) else { return Ok(()) };
        self.history
            .compare_receipts(call, Receipt::new(envelope, crc), had, |what| self.host.payload_differed(what))
    }

    /// Comes before each step of a send. With neither a record nor a receipt, nothing would show that it differs.
    #[inline]
    pub fn check_is_comparable(&self, call: SendCall, seq: Seq) -> Result<()> {
        if self.peers[call.to].outbound.receipts.of(seq) != Some(Receipt::LOST)
            || self.history.is_replaying()
            || self.history.ignores_payloads
        {
            return Ok(());
        }
        Err(Error::Diverged(format!(
            "rank {} made {call} again, which cannot be compared with the first, as both ranks' nodes have been lost",
            self.me
        )))
    }

    /// Whether a receiver has had a message whose record was lost with this rank's node, and is yet to be sent again.
    pub fn has_sends_to_repeat(&self) -> bool {
        self.history.has_gaps
            && self.peers.met().any(|peer| peer.outbound.next < peer.outbound.receipts.end())
    }

    /// The rank will send nothing more.
    pub fn check_all_is_sent(&self) -> Result<()> {
        match self.peers.met().find(|peer| peer.outbound.next < peer.outbound.receipts.end()) {
            Some(peer) => {
                Err(self.history.departure(Event::Finalize, format_args!("a send to rank {}", peer.rank)))
            }
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub(super) fn answer_asks(&mut self, sender: Rank, seq: Seq) {
        self.acks.answer_asks(&mut self.peers, &self.history, sender, seq);
    }

    #[inline(always)]
    pub(super) fn complete_receive(&mut self, id: RequestId, message: Status) {
        if let Some(state) = self.requests.get_mut(id) {
            state.set(State::Received(message));
        }
        self.answer_asks(message.source, message.envelope.seq);
        self.consumed_bytes += message.envelope.len + RECORD_OVERHEAD;
        self.host.milestone(Milestone::Receive);
    }

    #[inline]
    pub fn is_stored(&self, position: LogPosition) -> bool {
        self.log.as_ref().is_none_or(|log| log.is_stored(position))
    }

    /// Whether some message would stay undelivered if the program never called again.
    #[inline]
    pub fn has_backlog(&self, transport: &P::Transport) -> bool {
        let behind = |&to: &Rank| self.peers[to].outbound.has_backlog() || !transport.is_flushed(to);
        self.log.is_some() && self.peers.busy().iter().any(behind)
    }
}
