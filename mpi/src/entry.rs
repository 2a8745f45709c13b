//! The exported `MPI_` and `PMPI_` functions, and what every one does around its work.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dalsegno_runtime::on_own_stack;

use crate::abi::*;
use crate::failure::{Failure, Result};
use crate::objects::{self, errors};
use crate::process;

#[allow(non_snake_case, unused_variables, clippy::all)]
mod points {
    use super::guarded;
    use crate::abi::{MPI_COMM_WORLD, Status};
    use crate::calls;
    use crate::failure::Failure;
    use crate::pointer::{Address, Callback, In, Out};

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}

/// Runs a call, and takes a failure to the error handler. That may throw or jump, so it is called
/// with nothing left to do.
#[inline(always)]
pub fn guarded(call: &'static str, comm: CommHandle, work: impl FnOnce() -> Result<()>) -> i32 {
    match shielded(call, work) {
        Ok(()) => MPI_SUCCESS,
        Err(failure) => errors::raise(call, comm, failure),
    }
}

/// A panic is a bug of the library's, after which nothing can be trusted.
#[inline(always)]
pub fn shielded(call: &str, work: impl FnOnce() -> Result<()>) -> std::result::Result<(), Failure> {
    // Only a failure is written to the program's stack. The unused part of an `Ok` would be ours.
    let mut outcome = Ok(());
    on_own_stack(
        #[inline(always)]
        || {
            let prepared = || {
                objects::predefine();
                work()
            };
            match catch_unwind(AssertUnwindSafe(prepared)) {
                Ok(Ok(())) => {}
                Ok(failure) => outcome = failure,
                Err(_) => process::die(MPI_ERR_INTERN, format_args!("{call} met a bug in the library")),
            }
        },
    );
    outcome
}
