//! Making intercommunicators, merging them, and questions about their remote groups.

use bytemuck::cast_slice_mut;
use dalsegno_core::{Collectives, Communicators, Context, Group, Rank};
use rustc_hash::FxHashSet;

use super::communicators::give;
use super::point_to_point::{exchange, receiving, sending};
use super::prelude::*;
use crate::objects::transfer::Mode;

pub fn comm_test_inter(comm: CommHandle, flag: Out<i32>) -> Result<()> {
    flag.set(COMMS.get(comm)?.is_inter.into())
}

pub fn comm_remote_size(comm: CommHandle, size: Out<i32>) -> Result<()> {
    size.set(remote_of(&*COMMS.get(comm)?)?.size() as i32)
}

pub fn comm_remote_group(comm: CommHandle, group: Out<GroupHandle>) -> Result<()> {
    super::groups::give(remote_of(&*COMMS.get(comm)?)?.members(), group)
}

/// Each leader offers a context of its own, and the lower is taken.
pub fn intercomm_create(
    local_comm: CommHandle,
    local_leader: Peer,
    peer_comm: CommHandle,
    remote_leader: Peer,
    tag: Tag,
    newintercomm: Out<CommHandle>,
) -> Result<()> {
    let comm = COMMS.get(local_comm)?;
    let (group, leader) = (comm.intra()?, comm.index(local_leader, MPI_ERR_RANK)?);
    newintercomm.set(MPI_COMM_NULL)?;
    let swap = |ours: &[u32], theirs: &mut [u32]| {
        if comm.me() == leader {
            let (sent, received) = (Address::of(ours.as_ptr()), Address::of(theirs.as_mut_ptr()));
            let receive =
                receiving(received, theirs.len() as i64, MPI_UINT32_T, remote_leader, tag, peer_comm)?;
            let send = sending(
                sent,
                ours.len() as i64,
                MPI_UINT32_T,
                remote_leader,
                tag,
                peer_comm,
                Mode::Standard,
            )?;
            exchange(send, receive).1?;
        }
        Result::Ok(runtime()?.broadcast(group, cast_slice_mut(theirs), leader)?)
    };
    let mut offer = [0];
    if comm.me() == leader {
        let peers = COMMS.get(peer_comm)?;
        let other = peers.peers.member(peers.index(remote_leader, MPI_ERR_RANK)?)?;
        ensure!(
            group.members().all(|member| member != other),
            MPI_ERR_RANK,
            "the remote leader is in the local group"
        );
        offer[0] = engine(|engine| engine.own_context())?.0;
    }
    runtime()?.broadcast(group, cast_slice_mut(&mut offer), leader)?;
    let mut head = [0; 2];
    swap(&[offer[0], group.size() as u32], &mut head)?;
    let (ours, mut theirs) = (Vec::from_iter(group.members().map(|rank| rank.0)), vec![0; head[1] as usize]);
    swap(&ours, &mut theirs)?;
    let (context, remote) = (Context(offer[0].min(head[0])), Vec::from_iter(theirs.into_iter().map(Rank)));
    check_disjoint(group.members(), &remote)?;
    give(&comm, group.in_context(context), Some(Group::listed(context, remote, 0)), newintercomm)
}

pub fn intercomm_merge(intercomm: CommHandle, high: i32, newintracomm: Out<CommHandle>) -> Result<()> {
    let comm = COMMS.get(intercomm)?;
    remote_of(&comm).and(newintracomm.set(MPI_COMM_NULL))?;
    let merged = runtime()?.split(&comm.everyone()?, Some(0), (high != 0).into())?;
    merged.map_or(Ok(()), |group| give(&comm, group, None, newintracomm))
}

pub(super) fn check_disjoint(local: impl Iterator<Item = Rank>, remote: &[Rank]) -> Result<()> {
    let local: FxHashSet<_> = local.collect();
    ensure!(
        !remote.iter().any(|rank| local.contains(rank)),
        MPI_ERR_COMM,
        "the two groups have a rank in common"
    );
    Ok(())
}

fn remote_of(comm: &Comm) -> Result<&Group> {
    comm.remote().ok_or_else(|| failure!(MPI_ERR_COMM, "it is no intercommunicator"))
}
