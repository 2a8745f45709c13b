//! Putting a matched message into its buffer, now or when it may be written.

use super::endpoint::Endpoint;
use super::pipeline::start_filling;
use crate::request::{Receive, State, Target};
use crate::{Error, Incarnation, Parts, RequestId, Result, Status, View};

#[derive(Clone, Copy)]
pub(crate) enum Arrival<'a> {
    Small(&'a [u8]),
    /// From this very rank, when there is no log to leave it in.
    Own(&'a View),
    /// Only the envelope, of a payload that this incarnation logs.
    Large(Incarnation),
}

impl<'a> Arrival<'a> {
    /// Of a message that has been kept. A large one's origin is in its body by then.
    pub(super) fn kept(payload: Option<&'a [u8]>) -> Self {
        payload.map_or(Self::Large(Incarnation::default()), Self::Small)
    }

    #[inline]
    pub(super) fn payload<'b>(self, stage: &'b mut Vec<u8>) -> Option<&'b [u8]>
    where
        'a: 'b,
    {
        match self {
            Self::Small(payload) => Some(payload),
            Self::Own(payload) => Some(payload.gather(0..payload.len(), stage)),
            Self::Large(_) => None,
        }
    }
}

/// Gives a message that was set aside its buffer.
pub fn take_up(endpoint: &mut Endpoint<impl Parts>, id: RequestId, buffer: View) -> Result<()> {
    if matches!(endpoint.requests.get(id)?, State::SetAside(..))
        && let Some(State::SetAside(message, payload)) = endpoint.requests.replace(id, State::Filling)
    {
        endpoint.peers[message.source].inbound.set_aside.remove(&message.envelope.seq);
        fill(endpoint, id, buffer, &message, Arrival::kept(payload.as_deref()));
        return Ok(());
    }
    Err(Error::UnknownRequest)
}

#[inline]
pub(super) fn fill(
    endpoint: &mut Endpoint<impl Parts>,
    id: RequestId,
    buffer: View,
    message: &Status,
    arrival: Arrival<'_>,
) {
    match arrival {
        Arrival::Small(payload) => buffer.write_what_fits(0, payload),
        Arrival::Own(payload) => buffer.copy_from(payload),
        Arrival::Large(_) => {
            return start_filling(endpoint, message.source, message.envelope.seq, id, buffer);
        }
    }
    endpoint.complete_receive(id, *message);
}

/// The receives whose messages wait for the program, or for the replay to end.
#[derive(Default)]
pub(crate) struct Withheld {
    count: usize,
}

impl Withheld {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add(
        &mut self,
        endpoint: &mut Endpoint<impl Parts>,
        id: RequestId,
        buffer: View,
        message: &Status,
        arrival: Arrival<'_>,
    ) {
        let payload = arrival.payload(&mut Vec::new()).map(<[u8]>::to_vec);
        endpoint.requests.replace(id, State::Withheld(Box::new((*message, payload, buffer))));
        self.count += 1;
        endpoint.answer_asks(message.source, message.envelope.seq);
    }

    #[inline]
    pub(super) fn release(&mut self, endpoint: &mut Endpoint<impl Parts>, id: RequestId) {
        if self.count > 0 || endpoint.history.is_replaying() {
            self.let_fill(endpoint, id);
        }
    }

    /// Past the end of history, messages are no earlier than they could be in any run. With gaps in
    /// the logs, the replay may need what a sender sends once its message is delivered.
    pub(super) fn fill_after_replay(
        &mut self,
        endpoint: &mut Endpoint<impl Parts>,
        early_completion: bool,
    ) -> bool {
        let is_awaited = endpoint.history.has_gaps && !early_completion;
        let due = self.count > 0 && (is_awaited || !endpoint.history.is_replaying());
        if due {
            endpoint.requests.withheld().into_iter().for_each(|id| self.let_fill(endpoint, id));
        }
        due
    }

    #[inline(never)]
    fn let_fill(&mut self, endpoint: &mut Endpoint<impl Parts>, id: RequestId) {
        match endpoint.requests.get_mut(id) {
            Some(State::Posted(Receive { target: target @ Target::Patient, .. })) => {
                *target = Target::Truncating
            }
            Some(state @ State::Withheld(_)) => {
                if let State::Withheld(kept) = std::mem::replace(state, State::Filling) {
                    let (message, payload, buffer) = *kept;
                    self.count -= 1;
                    fill(endpoint, id, buffer, &message, Arrival::kept(payload.as_deref()));
                }
            }
            _ => {}
        }
    }
}
