//! Attributes of communicators, datatypes and windows.

use std::cell::Cell;

use super::prelude::*;
use crate::objects::attributes::{Holder, KEYVALS, Keyval};
use crate::serialized::Serialized;
use crate::windows::WINDOWS;

pub use {comm_delete_attr as attr_delete, comm_free_keyval as keyval_free};

/// The values of the predefined keys, by their slots. C is given their addresses.
static PREDEFINED: Serialized<[Cell<i32>; 8]> = Serialized([const { Cell::new(0) }; 8]);

pub fn comm_create_keyval(
    copy: Function,
    delete: Function,
    keyval: Out<KeyHandle>,
    extra: Opaque,
) -> Result<()> {
    keyval.set(create(Holder::Comm, copy, delete, extra.value(Width::Address)?)?)
}

pub fn keyval_create(copy: Function, delete: Function, keyval: Out<KeyHandle>, extra: Opaque) -> Result<()> {
    keyval.set(create(Holder::Comm, copy, delete, extra.value(Width::Integer)?)?)
}

pub fn comm_free_keyval(keyval: Out<KeyHandle>) -> Result<()> {
    free(Holder::Comm, keyval)
}

pub fn comm_set_attr(comm: CommHandle, keyval: KeyHandle, value: Opaque) -> Result<()> {
    COMMS.get(comm)?.attributes.set(comm, Keyval::get(keyval, Holder::Comm)?, value.value(Width::Address)?)
}

pub fn attr_put(comm: CommHandle, keyval: KeyHandle, value: Opaque) -> Result<()> {
    COMMS.get(comm)?.attributes.set(comm, Keyval::get(keyval, Holder::Comm)?, value.value(Width::Integer)?)
}

pub fn comm_get_attr(comm: CommHandle, keyval: KeyHandle, value: Opaque, flag: Out<i32>) -> Result<()> {
    get_of_comm(comm, keyval, value, flag, value.width(Width::Address))
}

pub fn attr_get(comm: CommHandle, keyval: KeyHandle, value: Opaque, flag: Out<i32>) -> Result<()> {
    get_of_comm(comm, keyval, value, flag, value.width(Width::Integer))
}

pub fn comm_delete_attr(comm: CommHandle, keyval: KeyHandle) -> Result<()> {
    COMMS.get(comm)?.attributes.delete(comm, &Keyval::get(keyval, Holder::Comm)?)
}

pub fn type_create_keyval(
    copy: Function,
    delete: Function,
    keyval: Out<KeyHandle>,
    extra: Opaque,
) -> Result<()> {
    keyval.set(create(Holder::Type, copy, delete, extra.value(Width::Address)?)?)
}

pub fn type_free_keyval(keyval: Out<KeyHandle>) -> Result<()> {
    free(Holder::Type, keyval)
}

pub fn type_set_attr(datatype: TypeHandle, keyval: KeyHandle, value: Opaque) -> Result<()> {
    TYPES.get(datatype)?.attributes.set(
        datatype,
        Keyval::get(keyval, Holder::Type)?,
        value.value(Width::Address)?,
    )
}

pub fn type_get_attr(datatype: TypeHandle, keyval: KeyHandle, value: Opaque, flag: Out<i32>) -> Result<()> {
    let width = value.width(Width::Address);
    answer(
        TYPES.get(datatype)?.attributes.get(&Keyval::get(keyval, Holder::Type)?, width),
        value,
        flag,
        width,
    )
}

pub fn type_delete_attr(datatype: TypeHandle, keyval: KeyHandle) -> Result<()> {
    TYPES.get(datatype)?.attributes.delete(datatype, &Keyval::get(keyval, Holder::Type)?)
}

pub fn win_create_keyval(
    copy: Function,
    delete: Function,
    keyval: Out<KeyHandle>,
    extra: Opaque,
) -> Result<()> {
    keyval.set(create(Holder::Win, copy, delete, extra.value(Width::Address)?)?)
}

pub fn win_free_keyval(keyval: Out<KeyHandle>) -> Result<()> {
    free(Holder::Win, keyval)
}

pub fn win_set_attr(win: WinHandle, keyval: KeyHandle, value: Opaque) -> Result<()> {
    WINDOWS.get(win)?.attributes.set(win, Keyval::get(keyval, Holder::Win)?, value.value(Width::Address)?)
}

pub fn win_get_attr(win: WinHandle, keyval: KeyHandle, value: Opaque, flag: Out<i32>) -> Result<()> {
    let (window, width) = (WINDOWS.get(win)?, value.width(Width::Address));
    let found = match window.predefined.iter().find(|(key, _)| *key == keyval) {
        Some((_, predefined)) => Some(predefined.seen_as(width)),
        None => window.attributes.get(&Keyval::get(keyval, Holder::Win)?, width),
    };
    answer(found, value, flag, width)
}

pub fn win_delete_attr(win: WinHandle, keyval: KeyHandle) -> Result<()> {
    WINDOWS.get(win)?.attributes.delete(win, &Keyval::get(keyval, Holder::Win)?)
}

/// Gives the predefined keys their values, in a job of so many ranks.
pub(super) fn predefine_keys(size: usize) {
    let (abi, part) = (Abi::current(), std::env::var(dalsegno_runtime::PART_VARIABLE).ok());
    set_predefined(MPI_TAG_UB, Comm::TAG_UB);
    set_predefined(MPI_HOST, MPI_PROC_NULL.number(abi));
    set_predefined(MPI_IO, MPI_ANY_SOURCE.number(abi));
    set_predefined(MPI_UNIVERSE_SIZE, size as i32);
    set_predefined(MPI_APPNUM, part.and_then(|text| text.parse().ok()).unwrap_or(0));
    super::errors::note_last_class();
}

pub(super) fn set_predefined(key: KeyHandle, value: i32) {
    PREDEFINED.0[key.slot()].set(value);
}

fn get_of_comm(comm: CommHandle, key: KeyHandle, value: Opaque, flag: Out<i32>, width: Width) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let found = match PREDEFINED.0.get(key.slot()).filter(|_| key != MPI_KEYVAL_INVALID) {
        Some(cell) if width == Width::Pointer => Some(Address::of(cell.as_ptr()).value()),
        Some(cell) => Some(cell.get().into()),
        None => comm.attributes.get(&Keyval::get(key, Holder::Comm)?, width),
    };
    answer(found, value, flag, width)
}

fn create(holder: Holder, copy: Function, delete: Function, extra: AttributeValue) -> Result<KeyHandle> {
    let functions = AttributeFunctions { copy, delete, extra, proxies: Cell::default() };
    Ok(KEYVALS.insert(Keyval { holder, functions })?.handle)
}

fn free(holder: Holder, key: Out<KeyHandle>) -> Result<()> {
    // While attributes still have the key, freeing it again does nothing.
    key.set(KEYVALS.release(&Keyval::get(key.cell()?.get(), holder)?))
}

fn answer(found: Option<i64>, value: Opaque, flag: Out<i32>, width: Width) -> Result<()> {
    found.map(|found| value.set(found, width)).transpose()?;
    flag.set(found.is_some().into())
}
