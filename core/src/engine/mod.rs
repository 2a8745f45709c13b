//! The calls that a program makes. Each checks its arguments, and hands its work to one of the engine's parts.

mod blocking;
mod calls;
mod collectives;
mod completion;
mod lifecycle;
mod probe;
mod release;
mod routine;
mod send;
mod windows;

use calls::Calls;
pub use lifecycle::{SavedChannel, SavedCounters};
use rustc_hash::FxHashMap;
pub use windows::{Access, Fetching};

use crate::background::{Background, Waited};
use crate::pml::{Endpoint, History, Pml};
use crate::progress::{Progress, Wait};
use crate::released::Released;
use crate::replies::Replies;
use crate::request::{Requests, Target};
use crate::{
    Algorithms, Buffer, Context, Contexts, Error, Filter, Host, LoanMut, MAX_MESSAGE, MAX_PENDING, Parts,
    Rank, RequestId, Result, Run, Setup, Tag, View,
};

/// One rank's messaging. Ranks in its calls are the job's, not a communicator's.
pub struct Engine<P: Parts> {
    progress: Progress<P>,
    background: Background,
    algorithms: Algorithms,
    pub(crate) contexts: Contexts,
    /// Whether this rank's free context is in an agreement that is under way.
    pub(crate) is_agreeing: bool,
    /// By window.
    replies: FxHashMap<Context, Replies>,
    /// Kept for its memory.
    order: Vec<u8>,
    released: Released,
    calls: Calls,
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
        let pml = Pml::new(setup, Endpoint::new(setup, &transport, log, replay, host));
        Self {
            progress: Progress { transport, pml },
            background: Background::default(),
            algorithms: setup.algorithms,
            contexts: Contexts::default(),
            is_agreeing: false,
            replies: FxHashMap::default(),
            order: Vec::new(),
            released: Released::default(),
            calls: Calls::default(),
        }
    }

    pub fn rank(&self) -> Rank {
        self.progress.pml.endpoint.me
    }

    pub fn size(&self) -> usize {
        self.progress.pml.endpoint.peers.size()
    }

    pub fn transport(&self) -> &P::Transport {
        &self.progress.transport
    }

    pub fn host(&mut self) -> &mut P::Host {
        &mut self.progress.pml.endpoint.host
    }

    pub fn replay(&mut self) -> &mut P::Replay {
        self.progress.replay()
    }

    /// Whether the rank can be restarted.
    #[inline]
    pub fn is_logged(&self) -> bool {
        self.progress.pml.endpoint.log.is_some()
    }

    /// Whether a receiver has had a message that the rank's history lacks, and that is yet to be sent again.
    #[inline]
    pub fn has_sends_to_repeat(&self) -> bool {
        self.progress.pml.endpoint.has_sends_to_repeat()
    }

    /// How many calls the program has made.
    #[inline]
    pub fn calls(&self) -> u64 {
        self.calls.count
    }

    /// About how much of its senders' logs the rank has consumed.
    #[inline]
    pub fn consumed_bytes(&self) -> u64 {
        self.progress.pml.endpoint.consumed_bytes
    }

    /// Takes a snapshot between two calls, if one is due.
    #[inline(always)]
    pub fn pause(&mut self) -> Result<()> {
        if self.calls.unusable { Ok(()) } else { self.progress.pause().map(drop) }
    }

    /// How many requests the program has made. Like the calls, that is the same in every run.
    pub fn requests_made(&self) -> u64 {
        self.requests().made()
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
        self.call(|engine| {
            engine.progress.pml.matcher.post(&mut engine.progress.pml.endpoint, &buffer, target, filter)
        })
    }

    /// Makes a call whose wait gives way when [the host says so](Host::must_give_way). It then fails with
    /// [`Error::Interrupted`], and must be made again. That is possible for a wait and a blocking probe.
    pub fn interruptibly<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.background.is_interruptible = true;
        let result = call(self);
        self.background.is_interruptible = false;
        // It counts once, as in a run without other threads.
        self.calls.count -= u64::from(matches!(result, Err(Error::Interrupted)));
        result
    }

    /// Refuses every later call, so that no lent buffer is touched again.
    pub fn poison(&mut self) {
        self.calls.poison(&mut self.progress);
    }

    #[inline(always)]
    fn requests(&self) -> &Requests {
        &self.progress.pml.endpoint.requests
    }

    #[inline(always)]
    fn requests_mut(&mut self) -> &mut Requests {
        &mut self.progress.pml.endpoint.requests
    }

    #[inline(always)]
    fn history(&mut self) -> &mut History<P::Replay> {
        self.progress.history()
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
            0..=MAX_MESSAGE if self.requests().count() < MAX_PENDING => Ok(()),
            0..=MAX_MESSAGE => Err(Error::TooManyRequests),
            _ => Err(Error::MessageTooLong(len)),
        }
    }

    /// Runs one call. On the way out it pushes what it can, and leaves the rest to the agent.
    #[inline(always)]
    fn call<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.calls.begin()?;
        self.background.server.moment = 2 * self.calls.count;
        if (self.calls.away || self.history().is_replaying())
            && let Err(error) = self.catch_up()
        {
            return Err(self.calls.fail(&mut self.progress, error));
        }
        let value = match body(self) {
            Ok(value) => value,
            Err(error) => return Err(self.calls.fail(&mut self.progress, error)),
        };
        self.calls.end(&mut self.progress)?;
        Ok(value)
    }

    #[inline(never)]
    fn catch_up(&mut self) -> Result<()> {
        if self.calls.away {
            self.progress.pml.endpoint.host.set_away(false);
            // The agent leaves a backlog to a rank that keeps calling, so every call must work on it.
            self.progress.turn()?;
        }
        self.background.repeat(&mut self.progress)
    }

    /// For a wait on a peer's program, which may itself be waiting for a background collective.
    #[inline]
    fn serve_while(&mut self, mut pending: impl FnMut(&mut Pml<P>) -> Result<Option<Wait>>) -> Result<()> {
        while self.background.serve_while(&mut self.progress, |pml, _| pending(pml))? == Waited::Restored {}
        Ok(())
    }
}
