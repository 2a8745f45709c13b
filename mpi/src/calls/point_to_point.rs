//! Sends and receives: blocking, non-blocking and persistent.

use std::rc::Rc;

use dalsegno_core::{SendMode, View};

use super::prelude::*;
use super::routine;
use crate::objects::requests::{self, ATTACHED, Mode, Request, Transfer, Work};

// A ready send is a standard one that happens to be expected.
pub use {isend as irsend, send as rsend, send_init as rsend_init};

/// Up to this length, a copy costs less than letting the log stand in for one.
const SHORT_REPLACEMENT: usize = 64 << 10;

/// A transfer, and its communicator.
struct Checked(Ref<Comm>, Transfer);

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
    exchange(send, receiving(recvbuf, recvcount, recvtype, source, recvtag, comm)?, status)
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
    exchange(send, receive, status)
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

pub fn buffer_attach(buffer: Address, size: i64) -> Result<()> {
    let size = buffer.bytes(length(size)?)?.len();
    ensure!(ATTACHED.0.get().is_none(), MPI_ERR_BUFFER, "a buffer is attached already");
    ATTACHED.0.set(Some((buffer.value(), size)));
    Ok(())
}

/// No message is ever in the buffer, so there is nothing to wait for.
pub fn buffer_detach(buffer_addr: Opaque, size: Out<i64>) -> Result<()> {
    let (size, (buffer, len)) = (size.cell()?, ATTACHED.0.get().unwrap_or_default());
    buffer_addr.set(buffer, Width::Pointer)?;
    size.set(len as i64);
    ATTACHED.0.take();
    Ok(())
}

fn sending(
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

fn receiving(
    buf: Address,
    count: i64,
    datatype: TypeHandle,
    source: Peer,
    tag: Tag,
    comm: CommHandle,
) -> Result<Checked> {
    let comm = COMMS.get(comm)?;
    let transfer =
        Transfer::Receive { buffer: Type::view(buf, count, datatype)?, filter: comm.filter(source, tag)? };
    Ok(Checked(comm, transfer))
}

fn exchange(send: Checked, Checked(comm, receive): Checked, status: Statuses) -> Result<()> {
    let receive = receive.start()?;
    let sent = send.run().1;
    if let (Err(_), Some(id)) = (&sent, receive.id()) {
        engine(|engine| engine.cancel(id))?;
    }
    let (found, received) = receive.finish(Some(&comm));
    status.report(found);
    sent.and(received)
}

impl Checked {
    fn run(self) -> requests::Outcome {
        match self.1.start() {
            Ok(work) => work.finish(Some(&self.0)),
            Err(failure) => (Status::EMPTY, Err(failure)),
        }
    }

    fn start(self, request: Out<RequestHandle>) -> Result<()> {
        request.cell()?.set(requests::track(self.0, self.1.start()?)?);
        Ok(())
    }

    fn keep(self, request: Out<RequestHandle>) -> Result<()> {
        request.set(requests::insert(Request {
            comm: Some(self.0),
            work: Work::Inactive,
            persistent: Some(Rc::new(self.1)),
            sections: None,
        })?)
    }
}
