//! Sends and receives: blocking, non-blocking and persistent.

use dalsegno_core::{SendMode, View};
use dalsegno_runtime::threads_take_turns;

use super::prelude::*;
use super::routine;
use crate::objects::requests;
use crate::objects::transfer::{Destination, Mode, Transfer};
use crate::objects::work::{Outcome, Work};

// A ready send is a standard one that happens to be expected.
pub use {isend as irsend, send as rsend, send_init as rsend_init};

/// Up to this length, a copy costs less than letting the log stand in for one.
const SHORT_REPLACEMENT: usize = 64 << 10;

/// A transfer, and its communicator.
pub(super) struct Checked(Ref<Comm>, Transfer);

#[inline]
pub fn send(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
) -> Result<()> {
    if let Some(payload) = routine::contiguous(buf, count, datatype)
        && let Some((to, context, tag)) = COMMS.glance(
            comm,
            #[inline(always)]
            |comm| routine::destination(comm, dest, tag),
        )
        && !threads_take_turns()
    {
        return engine(
            #[inline(always)]
            |engine| engine.send_view(payload, to, context, tag, SendMode::Standard),
        );
    }
    sending(buf, count, datatype, dest, tag, comm, Mode::Standard)?.run().1
}

pub fn ssend(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Synchronous)?.run().1
}

pub fn bsend(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Buffered)?.run().1
}

#[inline]
pub fn recv(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    status: Statuses,
) -> Result<()> {
    let (found, result) = if let Some(buffer) = routine::contiguous(buf, count, datatype)
        && let Some(comm) = COMMS.glance(comm, |comm| Some(comm.clone()))
        && let Some(filter) = routine::filter(&comm, source, tag)
    {
        let capacity = buffer.capacity();
        let id = engine(
            #[inline(always)]
            |engine| engine.irecv_view(buffer, filter),
        )?;
        if routine::finish(
            id,
            capacity,
            &comm,
            #[inline(always)]
            |found| status.report(found),
        )? {
            return Ok(());
        }
        Work::Receive(id, capacity).finish(Some(&comm))
    } else {
        receiving(buf, count, datatype, source, tag, comm)?.run()
    };
    status.report(found);
    result
}

pub fn sendrecv(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    dest: Peer,
    sendtag: Tag,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    source: Peer,
    recvtag: Tag,
    comm: CommHandle,
    status: Statuses,
) -> Result<()> {
    let send = sending(sendbuf, sendcount, sendtype, dest, sendtag, comm, Mode::Standard)?;
    let (found, result) = exchange(send, receiving(recvbuf, recvcount, recvtype, source, recvtag, comm)?);
    status.report(found);
    result
}

pub fn sendrecv_replace(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    sendtag: Tag,
    source: Peer,
    recvtag: Tag,
    comm: CommHandle,
    status: Statuses,
) -> Result<()> {
    let mut send = sending(buf, count, datatype, dest, sendtag, comm, Mode::Standard)?;
    let receive = receiving(buf, count, datatype, source, recvtag, comm)?;
    let copy;
    if let Transfer::Send { payload, to: to @ Some(_), context, tag, .. } = &mut send.1 {
        let is_logged = payload.len() > SHORT_REPLACEMENT && engine(|engine| Ok(engine.is_logged()))?;
        if let Some(to) = to.take_if(|_| is_logged) {
            engine(|engine| {
                engine.send_buffered(std::mem::replace(payload, View::EMPTY), to, *context, *tag)
            })?;
        } else {
            copy = payload.to_vec();
            *payload = Address::of(copy.as_ptr()).bytes(copy.len())?;
        }
    }
    let (found, result) = exchange(send, receive);
    status.report(found);
    result
}

/// The send is over at once, as a buffered one is, so the request is the receive's.
pub fn isendrecv(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    dest: Peer,
    sendtag: Tag,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    source: Peer,
    recvtag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    let send = sending(sendbuf, sendcount, sendtype, dest, sendtag, comm, Mode::Standard)?;
    let (receive, _) = (receiving(recvbuf, recvcount, recvtype, source, recvtag, comm)?, request.cell()?);
    if let Transfer::Send { payload, to: Some(to), context, tag, .. } = send.1 {
        engine(|engine| engine.send_buffered(payload, to, context, tag))?;
    }
    receive.start(request)
}

