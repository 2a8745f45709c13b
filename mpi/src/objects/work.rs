//! What an active request is doing, and the status that it ends with.

use std::cell::Cell;
use std::rc::Rc;

use dalsegno_core::{Completion, Context, Rank, RequestId, Seq};

use super::generalized::Generalized;
use super::partitioned::Partitioned;
use super::{Comm, Type};
use crate::abi::*;
use crate::failure::{Failure, Result, failure};
use crate::handles::Ref;
use crate::process::{engine, waiting};

#[derive(Clone)]
pub enum Work {
    Inactive,
    /// Complete from the start, and in every run.
    Done(Status),
    Send(RequestId),
    /// With its message's receiver and number.
    Synchronous(RequestId, Rank, Seq),
    /// The receiver's answer to a cancel, and the send.
    Retracted(RequestId, RequestId),
    /// With the length of its buffer.
    Receive(RequestId, usize),
    Scattered(RequestId, usize, Ref<Type>),
    Partitioned(RequestId, Rc<Partitioned>),
    /// The reply to a one-sided call, and its right length.
    Fetch(RequestId, usize),
    Collective(RequestId),
    /// The new communicator, and where its context arrives.
    Duplicate(RequestId, Rc<(Ref<Comm>, Cell<u32>)>),
    Generalized(RequestId, Rc<Generalized>),
    /// No request, but a message that a matched probe has found.
    Message(RequestId),
}

/// A request's status, which is filled in even if it has failed.
pub type Outcome = (Status, Result<()>);

impl Work {
    /// `None` if the engine has no part in it.
    #[inline]
    pub fn id(&self) -> Option<RequestId> {
        match *self {
            Self::Inactive | Self::Done(_) => None,
            Self::Send(id) | Self::Synchronous(id, ..) | Self::Retracted(id, _) => Some(id),
            Self::Receive(id, _)
            | Self::Scattered(id, ..)
            | Self::Partitioned(id, _)
            | Self::Fetch(id, _) => Some(id),
            Self::Collective(id) | Self::Duplicate(id, _) | Self::Generalized(id, _) | Self::Message(id) => {
                Some(id)
            }
        }
    }

    /// The call that the program has yet to make before it can end.
    pub fn lacks(&self) -> Option<&'static str> {
        match self {
            Self::Generalized(_, its) if !its.is_complete.get() => Some("MPI_Grequest_complete"),
            Self::Partitioned(_, its) if its.is_send && !its.is_whole() => Some("MPI_Pready"),
            _ => None,
        }
    }

    /// Waits for it, and ends it.
    #[inline]
    pub fn finish(self, comm: Option<&Comm>) -> Outcome {
        let completion = self.id().map_or(Ok(Completion::Sent), |id| waiting(|engine| engine.wait(id)));
        let (status, result) = self.interpret(completion, comm);
        match self {
            Self::Generalized(_, generalized) => (status, result.and(generalized.free())),
            Self::Retracted(_, send) => (status, result.and(waiting(|engine| engine.wait(send).map(drop)))),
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
                return fitted(comm.status(message), capacity);
            }
            (Self::Scattered(_, capacity, datatype), Ok(Completion::Received(message)), Some(comm)) => {
                let (status, result) = fitted(comm.status(message), *capacity);
                let split = || {
                    failure!(
                        MPI_ERR_TYPE,
                        "the message's {} bytes end inside a value of the datatype",
                        status.bytes
                    )
                };
                return (
                    status,
                    result.and_then(|()| datatype.map.values_in(status.bytes).map(drop).ok_or_else(split)),
                );
            }
            (Self::Partitioned(_, its), Ok(Completion::Received(message)), Some(comm)) => {
                return fitted(
                    Status { tag: Tag::Number(its.tag), ..comm.status(message) },
                    its.buffer.len(),
                );
            }
            (Self::Retracted(..), Ok(Completion::Received(answer)), _) => {
                Status { is_cancelled: answer.envelope.len > 0, ..Status::EMPTY }
            }
            (&Self::Fetch(_, len), Ok(Completion::Received(reply)), _)
                if reply.envelope.len != len as u64 =>
            {
                return (Status::EMPTY, Err(dalsegno_core::Error::OutsideWindow(reply.source).into()));
            }
            (_, Ok(Completion::Cancelled), _) => Status { is_cancelled: true, ..Status::EMPTY },
            (Self::Done(status), ..) => *status,
            (Self::Duplicate(_, made), ..) => {
                made.0.set_context(Context(made.1.get()));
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

#[inline]
fn fitted(status: Status, capacity: usize) -> Outcome {
    match status.bytes > capacity {
        true => (Status { bytes: capacity, ..status }, Err(truncated(status, capacity))),
        false => (status, Ok(())),
    }
}

#[cold]
fn truncated(Status { source, tag, bytes, .. }: Status, capacity: usize) -> Failure {
    failure!(
        MPI_ERR_TRUNCATE,
        "the buffer holds {capacity} bytes, but the message from rank {source} with tag {tag} has {bytes}"
    )
}
