//! Requests and matched messages: the engine's, with what MPI keeps beside them.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::rc::Rc;

use dalsegno_core::{Completion, Context, Filter, Rank, RequestId, SendMode, View};
use slab::Slab;

use super::Comm;
use super::generalized::Generalized;
use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};
use crate::handles::Ref;
use crate::process::{self, engine};
use crate::sections::Sections;
use crate::serialized::Serialized;

static REQUESTS: Serialized<RefCell<Slab<Request>>> = Serialized(RefCell::new(Slab::new()));
/// The buffer of `MPI_Buffer_attach`. Only its size is used, as a buffered send goes into the log.
pub static ATTACHED: Serialized<Cell<Option<(i64, usize)>>> = Serialized(Cell::new(None));

pub struct Request {
    /// `None` for a generalized request.
    pub comm: Option<Ref<Comm>>,
    pub work: Work,
    /// What `MPI_Start` does.
    pub persistent: Option<Rc<Transfer>>,
    /// The copies that stand in for its buffers.
    pub sections: Option<Rc<Sections>>,
}

#[derive(Clone)]
pub enum Work {
    Inactive,
    /// Complete from the start, and in every run.
    Done(Status),
    Send(RequestId),
    /// With the length of its buffer.
    Receive(RequestId, usize),
    Collective(RequestId),
    /// The new communicator, and where its context arrives.
    Duplicate(RequestId, Rc<(Ref<Comm>, Cell<u32>)>),
    Generalized(RequestId, Rc<Generalized>),
    /// No request, but a message that a matched probe has found.
    Message(RequestId),
}

