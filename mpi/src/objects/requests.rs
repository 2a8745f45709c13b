//! Requests and matched messages: the engine's, with what MPI keeps beside them.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::rc::Rc;

use dalsegno_core::RequestId;
use slab::Slab;

use super::Comm;
use super::generalized::Generalized;
use super::transfer::Transfer;
use super::work::Work;
use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};
use crate::handles::Ref;
use crate::process;
use crate::sections::Sections;
use crate::serialized::Serialized;

static REQUESTS: Serialized<RefCell<Slab<Request>>> = Serialized(RefCell::new(Slab::new()));

pub struct Request {
    /// `None` for a generalized request, and for one of a window or a file.
    pub comm: Option<Ref<Comm>>,
    pub work: Work,
    /// What `MPI_Start` does.
    pub persistent: Option<Rc<Transfer>>,
    /// The copies that stand in for its buffers.
    pub sections: Option<Rc<Sections>>,
}

#[inline(always)]
fn insert(request: Request) -> Result<RequestHandle> {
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

/// One that has no communicator.
pub fn track_alone(work: Work) -> Result<RequestHandle> {
    insert(Request { comm: None, work, persistent: None, sections: None })
}

pub fn keep(comm: Ref<Comm>, transfer: Transfer) -> Result<RequestHandle> {
    insert(Request {
        comm: Some(comm),
        work: Work::Inactive,
        persistent: Some(Rc::new(transfer)),
        sections: None,
    })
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

/// For a send or a receive that owns nothing but its communicator. Moving it out to drop it is slow.
#[inline(always)]
pub fn remove_plain(handle: RequestHandle) {
    let mut requests = REQUESTS.0.borrow_mut();
    let comm = requests.get_mut(slot(handle)).and_then(|request| request.comm.take());
    mem::forget(requests.try_remove(slot(handle)));
    drop((requests, comm));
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
