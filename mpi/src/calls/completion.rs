//! Waiting for requests and testing them. Whatever could differ between runs is the engine's choice,
//! which it records.

use std::cell::Cell;

use dalsegno_core::RequestId;
use dalsegno_runtime::threads_take_turns;

use super::prelude::*;
use super::routine;
use crate::failure::Failure;
use crate::objects::requests::{self, Request};
use crate::objects::work::{Outcome, Work};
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
pub fn wait(request: Out<RequestHandle>, status: Statuses) -> Result<()> {
    finish_one(request.cell()?, status)
}

pub fn test(request: Out<RequestHandle>, flag: Out<i32>, status: Statuses) -> Result<()> {
    let (request, flag) = (request.cell()?, flag.cell()?);
    let done = is_done(request.get())?;
    flag.set(done.into());
    if done { finish_one(request, status) } else { Ok(()) }
}

pub fn request_get_status(request: RequestHandle, flag: Out<i32>, status: Statuses) -> Result<()> {
    let (flag, done) = (flag.cell()?, is_done(request)?);
    flag.set(done.into());
    if done { report_one(request, status) } else { Ok(()) }
}

pub fn request_get_status_all(
    count: i64,
    requests: In<RequestHandle>,
    flag: Out<i32>,
    statuses: Statuses,
) -> Result<()> {
    let (handles, flag) = (requests.list(natural(count)?)?, flag.cell()?);
    let done = are_all_done(handles)?;
    flag.set(done.into());
    if done { report_many(handles.values(), statuses) } else { Ok(()) }
}

pub fn request_get_status_any(
    count: i64,
    requests: In<RequestHandle>,
    index: Out<Index>,
    flag: Out<i32>,
    status: Statuses,
) -> Result<()> {
    let handles = requests.list(natural(count)?)?;
    any(handles, index.cell()?, Some(flag.cell()?), status)?
        .map_or(Ok(()), |place| report_one(place.get(), status))
}

pub fn request_get_status_some(
    incount: i64,
    requests: In<RequestHandle>,
    outcount: Out<i32>,
    indices: Out<Index>,
    statuses: Statuses,
) -> Result<()> {
    let handles = requests.list(natural(incount)?)?;
    some(handles, false, outcount.cell()?, indices, |done| {
        report_many(done.iter().map(|&place| handles.get(place)), statuses)
    })
}

pub fn waitall(count: i64, requests: Out<RequestHandle>, statuses: Statuses) -> Result<()> {
    let handles = requests.list(natural(count)?)?;
    handles.places().try_for_each(|handle| active_id(handle.get()).map(drop))?;
    finish_many(handles.places(), statuses)
}

pub fn testall(count: i64, requests: Out<RequestHandle>, flag: Out<i32>, statuses: Statuses) -> Result<()> {
    let (handles, flag) = (requests.list(natural(count)?)?, flag.cell()?);
    let done = are_all_done(handles)?;
    flag.set(done.into());
    if done { finish_many(handles.places(), statuses) } else { Ok(()) }
}

pub fn waitany(count: i64, requests: Out<RequestHandle>, index: Out<Index>, status: Statuses) -> Result<()> {
    any(requests.list(natural(count)?)?, index.cell()?, None, status)?
        .map_or(Ok(()), |place| finish_one(place, status))
}

pub fn testany(
    count: i64,
    requests: Out<RequestHandle>,
    index: Out<Index>,
    flag: Out<i32>,
    status: Statuses,
) -> Result<()> {
    any(requests.list(natural(count)?)?, index.cell()?, Some(flag.cell()?), status)?
        .map_or(Ok(()), |place| finish_one(place, status))
}

pub fn waitsome(
    incount: i64,
    requests: Out<RequestHandle>,
    outcount: Out<i32>,
    indices: Out<Index>,
    statuses: Statuses,
) -> Result<()> {
    let handles = requests.list(natural(incount)?)?;
    some(handles, true, outcount.cell()?, indices, |done| {
        finish_many(done.iter().map(|&place| handles.place(place)), statuses)
    })
}

pub fn testsome(
    incount: i64,
    requests: Out<RequestHandle>,
    outcount: Out<i32>,
    indices: Out<Index>,
    statuses: Statuses,
) -> Result<()> {
    let handles = requests.list(natural(incount)?)?;
    some(handles, false, outcount.cell()?, indices, |done| {
        finish_many(done.iter().map(|&place| handles.place(place)), statuses)
    })
}

fn are_all_done(handles: List<RequestHandle>) -> Result<bool> {
    surveying(handles, |survey| Ok(survey.ids.is_empty() || engine(|engine| engine.test_all(&survey.ids))?))
}

/// Finds one that is done. With a `flag` it tests, and otherwise it waits.
fn any(
    handles: List<RequestHandle>,
    index: Place<Index>,
    flag: Option<Place<i32>>,
    status: Statuses,
) -> Result<Option<Place<RequestHandle>>> {
    let (found, all_inactive) = surveying(handles, |Survey { ids, places, done }| {
        if !done.is_empty() || ids.is_empty() {
            return Ok((done.first().copied(), done.is_empty()));
        }
        let found =
            waiting(
                |engine| if flag.is_some() { engine.test_any(ids) } else { engine.wait_any(ids).map(Some) },
            )?;
        Ok((found.map(|found| places[found]), false))
    })?;
    index.set(Index(found));
    flag.inspect(|flag| flag.set((found.is_some() || all_inactive).into()));
    if all_inactive {
        status.report_with(Status::EMPTY, MPI_SUCCESS);
    }
    Ok(found.map(|place| handles.place(place)))
}

