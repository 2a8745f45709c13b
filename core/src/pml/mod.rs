//! The protocol's state, and its reactions to frames and mail. Nothing here waits.

mod ack;
mod body;
mod delivery;
mod dispatch;
mod endpoint;
pub(crate) mod flow;
mod history;
mod inbound;
mod matcher;
mod outbound;
mod peers;
mod pinned;
mod pipeline;
mod pull;
mod push;
mod throttle;
mod unmatched;

pub(crate) use delivery::{Arrival, take_up};
pub(crate) use endpoint::Endpoint;
pub(crate) use history::History;
use matcher::Matcher;
pub(crate) use outbound::{Queued, Source};
pub(crate) use peers::Peer;
use pipeline::Reader;
use pull::Puller;
use push::Pusher;
use throttle::Throttle;

use crate::request::{Choice, Target};
use crate::{AckKind, Fate, Filter, Parts, Replay, RequestId, Result, Run, Setup, Status};

/// Everything in a rank but its transport, which therefore cannot be reached while it is polling.
pub(crate) struct Pml<P: Parts> {
    pub endpoint: Endpoint<P>,
    pub matcher: Matcher,
    pub pusher: Pusher,
    reader: Reader,
    /// The request that the current call is waiting for.
    pub awaiting: Option<RequestId>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Running,
    Finalizing,
    AllFinalizing,
}

impl<P: Parts> Pml<P> {
    pub fn new(setup: &Setup, endpoint: Endpoint<P>) -> Self {
        Self {
            endpoint,
            matcher: Matcher::new(setup),
            pusher: Pusher::new(setup.early_completion),
            reader: Reader::default(),
            awaiting: None,
            ending: Ending::Running,
        }
    }

    /// Does what could not be done earlier. Returns whether anything moved.
    #[inline(always)]
    pub fn service(&mut self, transport: &mut P::Transport) -> Result<bool> {
        if self.is_idle() { Ok(false) } else { self.service_busy(transport) }
    }

    /// Whether only a frame or mail could give this rank something to do.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.endpoint.peers.busy().is_empty()
            && self.pusher.awaiting_disk.is_empty()
            && !self.endpoint.acks.has_work()
            && self.matcher.withheld.is_empty()
    }

    /// See [`Matcher::is_blank`].
    #[inline(always)]
    pub fn is_blank(&self) -> bool {
        self.matcher.is_blank(&self.endpoint)
    }

    /// See [`Matcher::post_afresh`].
    #[inline(always)]
    pub fn post_afresh(&mut self, buffer: Run, target: Target, filter: Filter, choice: Choice) -> RequestId {
        self.matcher.post_afresh(&mut self.endpoint, buffer, target, filter, choice)
    }

    /// The message that a receive with this filter would take now.
    pub fn peek(&mut self, filter: &Filter) -> Option<Status> {
        self.matcher.unmatched.peek(&self.endpoint.peers, filter)
    }

    /// The program has done with this receive's buffer, so a replay may write it.
    #[inline]
    pub fn stop_withholding(&mut self, id: RequestId) {
        self.matcher.withheld.release(&mut self.endpoint, id);
    }

    /// See [`ack::Acks::lift_bounds`].
    pub fn lift_bounds(&mut self) -> bool {
        let Self { endpoint, matcher, .. } = self;
        let is_live = !endpoint.history.is_replaying();
        endpoint
            .acks
            .lift_bounds(&mut endpoint.peers, |sender, inbound| matcher.wants_more(sender, inbound, is_live))
    }

    /// Whether all that has happened so far is in the requests and buffers.
    pub fn is_settled(&self) -> bool {
        !self.endpoint.history.is_replaying() && self.matcher.withheld.is_empty()
    }

    /// All that was in flight is lost, and comes again from the logs. `fates` are those of the receives
    /// that had been posted already, by number.
    pub fn reattach(&mut self, setup: &Setup, transport: &P::Transport, fates: &[(u64, Fate)]) {
        let Self { endpoint, matcher, pusher, .. } = self;
        (endpoint.incarnation, pusher.early_completion) =
            (setup.incarnations[endpoint.me.index()], setup.early_completion);
        // They are in the log that the new incarnation has been given.
        pusher.awaiting_disk.drain(..).for_each(|(_, send)| endpoint.requests.meet_need(send));
        matcher.probing = None;
        matcher.unmatched.clear();
        endpoint.acks.forget_asks();
        endpoint.peers.renumber(setup, transport);
        for rank in endpoint.peers.met_ranks() {
            let peer = &mut endpoint.peers[rank];
            peer.inbound.reattach();
            let outbound = &mut peer.outbound;
            (outbound.logged_earlier, outbound.receipts) = Default::default();
            outbound.pinned.forget_pins();
            outbound.control.clear();
            // A repeated send is not slowed, so neither is one that was made before the copy.
            outbound.throttle = Throttle::new(setup.undelivered_limit);
            outbound.waiters.retain(|&(seq, kind), send| {
                let is_met = kind == AckKind::Room || endpoint.history.replay.was_acked(rank, seq);
                if is_met {
                    endpoint.requests.meet_need(*send);
                }
                if is_met && kind == AckKind::Match {
                    outbound.matched = outbound.matched.max(seq + 1);
                }
                !is_met
            });
            outbound.start_afresh();
            endpoint.peers.mark_busy(rank);
        }
        endpoint.peers.take_up_logs(setup);
        matcher.settle_posted(endpoint, fates);
    }

    #[inline(never)]
    fn service_busy(&mut self, transport: &mut P::Transport) -> Result<bool> {
        let Self { endpoint, matcher, pusher, reader, .. } = self;
        let mut moved = matcher.withheld.fill_after_replay(endpoint, pusher.early_completion)
            | pusher.complete_stored_sends(endpoint);
        endpoint.acks.release_withheld(&mut endpoint.peers, &endpoint.history);
        let mut at = 0;
        while let Some(&rank) = endpoint.peers.busy().get(at) {
            moved |= reader.read_offers(endpoint, rank, transport)?;
            Puller { endpoint, matcher }.pull(rank)?;
            moved |= pusher.push(endpoint, rank, transport)?;
            at += usize::from(endpoint.peers.review_busy(at, transport));
        }
        Ok(moved)
    }

    fn puller(&mut self) -> Puller<'_, P> {
        Puller { endpoint: &mut self.endpoint, matcher: &mut self.matcher }
    }
}
