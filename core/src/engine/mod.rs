//! The calls that a program makes, and the one loop in which they wait.

mod awaited;
mod background;
mod blocking;
mod completion;
mod lifecycle;
mod probe;
mod release;
mod routine;
mod send;
mod setup;
mod snapshot;

pub use lifecycle::{SavedChannel, SavedCounters};
pub use send::SendMode;
pub use setup::Setup;
pub use snapshot::Reattachment;

use crate::pml::Pml;
use crate::request::Target;
use crate::{
    Buffer, Contexts, Error, Filter, Host, LoanMut, MAX_MESSAGE, MAX_PENDING, Parts, Patience, Rank,
    RequestId, Result, Run, Tag, Transport, View,
};

/// One rank's messaging. Ranks in its calls are the job's, not a communicator's.
pub struct Engine<P: Parts> {
    transport: P::Transport,
    pml: Pml<P>,
    pub(crate) contexts: Contexts,
    pub(crate) background: background::Background,
    released: release::Released,
    /// How many calls the program has made. Clock readings and the journal are keyed by it.
    calls: u64,
    /// Set during a call, so it stays set if the call panics or fails for good.
    unusable: bool,
    away: bool,
}

/// Why a call cannot return yet.
#[derive(Clone, Copy, Debug)]
enum Wait {
    /// For log memory or the disk.
    Storage,
    /// For a message that is matched already.
    Transfer,
    /// For something that a peer has yet to do.
    Peer,
    /// As `Peer`, and for this request alone.
    Request(RequestId),
}

impl<P: Parts> Engine<P> {
    /// Without a log, the engine is an ordinary unlogged one.
    pub fn new(
        setup: &Setup,
        transport: P::Transport,
        log: Option<P::Log>,
        replay: P::Replay,
        host: P::Host,
    ) -> Self {
        Self {
            pml: Pml::new(setup, &transport, log, replay, host),
            transport,
            contexts: Contexts::default(),
            background: Default::default(),
            released: Default::default(),
            calls: 0,
            unusable: false,
            away: false,
        }
    }

    pub fn rank(&self) -> Rank {
        self.pml.me
    }

    pub fn size(&self) -> usize {
        self.pml.peers.size()
    }

    pub fn transport(&self) -> &P::Transport {
        &self.transport
    }

    pub fn host(&mut self) -> &mut P::Host {
        &mut self.pml.host
    }

    pub fn replay(&mut self) -> &mut P::Replay {
        &mut self.pml.replay
    }

    /// Whether the rank can be restarted.
    pub fn is_logged(&self) -> bool {
        self.pml.log.is_some()
    }

    /// How many calls the program has made.
    #[inline]
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// How many requests the program has made. Like the calls, that is the same in every run.
    pub fn requests_made(&self) -> u64 {
        self.pml.requests.made()
    }

    /// Starts a receive. A message that is too long makes it fail, and stays for another.
    #[inline]
    pub fn irecv(&mut self, buffer: LoanMut, filter: Filter) -> Result<RequestId> {
        self.post(Run::of_mut(buffer), Target::Whole, filter)
    }

    /// Starts a receive into a buffer that may be scattered. A message that is too long is cut off,
    /// which shows in its length.
    #[inline(always)]
    pub fn irecv_view(&mut self, buffer: impl Buffer, filter: Filter) -> Result<RequestId> {
        self.post(buffer, Target::Patient, filter)
    }

    #[inline(always)]
    fn post(&mut self, buffer: impl Buffer, target: Target, filter: Filter) -> Result<RequestId> {
        match self.try_post(buffer.run(), target, filter) {
            Some(id) => Ok(id),
            None => self.post_any(buffer.into(), target, filter),
        }
    }

    #[inline(never)]
    fn post_any(&mut self, buffer: View, target: Target, filter: Filter) -> Result<RequestId> {
        self.check(filter.source, filter.tag)?;
        self.check_room(0)?;
        self.call(|engine| engine.pml.post(&buffer, target, filter))
    }

    /// Refuses every later call, so that no lent buffer is touched again.
    pub fn poison(&mut self) {
        self.unusable = true;
        self.transport.shut_down();
    }

    #[inline(always)]
    fn check(&self, peer: Option<Rank>, tag: Option<Tag>) -> Result<()> {
        match (peer, tag) {
            (Some(peer), _) if peer.index() >= self.size() => {
                Err(Error::RankOutOfRange { rank: peer.index(), size: self.size() })
            }
            (_, Some(tag)) if tag < 0 => Err(Error::NegativeTag(tag)),
            _ => Ok(()),
        }
    }

