//! The functions that the front ends call, and what every one does around its work.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use dalsegno_runtime::{Turn, on_own_stack};

use crate::abi::*;
use crate::failure::{Failure, Result, failure};
use crate::objects;
use crate::objects::errors::{self, Owner};
use crate::process;

#[allow(non_snake_case, unused_variables, unused_unsafe, clippy::all, clippy::undocumented_unsafe_blocks)]
mod points {
    use super::{blame, guarded, guarded_apart};
    use crate::abi::*;
    use crate::calls::{self, Manner};

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}

/// Each finds the object whose handler hears of a call's failure, from one of its arguments.
mod blame {
    use crate::abi::*;
    use crate::objects::errors::Owner;

    macro_rules! by_handle {
        ($($by_value:ident $(, $by_address:ident)?: $variant:ident;)+) => {$(
            pub unsafe fn $by_value(word: usize, caller: Caller) -> Owner {
                Owner::$variant(argument::<HANDLE, _>(word, caller))
            }

            $(pub unsafe fn $by_address(word: usize, caller: Caller) -> Owner {
                // SAFETY: the program's promise for the call's argument.
                let place = unsafe { Out::new::<HANDLE>(word, caller) }.cell();
                Owner::$variant(place.map_or(Handle::NULL, Place::get))
            })?
        )+};
    }

    by_handle! { comm: Comm; errhandler: Handler; file, file_at: File; session, session_at: Session; win, win_at: Win; }

    pub unsafe fn process(_: usize, _: Caller) -> Owner {
        Owner::Comm(MPI_COMM_NULL)
    }

    pub unsafe fn no_file(_: usize, _: Caller) -> Owner {
        Owner::File(MPI_FILE_NULL)
    }

    pub unsafe fn nobody(_: usize, _: Caller) -> Owner {
        Owner::Handler(MPI_ERRORS_RETURN)
    }
}

/// One of those functions, and the argument for it.
type Blame = (unsafe fn(usize, Caller) -> Owner, usize);

/// Runs a call, and takes a failure to the error handler. That may throw or jump, so it is called
/// with nothing left to do.
#[inline(always)]
pub fn guarded(call: &'static str, caller: Caller, blame: Blame, work: impl FnOnce() -> Result<()>) -> i32 {
    let work = || {
        if !caller.abi.is_chosen() {
            choose(caller.abi);
        }
        work()
    };
    match shielded(call, work) {
        Ok(()) => 0,
        Err(failure) => {
            let _turn = Turn::take();
            // SAFETY: the entry point has paired the function with its argument.
            errors::raise(call, unsafe { blame.0(blame.1, caller) }, failure, Some(Function::thrower(caller)))
        }
    }
}

#[inline(never)]
pub fn guarded_apart(call: &'static str, caller: Caller, blame: Blame, work: &dyn Fn() -> Result<()>) -> i32 {
    guarded(call, caller, blame, work)
}

/// A panic is a bug of the library's, after which nothing can be trusted.
#[inline(always)]
pub fn shielded(call: &str, work: impl FnOnce() -> Result<()>) -> std::result::Result<(), Failure> {
    // Only a failure is written to the program's stack. The unused part of an `Ok` would be ours.
    let mut outcome = Ok(());
    on_own_stack(
        #[inline(always)]
        || match catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || (Turn::take(), work()).1,
        )) {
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
    guarded_apart(call, caller, comm.map_or((blame::process, 0), |&comm| (blame::comm, comm)), &|| {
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
