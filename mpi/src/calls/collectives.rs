//! The collectives that move data, each in its blocking and its non-blocking form.

use super::blocks::{Blocks, Started, own, surely, transfer};
use super::prelude::*;
use super::routine;

#[inline]
pub fn barrier(comm: CommHandle, started: Started) -> Result<()> {
    transfer(&COMMS.get(comm)?, started, surely(|plan| plan.barrier()))
}

#[inline]
pub fn bcast(
    buffer: Address,
    count: i64,
    datatype: TypeHandle,
    root: Peer,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    if let Some(buffer) = routine::contiguous(buffer, count, datatype) {
        let root = comm.index(root, MPI_ERR_ROOT)?;
        return transfer(
            &comm,
            started,
            #[inline(always)]
            |plan| plan.broadcast(buffer, root),
        );
    }
    let (buffer, root) = (Type::view(buffer, count, datatype)?, comm.index(root, MPI_ERR_ROOT)?);
    transfer(&comm, started, |plan| plan.broadcast(buffer, root))
}

pub fn gather(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    root: Peer,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let (comm, root, all) = rooted(comm, root, |size| Blocks::even(recvbuf, recvcount, recvtype, size))?;
    let mine = own(sendbuf, sendcount, sendtype, comm.me() == root)?;
    transfer(&comm, started, |plan| plan.gather(mine, |member| all.at(member), root))
}

pub fn gatherv(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcounts: In<i64>,
    displs: In<i64>,
    recvtype: TypeHandle,
    root: Peer,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let (comm, root, all) =
        rooted(comm, root, |size| Blocks::varying(recvbuf, recvcounts, displs, recvtype, size))?;
    let mine = own(sendbuf, sendcount, sendtype, comm.me() == root)?;
    transfer(&comm, started, |plan| plan.gather(mine, |member| all.at(member), root))
}

pub fn scatter(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    root: Peer,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let (comm, root, all) = rooted(comm, root, |size| Blocks::even(sendbuf, sendcount, sendtype, size))?;
    let mine = own(recvbuf, recvcount, recvtype, comm.me() == root)?;
    transfer(&comm, started, |plan| plan.scatter(|member| all.at(member), mine, root))
}

pub fn scatterv(
    sendbuf: Address,
    sendcounts: In<i64>,
    displs: In<i64>,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    root: Peer,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let (comm, root, all) =
        rooted(comm, root, |size| Blocks::varying(sendbuf, sendcounts, displs, sendtype, size))?;
    let mine = own(recvbuf, recvcount, recvtype, comm.me() == root)?;
    transfer(&comm, started, |plan| plan.scatter(|member| all.at(member), mine, root))
}

pub fn allgather(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let mine = own(sendbuf, sendcount, sendtype, true)?;
    let all = Blocks::whole(recvbuf, recvcount, recvtype, comm.size())?;
    transfer(&comm, started, surely(|plan| plan.allgather(mine, all)))
}

pub fn allgatherv(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcounts: In<i64>,
    displs: In<i64>,
    recvtype: TypeHandle,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let mine = own(sendbuf, sendcount, sendtype, true)?;
    let all = Blocks::varying(recvbuf, recvcounts, displs, recvtype, comm.size())?;
    transfer(&comm, started, surely(|plan| plan.allgather_blocks(mine, |member| all.at(member))))
}

pub fn alltoall(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let overlap = sendbuf == recvbuf && sendbuf != Address::NULL && sendtype == recvtype && sendcount > 0;
    ensure!(!overlap, MPI_ERR_BUFFER, "the two buffers are the same; use MPI_IN_PLACE");
    let whole = |buffer, count: i64, datatype| {
        routine::contiguous(buffer, count.checked_mul(comm.size() as i64)?, datatype)
    };
    if let Some(outgoing) = whole(sendbuf, sendcount, sendtype)
        && let Some(incoming) = whole(recvbuf, recvcount, recvtype)
        && outgoing.capacity() == incoming.capacity()
        && !sendbuf.is_in_place()
    {
        let each = outgoing.capacity() / comm.size();
        return transfer(
            &comm,
            started,
            surely(
                #[inline(always)]
                |plan| plan.all_to_all_evenly(outgoing, incoming, each),
            ),
        );
    }
    let outgoing = (!sendbuf.is_in_place()).then(|| Blocks::even(sendbuf, sendcount, sendtype, comm.size()));
    exchange(&comm, outgoing.transpose()?, Blocks::even(recvbuf, recvcount, recvtype, comm.size())?, started)
}

pub fn alltoallv(
    sendbuf: Address,
    sendcounts: In<i64>,
    sdispls: In<i64>,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcounts: In<i64>,
    rdispls: In<i64>,
    recvtype: TypeHandle,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let outgoing = (!sendbuf.is_in_place())
        .then(|| Blocks::varying(sendbuf, sendcounts, sdispls, sendtype, comm.size()));
    let incoming = Blocks::varying(recvbuf, recvcounts, rdispls, recvtype, comm.size())?;
    exchange(&comm, outgoing.transpose()?, incoming, started)
}

pub fn alltoallw(
    sendbuf: Address,
    sendcounts: In<i64>,
    sdispls: In<i64>,
    sendtypes: In<TypeHandle>,
    recvbuf: Address,
    recvcounts: In<i64>,
    rdispls: In<i64>,
    recvtypes: In<TypeHandle>,
    comm: CommHandle,
    started: Started,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let blocks = |base, counts, offsets: In<i64>, types| {
        Blocks::typed(base, counts, offsets.list(comm.size())?, types)
    };
    let outgoing = (!sendbuf.is_in_place()).then(|| blocks(sendbuf, sendcounts, sdispls, sendtypes));
    exchange(&comm, outgoing.transpose()?, blocks(recvbuf, recvcounts, rdispls, recvtypes)?, started)
}

/// Only the root's blocks are looked at.
fn rooted(
    comm: CommHandle,
    root: Peer,
    blocks: impl FnOnce(usize) -> Result<Blocks>,
) -> Result<(Ref<Comm>, usize, Blocks)> {
    let comm = COMMS.get(comm)?;
    let root = comm.index(root, MPI_ERR_ROOT)?;
    let all = if comm.me() == root { blocks(comm.size())? } else { Blocks::UNUSED };
    Ok((comm, root, all))
}

fn exchange(comm: &Ref<Comm>, outgoing: Option<Blocks>, incoming: Blocks, started: Started) -> Result<()> {
    let incoming = |member| incoming.filled(member);
    transfer(
        comm,
        started,
        surely(|plan| match outgoing {
            Some(outgoing) => plan.all_to_all(|member| outgoing.filled(member), incoming),
            None => plan.all_to_all_in_place(incoming),
        }),
    )
}