/// `conclude` gets the places of those that are done.
fn some(
    handles: List<RequestHandle>,
    blocking: bool,
    count: Place<i32>,
    indices: Out<Index>,
    conclude: impl FnOnce(&[usize]) -> Result<()>,
) -> Result<()> {
    indices.list(handles.len())?;
    surveying(handles, |Survey { ids, places, done }| {
        let known = done.len();
        match (ids.is_empty(), known) {
            (true, 0) => {
                count.set(MPI_UNDEFINED);
                return Ok(());
            }
            (true, _) => {}
            (false, 0) if blocking => waiting(|engine| engine.wait_some(ids, done))?,
            (false, _) => engine(|engine| engine.test_some(ids, done))?,
        }
        done[known..].iter_mut().for_each(|found| *found = places[*found]);
        done.sort_unstable();
        count.set(done.len() as i32);
        indices.fill(done.len(), done.iter().map(|&place| Index(Some(place))))?;
        conclude(done)
    })
}

fn surveying<T>(handles: List<RequestHandle>, choose: impl FnOnce(&mut Survey) -> Result<T>) -> Result<T> {
    let mut survey = SPARE.0.take().unwrap_or_default();
    survey.ids.clear();
    survey.places.clear();
    survey.done.clear();
    for (place, handle) in handles.places().enumerate() {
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
fn finish_one(handle: Place<RequestHandle>, status: Statuses) -> Result<()> {
    if routine::finish_request(
        handle,
        #[inline(always)]
        |found| status.report(found),
    )? {
        return Ok(());
    }
    if active_id(handle.get())?.is_none() {
        status.report_with(Status::EMPTY, MPI_SUCCESS);
        return Ok(());
    }
    let (found, result) = finish(handle)?;
    status.report(found);
    result
}

/// Every request is finished, even after one has failed.
fn finish_many(handles: impl Iterator<Item = Place<RequestHandle>>, statuses: Statuses) -> Result<()> {
    let mut first: Option<Failure> = None;
    for (index, handle) in handles.enumerate() {
        let report = |found| statuses.at(index).report_with(found, MPI_SUCCESS);
        if routine::finish_request(handle, report)? {
            continue;
        }
        let (status, result) = finish(handle)?;
        note(&mut first, statuses.at(index), (status, result));
    }
    first.map_or(Ok(()), Err)
}

/// Keeps the first failure, as that of a call with several statuses.
fn note(first: &mut Option<Failure>, status: Statuses, (found, result): Outcome) {
    status.report_with(found, result.as_ref().map_or_else(|failure| failure.0.code, |()| MPI_SUCCESS));
    if let (None, Err(mut failure)) = (&first, result) {
        failure.0.code = MPI_ERR_IN_STATUS;
        *first = Some(failure);
    }
}

/// As `finish_one`, and the request stays.
fn report_one(handle: RequestHandle, status: Statuses) -> Result<()> {
    if active_id(handle)?.is_none() {
        status.report_with(Status::EMPTY, MPI_SUCCESS);
        return Ok(());
    }
    let (found, result) = outcome(handle)?;
    status.report(found);
    result
}

fn report_many(handles: impl Iterator<Item = RequestHandle>, statuses: Statuses) -> Result<()> {
    let mut first = None;
    for (index, handle) in handles.enumerate() {
        note(&mut first, statuses.at(index), outcome(handle)?);
    }
    first.map_or(Ok(()), Err)
}

fn outcome(handle: RequestHandle) -> Result<Outcome> {
    let (comm, work, sections) = match handle {
        MPI_REQUEST_NULL => (None, Work::Inactive, None),
        _ => requests::with(handle, |its| (its.comm.clone(), its.work.clone(), its.sections.clone()))?,
    };
    let (found, result) = work.outcome(comm.as_deref().map(|comm| &**comm));
    sections.inspect(|sections| sections.write_back());
    Ok((found, result.map_err(|failure| failure.on(comm))))
}

/// Waits for a request. A persistent one becomes inactive, and any other null.
#[inline(never)]
fn finish(handle: Place<RequestHandle>) -> Result<Outcome> {
    if handle.get() == MPI_REQUEST_NULL {
        return Ok((Status::EMPTY, Ok(())));
    }
    // It stays in the table meanwhile, as another thread may name it to cancel or complete it.
    while let Some(id) = active_id(handle.get())?.flatten().filter(|_| threads_take_turns()) {
        waiting(|engine| engine.await_request(id))?;
        if active_id(handle.get())? == Some(Some(id)) {
            break;
        }
    }
    let take = |request: &mut Request| {
        if let Some(call) = request.work.lacks() {
            return Err(failure!(MPI_ERR_REQUEST, "{call} must be called before the wait"));
        }
        Ok(request.persistent.is_some().then(|| {
            (
                request.comm.clone(),
                std::mem::replace(&mut request.work, Work::Inactive),
                request.sections.clone(),
            )
        }))
    };
    let (comm, work, sections) = match requests::with(handle.get(), take)?? {
        Some(persistent) => persistent,
        None => {
            let request = requests::remove(handle.get())?;
            handle.set(MPI_REQUEST_NULL);
            (request.comm, request.work, request.sections)
        }
    };
    let (status, result) = work.finish(comm.as_deref().map(|comm| &**comm));
    sections.inspect(|sections| sections.write_back());
    Ok((status, result.map_err(|failure| failure.on(comm))))
}