    /// Whether one more request, for a message of `len` bytes, is within the limits.
    #[inline(always)]
    fn check_room(&self, len: u64) -> Result<()> {
        match len {
            0..=MAX_MESSAGE if self.pml.requests.count() < MAX_PENDING => Ok(()),
            0..=MAX_MESSAGE => Err(Error::TooManyRequests),
            _ => Err(Error::MessageTooLong(len)),
        }
    }

    /// Runs one call. On the way out it pushes what it can, and leaves the rest to the agent.
    #[inline(always)]
    fn call<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if std::mem::replace(&mut self.unusable, true) {
            return Err(Error::Unusable);
        }
        self.calls += 1;
        if (self.away || self.background.is_running())
            && let Err(error) = self.catch_up()
        {
            return Err(self.leave_with(error));
        }
        let value = match body(self) {
            Ok(value) => value,
            Err(error) => return Err(self.leave_with(error)),
        };
        self.end_call()?;
        Ok(value)
    }

    #[inline(always)]
    fn end_call(&mut self) -> Result<()> {
        if !self.pml.is_idle() {
            return self.leave();
        }
        (self.away, self.unusable) = (false, false);
        Ok(())
    }

    #[inline(never)]
    fn catch_up(&mut self) -> Result<()> {
        if self.away {
            self.pml.host.set_away(false);
            // The agent leaves a backlog to a rank that keeps calling, so every call must work on it.
            self.progress()?;
        }
        self.repeat_advances()
    }

    #[inline(never)]
    fn leave(&mut self) -> Result<()> {
        let serviced = self.pml.service(&mut self.transport);
        self.unusable = false;
        serviced.inspect_err(|error| self.poison_if_fatal(error))?;
        self.away = self.pml.has_backlog(&self.transport);
        if self.away {
            self.pml.host.set_away(true);
        }
        Ok(())
    }

    #[cold]
    fn leave_with(&mut self, error: Error) -> Error {
        self.poison_if_fatal(&error);
        if error.is_fatal() { error } else { self.leave().err().unwrap_or(error) }
    }

    fn poison_if_fatal(&mut self, error: &Error) {
        if error.is_fatal() {
            self.poison();
        }
    }

    /// One pass over everything that can move. Returns whether anything did.
    #[inline]
    fn progress(&mut self) -> Result<bool> {
        // Frames first: what the mail would have us pull may have been pushed already.
        let polled = self.transport.poll(&mut self.pml)?;
        let mailed = self.pml.read_mail(&mut self.transport)?;
        Ok(self.pml.service(&mut self.transport)? | polled | mailed)
    }

    /// As `progress`, and background collectives go on too.
    #[inline]
    fn serve(&mut self) -> Result<bool> {
        Ok(self.progress()? | self.advance()?)
    }

    /// Makes progress until `pending` finds nothing to wait for. It records no step.
    #[inline]
    fn wait_while(&mut self, pending: impl FnMut(&mut Pml<P>) -> Result<Option<Wait>>) -> Result<()> {
        self.repeat_while(Self::progress, pending)
    }

    /// For a wait on a peer's program, which may itself be waiting for a background collective.
    #[inline]
    fn serve_while(&mut self, pending: impl FnMut(&mut Pml<P>) -> Result<Option<Wait>>) -> Result<()> {
        self.repeat_while(Self::serve, pending)
    }

    #[inline]
    fn repeat_while(
        &mut self,
        work: impl Fn(&mut Self) -> Result<bool>,
        mut pending: impl FnMut(&mut Pml<P>) -> Result<Option<Wait>>,
    ) -> Result<()> {
        let mut idled = false;
        let mut moved = true;
        while let Some(wait) = pending(&mut self.pml)? {
            // `pending` and `work` both run between any two idle calls, so no wake-up is lost.
            if !moved {
                idled = true;
                self.stall(wait)?;
            } else if std::mem::take(&mut idled) {
                self.pml.host.busy();
            }
            moved = work(self)?;
        }
        if idled {
            self.pml.host.busy();
        }
        Ok(())
    }

    fn stall(&mut self, wait: Wait) -> Result<()> {
        if let Wait::Request(id) = wait {
            self.check_hope(id)?;
        }
        if matches!(wait, Wait::Peer | Wait::Request(_)) && self.pml.lift_bounds() {
            return Ok(());
        }
        self.announce_wait(wait, false);
        let on_agent = matches!(wait, Wait::Storage) || self.pml.is_fetching();
        self.pml.host.idle(&mut self.transport, if on_agent { Patience::Agent } else { Patience::Peer })
    }
}
