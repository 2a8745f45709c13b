//! Waiting for requests, testing them and cancelling them.

use super::Engine;
use crate::background::Waited;
use crate::pml::{Peer, Pml};
use crate::progress::Wait;
use crate::request::{Choice, Receive, State};
use crate::request_set::{RequestSet, completed};
use crate::server::Server;
use crate::{Completion, Error, Event, Host, Parts, Replay, RequestId, Result, Transport, View};

impl<P: Parts> Engine<P> {
    /// Waits for a request and ends it. Its own failure comes back as the error.
    pub fn wait(&mut self, id: RequestId) -> Result<Completion> {
        self.await_request(id)?;
        self.requests_mut().remove(id)
    }

    /// Waits until a request is done, and leaves it.
    #[inline(always)]
    pub fn await_request(&mut self, id: RequestId) -> Result<()> {
        self.call(
            #[inline(always)]
            |engine| engine.await_done(id),
        )
    }

    /// Whether the request is done, so that `wait` returns at once.
    pub fn test(&mut self, id: RequestId) -> Result<bool> {
        Ok(self.test_any(&[id])?.is_some())
    }

    /// The index of a request that is done, if any is.
    pub fn test_any(&mut self, ids: &[RequestId]) -> Result<Option<usize>> {
        self.call(|engine| {
            RequestSet(ids).check(engine.requests())?;
            engine.background.serve(&mut engine.progress)?;
            let found = RequestSet(ids).pick_done(&mut engine.progress, 0)?;
            if found.is_none() {
                RequestSet(ids).note_miss(&mut engine.progress);
            }
            Ok(found)
        })
    }

    /// Whether all the requests are done. There may be none.
    pub fn test_all(&mut self, ids: &[RequestId]) -> Result<bool> {
        self.call(|engine| {
            ids.iter().try_for_each(|&id| engine.requests().get(id).map(drop))?;
            engine.background.serve(&mut engine.progress)?;
            let all = match engine.history().recorded("a test of all")? {
                Some(Event::Misses { .. }) => false,
                Some(Event::Completed { index: 0 }) => {
                    ids.iter().try_for_each(|&id| engine.progress.await_recorded(id))?;
                    true
                }
                Some(recorded) => return Err(engine.history().departure("a test of all", recorded)),
                None => {
                    let all = ids.iter().all(|&id| engine.requests().is_done(id));
                    engine.replay().record(if all { completed(0) } else { Event::MISS })?;
                    all
                }
            };
            if !all {
                RequestSet(ids).note_miss(&mut engine.progress);
            }
            Ok(all)
        })
    }

    /// Adds the index of each request that is done to `done`, in order.
    pub fn test_some(&mut self, ids: &[RequestId], done: &mut Vec<usize>) -> Result<()> {
        let first = self.test_any(ids)?;
        first.map_or(Ok(()), |first| self.pick_rest(ids, first, done))
    }

    /// Waits until one of the requests is done, and returns its index.
    pub fn wait_any(&mut self, ids: &[RequestId]) -> Result<usize> {
        self.call(|engine| {
            RequestSet(ids).check(engine.requests())?;
            let mut found = None;
            loop {
                if let Some(recorded) = engine.history().recorded("a wait-any")? {
                    return RequestSet(ids).repeat_choice(&mut engine.progress, "a wait-any", recorded);
                }
                let waited = engine.background.serve_while(&mut engine.progress, |pml, _| {
                    found = RequestSet(ids).first_done(&pml.endpoint.requests);
                    Ok(found.is_none().then_some(Wait::Peer))
                })?;
                if waited == Waited::Ended {
                    break;
                }
            }
            let index = found.ok_or(Error::NoRequests)?;
            engine.replay().record(completed(index))?;
            Ok(index)
        })
    }

    /// As [`Engine::test_some`], once at least one request is done.
    pub fn wait_some(&mut self, ids: &[RequestId], done: &mut Vec<usize>) -> Result<()> {
        let first = self.wait_any(ids)?;
        self.pick_rest(ids, first, done)
    }

    /// What `wait` would return, for a request that a test has found done.
    pub fn outcome(&self, id: RequestId) -> Result<Completion> {
        self.requests().get(id)?.outcome().unwrap_or(Err(Error::UnknownRequest))
    }

    /// A request that is done when the program says so.
    pub fn start_external(&mut self) -> Result<RequestId> {
        self.check_room(0)?;
        Ok(self.requests_mut().insert(State::External))
    }

    pub fn complete_external(&mut self, id: RequestId) -> Result<()> {
        let State::External = self.requests().get(id)? else { return Err(Error::UnknownRequest) };
        self.requests_mut().replace(id, State::Sent);
        Ok(())
    }

