//! Requests that nobody will wait for, and sends that must not wait for their receiver.

use super::Engine;
use crate::request::State;
use crate::{Context, Error, Parts, Rank, RequestId, Result, SendMode, Tag, View};

impl<P: Parts> Engine<P> {
    /// Lets a send go on without its request. `copy` is kept until it is done, as its payload may lie there.
    pub fn release_send(&mut self, id: RequestId, copy: Vec<u8>) -> Result<()> {
        self.keep_sending(id, copy)
    }

    /// Lets a receive go on without its request. Its buffer stays lent.
    pub fn release_receive(&mut self, id: RequestId) -> Result<()> {
        self.requests().get(id)?;
        self.call(|engine| {
            engine.progress.pml.stop_withholding(id);
            Ok(())
        })?;
        self.released.add_receive(&mut self.progress.pml.endpoint.requests, id);
        Ok(())
    }

    /// Sends, and returns without waiting for anybody.
    pub fn send_buffered(&mut self, payload: View, to: Rank, context: Context, tag: Tag) -> Result<()> {
        let mut copy = if self.is_logged() { Vec::new() } else { payload.to_vec() };
        // SAFETY: the copy is kept until the send is done.
        let copied = unsafe { View::contiguous(copy.as_mut_ptr(), copy.len()) };
        let payload = if self.is_logged() { payload } else { copied };
        let id = self.isend_view(payload, to, context, tag, SendMode::Standard)?;
        self.keep_sending(id, copy)
    }

    /// Completes a send whose payload is logged, whatever its receiver has done. Its message goes on.
    pub fn stop_awaiting_receiver(&mut self, id: RequestId) -> Result<()> {
        self.call(|engine| {
            if let State::Sending { to, .. } = *engine.requests().get(id)?
                && engine.is_logged()
            {
                let outbound = &mut engine.progress.pml.endpoint.peers[to].outbound;
                if outbound.pinned.has_work() {
                    // Leaving the call unpins the buffer.
                    outbound.hand_over();
                }
                engine.requests_mut().replace(id, State::Sent);
            }
            Ok(())
        })
    }

    /// Fails, naming `call`, unless every released receive has completed.
    pub fn settle_released(&mut self, call: &'static str) -> Result<()> {
        let Some(receives) = self.released.receives().map(<[_]>::to_vec) else { return Ok(()) };
        if !self.test_all(&receives)? {
            return Err(Error::RequestsPending { call, count: receives.len().max(1) });
        }
        self.released.settle(&mut self.progress.pml.endpoint.requests);
        Ok(())
    }

    fn keep_sending(&mut self, id: RequestId, copy: Vec<u8>) -> Result<()> {
        self.stop_awaiting_receiver(id)?;
        if self.requests().is_done(id) {
            return self.requests_mut().remove(id).map(drop);
        }
        self.released.add_send(&mut self.progress.pml.endpoint.requests, id, copy);
        Ok(())
    }
}
