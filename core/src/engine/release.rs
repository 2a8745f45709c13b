//! Requests that nobody will wait for, and sends that must not wait for their receiver.

use super::Engine;
use crate::released::{lasting, stop_awaiting_receiver};
use crate::send::start_send;
use crate::server::Order;
use crate::tags::{ORDER, ORDERS, RETRACTED};
use crate::{Context, Error, Filter, Parts, Rank, RequestId, Result, SendMode, Seq, Tag, View};

impl<P: Parts> Engine<P> {
    /// Lets a send go on without its request. `copy` is kept until it is done, as its payload may lie there.
    pub fn release_send(&mut self, id: RequestId, copy: Vec<u8>) -> Result<()> {
        self.requests().get(id)?;
        self.call(|engine| {
            engine.released.keep_sending(&mut engine.progress, id, copy);
            Ok(())
        })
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
        let (payload, copy) = lasting(&self.progress, payload);
        let id = self.isend_view(payload, to, context, tag, SendMode::Standard)?;
        self.release_send(id, copy)
    }

    /// Completes a send whose payload is logged, whatever its receiver has done. Its message goes on.
    pub fn stop_awaiting_receiver(&mut self, id: RequestId) -> Result<()> {
        self.requests().get(id)?;
        self.call(|engine| {
            stop_awaiting_receiver(&mut engine.progress, id);
            Ok(())
        })
    }

    /// The number that the next message to this rank will have.
    pub fn next_seq(&mut self, to: Rank) -> Result<Seq> {
        self.check(Some(to), None).map(|()| self.progress.pml.endpoint.peers[to].outbound.next)
    }

    /// Asks a receiver to drop a message that no receive has met. Its send then completes. The request that is returned
    /// receives one byte if the message was dropped, and otherwise none.
    pub fn retract(&mut self, to: Rank, seq: Seq) -> Result<RequestId> {
        self.check(Some(to), None).and(self.check_room(0))?;
        self.call(|engine| {
            let (progress, mut order) = (&mut engine.progress, Vec::new());
            Order::Retract(seq).encode(&mut order)?;
            let filter = Filter { context: ORDERS, source: Some(to), tag: Some(RETRACTED) };
            let reply =
                progress.pml.matcher.post_unnumbered(&mut progress.pml.endpoint, &View::EMPTY, filter)?;
            // SAFETY: the order is kept until its send is done.
            let (payload, is_choice) =
                (unsafe { View::of(&order) }, engine.background.collectives.will_send_to(to));
            // A receiver that has been restarted fetches a message only if it is asked about it.
            let id = start_send(progress, payload, to, ORDERS, ORDER, SendMode::Synchronous, is_choice)?;
            engine.released.keep_sending(progress, id, order);
            Ok(reply)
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
}
