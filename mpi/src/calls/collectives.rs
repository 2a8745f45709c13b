//! The collectives that move data, each in its blocking, non-blocking and persistent form.

use dalsegno_core::View;

use super::blocks::{ALIASED, Blocks, Manner, check_apart, own, surely, transfer};
use super::prelude::*;
use super::routine;
use crate::objects::Root;

#[inline]
pub fn barrier(comm: CommHandle, manner: Manner) -> Result<()> {
    let comm = COMMS.get(comm)?;
    match comm.remote() {
        None => transfer(&comm, manner, surely(|plan| plan.barrier())),
        Some(remote) => transfer(&comm, manner, surely(|plan| plan.barrier_across(remote))),
    }
}

#[inline]
pub fn bcast(
    buffer: Address,
    count: i64,
    datatype: TypeHandle,
    root: Peer,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let root = comm.root(root)?;
    if let (Root::Member(root), Some(buffer)) = (root, routine::contiguous(buffer, count, datatype)) {
        return transfer(
            &comm,
            manner,
            #[inline(always)]
            |plan| plan.broadcast(buffer, root),
        );
    }
    let buffer = if let Root::Beside = root { View::EMPTY } else { Type::view(buffer, count, datatype)? };
    transfer(&comm, manner, |plan| match root {
        Root::Member(root) => plan.broadcast(buffer, root),
        Root::Here(remote) => {
            plan.broadcast_to(buffer, remote);
            Ok(())
        }
        Root::Remote(remote, root) => plan.broadcast_from(buffer, remote, root),
        Root::Beside => Ok(()),
    })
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
    manner: Manner,
) -> Result<()> {
    gather_blocks(
        comm,
        root,
        (sendbuf, sendcount, sendtype),
        |size| Blocks::even(recvbuf, recvcount, recvtype, size),
        manner,
    )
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
    manner: Manner,
) -> Result<()> {
    gather_blocks(
        comm,
        root,
        (sendbuf, sendcount, sendtype),
        |size| Blocks::varying(recvbuf, recvcounts, displs, recvtype, size),
        manner,
    )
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
    manner: Manner,
) -> Result<()> {
    scatter_blocks(
        comm,
        root,
        (recvbuf, recvcount, recvtype),
        |size| Blocks::even(sendbuf, sendcount, sendtype, size),
        manner,
    )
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
    manner: Manner,
) -> Result<()> {
    scatter_blocks(
        comm,
        root,
        (recvbuf, recvcount, recvtype),
        |size| Blocks::varying(sendbuf, sendcounts, displs, sendtype, size),
        manner,
    )
}

pub fn allgather(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let mine = own(sendbuf, sendcount, sendtype, !comm.is_inter)?;
    let all = Blocks::whole(recvbuf, recvcount, recvtype, comm.peers.size())?;
    let blocks = Blocks::Even { each: all.len() / comm.peers.size(), all: all.clone() };
    if comm.is_inter {
        return allgather_blocks(&comm, mine, blocks, manner);
    }
    check_apart(mine.as_ref(), || blocks.at(comm.me()))?;
    transfer(&comm, manner, surely(|plan| plan.allgather(mine, all)))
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
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let mine = own(sendbuf, sendcount, sendtype, !comm.is_inter)?;
    allgather_blocks(
        &comm,
        mine,
        Blocks::varying(recvbuf, recvcounts, displs, recvtype, comm.peers.size())?,
        manner,
    )
}

pub fn alltoall(
    sendbuf: Address,
    sendcount: i64,
    sendtype: TypeHandle,
    recvbuf: Address,
    recvcount: i64,
    recvtype: TypeHandle,
    comm: CommHandle,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let overlap = sendbuf == recvbuf && sendbuf != Address::NULL && sendtype == recvtype && sendcount > 0;
    ensure!(!overlap, MPI_ERR_BUFFER, "{ALIASED}");
    let whole = |buffer, count: i64, datatype| {
        routine::contiguous(buffer, count.checked_mul(comm.size() as i64)?, datatype)
    };
    if let Some(outgoing) = whole(sendbuf, sendcount, sendtype)
        && let Some(incoming) = whole(recvbuf, recvcount, recvtype)
        && outgoing.capacity() == incoming.capacity()
        && !(sendbuf.is_in_place() || comm.is_inter)
    {
        let each = outgoing.capacity() / comm.size();
        return transfer(
            &comm,
            manner,
            surely(
                #[inline(always)]
                |plan| plan.all_to_all_evenly(outgoing, incoming, each),
            ),
        );
    }
    let outgoing =
        (!sendbuf.is_in_place()).then(|| Blocks::even(sendbuf, sendcount, sendtype, comm.peers.size()));
    exchange(
        &comm,
        outgoing.transpose()?,
        Blocks::even(recvbuf, recvcount, recvtype, comm.peers.size())?,
        manner,
    )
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
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let outgoing = (!sendbuf.is_in_place())
        .then(|| Blocks::varying(sendbuf, sendcounts, sdispls, sendtype, comm.peers.size()));
    let incoming = Blocks::varying(recvbuf, recvcounts, rdispls, recvtype, comm.peers.size())?;
    exchange(&comm, outgoing.transpose()?, incoming, manner)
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
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let blocks = |base, counts, offsets: In<i64>, types| {
        Blocks::typed(base, counts, offsets.list(comm.peers.size())?, types)
    };
    let outgoing = (!sendbuf.is_in_place()).then(|| blocks(sendbuf, sendcounts, sdispls, sendtypes));
    exchange(&comm, outgoing.transpose()?, blocks(recvbuf, recvcounts, rdispls, recvtypes)?, manner)
}

