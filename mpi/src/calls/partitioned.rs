//! Partitioned sends and receives.

use std::rc::Rc;

use super::info::check_hints;
use super::prelude::*;
use crate::objects::partitioned::Partitioned;
use crate::objects::requests;
use crate::objects::transfer::{Transfer, send_if_whole};
use crate::objects::work::Work;

pub fn psend_init(
    buf: Address,
    partitions: i32,
    count: i64,
    datatype: TypeHandle,
    dest: Peer,
    tag: Tag,
    comm: CommHandle,
    info: InfoHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    prepare(true, (buf, partitions, count, datatype), dest, tag, comm, info, request)
}

pub fn precv_init(
    buf: Address,
    partitions: i32,
    count: i64,
    datatype: TypeHandle,
    source: Peer,
    tag: Tag,
    comm: CommHandle,
    info: InfoHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    prepare(false, (buf, partitions, count, datatype), source, tag, comm, info, request)
}

pub fn pready(partition: i32, request: RequestHandle) -> Result<()> {
    mark_ready([partition], request)
}

pub fn pready_range(partition_low: i32, partition_high: i32, request: RequestHandle) -> Result<()> {
    ensure!(
        partition_low <= partition_high,
        MPI_ERR_ARG,
        "the range from {partition_low} to {partition_high} falls"
    );
    mark_ready(partition_low..=partition_high, request)
}

pub fn pready_list(len: i32, partitions: In<i32>, request: RequestHandle) -> Result<()> {
    mark_ready(partitions.list(length(len)?)?.values(), request)
}

pub fn parrived(request: RequestHandle, partition: i32, flag: Out<i32>) -> Result<()> {
    if request == MPI_REQUEST_NULL {
        return flag.set(1);
    }
    let (work, transfer, sections) =
        requests::with(request, |its| (its.work.clone(), its.persistent.clone(), its.sections.clone()))?;
    match transfer.as_deref() {
        Some(Transfer::Partitioned(its)) if !its.is_send => its.index(partition)?,
        _ => return Err(failure!(MPI_ERR_REQUEST, "the request is no partitioned receive")),
    };
    let has_arrived = work.id().map_or(Ok(true), |id| engine(|engine| engine.test(id)))?;
    sections.filter(|_| has_arrived).inspect(|sections| sections.write_back());
    flag.set(has_arrived.into())
}

fn prepare(
    is_send: bool,
    (buf, partitions, count, datatype): (Address, i32, i64, TypeHandle),
    peer: Peer,
    tag: Tag,
    comm: CommHandle,
    info: InfoHandle,
    request: Out<RequestHandle>,
) -> Result<()> {
    check_hints(info)?;
    let (comm, partitions, request) = (COMMS.get(comm)?, length(partitions)?, request.cell()?);
    let buffer = super::blocks::Blocks::whole(buf, count, datatype, partitions)?;
    let channel = (comm.group()?.collective_context(), comm.destination(peer)?, is_send, tag.checked()?);
    let partitioned = Rc::new(Partitioned::new(buffer, partitions, channel)?);
    requests::keep(comm, Transfer::Partitioned(partitioned)).map(|handle| request.set(handle))
}

fn mark_ready(partitions: impl IntoIterator<Item = i32>, request: RequestHandle) -> Result<()> {
    let (work, comm, sections) =
        requests::with(request, |its| (its.work.clone(), its.comm.clone(), its.sections.clone()))?;
    let marked = match work {
        Work::Partitioned(id, its) if its.is_send => partitions.into_iter().try_for_each(|partition| {
            its.mark_ready(partition)?;
            sections.iter().filter(|_| its.is_whole()).for_each(|sections| sections.read());
            send_if_whole(id, &its)
        }),
        _ => Err(failure!(MPI_ERR_REQUEST, "the request is no active partitioned send")),
    };
    marked.map_err(|failure| failure.on(comm))
}
