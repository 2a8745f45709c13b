//! Probes, matched or not, and the receives of matched messages.

use super::prelude::*;
use crate::objects::requests;
use crate::objects::transfer::Destination;
use crate::objects::work::Work;

pub fn probe(source: Peer, tag: Tag, comm: CommHandle, status: Statuses) -> Result<()> {
    look(source, tag, comm, true, None, status).map(drop)
}

pub fn iprobe(source: Peer, tag: Tag, comm: CommHandle, flag: Out<i32>, status: Statuses) -> Result<()> {
    flag.cell()?.set(look(source, tag, comm, false, None, status)?.into());
    Ok(())
}

pub fn mprobe(
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    message: Out<MessageHandle>,
    status: Statuses,
) -> Result<()> {
    look(source, tag, comm, true, Some(message), status).map(drop)
}

pub fn improbe(
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    flag: Out<i32>,
    message: Out<MessageHandle>,
    status: Statuses,
) -> Result<()> {
    flag.cell()?.set(look(source, tag, comm, false, Some(message), status)?.into());
    Ok(())
}

pub fn mrecv(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    message: Out<MessageHandle>,
    status: Statuses,
) -> Result<()> {
    let (comm, work) = take_up(buf, count, datatype, message)?;
    let (found, result) = work.finish(comm.as_deref().map(|comm| &**comm));
    status.report(found);
    result.map_err(|failure| failure.on(comm))
}

pub fn imrecv(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    message: Out<MessageHandle>,
    request: Out<RequestHandle>,
) -> Result<()> {
    let (request, (comm, work)) = (request.cell()?, take_up(buf, count, datatype, message)?);
    request.set(match comm {
        Some(comm) => requests::track(comm, work)?,
        None => requests::track_alone(work)?,
    });
    Ok(())
}

/// Returns whether there is a message. With `matched`, it is set aside under a handle.
fn look(
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    blocking: bool,
    matched: Option<Out<MessageHandle>>,
    status: Statuses,
) -> Result<bool> {
    let comm = COMMS.get(comm)?;
    let filter = comm.filter(source, tag)?;
    matched
        .map(|handle| handle.set(if filter.is_some() { MPI_MESSAGE_NULL } else { MPI_MESSAGE_NO_PROC }))
        .transpose()?;
    let Some(filter) = filter else {
        status.report(Status::FROM_NOBODY);
        return Ok(true);
    };
    let found =
        waiting(|engine| if blocking { engine.probe(filter).map(Some) } else { engine.iprobe(filter) })?;
    let Some(message) = found else { return Ok(false) };
    status.report(comm.status(message));
    if let Some(handle) = matched {
        let request = requests::track(comm, Work::Message(engine(|engine| engine.set_aside(&message))?))?;
        handle.set(Handle::at(request.slot()))?;
    }
    Ok(true)
}

fn take_up(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    message: Out<MessageHandle>,
) -> Result<(Option<Ref<Comm>>, Work)> {
    let (buffer, message) = (Destination::new(buf, count, datatype)?, message.cell()?);
    let taken = if message.get() == MPI_MESSAGE_NO_PROC {
        (None, Work::Done(Status::FROM_NOBODY))
    } else {
        let (comm, id) = requests::take_message(message.get())?;
        (Some(comm), buffer.fill(|view| engine(|engine| engine.receive_set_aside(id, view).map(|()| id)))?)
    };
    message.set(MPI_MESSAGE_NULL);
    Ok(taken)
}