/// A buffer, its count and its datatype.
type Given = (Address, i64, TypeHandle);

/// This rank's own buffer, and all the blocks, as far as it has a part in them.
fn rooted(
    comm: &Comm,
    root: Root<'_>,
    (buffer, count, datatype): Given,
    blocks: impl FnOnce(usize) -> Result<Blocks>,
) -> Result<(Option<View>, Blocks)> {
    Ok(match root {
        Root::Member(root) if root == comm.me() => {
            let (all, mine) = (blocks(comm.size())?, own(buffer, count, datatype, true)?);
            check_apart(mine.as_ref(), || all.at(root))?;
            (mine, all)
        }
        Root::Member(_) | Root::Remote(..) => (own(buffer, count, datatype, false)?, Blocks::UNUSED),
        Root::Here(remote) => (None, blocks(remote.size())?),
        Root::Beside => (None, Blocks::UNUSED),
    })
}

fn gather_blocks(
    comm: CommHandle,
    root: Peer,
    mine: Given,
    blocks: impl FnOnce(usize) -> Result<Blocks>,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let root = comm.root(root)?;
    let (mine, all) = rooted(&comm, root, mine, blocks)?;
    transfer(&comm, manner, |plan| match root {
        Root::Member(root) => plan.gather(mine, |member| all.at(member), root),
        Root::Here(remote) => {
            plan.gather_from(|member| all.at(member), remote);
            Ok(())
        }
        Root::Remote(remote, root) => plan.gather_to(mine.unwrap_or(View::EMPTY), remote, root),
        Root::Beside => Ok(()),
    })
}

fn scatter_blocks(
    comm: CommHandle,
    root: Peer,
    mine: Given,
    blocks: impl FnOnce(usize) -> Result<Blocks>,
    manner: Manner,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let root = comm.root(root)?;
    let (mine, all) = rooted(&comm, root, mine, blocks)?;
    transfer(&comm, manner, |plan| match root {
        Root::Member(root) => plan.scatter(|member| all.at(member), mine, root),
        Root::Here(remote) => {
            plan.scatter_to(|member| all.at(member), remote);
            Ok(())
        }
        Root::Remote(remote, root) => plan.scatter_from(mine.unwrap_or(View::EMPTY), remote, root),
        Root::Beside => Ok(()),
    })
}

fn allgather_blocks(comm: &Ref<Comm>, mine: Option<View>, all: Blocks, manner: Manner) -> Result<()> {
    let block = |member| all.at(member);
    if let Some(remote) = comm.remote() {
        return transfer(
            comm,
            manner,
            surely(|plan| plan.allgather_across(mine.unwrap_or(View::EMPTY), block, remote)),
        );
    }
    check_apart(mine.as_ref(), || block(comm.me()))?;
    transfer(comm, manner, surely(|plan| plan.allgather_blocks(mine, block)))
}

fn exchange(comm: &Ref<Comm>, outgoing: Option<Blocks>, incoming: Blocks, manner: Manner) -> Result<()> {
    let Some(outgoing) = outgoing else {
        ensure!(!comm.is_inter, MPI_ERR_BUFFER, "MPI_IN_PLACE is not allowed on an intercommunicator");
        return transfer(
            comm,
            manner,
            surely(|plan| plan.all_to_all_in_place(|member| incoming.filled(member))),
        );
    };
    // A block that a member keeps may stay where it is, if that is all that Open MPI is asked for.
    let is_kept = |member| Abi::current() == Abi::OpenMpi && !comm.is_inter && member == comm.me();
    let is_aliased = |member| outgoing.at(member).begins_as(&incoming.at(member)) && !is_kept(member);
    ensure!(!(0..comm.peers.size()).any(is_aliased), MPI_ERR_BUFFER, "{ALIASED}");
    let (outgoing, incoming) = (|member| outgoing.filled(member), |member| incoming.filled(member));
    transfer(
        comm,
        manner,
        surely(|plan| match comm.remote() {
            Some(remote) => plan.all_to_all_across(outgoing, incoming, remote),
            None => plan.all_to_all(outgoing, incoming),
        }),
    )
}
