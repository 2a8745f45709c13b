//! The functions that the front ends call, and what every one does around its work.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use dalsegno_runtime::on_own_stack;

use crate::abi::*;
use crate::failure::{Failure, Result, failure};
use crate::objects::{self, errors};
use crate::process;

#[allow(non_snake_case, unused_variables, unused_unsafe, clippy::all, clippy::undocumented_unsafe_blocks)]
mod points {
    use super::{guarded, guarded_apart};
    use crate::abi::*;
    use crate::calls;

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}

/// Runs a call, and takes a failure to the error handler. That may throw or jump, so it is called
/// with nothing left to do.
#[inline(always)]
pub fn guarded(
    call: &'static str,
    caller: Caller,
    comm: Option<usize>,
    work: impl FnOnce() -> Result<()>,
) -> i32 {
    let work = || {
        if !caller.abi.is_chosen() {
            choose(caller.abi);
        }
        work()
    };
    match shielded(call, work) {
        Ok(()) => 0,
        Err(failure) => {
            let comm = comm.map_or(MPI_COMM_WORLD, |word| argument::<HANDLE, _>(word, caller));
            errors::raise(call, comm, failure, Some(Function::thrower(caller)))
        }
    }
}

#[inline(never)]
pub fn guarded_apart(
    call: &'static str,
    caller: Caller,
    comm: Option<usize>,
    work: &dyn Fn() -> Result<()>,
) -> i32 {
    guarded(call, caller, comm, work)
}

/// A panic is a bug of the library's, after which nothing can be trusted.
#[inline(always)]
pub fn shielded(call: &str, work: impl FnOnce() -> Result<()>) -> std::result::Result<(), Failure> {
    // Only a failure is written to the program's stack. The unused part of an `Ok` would be ours.
    let mut outcome = Ok(());
    on_own_stack(
        #[inline(always)]
        || match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(failure) => outcome = failure,
            Err(_) => process::fail(MPI_ERR_INTERN, format_args!("{call} met a bug in the library")),
        },
    );
    outcome
}

#[cold]
fn choose(abi: Abi) {
    static FIRST_CALL: Once = Once::new();
    FIRST_CALL.call_once(|| {
        objects::predefine(abi);
        abi.choose();
    });
    if !abi.is_chosen() {
        let [first, second] = [Abi::current(), abi].map(Abi::owner);
        process::die(
            process::WRONG_USAGE,
            format_args!(
                "this process calls MPI by two binary interfaces, {first}'s and {second}'s; use builds for one"
            ),
        );
    }
}

/// For a call that is not supported. `section` is its part of the standard, if it has one.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dalsegno_mpi_absent(
    call: *const c_char,
    section: *const c_char,
    comm: Option<&usize>,
    caller: Caller,
) -> i32 {
    // SAFETY: the front end passes literals, and is never unloaded.
    let (call, section) = unsafe { (literal(call), (!section.is_null()).then(|| literal(section))) };
    guarded_apart(call, caller, comm.copied(), &|| {
        let part = section.map_or("this extension".into(), |section| format!("this part of MPI: {section}"));
        Err(failure!(MPI_ERR_UNSUPPORTED_OPERATION, "Dalsegno does not support {part}").unsupported())
    })
}

/// For one that has no way to return an error.
#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_mpi_refuse(call: *const c_char) -> ! {
    // SAFETY: as above.
    let call = unsafe { literal(call) };
    process::fail(MPI_ERR_UNSUPPORTED_OPERATION, format_args!("{call} is not supported"))
}

unsafe fn literal(text: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default()
}
