//! Short cuts for plain sends and receives of contiguous bytes. Anything else, and so every wrong
//! argument, is left to the general path.

use dalsegno_core::{Context, Filter, Rank, RequestId, Run};

use super::prelude::*;
use crate::objects::TYPES;
use crate::objects::requests;
use crate::objects::work::Work;

#[inline(always)]
pub fn contiguous(buffer: Address, count: i64, datatype: TypeHandle) -> Option<Run> {
    let count = usize::try_from(count).ok()?;
    TYPES.glance(
        datatype,
        #[inline(always)]
        |datatype| buffer.run(count, &datatype.map).filter(|_| datatype.committed.get()),
    )
}

#[inline(always)]
pub fn destination(comm: &Comm, rank: Peer, tag: Tag) -> Option<(Rank, Context, i32)> {
    let [_, group] = comm.groups.get()?;
    let Peer::Number(rank) = rank else { return None };
    Some((group.find(rank as usize)?, group.context(), tag.valid()?))
}

#[inline(always)]
pub fn filter(comm: &Comm, source: Peer, tag: Tag) -> Option<Filter> {
    let [_, group] = comm.groups.get()?;
    let source = match source {
        MPI_ANY_SOURCE => None,
        Peer::Number(rank) => Some(group.find(rank as usize)?),
        _ => return None,
    };
    Some(Filter {
        context: group.context(),
        source,
        tag: if tag == MPI_ANY_TAG { None } else { Some(tag.valid()?) },
    })
}

/// Waits for a send or a receive. Returns false if it needs [`Work::finish`] after all.
#[inline(always)]
pub fn finish(id: RequestId, capacity: usize, comm: &Comm, mut report: impl FnMut(Status)) -> Result<bool> {
    waiting(
        #[inline(always)]
        |engine| {
            engine.await_request(id)?;
            Ok(engine.end_routinely(
                id,
                capacity,
                #[inline(always)]
                |message| {
                    report(match message {
                        Some(message) => comm.status(*message),
                        None => Status::EMPTY,
                    })
                },
            ))
        },
    )
}

/// As [`finish`], for a request of any kind.
#[inline(always)]
pub fn finish_request(place: Place<RequestHandle>, report: impl FnMut(Status)) -> Result<bool> {
    let handle = place.get();
    let transfer = requests::glance(
        handle,
        #[inline(always)]
        |request| {
            let (id, capacity) = match request.work {
                Work::Send(id) => (id, 0),
                Work::Receive(id, capacity) => (id, capacity),
                _ => return None,
            };
            let is_plain = request.persistent.is_none() && request.sections.is_none();
            Some((id, capacity, request.comm.as_ref().filter(|_| is_plain)?.clone()))
        },
    );
    let Some((id, capacity, comm)) = transfer else { return Ok(false) };
    let finished = finish(id, capacity, &comm, report)?;
    if finished {
        place.set(MPI_REQUEST_NULL);
        requests::remove_plain(handle);
    }
    Ok(finished)
}
