//! What a request does when it is started.

use std::rc::Rc;

use dalsegno_core::{Context, Filter, Persistent, Rank, SendMode, View};

use super::partitioned::Partitioned;
use super::work::Work;
use super::{ATTACHED, Comm, SESSIONS, Type};
use crate::abi::*;
use crate::failure::{Result, ensure};
use crate::handles::Ref;
use crate::process::engine;

/// Its arguments have been checked. A send or receive has no peer for `MPI_PROC_NULL`.
#[derive(Clone)]
pub enum Transfer {
    Send { payload: View, to: Option<Rank>, context: Context, tag: i32, mode: Mode },
    Receive { buffer: Destination, filter: Option<Filter> },
    Collective(Persistent),
    Partitioned(Rc<Partitioned>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// A receive's buffer, with its datatype if its bytes are scattered.
#[derive(Clone)]
pub struct Destination(pub View, Option<Ref<Type>>);

impl Destination {
    pub fn new(buffer: Address, count: i64, datatype: TypeHandle) -> Result<Self> {
        let view = Type::view(buffer, count, datatype)?;
        let datatype = (!view.is_contiguous()).then(|| Type::ready(datatype)).transpose()?;
        Ok(Self(view, datatype))
    }

    /// `post` returns the engine's request.
    pub fn fill(self, post: impl FnOnce(View) -> Result<dalsegno_core::RequestId>) -> Result<Work> {
        let (capacity, id) = (self.0.len(), post(self.0)?);
        Ok(self.1.map_or(Work::Receive(id, capacity), |datatype| Work::Scattered(id, capacity, datatype)))
    }
}

impl Transfer {
    #[inline]
    pub fn start(self, comm: &Comm) -> Result<Work> {
        match self {
            Self::Send { to: None, .. } => Ok(Work::Done(Status::EMPTY)),
            Self::Send { payload, to: Some(to), context, tag, mode: Mode::Buffered } => {
                check_room(comm, payload.len())?;
                engine(|engine| engine.send_buffered(payload, to, context, tag))
                    .map(|()| Work::Done(Status::EMPTY))
            }
            Self::Send { payload, to: Some(to), context, tag, mode: Mode::Standard } => {
                engine(|engine| engine.isend_view(payload, to, context, tag, SendMode::Standard))
                    .map(Work::Send)
            }
            Self::Send { payload, to: Some(to), context, tag, mode: Mode::Synchronous } => engine(|engine| {
                let seq = engine.next_seq(to)?;
                Ok(Work::Synchronous(
                    engine.isend_view(payload, to, context, tag, SendMode::Synchronous)?,
                    to,
                    seq,
                ))
            }),
            Self::Receive { filter: None, .. } => Ok(Work::Done(Status::FROM_NOBODY)),
            Self::Receive { buffer, filter: Some(filter) } => {
                buffer.fill(|view| engine(|engine| engine.irecv_view(view, filter)))
            }
            Self::Collective(collective) => {
                engine(|engine| engine.start_again(&collective)).map(Work::Collective)
            }
            Self::Partitioned(partitioned) => start_partitioned(partitioned),
        }
    }
}

/// Sends the buffer, if all of it is ready.
pub fn send_if_whole(id: dalsegno_core::RequestId, partitioned: &Partitioned) -> Result<()> {
    if !partitioned.is_whole() {
        return Ok(());
    }
    engine(|engine| {
        let send = |(context, to, _, tag)| engine.send_buffered(partitioned.buffer.clone(), to, context, tag);
        partitioned.channel.map(send).transpose()?;
        engine.complete_external(id)
    })
}

fn start_partitioned(partitioned: Rc<Partitioned>) -> Result<Work> {
    partitioned.begin();
    let id = match partitioned.channel {
        _ if partitioned.is_send => {
            let id = engine(|engine| engine.start_external())?;
            send_if_whole(id, &partitioned).map(|()| id)?
        }
        None => return Ok(Work::Done(Status::FROM_NOBODY)),
        Some((context, source, _, tag)) => {
            let filter = Filter { context, source: Some(source), tag: Some(tag) };
            engine(|engine| engine.irecv_view(partitioned.buffer.clone(), filter))?
        }
    };
    Ok(Work::Partitioned(id, partitioned))
}

/// A communicator does not know its session, so that of any will do.
fn check_room(comm: &Comm, len: usize) -> Result<()> {
    let others =
        || SESSIONS.all().iter().map(|session| session.buffer.room()).fold(ATTACHED.0.room(), Option::max);
    let (needed, room) = (len + MPI_BSEND_OVERHEAD.get(), comm.buffer.room().or_else(others).unwrap_or(0));
    ensure!(needed <= room, MPI_ERR_BUFFER, "the message needs {needed} bytes, and {room} are attached");
    Ok(())
}