    /// Cancels a receive that has not matched. Any other request goes on, and false is returned.
    /// Either way the request must still be waited for.
    pub fn cancel(&mut self, id: RequestId) -> Result<bool> {
        self.call(|engine| {
            if !engine.history().is_replaying() {
                engine.catch_up_for(id)?;
            }
            let pml = &mut engine.progress.pml;
            let posted = match pml.endpoint.requests.get(id)? {
                // History has matched it, even if its message has yet to come again.
                State::Posted(Receive { choice: Choice::Recorded(_), .. }) => None,
                State::Posted(receive) => Some((receive.number, receive.filter, receive.choice)),
                _ => None,
            };
            match (pml.endpoint.history.recorded("a cancel")?, posted) {
                (Some(Event::Misses { .. }), _) => return Ok(false),
                (Some(Event::Cancelled { receive }), Some((number, _, Choice::Doomed)))
                    if receive == number => {}
                (Some(recorded), _) => return Err(pml.endpoint.history.departure("a cancel", recorded)),
                (None, Some((receive, filter, _))) => {
                    pml.endpoint.history.replay.record(Event::Cancelled { receive })?;
                    pml.matcher.posted.remove(filter, id);
                }
                (None, None) => return pml.endpoint.history.replay.record(Event::MISS).map(|()| false),
            }
            pml.endpoint.requests.replace(id, State::Cancelled);
            Ok(true)
        })
    }

    /// Ends a request's loan without waiting for a peer's program. If that cannot be done, the
    /// engine becomes unusable.
    pub fn abandon(&mut self, id: RequestId) {
        // Which calls this takes differs between runs, so it counts as one.
        let calls = self.calls.count + 1;
        match self.requests().get(id) {
            Err(_) => {}
            // A logged payload has been copied, so its message goes on without the request.
            Ok(State::Sending { .. }) if self.is_logged() => _ = self.release_send(id, Vec::new()),
            Ok(State::Sending { .. } | State::Collective) => self.poison(),
            Ok(State::SetAside(..)) => {
                _ = self.receive_set_aside(id, View::EMPTY).and_then(|()| self.wait(id))
            }
            // Whether this finds a receive done differs between runs; a cancel's outcome is recorded.
            Ok(State::Sent | State::External) => _ = self.requests_mut().remove(id),
            Ok(_) => _ = self.cancel(id).and_then(|_| self.wait(id)),
        }
        self.calls.count = calls;
    }

    /// Lets a receive meet every message that is logged already. An earlier incarnation may have
    /// matched one and acknowledged it, and then the receive must not be cancelled.
    fn catch_up_for(&mut self, id: RequestId) -> Result<()> {
        let lags = |peer: &Peer| peer.inbound.is_behind() && peer.inbound.next < peer.inbound.logged;
        self.progress.wait_while(|pml| match pml.endpoint.requests.get(id)? {
            State::Posted(receive) => {
                Ok(pml.endpoint.peers.any(receive.filter.source, lags).then_some(Wait::Transfer))
            }
            _ => Ok(None),
        })
    }

    #[inline(always)]
    pub(super) fn await_done(&mut self, id: RequestId) -> Result<()> {
        if self.requests().is_done(id) { Ok(()) } else { self.await_pending(id) }
    }

    #[inline(never)]
    fn await_pending(&mut self, id: RequestId) -> Result<()> {
        self.progress.pml.stop_withholding(id);
        self.requests().get(id)?;
        self.progress.pml.awaiting = Some(id);
        let waited = match self.poll_for(id) {
            Ok(true) => Ok(()),
            Ok(false) => self.serve_until_done(id),
            Err(error) => Err(error),
        };
        self.progress.pml.awaiting = None;
        waited
    }

    /// An answer often comes within a microsecond, and a shorter loop sees it sooner. Returns whether
    /// the request is done.
    #[inline(always)]
    fn poll_for(&mut self, id: RequestId) -> Result<bool> {
        for _ in 0..self.progress.pml.endpoint.host.quick_polls() {
            if !self.progress.pml.is_idle()
                || self.background.collectives.is_running()
                || self.progress.pml.endpoint.host.has_mail()
                || self.progress.pml.matcher.unmatched.may_have_orders()
            {
                break;
            }
            if self.progress.transport.poll_quickly(&mut self.progress.pml)? && self.requests().is_done(id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(never)]
    fn serve_until_done(&mut self, id: RequestId) -> Result<()> {
        let pending = |pml: &mut Pml<P>, _: &Server| {
            Ok((!pml.endpoint.requests.is_done(id)).then(|| Wait::of(pml, id)))
        };
        while self.background.serve_while(&mut self.progress, pending)? == Waited::Restored {
            self.progress.pml.stop_withholding(id);
        }
        Ok(())
    }

    /// Each choice is a step of its own, so history may end between any two.
    fn pick_rest(&mut self, ids: &[RequestId], first: usize, done: &mut Vec<usize>) -> Result<()> {
        self.call(|engine| {
            let mut next = Some(first);
            while let Some(index) = next {
                done.push(index);
                next = if index + 1 < ids.len() {
                    RequestSet(ids).pick_done(&mut engine.progress, index + 1)?
                } else {
                    None
                };
            }
            Ok(())
        })
    }
}
