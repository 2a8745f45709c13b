//! The neighbourhood collectives, each in its blocking, non-blocking and persistent form.

use dalsegno_core::View;

use super::blocks::{Blocks, Manner, transfer};
use super::prelude::*;

pub fn neighbor_allgather(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let incoming = |blocks| Blocks::even(recvbuf, recvcount, recvtype, blocks);
    exchange(comm, |blocks| repeated(Type::view(sendbuf, sendcount, sendtype)?, blocks), incoming, manner)
}

pub fn neighbor_allgatherv(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcounts: In<i64>,
    displs: In<i64>,
    recvtype: TypeHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let incoming = |blocks| Blocks::varying(recvbuf, recvcounts, displs, recvtype, blocks);
    exchange(comm, |blocks| repeated(Type::view(sendbuf, sendcount, sendtype)?, blocks), incoming, manner)
}

pub fn neighbor_alltoall(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let incoming = |blocks| Blocks::even(recvbuf, recvcount, recvtype, blocks);
    exchange(comm, |blocks| Blocks::even(sendbuf, sendcount, sendtype, blocks), incoming, manner)
}

pub fn neighbor_alltoallv(
    sendbuf: Address,
    sendcounts: In<i64>,
    sdispls: In<i64>,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcounts: In<i64>,
    rdispls: In<i64>,
    recvtype: TypeHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let incoming = |blocks| Blocks::varying(recvbuf, recvcounts, rdispls, recvtype, blocks);
    exchange(comm, |blocks| Blocks::varying(sendbuf, sendcounts, sdispls, sendtype, blocks), incoming, manner)
}

pub fn neighbor_alltoallw(
    sendbuf: Address,
    sendcounts: In<i64>,
    sdispls: In<i64>,
    sendtypes: In<TypeHandle>,
    recvbuf: Address,
    recvcounts: In<i64>,
    rdispls: In<i64>,
    recvtypes: In<TypeHandle>,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let outgoing = |blocks| Blocks::typed(sendbuf, sendcounts, sdispls.list(blocks)?, sendtypes);
    let incoming = |blocks| Blocks::typed(recvbuf, recvcounts, rdispls.list(blocks)?, recvtypes);
    exchange(comm, outgoing, incoming, manner)
}

fn repeated(block: View, times: usize) -> Result<Blocks> {
    Ok(Blocks::Listed(vec![block; times]))
}

/// Each closure is given its number of blocks.
fn exchange(
    comm: CommHandle,
    outgoing: impl FnOnce(usize) -> Result<Blocks>,
    incoming: impl FnOnce(usize) -> Result<Blocks>,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (_, neighbours) = comm
        .topology
        .as_deref()
        .ok_or_else(|| failure!(MPI_ERR_TOPOLOGY, "the communicator has no topology"))?;
    let (outgoing, incoming) =
        (outgoing(neighbours.destinations().len())?, incoming(neighbours.sources().len())?);
    transfer(&comm, manner, |plan| {
        plan.exchange_with_neighbours(neighbours, |to| outgoing.at(to), |from| incoming.at(from))
    })
}
