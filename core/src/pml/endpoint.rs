//! What all parts of the protocol work on: who the rank is, its peers and requests, and its ways out.

use super::ack::Acks;
use super::history::History;
use super::peers::Peers;
use crate::request::{Requests, State};
use crate::{
    Event, Host, Incarnation, Log, LogPosition, Milestone, Parts, Rank, RequestId, Result, Seq, Setup,
    Status, Transport,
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
