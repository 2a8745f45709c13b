//! The protocol's share in a snapshot, which is an image of the whole process.

use crate::pml::{Ending, History};
use crate::progress::Progress;
use crate::{Fate, Host, Parts, Result, SavedChannel, Setup};

/// A rank that stands between two calls, or in a wait that it can begin again.
pub struct Pause<'a, P: Parts>(&'a mut Progress<P>);

/// What a new incarnation brings to a restored engine.
pub struct Reattachment<P: Parts> {
    pub setup: Setup,
    pub transport: P::Transport,
    pub log: P::Log,
    /// Loaded with the history from the snapshot on.
    pub replay: P::Replay,
    pub host: P::Host,
    /// What that history says of the receives that were posted already, by number.
    pub fates: Vec<(u64, Fate)>,
}

impl<P: Parts> Progress<P> {
    /// Takes a snapshot if one is due. Returns true in a process that has been restored from it.
    #[inline(always)]
    pub fn pause(&mut self) -> Result<bool> {
        let endpoint = &self.pml.endpoint;
        if endpoint.host.wants_snapshot(endpoint.consumed_bytes) {
            P::snapshot(Pause(self))
        } else {
            Ok(false)
        }
    }
}

impl<P: Parts> Pause<'_, P> {
    /// Whether all that has happened so far is in the requests and buffers, so that an image could go on.
    pub fn is_settled(&self) -> bool {
        self.0.pml.ending != Ending::AllFinalizing && self.0.pml.is_settled()
    }

    pub fn host(&mut self) -> &mut P::Host {
        &mut self.0.pml.endpoint.host
    }

    pub fn replay(&mut self) -> &mut P::Replay {
        self.0.replay()
    }

    /// About how much of its senders' logs the rank has consumed.
    pub fn consumed_bytes(&self) -> u64 {
        self.0.pml.endpoint.consumed_bytes
    }

    /// How many receives the program has posted.
    pub fn receives(&self) -> u64 {
        self.0.pml.matcher.receives
    }

    /// A message that is still arriving counts as seen and not as consumed.
    pub fn channels(&self) -> Vec<SavedChannel> {
        let used =
            self.0.pml.endpoint.peers.met().filter(|peer| peer.outbound.next > 0 || peer.inbound.seen() > 0);
        used.map(|peer| SavedChannel {
            peer: peer.rank,
            sent: peer.outbound.next,
            synchronous: peer.outbound.matched,
            seen: peer.inbound.seen(),
            consumed: peer.inbound.delivered(),
        })
        .collect()
    }

    /// Returns the old transport, whose connections are gone.
    pub fn reattach(&mut self, parts: Reattachment<P>) -> Result<P::Transport> {
        let (Reattachment { setup, transport, log, replay, host, fates }, pml) = (parts, &mut self.0.pml);
        (pml.endpoint.log, pml.endpoint.history, pml.endpoint.host) =
            (Some(log), History::new(&setup, replay), host);
        pml.reattach(&setup, &transport, &fates);
        if pml.ending == Ending::Finalizing {
            pml.endpoint.host.finalizing()?;
        }
        Ok(std::mem::replace(&mut self.0.transport, transport))
    }
}
