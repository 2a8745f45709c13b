//! Info objects.

use super::prelude::*;
use crate::objects::{INFOS, Info};

pub fn info_create(info: Out<InfoHandle>) -> Result<()> {
    info.set(INFOS.insert(Info::default())?.handle)
}

pub fn info_create_env(_argc: i32, _argv: Opaque, info: Out<InfoHandle>) -> Result<()> {
    // It is to be the same before MPI_Init as after, and so lacks what that adds to MPI_INFO_ENV.
    info_create(info)
}

pub fn info_dup(info: InfoHandle, newinfo: Out<InfoHandle>) -> Result<()> {
    newinfo.set(INFOS.insert(Info::clone(&*INFOS.get(info)?))?.handle)
}

pub fn info_free(info: Out<InfoHandle>) -> Result<()> {
    info.set(INFOS.release(&INFOS.get_own(info.cell()?.get())?))
}

pub fn info_set(info: InfoHandle, key: Text, value: Text) -> Result<()> {
    let (info, at) = find(info, key)?;
    let value = value.stripped().map_err(|_| failure!(MPI_ERR_INFO_VALUE, "the value is a null pointer"))?;
    ensure!(value.len() <= longest(MPI_MAX_INFO_VAL), MPI_ERR_INFO_VALUE, "the value is too long");
    match at {
        Some(at) => info.borrow_mut()[at].1 = value.into(),
        None => info.borrow_mut().push((key.stripped()?.into(), value.into())),
    }
    Ok(())
}

pub fn info_delete(info: InfoHandle, key: Text) -> Result<()> {
    let (info, at) = find(info, key)?;
    info.borrow_mut().remove(at.ok_or_else(|| failure!(MPI_ERR_INFO_NOKEY, "the key is not there"))?);
    Ok(())
}

pub fn info_get(info: InfoHandle, key: Text, valuelen: i32, value: TextOut, flag: Out<i32>) -> Result<()> {
    let ((info, at), room) = (find(info, key)?, length(valuelen)? + 1);
    at.map(|at| value.set(room, &info.borrow()[at].1)).transpose()?;
    flag.set(at.is_some().into())
}

pub fn info_get_string(
    info: InfoHandle,
    key: Text,
    buflen: Out<i32>,
    value: TextOut,
    flag: Out<i32>,
) -> Result<()> {
    let ((info, at), room) = (find(info, key)?, length(buflen.cell()?.get())?);
    if let Some((_, found)) = at.and_then(|at| info.borrow().get(at).cloned()) {
        if room > 0 {
            value.set(room + 1 - value.terminator(), &found)?;
        }
        buflen.set((found.len() + value.terminator()) as i32)?;
    }
    flag.set(at.is_some().into())
}

pub fn info_get_valuelen(info: InfoHandle, key: Text, valuelen: Out<i32>, flag: Out<i32>) -> Result<()> {
    let (info, at) = find(info, key)?;
    at.map(|at| valuelen.set(info.borrow()[at].1.len() as i32)).transpose()?;
    flag.set(at.is_some().into())
}

pub fn info_get_nkeys(info: InfoHandle, nkeys: Out<i32>) -> Result<()> {
    nkeys.set(INFOS.get(info)?.borrow().len() as i32)
}

pub fn info_get_nthkey(info: InfoHandle, n: i32, key: TextOut) -> Result<()> {
    let info = INFOS.get(info)?;
    let entries = info.borrow();
    let (found, _) =
        entries.get(n as usize).ok_or_else(|| failure!(MPI_ERR_ARG, "there is no key number {n}"))?;
    key.set(longest(MPI_MAX_INFO_KEY) + 1, found).map(drop)
}

pub(super) fn check_hints(info: InfoHandle) -> Result<()> {
    if info == MPI_INFO_NULL { Ok(()) } else { INFOS.get(info).map(drop) }
}

fn find(info: InfoHandle, key: Text) -> Result<(Ref<Info>, Option<usize>)> {
    let (info, key) = (INFOS.get(info)?, key.stripped().unwrap_or_default());
    ensure!(
        (1..=longest(MPI_MAX_INFO_KEY)).contains(&key.len()),
        MPI_ERR_INFO_KEY,
        "the key is empty or too long"
    );
    let at = info.borrow().iter().position(|(known, _)| known == key);
    Ok((info, at))
}

/// Only MPICH's limits leave out the final zero.
fn longest(limit: Size) -> usize {
    limit.get() - usize::from(Abi::current() != Abi::Mpich)
}
