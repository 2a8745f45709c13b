//! Sessions, their process sets, and communicators that are made from groups alone.
//!
//! A session may begin after all others have ended. So a process that has had one leaves its job only as it exits.

use std::sync::OnceLock;

use dalsegno_core::{Communicators, Group, Rank, checksum};
use dalsegno_runtime::Turn;

use super::info::check_hints;
use super::prelude::*;
use crate::objects::{GROUPS, Handler, Hints, INFOS, SESSIONS, Session};
use crate::process::{self, Phase};

const SETS: [&[u8]; 2] = [b"mpi://WORLD", b"mpi://SELF"];

/// The process that began the first.
static OWNER: OnceLock<libc::pid_t> = OnceLock::new();

/// Any thread may call this at any time, so from then on all take turns.
pub fn session_init(
    info: InfoHandle,
    errhandler: ErrhandlerHandle,
    session: Out<SessionHandle>,
) -> Result<()> {
    let _turn = Turn::require();
    let (session, errhandler) = (session.cell()?, Handler::new(errhandler)?);
    let hints =
        check_hints(info).and(Hints::new(&[("thread_level", "MPI_THREAD_MULTIPLE")], MPI_INFO_NULL))?;
    let member = process::join()?;
    if !have_been_used() {
        member.runtime.wake_for_turns()?;
        // SAFETY: neither call has a precondition, and the library is never unloaded.
        OWNER.get_or_init(|| unsafe { (libc::atexit(leave_at_exit), libc::getpid()).1 });
    }
    SESSIONS
        .insert(Session { errhandler, hints, buffer: Default::default() })
        .map(|made| session.set(made.handle))
}

pub fn session_finalize(session: Out<SessionHandle>) -> Result<()> {
    session.set(SESSIONS.release(&SESSIONS.get_own(session.cell()?.get())?))
}

/// Its hints cannot be changed.
pub fn session_set_info(session: SessionHandle, info: InfoHandle) -> Result<()> {
    SESSIONS.get(session).and(check_hints(info))
}

pub fn session_get_info(session: SessionHandle, info_used: Out<InfoHandle>) -> Result<()> {
    SESSIONS.get(session)?.hints.report(info_used)
}

pub fn session_get_num_psets(session: SessionHandle, info: InfoHandle, npset_names: Out<i32>) -> Result<()> {
    SESSIONS.get(session).and(check_hints(info))?;
    npset_names.set(SETS.len() as i32)
}

pub fn session_get_nth_pset(
    session: SessionHandle,
    info: InfoHandle,
    n: i32,
    pset_len: Out<i32>,
    pset_name: TextOut,
) -> Result<()> {
    SESSIONS.get(session).and(check_hints(info))?;
    let name =
        SETS.get(n as usize).ok_or_else(|| failure!(MPI_ERR_ARG, "there is no process set number {n}"))?;
    match length(pset_len.cell()?.get())? {
        0 => pset_len.set((name.len() + pset_name.terminator()) as i32),
        room => pset_name.set(room + 1 - pset_name.terminator(), name).map(drop),
    }
}

pub fn session_get_pset_info(session: SessionHandle, pset_name: Text, info: Out<InfoHandle>) -> Result<()> {
    let size = ("mpi_size".into(), members_of(session, pset_name)?.len().to_string().into());
    info.set(INFOS.insert(vec![size].into())?.handle)
}

pub fn group_from_session_pset(
    session: SessionHandle,
    pset_name: Text,
    newgroup: Out<GroupHandle>,
) -> Result<()> {
    super::groups::give(members_of(session, pset_name)?, newgroup)
}

pub fn comm_create_from_group(
    group: GroupHandle,
    stringtag: Text,
    info: InfoHandle,
    errhandler: ErrhandlerHandle,
    newcomm: Out<CommHandle>,
) -> Result<()> {
    let (members, errhandler) = (GROUPS.get(group)?, Handler::new(errhandler)?);
    check_hints(info).and(newcomm.set(MPI_COMM_NULL))?;
    agree(&members, stringtag)?
        .map_or(Ok(()), |group| give(Comm::new(group, None, errhandler)?, info, newcomm))
}

pub fn intercomm_create_from_groups(
    local_group: GroupHandle,
    _local_leader: i32,
    remote_group: GroupHandle,
    _remote_leader: i32,
    stringtag: Text,
    info: InfoHandle,
    errhandler: ErrhandlerHandle,
    newintercomm: Out<CommHandle>,
) -> Result<()> {
    let (local, remote, errhandler) =
        (GROUPS.get(local_group)?, GROUPS.get(remote_group)?, Handler::new(errhandler)?);
    check_hints(info).and(newintercomm.set(MPI_COMM_NULL))?;
    super::intercommunicators::check_disjoint(local.iter().copied(), &remote)?;
    let me = process::member()?.rank;
    let Some(me) = local.iter().position(|&member| member == me).filter(|_| !remote.is_empty()) else {
        return Ok(());
    };
    let mut everyone = [&local[..], &remote[..]].concat();
    everyone.sort_unstable();
    let Some(context) = agree(&everyone, stringtag)?.map(|all| all.context()) else { return Ok(()) };
    let (local, remote) =
        (Group::listed(context, local.to_vec(), me), Group::listed(context, remote.to_vec(), 0));
    give(Comm::new(local, Some(remote), errhandler)?, info, newintercomm)
}

pub(super) fn have_been_used() -> bool {
    OWNER.get().is_some()
}

fn members_of(session: SessionHandle, name: Text) -> Result<Vec<Rank>> {
    let (member, name) = (SESSIONS.get(session).and(process::member())?, name.bytes()?);
    match SETS.iter().position(|set| set.eq_ignore_ascii_case(name)) {
        Some(0) => Ok(Rank::all(member.size).collect()),
        Some(_) => Ok(vec![member.rank]),
        None => Err(failure!(MPI_ERR_ARG, "there is no process set {}", String::from_utf8_lossy(name))),
    }
}

/// `None` if this rank is no member.
fn agree(members: &[Rank], stringtag: Text) -> Result<Option<Group>> {
    let (member, label) = (process::member()?, checksum(0, stringtag.bytes()?));
    Ok(runtime()?.subgroup(&Group::world(member.rank, member.size), members, Some(label))?)
}

fn give(comm: Comm, info: InfoHandle, newcomm: Out<CommHandle>) -> Result<()> {
    comm.hints.set(info)?;
    newcomm.set(COMMS.insert(comm)?.handle)
}

/// A process that exits with a session open, or without `MPI_Finalize`, has not finalized.
extern "C" fn leave_at_exit() {
    // SAFETY: it has no precondition.
    if OWNER.get() != Some(&unsafe { libc::getpid() }) {
        return;
    }
    let _ = crate::entry::shielded("exit", || {
        let has_world = process::has_reached(Phase::Running) && !process::has_reached(Phase::Finalized);
        if has_world || !SESSIONS.all().is_empty() { Ok(()) } else { process::leave() }
    });
}
