//! Making, naming, comparing and freeing communicators.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use dalsegno_core::{Group, NoCombine};
use rustc_hash::FxHashSet;

use super::info::check_hints;
use super::prelude::*;
use crate::objects::requests::{self, Work};
use crate::objects::{GROUPS, INFOS, Info};

#[inline]
pub fn comm_rank(comm: CommHandle, rank: Out<i32>) -> Result<()> {
    rank.set(COMMS.peek(comm, Comm::me)? as i32)
}

#[inline]
pub fn comm_size(comm: CommHandle, size: Out<i32>) -> Result<()> {
    size.set(COMMS.peek(comm, Comm::size)? as i32)
}

pub fn comm_compare(comm1: CommHandle, comm2: CommHandle, result: Out<Likeness>) -> Result<()> {
    let members = |comm| COMMS.get(comm).map(|comm| comm.members.members().collect());
    let likeness = super::groups::compare(members(comm1)?, members(comm2)?);
    result.set(if likeness == MPI_IDENT && comm1 != comm2 { MPI_CONGRUENT } else { likeness })
}

pub fn comm_dup(comm: CommHandle, newcomm: Out<CommHandle>) -> Result<()> {
    let parent = COMMS.get(comm)?;
    newcomm.set(MPI_COMM_NULL)?;
    let group = parent.group()?;
    let copy = parent.child(engine(|engine| engine.duplicate(group))?);
    newcomm.set(inherit(&parent, copy)?.handle)
}

pub fn comm_dup_with_info(comm: CommHandle, info: InfoHandle, newcomm: Out<CommHandle>) -> Result<()> {
    check_hints(info)?;
    comm_dup(comm, newcomm)
}

/// Rank 0 broadcasts a context of its own, so any number of these can be under way at once.
pub fn comm_idup(comm: CommHandle, newcomm: Out<CommHandle>, request: Out<RequestHandle>) -> Result<()> {
    let (parent, newcomm, request) = (COMMS.get(comm)?, newcomm.cell()?, request.cell()?);
    let group = parent.group()?;
    let context = if group.me() == 0 { engine(|engine| engine.own_context())?.0 } else { 0 };
    let copy = inherit(&parent, Comm { group: OnceCell::new(), ..parent.child(group.clone()) })?;
    newcomm.set(copy.handle);
    let made = Rc::new((copy, Cell::new(context)));
    let buffer = Address::of(made.1.as_ptr()).bytes(size_of::<u32>())?;
    let id = engine(|engine| {
        let mut plan = engine.plan(group);
        plan.broadcast(buffer, 0)?;
        engine.start(plan, Box::new(NoCombine))
    })?;
    requests::track(parent, Work::Duplicate(id, made)).map(|handle| request.set(handle))
}

pub fn comm_idup_with_info(
    comm: CommHandle,
    info: InfoHandle,
    newcomm: Out<CommHandle>,
    request: Out<RequestHandle>,
) -> Result<()> {
    check_hints(info)?;
    comm_idup(comm, newcomm, request)
}

pub fn comm_create(comm: CommHandle, group: GroupHandle, newcomm: Out<CommHandle>) -> Result<()> {
    let (parent, members) = (COMMS.get(comm)?, GROUPS.get(group)?);
    let (group, present) = (parent.group()?, parent.members.members().collect::<FxHashSet<_>>());
    ensure!(
        members.iter().all(|member| present.contains(member)),
        MPI_ERR_GROUP,
        "the group is no subset of the communicator"
    );
    newcomm.set(MPI_COMM_NULL)?;
    give(&parent, engine(|engine| engine.subgroup(group, &members))?, newcomm)
}

/// The tag keeps apart the calls of concurrent threads, of which there are none.
pub fn comm_create_group(
    comm: CommHandle,
    group: GroupHandle,
    tag: Tag,
    newcomm: Out<CommHandle>,
) -> Result<()> {
    COMMS.get(comm).and(tag.checked())?;
    comm_create(comm, group, newcomm)
}

pub fn comm_split(comm: CommHandle, color: i32, key: i32, newcomm: Out<CommHandle>) -> Result<()> {
    let parent = COMMS.get(comm)?;
    ensure!(color >= 0 || color == MPI_UNDEFINED, MPI_ERR_ARG, "the colour {color} is negative");
    let group = parent.group()?;
    newcomm.set(MPI_COMM_NULL)?;
    give(&parent, engine(|engine| engine.split(group, color.try_into().ok(), key.into()))?, newcomm)
}

