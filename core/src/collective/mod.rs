//! Collectives, built on logged point-to-point messages.
//!
//! Every receive names its source and every reduction has a fixed order, so the results are the
//! same bits whatever the arrival order or transport, and no collective records a determinant.

mod all_to_all;
mod barrier;
mod broadcast;
mod gather;
mod reduce;

use crate::{Engine, Error, Filter, Group, Parts, Result, SendMode, Status, Tag};

/// One member's part in one collective call. Members are named by their index in the group.
struct Round<'a, P: Parts> {
    engine: &'a mut Engine<P>,
    group: &'a Group,
    kind: Kind,
}

/// Also the tag, so that ranks in different collectives never take each other's data.
#[derive(Clone, Copy)]
enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    Allgather,
    AllToAll,
}

impl<P: Parts> Round<'_, P> {
    fn send(&mut self, payload: &[u8], to: usize) -> Result<()> {
        let (to, context) = (self.group.member(to)?, self.group.collective_context());
        self.engine.send(payload, to, context, self.kind as Tag, SendMode::Standard)
    }

    fn receive(&mut self, buffer: &mut [u8], from: usize) -> Result<()> {
        let received = self.engine.recv(buffer, self.filter(from)?);
        self.check_filled(buffer, received)
    }

    fn exchange(&mut self, payload: &[u8], to: usize, buffer: &mut [u8], from: usize) -> Result<()> {
        let (to, filter) = (self.group.member(to)?, self.filter(from)?);
        let received = self.engine.exchange(payload, to, self.kind as Tag, buffer, filter);
        self.check_filled(buffer, received)
    }

    /// The member `distance` places after this one, around the ring.
    fn after(&self, distance: usize) -> usize {
        (self.group.me() + distance) % self.group.size()
    }

    fn before(&self, distance: usize) -> usize {
        self.after(self.group.size() - distance)
    }

    fn filter(&self, from: usize) -> Result<Filter> {
        let source = Some(self.group.member(from)?);
        Ok(Filter { context: self.group.collective_context(), source, tag: Some(self.kind as Tag) })
    }

    fn check_filled(&self, buffer: &[u8], received: Result<Status>) -> Result<()> {
        match received {
            Ok(Status { envelope: crate::Envelope { len, .. }, .. })
            | Err(Error::BufferTooSmall { len, .. }) => self.check_length(buffer.len(), len as usize),
            Err(error) => Err(error),
        }
    }

    fn check_length(&self, expected: usize, found: usize) -> Result<()> {
        let call = match self.kind {
            Kind::Barrier => "barrier",
            Kind::Broadcast => "broadcast",
            Kind::Reduce => "reduce",
            Kind::Gather => "gather",
            Kind::Scatter => "scatter",
            Kind::Allgather => "allgather",
            Kind::AllToAll => "all-to-all",
        };
        if expected == found { Ok(()) } else { Err(Error::WrongLength { call, expected, found }) }
    }
}

/// Block `index` of a buffer that holds one block of `len` bytes for each member.
fn block(index: usize, len: usize) -> std::ops::Range<usize> {
    index * len..(index + 1) * len
}
