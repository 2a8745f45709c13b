//! Calls that return only when their buffers are free again, and so need no `unsafe` of the caller.

use super::Engine;
use crate::{
    Completion, Context, Error, Filter, Loan, LoanMut, MAX_PENDING, Parts, Rank, RequestId, Result, Run,
    SendMode, Status, Tag,
};

// In each call here, `wait` ends the request, or fails so that the engine is unusable.
impl<P: Parts> Engine<P> {
    #[inline]
    pub fn send(
        &mut self,
        payload: &[u8],
        to: Rank,
        context: Context,
        tag: Tag,
        mode: SendMode,
    ) -> Result<()> {
        // SAFETY: the request is waited for before the borrow ends.
        self.send_view(Run::of(unsafe { Loan::new(payload) }), to, context, tag, mode)
    }

    #[inline]
    pub fn recv(&mut self, buffer: &mut [u8], filter: Filter) -> Result<Status> {
        // SAFETY: the request is waited for before the borrow ends.
        let receive = self.irecv(unsafe { LoanMut::new(buffer) }, filter)?;
        self.wait_for_message(receive)
    }

    /// A send and a receive at once, which cannot deadlock with the same call elsewhere.
    pub fn exchange(
        &mut self,
        payload: &[u8],
        to: Rank,
        tag: Tag,
        buffer: &mut [u8],
        filter: Filter,
    ) -> Result<Status> {
        self.check(Some(to), Some(tag))?;
        self.check_room(payload.len() as u64)?;
        if self.requests().count() + 2 > MAX_PENDING {
            return Err(Error::TooManyRequests);
        }
        // SAFETY: with its arguments checked, `send` fails only fatally; otherwise the receive is
        // waited for before the borrow ends.
        let receive = self.irecv(unsafe { LoanMut::new(buffer) }, filter)?;
        let sent = self.send(payload, to, filter.context, tag, SendMode::Standard);
        let received = self.wait_for_message(receive);
        sent.and(received)
    }

    #[inline]
    fn wait_for_message(&mut self, receive: RequestId) -> Result<Status> {
        match self.wait(receive)? {
            Completion::Received(message) => Ok(message),
            Completion::Sent | Completion::Cancelled => Err(Error::UnknownRequest),
        }
    }
}