/// A send or receive whose arguments have been checked. It has no peer for `MPI_PROC_NULL`.
#[derive(Clone)]
pub enum Transfer {
    Send { payload: View, to: Option<Rank>, context: Context, tag: i32, mode: Mode },
    Receive { buffer: View, filter: Option<Filter> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// A request's status, which is filled in even if it has failed.
pub type Outcome = (Status, Result<()>);

impl Transfer {
    #[inline]
    pub fn start(self) -> Result<Work> {
        match self {
            Self::Send { to: None, .. } => Ok(Work::Done(Status::EMPTY)),
            Self::Send { payload, to: Some(to), context, tag, mode: Mode::Buffered } => {
                let (needed, room) =
                    (payload.len() + MPI_BSEND_OVERHEAD.get(), ATTACHED.0.get().map_or(0, |its| its.1));
                ensure!(
                    needed <= room,
                    MPI_ERR_BUFFER,
                    "the message needs {needed} bytes, and {room} are attached"
                );
                engine(|engine| engine.send_buffered(payload, to, context, tag))
                    .map(|()| Work::Done(Status::EMPTY))
            }
            Self::Send { payload, to: Some(to), context, tag, mode } => {
                let mode = if mode == Mode::Synchronous { SendMode::Synchronous } else { SendMode::Standard };
                engine(|engine| engine.isend_view(payload, to, context, tag, mode)).map(Work::Send)
            }
            Self::Receive { filter: None, .. } => Ok(Work::Done(Status::FROM_NOBODY)),
            Self::Receive { buffer, filter: Some(filter) } => {
                let capacity = buffer.len();
                engine(|engine| engine.irecv_view(buffer, filter)).map(|id| Work::Receive(id, capacity))
            }
        }
    }
}

impl Work {
    /// `None` if the engine has no part in it.
    #[inline]
    pub fn id(&self) -> Option<RequestId> {
        match *self {
            Self::Inactive | Self::Done(_) => None,
            Self::Send(id) | Self::Receive(id, _) | Self::Collective(id) | Self::Message(id) => Some(id),
            Self::Duplicate(id, _) | Self::Generalized(id, _) => Some(id),
        }
    }

    /// Waits for it, and ends it.
    #[inline]
    pub fn finish(self, comm: Option<&Comm>) -> Outcome {
        let completion = self.id().map_or(Ok(Completion::Sent), |id| engine(|engine| engine.wait(id)));
        let (status, result) = self.interpret(completion, comm);
        match self {
            Self::Generalized(_, generalized) => (status, result.and(generalized.free())),
            _ => (status, result),
        }
    }

    /// Of work that is known to be done, which stays as it is.
    pub fn outcome(&self, comm: Option<&Comm>) -> Outcome {
        self.interpret(self.id().map_or(Ok(Completion::Sent), |id| engine(|engine| engine.outcome(id))), comm)
    }

    #[inline]
    fn interpret(&self, completion: Result<Completion>, comm: Option<&Comm>) -> Outcome {
        let status = match (self, completion, comm) {
            (_, Err(failure), _) => return (Status::EMPTY, Err(failure)),
            (&Self::Receive(_, capacity), Ok(Completion::Received(message)), Some(comm)) => {
                let status = comm.status(message);
                if message.envelope.len > capacity as u64 {
                    return (Status { bytes: capacity, ..status }, Err(truncated(status, capacity)));
                }
                status
            }
            (_, Ok(Completion::Cancelled), _) => Status { is_cancelled: true, ..Status::EMPTY },
            (Self::Done(status), ..) => *status,
            (Self::Duplicate(_, made), ..) => {
                made.0.group.get_or_init(|| made.0.members.in_context(Context(made.1.get())));
                Status::EMPTY
            }
            (Self::Generalized(_, generalized), ..) => match generalized.query() {
                Ok(status) => status,
                Err(failure) => return (Status::EMPTY, Err(failure)),
            },
            _ => Status::EMPTY,
        };
        (status, Ok(()))
    }
}

#[inline(always)]
pub fn insert(request: Request) -> Result<RequestHandle> {
    let mut requests = REQUESTS.0.borrow_mut();
    ensure!(requests.vacant_key() < RequestHandle::MOST_MADE, MPI_ERR_NO_MEM, "there are too many requests");
    Ok(Handle::at(RequestHandle::FIRST_MADE + requests.insert(request)))
}

/// A request that is not persistent.
#[inline(always)]
pub fn track(comm: Ref<Comm>, work: Work) -> Result<RequestHandle> {
    // Filled in place, as moving what has just been written is slow.
    let work = ManuallyDrop::new(work);
    let handle =
        insert(const { Request { comm: None, work: Work::Inactive, persistent: None, sections: None } })?;
    let request = &mut REQUESTS.0.borrow_mut()[slot(handle)];
    mem::forget((
        request.comm.replace(comm),
        mem::replace(&mut request.work, ManuallyDrop::into_inner(work)),
    ));
    Ok(handle)
}

/// As [`with`], but a wrong handle is no failure.
#[inline(always)]
pub fn glance<T>(handle: RequestHandle, visit: impl FnOnce(&Request) -> Option<T>) -> Option<T> {
    visit(REQUESTS.0.borrow().get(slot(handle))?)
}

/// `visit` must call neither the engine nor the program.
#[inline(always)]
pub fn with<T>(handle: RequestHandle, visit: impl FnOnce(&mut Request) -> T) -> Result<T> {
    let mut requests = REQUESTS.0.borrow_mut();
    let found = requests.get_mut(slot(handle)).filter(|request| !matches!(request.work, Work::Message(_)));
    found.map(visit).ok_or_else(|| invalid("request"))
}

#[inline(always)]
pub fn remove(handle: RequestHandle) -> Result<Request> {
    REQUESTS.0.borrow_mut().try_remove(slot(handle)).ok_or_else(|| invalid("request"))
}

/// Takes a matched message out of the table.
pub fn take_message(handle: MessageHandle) -> Result<(Ref<Comm>, RequestId)> {
    let mut requests = REQUESTS.0.borrow_mut();
    let Some(Request { comm: Some(comm), work: Work::Message(id), .. }) = requests.get(slot(handle)) else {
        return Err(invalid("matched message"));
    };
    let message = (comm.clone(), *id);
    requests.remove(slot(handle));
    Ok(message)
}

pub fn generalized(handle: RequestHandle) -> Result<Rc<Generalized>> {
    match with(handle, |request| request.work.clone())? {
        Work::Generalized(_, generalized) => Ok(generalized),
        _ => Err(invalid("generalized request")),
    }
}

/// A restored rank would hold the handles of requests that it does not have.
pub fn check_none_active(call: &'static str) -> Result<()> {
    let requests = REQUESTS.0.borrow();
    match requests.iter().filter(|(_, request)| !matches!(request.work, Work::Inactive)).count() {
        0 => Ok(()),
        count => Err(dalsegno_core::Error::RequestsPending { call, count }.into()),
    }
}

/// Requests and matched messages share their slots.
#[inline]
fn slot<K: Kind>(handle: Handle<K>) -> usize {
    handle.slot().wrapping_sub(Handle::<K>::FIRST_MADE)
}

#[cold]
fn invalid(noun: &str) -> Failure {
    process::check_running().err().unwrap_or_else(|| failure!(MPI_ERR_REQUEST, "the handle is no {noun}"))
}

#[cold]
fn truncated(Status { source, tag, bytes, .. }: Status, capacity: usize) -> Failure {
    failure!(
        MPI_ERR_TRUNCATE,
        "the buffer holds {capacity} bytes, but the message from rank {source} with tag {tag} has {bytes}"
    )
}