pub fn comm_split_type(
    comm: CommHandle,
    split_type: SplitType,
    key: i32,
    info: InfoHandle,
    newcomm: Out<CommHandle>,
) -> Result<()> {
    check_hints(info)?;
    let node = || engine(|engine| Ok(engine.host().first_of_node.0 as i32));
    let color = match (split_type, Abi::current()) {
        (MPI_COMM_TYPE_SHARED, _) => node()?,
        (SplitType::Number(MPI_UNDEFINED), _) => MPI_UNDEFINED,
        // Open MPI's own, from a hardware thread to a NUMA node. Nothing is known to be shared there.
        (SplitType::Number(1..=7), Abi::OpenMpi) => COMMS.peek(comm, Comm::me)? as i32,
        // Its board, host and computing unit, and its cluster.
        (SplitType::Number(8..=10), Abi::OpenMpi) => node()?,
        (SplitType::Number(11), Abi::OpenMpi) => 0,
        // MPI 4's splits by hardware, which may find nothing.
        (SplitType::Number(2..=4), Abi::Mpich)
        | (SplitType::Number(12..=13), Abi::OpenMpi)
        | (SplitType::Number(222..=224), Abi::Standard) => {
            let names_memory =
                |info: &Info| info.borrow().iter().any(|(_, value)| value == b"mpi_shared_memory");
            if INFOS.peek(info, names_memory).unwrap_or(false) { node()? } else { MPI_UNDEFINED }
        }
        _ => return Err(failure!(MPI_ERR_ARG, "{split_type} is no type of split")),
    };
    comm_split(comm, color, key, newcomm)
}

pub fn comm_free(comm: Out<CommHandle>) -> Result<()> {
    let handle = comm.cell()?.get();
    let object = COMMS.get_own(handle).map_err(|failure| failure.on(COMMS.get(handle).ok()))?;
    object.attributes.clear(handle).map_err(|failure| failure.on(Some(object.clone())))?;
    if let Some(group) = object.group.get() {
        engine(|engine| {
            engine.forget(group);
            Ok(())
        })?;
    }
    comm.set(COMMS.release(&object))
}

pub fn comm_disconnect(comm: Out<CommHandle>) -> Result<()> {
    super::barrier(COMMS.get_own(comm.cell()?.get())?.handle, None)?;
    comm_free(comm)
}

pub fn comm_set_name(comm: CommHandle, comm_name: Text) -> Result<()> {
    COMMS.get(comm)?.name.replace(comm_name.bytes()?.into());
    Ok(())
}

pub fn comm_get_name(comm: CommHandle, comm_name: TextOut, resultlen: Out<i32>) -> Result<()> {
    resultlen.set(comm_name.set(MPI_MAX_OBJECT_NAME.get(), &COMMS.get(comm)?.name.borrow())?)
}

pub fn comm_set_info(comm: CommHandle, info: InfoHandle) -> Result<()> {
    COMMS.get(comm).and(check_hints(info))
}

/// The hints in use, which are none.
pub fn comm_get_info(comm: CommHandle, info_used: Out<InfoHandle>) -> Result<()> {
    COMMS.get(comm)?;
    super::info_create(info_used)
}

pub fn comm_test_inter(comm: CommHandle, flag: Out<i32>) -> Result<()> {
    COMMS.get(comm)?;
    flag.set(0)
}

/// No job is spawned by another.
pub fn comm_get_parent(parent: Out<CommHandle>) -> Result<()> {
    parent.set(MPI_COMM_NULL)
}

fn inherit(parent: &Ref<Comm>, copy: Comm) -> Result<Ref<Comm>> {
    let copy = COMMS.insert(Comm { topology: parent.topology.clone(), ..copy })?;
    if let Err(failure) = parent.attributes.bequeath(parent.handle, &copy.attributes) {
        // The first failure is the one to report.
        let _ = copy.attributes.clear(copy.handle);
        COMMS.release(&copy);
        return Err(failure);
    }
    Ok(copy)
}

fn give(parent: &Comm, group: Option<Group>, newcomm: Out<CommHandle>) -> Result<()> {
    group.map_or(Ok(()), |group| newcomm.set(COMMS.insert(parent.child(group))?.handle))
}
