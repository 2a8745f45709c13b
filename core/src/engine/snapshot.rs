//! The engine's share in a snapshot, which is a copy of the whole process.

use super::Engine;
use crate::pml::Ending;
use crate::{Fate, Parts, Rank, SeqSet, Setup};

/// What a new incarnation brings to a woken engine.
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

impl<P: Parts> Engine<P> {
    /// Whether a copy made now could go on later. Ask only between calls.
    pub fn can_be_copied(&self) -> bool {
        !self.calls.unusable && self.progress.pml.ending == Ending::Running && self.progress.pml.is_settled()
    }

    /// The messages that a copy made now would never ask for, by sender.
    pub fn delivered(&self) -> Vec<(Rank, SeqSet)> {
        self.progress.pml.endpoint.peers.delivered()
    }

    /// About how much of its senders' logs this process has consumed.
    #[inline]
    pub fn consumed_bytes(&self) -> u64 {
        self.progress.pml.endpoint.consumed_bytes
    }

    /// How many receives the program has posted.
    pub fn receives(&self) -> u64 {
        self.progress.pml.matcher.receives
    }

    /// For a copy, which must let go of the original's connections.
    pub fn transport_mut(&mut self) -> &mut P::Transport {
        &mut self.progress.transport
    }

    /// Returns the old transport, which is the dead original's too.
    pub fn reattach(&mut self, parts: Reattachment<P>) -> P::Transport {
        let Reattachment { setup, transport, log, replay, host, fates } = parts;
        (
            self.progress.pml.endpoint.log,
            self.progress.pml.endpoint.history.replay,
            self.progress.pml.endpoint.host,
        ) = (Some(log), replay, host);
        self.calls.away = false;
        self.progress.pml.reattach(&setup, &fates);
        std::mem::replace(&mut self.progress.transport, transport)
    }
}
