//! What the C++ libraries of MPICH and Open MPI add to an object that they have just made. If making it failed,
//! that has been reported.

use dalsegno_runtime::Turn;

use crate::abi::*;
use crate::objects::attributes::KEYVALS;
use crate::objects::{ERRHANDLERS, OPS};

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_mpi_set_key_proxies(key: usize, copy: usize, delete: usize, caller: Caller) {
    let _turn = Turn::take();
    if let Ok(keyval) = KEYVALS.get(argument::<INT, _>(key, caller)) {
        // SAFETY: the C++ library's promise.
        keyval
            .functions
            .proxies
            .set(Some([copy, delete].map(|proxy| unsafe { Function::new(proxy, caller) })));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_mpi_set_op_proxy(op: usize, proxy: usize, caller: Caller) {
    let _turn = Turn::take();
    if let Ok(op) = OPS.get(argument::<HANDLE, _>(op, caller)) {
        // SAFETY: as above.
        op.proxy.set(Some(unsafe { Function::new(proxy, caller) }));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_mpi_set_errhandler_proxy(errhandler: usize, proxy: usize, caller: Caller) {
    let _turn = Turn::take();
    if let Ok(errhandler) = ERRHANDLERS.get(argument::<HANDLE, _>(errhandler, caller)) {
        // SAFETY: as above.
        errhandler.proxy.set(Some(unsafe { Function::new(proxy, caller) }));
    }
}
