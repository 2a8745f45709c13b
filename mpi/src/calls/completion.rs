//! Waiting for requests and testing them. Whatever could differ between runs is the engine's choice,
//! which it records.

use std::cell::Cell;

use dalsegno_core::RequestId;

use super::prelude::*;
use super::routine;
use crate::failure::Failure;
use crate::objects::requests::{self, Outcome, Request, Work};
use crate::serialized::Serialized;

/// Kept between calls for its memory.
static SPARE: Serialized<Cell<Option<Box<Survey>>>> = Serialized(Cell::new(None));

/// The active ones among a call's requests.
#[derive(Default)]
struct Survey {
    /// Those that the engine has, and the place of each in the call's array.
    ids: Vec<RequestId>,
    places: Vec<usize>,
    /// The places of those known to be done.
    done: Vec<usize>,
}

#[inline]
pub fn wait(request: Out<RequestHandle>, status: Out<Status>) -> Result<()> {
    finish_one(request.cell()?, status)
}

pub fn test(request: Out<RequestHandle>, flag: Out<i32>, status: Out<Status>) -> Result<()> {
    let (request, flag) = (request.cell()?, flag.cell()?);
    let done = is_done(request.get())?;
    flag.set(done.into());
    if done { finish_one(request, status) } else { Ok(()) }
}

pub fn request_get_status(request: RequestHandle, flag: Out<i32>, status: Out<Status>) -> Result<()> {
    let (flag, done) = (flag.cell()?, is_done(request)?);
    flag.set(done.into());
    if !done {
        return Ok(());
    }
    let (comm, work) = match request {
        MPI_REQUEST_NULL => (None, Work::Inactive),
        _ => requests::with(request, |request| (request.comm.clone(), request.work.clone()))?,
    };
    let (found, result) = work.outcome(comm.as_deref().map(|comm| &**comm));
    status.report(found);
    result.map_err(|failure| failure.on(comm))
}

pub fn waitall(count: i32, requests: Out<RequestHandle>, statuses: Out<Status>) -> Result<()> {
    let handles = requests.slice(natural(count)?)?;
    handles.iter().try_for_each(|handle| active_id(handle.get()).map(drop))?;
    finish_many(handles.iter(), statuses)
}

pub fn testall(
    count: i32,
    requests: Out<RequestHandle>,
    flag: Out<i32>,
    statuses: Out<Status>,
) -> Result<()> {
    let (handles, flag) = (requests.slice(natural(count)?)?, flag.cell()?);
    let done = surveying(handles, |survey| {
        Ok(survey.ids.is_empty() || engine(|engine| engine.test_all(&survey.ids))?)
    })?;
    flag.set(done.into());
    if done { finish_many(handles.iter(), statuses) } else { Ok(()) }
}

pub fn waitany(count: i32, requests: Out<RequestHandle>, index: Out<i32>, status: Out<Status>) -> Result<()> {
    any(requests.slice(natural(count)?)?, index.cell()?, None, status)
}

pub fn testany(
    count: i32,
    requests: Out<RequestHandle>,
    index: Out<i32>,
    flag: Out<i32>,
    status: Out<Status>,
) -> Result<()> {
    any(requests.slice(natural(count)?)?, index.cell()?, Some(flag.cell()?), status)
}

