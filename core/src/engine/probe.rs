//! The calls that probe, and those that set a probed message aside.

use super::Engine;
use crate::background::Waited;
use crate::pml::take_up;
use crate::probe::Probe;
use crate::progress::Wait;
use crate::request::{State, Target};
use crate::{Error, Event, Filter, Parts, Replay, RequestId, Result, Status, View};

impl<P: Parts> Engine<P> {
    /// The message that a receive would take now, if one has arrived.
    pub fn iprobe(&mut self, filter: Filter) -> Result<Option<Status>> {
        self.look(filter, false)
    }

    /// Waits for a message, and leaves it for a receive.
    pub fn probe(&mut self, filter: Filter) -> Result<Status> {
        self.look(filter, true)?.ok_or(Error::NoRequests)
    }

    /// Takes the message that a probe has just found out of the reach of other receives and probes.
    pub fn set_aside(&mut self, probed: &Status) -> Result<RequestId> {
        let Status { source, envelope } = *probed;
        let filter = Filter { context: envelope.context, source: Some(source), tag: Some(envelope.tag) };
        let id = self.post(View::EMPTY, Target::Later, filter)?;
        // If there was no room to hold it, it has to come again.
        let is_posted = |state: &State| matches!(state, State::Posted(_));
        self.call(|engine| {
            engine
                .serve_while(|pml| Ok(is_posted(pml.endpoint.requests.get(id)?).then_some(Wait::Request(id))))
        })?;
        Ok(id)
    }

    /// Turns a message that was set aside into a receive like one of [`Engine::irecv_view`].
    pub fn receive_set_aside(&mut self, id: RequestId, buffer: View) -> Result<()> {
        self.call(|engine| take_up(&mut engine.progress.pml.endpoint, id, buffer))
    }

    fn probing(&mut self, filter: Filter) -> Probe<'_, P> {
        Probe { progress: &mut self.progress, background: &mut self.background, filter }
    }

    fn look(&mut self, filter: Filter, blocking: bool) -> Result<Option<Status>> {
        self.check(filter.source, filter.tag)?;
        self.call(|engine| {
            let moved = engine.background.serve(&mut engine.progress)?;
            let call = format_args!("a probe {filter}");
            let found = loop {
                let found = match engine.history().recorded(call)? {
                    Some(Event::Misses { .. }) if !blocking => break None,
                    Some(Event::Probed { source, seq })
                        if filter.source.is_none_or(|named| named == source)
                            && source.index() < engine.size() =>
                    {
                        break Some(engine.probing(filter).repeat(source, seq)?);
                    }
                    Some(recorded) => return Err(engine.history().departure(call, recorded)),
                    None if !blocking => engine.probing(filter).glance(moved)?,
                    None => match engine.probing(filter).await_message()? {
                        (_, Waited::Restored) => continue,
                        (found, Waited::Ended) => found,
                    },
                };
                engine.replay().record(found.as_ref().map_or(Event::MISS, probed))?;
                break found;
            };
            found.inspect(|message| engine.progress.pml.endpoint.peers.glimpse(message));
            Ok(found)
        })
    }
}

fn probed(message: &Status) -> Event {
    Event::Probed { source: message.source, seq: message.envelope.seq }
}
