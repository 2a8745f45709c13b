//! Attributes of communicators and datatypes.

use std::cell::Cell;

use super::prelude::*;
use crate::objects::attributes::{Holder, KEYVALS, Keyval, Width};
use crate::process;
use crate::serialized::Serialized;

pub use {
    comm_create_keyval as keyval_create, comm_delete_attr as attr_delete, comm_free_keyval as keyval_free,
    comm_get_attr as attr_get, comm_set_attr as attr_put,
};

pub(super) static LAST_USED_CODE: Serialized<Cell<i32>> = Serialized(Cell::new(MPI_ERR_LASTCODE));
static UNIVERSE_SIZE: Serialized<Cell<i32>> = Serialized(Cell::new(0));

pub fn comm_create_keyval(
    comm_copy_attr_fn: Callback,
    comm_delete_attr_fn: Callback,
    keyval: Out<i32>,
    extra_state: Address,
) -> Result<()> {
    keyval.set(create(Holder::Comm, comm_copy_attr_fn, comm_delete_attr_fn, extra_state)?)
}

pub fn comm_free_keyval(keyval: Out<i32>) -> Result<()> {
    free(Holder::Comm, keyval)
}

pub fn comm_set_attr(comm: CommHandle, keyval: i32, attribute_val: Address) -> Result<()> {
    comm_set_attr_as(comm, keyval, attribute_val, Width::Pointer)
}

pub fn comm_get_attr(comm: CommHandle, keyval: i32, attribute_val: Address, flag: Out<i32>) -> Result<()> {
    comm_get_attr_as(comm, keyval, attribute_val, flag, Width::Pointer)
}

pub fn comm_delete_attr(comm: CommHandle, keyval: i32) -> Result<()> {
    COMMS.get(comm)?.attributes.delete(comm, &Keyval::get(keyval, Holder::Comm)?)
}

pub fn type_create_keyval(
    type_copy_attr_fn: Callback,
    type_delete_attr_fn: Callback,
    keyval: Out<i32>,
    extra_state: Address,
) -> Result<()> {
    keyval.set(create(Holder::Type, type_copy_attr_fn, type_delete_attr_fn, extra_state)?)
}

pub fn type_free_keyval(keyval: Out<i32>) -> Result<()> {
    free(Holder::Type, keyval)
}

pub fn type_set_attr(datatype: TypeHandle, keyval: i32, attribute_val: Address) -> Result<()> {
    type_set_attr_as(datatype, keyval, attribute_val, Width::Pointer)
}

pub fn type_get_attr(
    datatype: TypeHandle,
    keyval: i32,
    attribute_val: Address,
    flag: Out<i32>,
) -> Result<()> {
    type_get_attr_as(datatype, keyval, attribute_val, flag, Width::Pointer)
}

pub fn type_delete_attr(datatype: TypeHandle, keyval: i32) -> Result<()> {
    TYPES.get(datatype)?.attributes.delete(datatype, &Keyval::get(keyval, Holder::Type)?)
}

pub fn comm_set_attr_as(comm: CommHandle, key: i32, value: Address, width: Width) -> Result<()> {
    COMMS.get(comm)?.attributes.set(comm, Keyval::get(key, Holder::Comm)?, value, width)
}

pub fn comm_get_attr_as(
    comm: CommHandle,
    key: i32,
    value: Address,
    flag: Out<i32>,
    width: Width,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    // Fortran's number for a predefined key is one more than C's.
    let found = if (MPI_TAG_UB..=MPI_APPNUM + 1).contains(&key) {
        let cell = predefined((key - 1) | 1)?;
        let as_address = width == Width::Pointer && key % 2 == 1;
        Some(if as_address { Address::of(cell.as_ptr()) } else { Address::from_value(cell.get() as isize) })
    } else {
        comm.attributes.get(&Keyval::get(key, Holder::Comm)?, width)
    };
    answer(found, value, flag)
}

pub fn type_set_attr_as(datatype: TypeHandle, key: i32, value: Address, width: Width) -> Result<()> {
    TYPES.get(datatype)?.attributes.set(datatype, Keyval::get(key, Holder::Type)?, value, width)
}

pub fn type_get_attr_as(
    datatype: TypeHandle,
    key: i32,
    value: Address,
    flag: Out<i32>,
    width: Width,
) -> Result<()> {
    answer(TYPES.get(datatype)?.attributes.get(&Keyval::get(key, Holder::Type)?, width), value, flag)
}

fn predefined(key: i32) -> Result<&'static Cell<i32>> {
    static FIXED: Serialized<[Cell<i32>; 5]> = Serialized([
        Cell::new(Comm::TAG_UB),
        Cell::new(MPI_PROC_NULL),
        Cell::new(MPI_ANY_SOURCE),
        Cell::new(0),
        Cell::new(0),
    ]);
    let [tag_ub, nobody, anybody, zero, part] = &FIXED.0;
    UNIVERSE_SIZE.0.set(process::member()?.size as i32);
    Ok(match key {
        MPI_TAG_UB => tag_ub,
        MPI_HOST => nobody,
        MPI_IO => anybody,
        MPI_UNIVERSE_SIZE => &UNIVERSE_SIZE.0,
        MPI_LASTUSEDCODE => &LAST_USED_CODE.0,
        MPI_APPNUM => {
            part.set(
                std::env::var(dalsegno_runtime::PART_VARIABLE)
                    .ok()
                    .and_then(|text| text.parse().ok())
                    .unwrap_or(0),
            );
            part
        }
        _ => zero,
    })
}

fn create(holder: Holder, copy: Callback, delete: Callback, extra: Address) -> Result<i32> {
    Ok(KEYVALS.insert(Keyval { holder, copy, delete, extra, proxies: Cell::default() })?.handle)
}

fn free(holder: Holder, key: Out<i32>) -> Result<()> {
    // While attributes still have the key, freeing it again does nothing.
    key.set(KEYVALS.release(&Keyval::get(key.cell()?.get(), holder)?))
}

fn answer(found: Option<Address>, value: Address, flag: Out<i32>) -> Result<()> {
    found.map(|found| value.as_out().set(found)).transpose()?;
    flag.set(found.is_some().into())
}
