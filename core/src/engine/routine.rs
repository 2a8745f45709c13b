//! Short cuts for the most common calls. Each does what the general path would, or nothing.
//!
//! They pass numbers rather than structures, and build requests in place. A structure that is moved
//! just after it was written has to wait for every earlier store, those to a peer's cache lines too.

use super::Engine;
use crate::request::{Choice, State, Target};
use crate::send::try_push;
use crate::{Context, Filter, MAX_PENDING, Parts, Rank, RequestId, Result, Run, Status, Tag};

impl<P: Parts> Engine<P> {
    /// Ends a request that is a complete send, or a receive of at most `capacity` bytes, and shows its
    /// message. Returns false for any other, which is left for [`Engine::wait`].
    #[inline(always)]
    pub fn end_routinely(
        &mut self,
        id: RequestId,
        capacity: usize,
        show: impl FnOnce(Option<&Status>),
    ) -> bool {
        match self.requests().get(id) {
            Ok(State::Sent) => show(None),
            Ok(State::Received(message)) if message.envelope.len <= capacity as u64 => show(Some(message)),
            _ => return false,
        }
        self.requests_mut().vacate(id);
        true
    }

    /// Whether a call that names this peer and tag would have nothing to do but its own work.
    #[inline(always)]
    pub(super) fn is_calm(&self, peer: Option<Rank>, tag: Option<Tag>) -> bool {
        !(self.calls.unusable | self.calls.away | self.background.collectives.is_running())
            && peer.is_none_or(|peer| peer.index() < self.size())
            && tag.is_none_or(|tag| tag >= 0)
            && self.requests().count() < MAX_PENDING
    }

    /// A whole call that starts a standard send, if that is complete at once.
    #[inline(always)]
    pub(super) fn try_send(
        &mut self,
        payload: Option<Run>,
        to: Rank,
        context: Context,
        tag: Tag,
    ) -> Result<bool> {
        if !self.is_calm(Some(to), Some(tag)) {
            return Ok(false);
        }
        self.calls.unusable = true;
        match try_push(&mut self.progress, payload, to, context, tag) {
            Ok(false) => (self.calls.unusable = false, Ok(false)).1,
            Ok(true) => {
                self.calls.count += 1;
                self.calls.end(&mut self.progress)?;
                Ok(true)
            }
            Err(error) => Err(self.calls.fail(&mut self.progress, error)),
        }
    }

    /// A whole call that posts a receive, if neither history nor a held message has a say in it.
    #[inline(always)]
    pub(super) fn try_post(
        &mut self,
        buffer: Option<Run>,
        target: Target,
        filter: Filter,
    ) -> Option<RequestId> {
        let buffer = buffer?;
        if !(self.is_calm(filter.source, filter.tag)
            && self.progress.pml.is_idle()
            && self.progress.pml.is_blank())
        {
            return None;
        }
        self.calls.count += 1;
        Some(self.progress.pml.post_afresh(
            buffer,
            target,
            filter,
            if filter.source.is_some() { Choice::Named } else { Choice::Free },
        ))
    }
}
