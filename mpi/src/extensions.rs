//! The functions that MPICH's Fortran and C++ libraries expect of the C library beside the standard's.

#![allow(non_snake_case)]

use crate::abi::*;
use crate::calls;
use crate::entry::guarded;
use crate::failure::Failure;
use crate::objects::attributes::{KEYVALS, Width};
use crate::objects::{ERRHANDLERS, OPS, requests};
use crate::pointer::{Address, Callback, Out};

/// `MPI_DUP_FN`.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    _: i32,
    _: i32,
    _: Address,
    value: Address,
    copy: Out<Address>,
    flag: Out<i32>,
) -> i32 {
    copy.set(value).and(flag.set(1)).map_or(MPI_ERR_ARG, |()| MPI_SUCCESS)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Comm_get_attr(
    comm: i32,
    key: i32,
    value: Address,
    flag: Out<i32>,
    width: i32,
) -> i32 {
    guarded("MPI_Comm_get_attr", comm, || {
        calls::comm_get_attr_as(comm, key, value, flag, Width::from_code(width))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Comm_set_attr(comm: i32, key: i32, value: Address, width: i32) -> i32 {
    guarded("MPI_Comm_set_attr", comm, || calls::comm_set_attr_as(comm, key, value, Width::from_code(width)))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Type_get_attr(
    of: i32,
    key: i32,
    value: Address,
    flag: Out<i32>,
    width: i32,
) -> i32 {
    let get = || calls::type_get_attr_as(of, key, value, flag, Width::from_code(width));
    guarded("MPI_Type_get_attr", MPI_COMM_WORLD, get)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Type_set_attr(of: i32, key: i32, value: Address, width: i32) -> i32 {
    guarded("MPI_Type_set_attr", MPI_COMM_WORLD, || {
        calls::type_set_attr_as(of, key, value, Width::from_code(width))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Win_get_attr() -> i32 {
    guarded("MPI_Win_get_attr", MPI_COMM_WORLD, || Err(Failure::unsupported("One-sided communication")))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Win_set_attr() -> i32 {
    guarded("MPI_Win_set_attr", MPI_COMM_WORLD, || Err(Failure::unsupported("One-sided communication")))
}

// The rest follow the call that made their object. If that failed, it has been reported.

#[unsafe(no_mangle)]
unsafe extern "C" fn MPII_Keyval_set_proxy(key: i32, copy: Callback, delete: Callback) {
    if let Ok(keyval) = KEYVALS.get(key) {
        keyval.proxies.set((copy, delete));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPII_Op_set_cxx(op: i32, proxy: Callback) {
    if let Ok(op) = OPS.get(op) {
        op.proxy.set(proxy);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPII_Errhandler_set_cxx(errhandler: i32, proxy: Callback) {
    if let Ok(errhandler) = ERRHANDLERS.get(errhandler) {
        errhandler.proxy.set(proxy);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPII_Grequest_set_lang_f77(request: i32) {
    if let Ok(generalized) = requests::generalized(request) {
        generalized.is_fortran.set(true);
    }
}
