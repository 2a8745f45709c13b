//! The progress engine: drives the protocol over its transport, in the one loop in which calls wait.

use crate::pml::{Ending, History, Pml};
use crate::request::{Choice, Receive, State};
use crate::{Awaited, Filter, Host, Parts, Patience, RequestId, Result, Transport, WaitKind};

pub(crate) struct Progress<P: Parts> {
    pub transport: P::Transport,
    pub pml: Pml<P>,
}

/// Why a call cannot return yet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    /// For log memory or the disk.
    Storage,
    /// For a message that is matched already.
    Transfer,
    /// For something that a peer has yet to do.
    Peer,
    /// As `Peer`, and for this request alone.
    Request(RequestId),
}

impl Wait {
    /// Of a request that is not done.
    #[inline]
    pub fn of(pml: &Pml<impl Parts>, id: RequestId) -> Self {
        match pml.endpoint.requests.get(id) {
            Ok(State::Filling) => Self::Transfer,
            Ok(State::Sending { .. }) if !pml.pusher.awaiting_disk.is_empty() => Self::Storage,
            _ => Self::Request(id),
        }
    }
}

impl<P: Parts> Progress<P> {
    #[inline(always)]
    pub fn history(&mut self) -> &mut History<P::Replay> {
        &mut self.pml.endpoint.history
    }

    #[inline(always)]
    pub fn replay(&mut self) -> &mut P::Replay {
        &mut self.history().replay
    }

    /// See [`Pml::service`].
    #[inline(always)]
    pub fn service(&mut self) -> Result<bool> {
        self.pml.service(&mut self.transport)
    }

    /// One pass over everything that can move. Returns whether anything did.
    #[inline]
    pub fn turn(&mut self) -> Result<bool> {
        // Frames first: what the mail would have us pull may have been pushed already.
        let polled = self.transport.poll(&mut self.pml)?;
        let mailed = self.pml.read_mail(&mut self.transport)?;
        Ok(self.pml.service(&mut self.transport)? | polled | mailed)
    }

    /// Makes progress until `pending` finds nothing to wait for. It records no step, and takes no snapshot.
    #[inline]
    pub fn wait_while(&mut self, mut pending: impl FnMut(&mut Pml<P>) -> Result<Option<Wait>>) -> Result<()> {
        let could_pause = std::mem::replace(&mut self.pml.endpoint.can_pause, false);
        let waited = self.repeat_while(&mut (), |progress, ()| progress.turn(), |pml, ()| pending(pml));
        self.pml.endpoint.can_pause = could_pause;
        waited
    }

    #[inline]
    pub fn repeat_while<S>(
        &mut self,
        state: &mut S,
        mut work: impl FnMut(&mut Self, &mut S) -> Result<bool>,
        mut pending: impl FnMut(&mut Pml<P>, &mut S) -> Result<Option<Wait>>,
    ) -> Result<()> {
        let mut idled = false;
        let mut moved = true;
        while let Some(wait) = pending(&mut self.pml, state)? {
            // `pending` and `work` both run between any two idle calls, so no wake-up is lost.
            if !moved {
                idled = true;
                self.stall(wait)?;
            } else if std::mem::take(&mut idled) {
                self.pml.endpoint.host.busy();
            }
            moved = work(self, state)?;
        }
        if idled {
            self.pml.endpoint.host.busy();
        }
        Ok(())
    }

    /// Waits for what history says was done, and so needs no more of any peer's program.
    pub fn await_recorded(&mut self, id: RequestId) -> Result<()> {
        self.pml.stop_withholding(id);
        self.wait_while(|pml| Ok((!pml.endpoint.requests.is_done(id)).then(|| Wait::of(pml, id))))
    }

    /// Says what the rank waits for, so that one which hangs can be told from those that wait for it.
    #[inline]
    pub fn announce_wait(&mut self, wait: Wait, polling: bool) {
        let message = |filter: Filter| match filter.context.is_collective() {
            true => (WaitKind::Collective, filter.source, None),
            false => (WaitKind::Message, filter.source, filter.tag),
        };
        let (kind, peer, tag) = match (wait, self.pml.matcher.probing) {
            (Wait::Storage, _) => (WaitKind::Storage, None, None),
            (Wait::Request(id), _) => match self.pml.endpoint.requests.get(id) {
                Ok(State::Posted(receive)) => message(receive.filter),
                Ok(&State::Sending { to, .. }) => (WaitKind::Acknowledgement, Some(to), None),
                Ok(State::Collective) => (WaitKind::Collective, None, None),
                _ => (WaitKind::Peers, None, None),
            },
            (_, Some(filter)) => message(filter),
            _ if self.pml.ending == Ending::Finalizing => (WaitKind::Finalize, None, None),
            _ => (WaitKind::Peers, None, None),
        };
        self.pml.endpoint.host.awaits(Awaited { kind, peer, tag, polling });
    }

    fn stall(&mut self, wait: Wait) -> Result<()> {
        if let Wait::Request(id) = wait {
            self.check_hope(id)?;
        }
        if matches!(wait, Wait::Peer | Wait::Request(_)) && self.pml.lift_bounds() {
            return Ok(());
        }
        self.announce_wait(wait, false);
        let patience = match wait {
            Wait::Storage if !self.pml.pusher.awaiting_disk.is_empty() && !self.is_receiving() => {
                Patience::Disk
            }
            Wait::Storage => Patience::Agent,
            _ if self.pml.endpoint.peers.is_fetching() => Patience::Agent,
            _ => Patience::Peer,
        };
        self.pml.endpoint.host.idle(&mut self.transport, patience)
    }

    fn is_receiving(&self) -> bool {
        !self.pml.matcher.posted.is_empty()
            || self.pml.endpoint.peers.any(None, |peer| peer.inbound.is_filling())
    }

    /// In replay, a wait that the logs cannot end is a divergence, and would otherwise be a hang.
    fn check_hope(&self, id: RequestId) -> Result<()> {
        if !self.pml.endpoint.history.is_replaying_alone() {
            return Ok(());
        }
        match self.pml.endpoint.requests.get(id)? {
            // An envelope can be matched, by a buffer too small, before its message is whole in the log.
            State::Posted(Receive { choice: Choice::Recorded(seq), filter, .. })
                if self.pml.endpoint.peers.any(filter.source, |peer| peer.inbound.next <= *seq) =>
            {
                Ok(())
            }
            State::Posted(receive)
                if receive.choice == Choice::Doomed || self.is_drained(&receive.filter) =>
            {
                Err(self.pml.endpoint.history.hopeless(format_args!("a message {}", receive.filter)))
            }
            State::Sending { to, .. } if self.pml.endpoint.log.is_some() => {
                Err(self.pml.endpoint.history.hopeless(format_args!("rank {to} to acknowledge a send")))
            }
            State::Collective => Err(self.pml.endpoint.history.hopeless("a non-blocking collective")),
            State::External => Err(self.pml.endpoint.history.hopeless("a generalized request")),
            _ => Ok(()),
        }
    }

    /// Whether every logged message that the filter might accept has arrived.
    fn is_drained(&self, filter: &Filter) -> bool {
        !self.pml.endpoint.peers.any(filter.source, |peer| peer.inbound.is_behind())
    }
}