pub fn waitsome(
    incount: i32,
    requests: Out<RequestHandle>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result<()> {
    some(requests.slice(natural(incount)?)?, true, outcount.cell()?, indices, statuses)
}

pub fn testsome(
    incount: i32,
    requests: Out<RequestHandle>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result<()> {
    some(requests.slice(natural(incount)?)?, false, outcount.cell()?, indices, statuses)
}

/// With a `flag` it tests, and otherwise it waits.
fn any(
    handles: &[Cell<RequestHandle>],
    index: &Cell<i32>,
    flag: Option<&Cell<i32>>,
    status: Out<Status>,
) -> Result<()> {
    let (found, all_inactive) = surveying(handles, |Survey { ids, places, done }| {
        if !done.is_empty() || ids.is_empty() {
            return Ok((done.first().copied(), done.is_empty()));
        }
        let found =
            engine(
                |engine| if flag.is_some() { engine.test_any(ids) } else { engine.wait_any(ids).map(Some) },
            )?;
        Ok((found.map(|found| places[found]), false))
    })?;
    index.set(or_undefined(found));
    flag.inspect(|flag| flag.set((found.is_some() || all_inactive).into()));
    match found {
        Some(place) => finish_one(&handles[place], status),
        None if all_inactive => finish_one(&Cell::new(MPI_REQUEST_NULL), status),
        None => Ok(()),
    }
}

fn some(
    handles: &[Cell<RequestHandle>],
    blocking: bool,
    count: &Cell<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result<()> {
    indices.slice(handles.len())?;
    surveying(handles, |Survey { ids, places, done }| {
        let known = done.len();
        match (ids.is_empty(), known) {
            (true, 0) => {
                count.set(MPI_UNDEFINED);
                return Ok(());
            }
            (true, _) => {}
            (false, 0) if blocking => engine(|engine| engine.wait_some(ids, done))?,
            (false, _) => engine(|engine| engine.test_some(ids, done))?,
        }
        done[known..].iter_mut().for_each(|found| *found = places[*found]);
        done.sort_unstable();
        count.set(done.len() as i32);
        indices.fill(done.len(), done.iter().map(|&place| place as i32))?;
        finish_many(done.iter().map(|&place| &handles[place]), statuses)
    })
}

fn surveying<T>(handles: &[Cell<RequestHandle>], choose: impl FnOnce(&mut Survey) -> Result<T>) -> Result<T> {
    let mut survey = SPARE.0.take().unwrap_or_default();
    survey.ids.clear();
    survey.places.clear();
    survey.done.clear();
    for (place, handle) in handles.iter().enumerate() {
        match active_id(handle.get())? {
            Some(Some(id)) => {
                survey.ids.push(id);
                survey.places.push(place);
            }
            Some(None) => survey.done.push(place),
            None => {}
        }
    }
    let chosen = choose(&mut survey);
    SPARE.0.set(Some(survey));
    chosen
}

/// `None` for a null or inactive request, and `Some(None)` for one that was complete from the start.
#[inline(always)]
fn active_id(handle: RequestHandle) -> Result<Option<Option<RequestId>>> {
    if handle == MPI_REQUEST_NULL {
        return Ok(None);
    }
    requests::with(handle, |request| (!matches!(request.work, Work::Inactive)).then(|| request.work.id()))
}

fn is_done(handle: RequestHandle) -> Result<bool> {
    active_id(handle)?.flatten().map_or(Ok(true), |id| engine(|engine| engine.test(id)))
}

#[inline]
fn finish_one(handle: &Cell<RequestHandle>, status: Out<Status>) -> Result<()> {
    if routine::finish_request(
        handle,
        #[inline(always)]
        |found| status.report(found),
    )? {
        return Ok(());
    }
    if active_id(handle.get())?.is_none() {
        status.wanted(0).inspect(|status| status.set(Status::EMPTY));
        return Ok(());
    }
    let (found, result) = finish(handle)?;
    status.report(found);
    result
}

/// Every request is finished, even after one has failed.
fn finish_many<'a>(
    handles: impl Iterator<Item = &'a Cell<RequestHandle>>,
    statuses: Out<Status>,
) -> Result<()> {
    let mut first: Option<Failure> = None;
    for (index, handle) in handles.enumerate() {
        let report = |found| {
            statuses
                .wanted(index)
                .into_iter()
                .for_each(|cell| cell.set(Status { error: MPI_SUCCESS, ..found }))
        };
        if routine::finish_request(handle, report)? {
            continue;
        }
        let (status, result) = finish(handle)?;
        let error = result.as_ref().map_or_else(|failure| failure.0.code, |()| MPI_SUCCESS);
        statuses.wanted(index).inspect(|cell| cell.set(Status { error, ..status }));
        first = first.or(result.err());
    }
    first.map_or(Ok(()), |mut failure| {
        failure.0.code = MPI_ERR_IN_STATUS;
        Err(failure)
    })
}

/// Waits for a request. A persistent one becomes inactive, and any other null.
#[inline(never)]
fn finish(handle: &Cell<RequestHandle>) -> Result<Outcome> {
    if handle.get() == MPI_REQUEST_NULL {
        return Ok((Status::EMPTY, Ok(())));
    }
    let take = |request: &mut Request| {
        // With one call at a time, nothing could complete it.
        let never = matches!(&request.work, Work::Generalized(_, its) if !its.is_complete.get());
        ensure!(!never, MPI_ERR_REQUEST, "MPI_Grequest_complete must be called before the wait");
        Ok(request
            .persistent
            .is_some()
            .then(|| (request.comm.clone(), std::mem::replace(&mut request.work, Work::Inactive))))
    };
    let (comm, work) = match requests::with(handle.get(), take)?? {
        Some(persistent) => persistent,
        None => {
            requests::remove(handle.replace(MPI_REQUEST_NULL)).map(|request| (request.comm, request.work))?
        }
    };
    let (status, result) = work.finish(comm.as_deref().map(|comm| &**comm));
    Ok((status, result.map_err(|failure| failure.on(comm))))
}