pub fn isendrecv_replace(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    sendtag: Tag,
    source: Peer,
    recvtag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    isendrecv(buf, count, datatype, dest, sendtag, buf, count, datatype, source, recvtag, comm, request)
}

#[inline]
pub fn isend(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    if let Some(payload) = routine::contiguous(buf, count, datatype)
        && let Some(comm) = COMMS.glance(comm, |comm| Some(comm.clone()))
        && let Some((to, context, tag)) = routine::destination(&comm, dest, tag)
    {
        let request = request.cell()?;
        let id = engine(
            #[inline(always)]
            |engine| engine.isend_view(payload, to, context, tag, SendMode::Standard),
        )?;
        request.set(requests::track(comm, Work::Send(id))?);
        return Ok(());
    }
    sending(buf, count, datatype, dest, tag, comm, Mode::Standard)?.start(request)
}

pub fn issend(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Synchronous)?.start(request)
}

pub fn ibsend(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Buffered)?.start(request)
}

#[inline]
pub fn irecv(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    if let Some(buffer) = routine::contiguous(buf, count, datatype)
        && let Some(comm) = COMMS.glance(comm, |comm| Some(comm.clone()))
        && let Some(filter) = routine::filter(&comm, source, tag)
    {
        let (request, capacity) = (request.cell()?, buffer.capacity());
        let id = engine(
            #[inline(always)]
            |engine| engine.irecv_view(buffer, filter),
        )?;
        request.set(requests::track(comm, Work::Receive(id, capacity))?);
        return Ok(());
    }
    receiving(buf, count, datatype, source, tag, comm)?.start(request)
}

pub fn send_init(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Standard)?.keep(request)
}

pub fn ssend_init(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Synchronous)?.keep(request)
}

pub fn bsend_init(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    sending(buf, count, datatype, dest, tag, comm, Mode::Buffered)?.keep(request)
}

pub fn recv_init(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    receiving(buf, count, datatype, source, tag, comm)?.keep(request)
}

pub(super) fn sending(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    mode: Mode,
) -> Result<Checked> {
    let comm = COMMS.get(comm)?;
    let (payload, tag, to) = (Type::view(buf, count, datatype)?, tag.checked()?, comm.destination(dest)?);
    let context = comm.group()?.context();
    Ok(Checked(comm, Transfer::Send { payload, to, context, tag, mode }))
}

pub(super) fn receiving(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: Peer,
    tag: Tag,
    comm: CommHandle,
) -> Result<Checked> {
    let comm = COMMS.get(comm)?;
    let transfer = Transfer::Receive {
        buffer: Destination::new(buf, count, datatype)?,
        filter: comm.filter(source, tag)?,
    };
    Ok(Checked(comm, transfer))
}

pub(super) fn exchange(send: Checked, Checked(comm, receive): Checked) -> Outcome {
    let receive = match receive.start(&comm) {
        Ok(receive) => receive,
        Err(failure) => return (Status::EMPTY, Err(failure)),
    };
    let sent = send.run().1;
    if let (Err(_), Some(id)) = (&sent, receive.id()) {
        // The send's failure is the one to report.
        let _ = engine(|engine| engine.cancel(id));
    }
    let (found, received) = receive.finish(Some(&comm));
    (found, sent.and(received))
}

impl Checked {
    fn run(self) -> Outcome {
        match self.1.start(&self.0) {
            Ok(work) => work.finish(Some(&self.0)),
            Err(failure) => (Status::EMPTY, Err(failure)),
        }
    }

    fn start(self, request: Out<RequestHandle>) -> Result<()> {
        let (request, work) = (request.cell()?, self.1.start(&self.0)?);
        requests::track(self.0, work).map(|handle| request.set(handle))
    }

    fn keep(self, request: Out<RequestHandle>) -> Result<()> {
        request.set(requests::keep(self.0, self.1)?)
    }
}
