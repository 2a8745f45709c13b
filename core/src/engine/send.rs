//! The calls that send.

use super::Engine;
use crate::request::State;
use crate::send::start_send;
use crate::{Buffer, Context, Loan, Parts, Rank, RequestId, Result, Run, SendMode, Tag, View};

impl<P: Parts> Engine<P> {
    /// Starts a send. With a log, the payload is in it when this returns.
    #[inline]
    pub fn isend(
        &mut self,
        payload: Loan,
        to: Rank,
        context: Context,
        tag: Tag,
        mode: SendMode,
    ) -> Result<RequestId> {
        self.isend_view(Run::of(payload), to, context, tag, mode)
    }

    /// As [`Engine::isend`], for a payload that may be scattered.
    #[inline(always)]
    pub fn isend_view(
        &mut self,
        payload: impl Buffer,
        to: Rank,
        context: Context,
        tag: Tag,
        mode: SendMode,
    ) -> Result<RequestId> {
        if mode == SendMode::Standard && self.try_send(payload.run(), to, context, tag)? {
            return Ok(self.requests_mut().insert(State::Sent));
        }
        self.begin_send(payload.into(), to, context, tag, mode)
    }

    /// As [`Engine::isend_view`] and [`Engine::wait`].
    #[inline(always)]
    pub fn send_view(
        &mut self,
        payload: impl Buffer,
        to: Rank,
        context: Context,
        tag: Tag,
        mode: SendMode,
    ) -> Result<()> {
        if mode == SendMode::Standard && self.try_send(payload.run(), to, context, tag)? {
            // Clock readings are keyed by both counts, and a replay of this send will wait for a request.
            self.requests_mut().skip();
            self.calls.count += 1;
            return Ok(());
        }
        let id = self.begin_send(payload.into(), to, context, tag, mode)?;
        self.wait(id).map(drop)
    }

    #[inline(never)]
    fn begin_send(
        &mut self,
        payload: View,
        to: Rank,
        context: Context,
        tag: Tag,
        mode: SendMode,
    ) -> Result<RequestId> {
        self.check(Some(to), Some(tag))?;
        self.check_room(payload.len() as u64)?;
        self.call(|engine| {
            start_send(
                &mut engine.progress,
                payload,
                to,
                context,
                tag,
                mode,
                engine.background.collectives.will_send_to(to),
            )
        })
    }
}
