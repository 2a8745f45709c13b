//! Requests that go on although nobody will wait for them.

use crate::progress::Progress;
use crate::request::{Requests, State};
use crate::send::{start_send, try_push};
use crate::{Buffer, Context, Parts, Rank, RequestId, Result, SendMode, Tag, View};

#[derive(Default)]
pub(crate) struct Released {
    /// Sends of a rank without a log, each with the copy of its payload if it has one.
    sends: Vec<(RequestId, Vec<u8>)>,
    receives: Vec<RequestId>,
    /// Unlike whether `receives` is empty, this is the same in every run.
    has_had_receives: bool,
    /// The lists are swept when they have grown to this, so that sweeping takes constant time each.
    sweep_at: usize,
}

impl Released {
    pub fn sends(&self) -> usize {
        self.sends.len()
    }

    /// `None` if none has been released since all were last settled.
    pub fn receives(&self) -> Option<&[RequestId]> {
        self.has_had_receives.then_some(&self.receives)
    }

    /// Sends, and is done with the payload at once. The moment of the send must be no choice.
    #[inline]
    pub fn send(
        &mut self,
        progress: &mut Progress<impl Parts>,
        payload: View,
        to: Rank,
        context: Context,
        tag: Tag,
    ) -> Result<()> {
        if try_push(progress, payload.run(), to, context, tag)? {
            return Ok(());
        }
        let (payload, copy) = lasting(progress, payload);
        let id = start_send(progress, payload, to, context, tag, SendMode::Standard, false)?;
        self.keep_sending(progress, id, copy);
        progress.service().map(drop)
    }

    /// Lets a send go on without its request. `copy` is kept until it is done, as its payload may lie there.
    pub fn keep_sending(&mut self, progress: &mut Progress<impl Parts>, id: RequestId, copy: Vec<u8>) {
        stop_awaiting_receiver(progress, id);
        let requests = &mut progress.pml.endpoint.requests;
        if requests.is_done(id) { requests.vacate(id) } else { self.add_send(requests, id, copy) }
    }

    fn add_send(&mut self, requests: &mut Requests, id: RequestId, copy: Vec<u8>) {
        // One long copy is worth as much sweeping as many requests.
        self.sweep_at = self.sweep_at.saturating_sub(copy.len() >> 10);
        self.sends.push((id, copy));
        self.sweep_if_due(requests);
    }

    pub fn add_receive(&mut self, requests: &mut Requests, id: RequestId) {
        self.receives.push(id);
        self.has_had_receives = true;
        self.sweep_if_due(requests);
    }

    /// All the receives are done.
    pub fn settle(&mut self, requests: &mut Requests) {
        self.has_had_receives = false;
        self.sweep(requests);
    }

    fn sweep_if_due(&mut self, requests: &mut Requests) {
        if self.sends.len() + self.receives.len() >= self.sweep_at {
            self.sweep(requests);
        }
    }

    fn sweep(&mut self, requests: &mut Requests) {
        let mut is_pending = |id| !(requests.is_done(id) && requests.remove(id).is_ok());
        self.sends.retain(|&(id, _)| is_pending(id));
        self.receives.retain(|&id| is_pending(id));
        self.sweep_at = 2 * (self.sends.len() + self.receives.len());
    }
}

/// A payload that the program may change as soon as its send has begun, and the memory that it then lies in.
pub(crate) fn lasting(progress: &Progress<impl Parts>, payload: View) -> (View, Vec<u8>) {
    if progress.pml.endpoint.log.is_some() {
        return (payload, Vec::new());
    }
    let copy = payload.to_vec();
    // SAFETY: the copy is kept until the send is done.
    (unsafe { View::of(&copy) }, copy)
}

/// Completes a send whose payload is logged, whatever its receiver has done. Its message goes on.
pub(crate) fn stop_awaiting_receiver(progress: &mut Progress<impl Parts>, id: RequestId) {
    let endpoint = &mut progress.pml.endpoint;
    if let Ok(&State::Sending { to, .. }) = endpoint.requests.get(id)
        && endpoint.log.is_some()
    {
        let outbound = &mut endpoint.peers[to].outbound;
        if outbound.pinned.has_work() {
            // The next service unpins the buffer.
            outbound.hand_over();
        }
        endpoint.requests.replace(id, State::Sent);
    }
}
