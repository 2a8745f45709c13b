//! Raising an error, and the meaning of error codes.
//!
//! The library's own codes are plain classes. A class's text ends with its latest occurrence.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::transmute;

use super::COMMS;
use super::errhandler::ABORT;
use crate::abi::*;
use crate::failure::{Details, Failure, Result, failure};
use crate::pointer::Callback;
use crate::process;
use crate::serialized::Serialized;

/// The class and text of each code that the program has added, from just past `MPI_ERR_LASTCODE`.
pub static ADDED: Serialized<RefCell<Vec<ClassAndText>>> = Serialized(RefCell::new(Vec::new()));
static LATEST: Serialized<RefCell<BTreeMap<i32, String>>> = Serialized(RefCell::new(BTreeMap::new()));

/// MPICH and later standards have classes up to this.
const LAST_CLASS: i32 = 105;

type ClassAndText = (i32, Vec<u8>);

/// Calls the error handler, and returns the code if that returns.
#[cold]
pub fn raise(call: &str, comm: CommHandle, mut failure: Failure) -> i32 {
    type Function = unsafe extern "C-unwind" fn(*mut CommHandle, *mut i32, ...);
    type Proxy = unsafe extern "C-unwind" fn(i32, *mut CommHandle, *mut i32, Callback);
    let named = failure.take_comm();
    let Details { mut code, text, .. } = *failure.0;
    let what = format!("{call}: {text}");
    let comm = named.or_else(|| COMMS.get(comm).or_else(|_| COMMS.get(MPI_COMM_WORLD)).ok());
    let found = comm.map(|comm| (comm.handle, comm.errhandler.borrow().clone()));
    let Some((mut comm, handler)) =
        found.filter(|(_, its)| ![MPI_ERRORS_ARE_FATAL, ABORT].contains(&its.handle))
    else {
        let status = class_of(code).ok().filter(|class| (1..=LAST_CLASS).contains(class));
        process::die(
            status.unwrap_or(MPI_ERR_OTHER),
            format_args!("fatal error in {what} ({})", meaning(code)),
        );
    };
    LATEST.0.borrow_mut().insert(code, what);
    let returned = code;
    // SAFETY: these are the types that the functions were registered with.
    unsafe {
        if let Some(proxy) = transmute::<Callback, Option<Proxy>>(handler.proxy.get()) {
            proxy(0, &mut comm, &mut code, handler.function);
        } else if let Some(function) = transmute::<Callback, Option<Function>>(handler.function) {
            function(&mut comm, &mut code);
        }
    }
    returned
}

/// The place in [`ADDED`] of a code that the program has added.
pub fn added(code: i32) -> Result<usize> {
    let index = usize::try_from(i64::from(code) - i64::from(MPI_ERR_LASTCODE) - 1).ok();
    index
        .filter(|&index| index < ADDED.0.borrow().len())
        .ok_or_else(|| failure!(MPI_ERR_ARG, "{code} is no such error code"))
}

pub fn class_of(code: i32) -> Result<i32> {
    match code {
        0..=LAST_CLASS | MPI_ERR_LASTCODE => Ok(code),
        _ => added(code).map(|index| ADDED.0.borrow()[index].0),
    }
}

pub fn text_of(code: i32) -> Result<Vec<u8>> {
    class_of(code)?;
    Ok(match (added(code), LATEST.0.borrow().get(&code)) {
        (Ok(index), _) => ADDED.0.borrow()[index].1.clone(),
        (_, Some(latest)) => format!("{}, last in {latest}", meaning(code)).into(),
        (_, None) => meaning(code).into(),
    })
}

fn meaning(code: i32) -> String {
    let text = match code {
        MPI_SUCCESS => "no error",
        MPI_ERR_BUFFER => "invalid buffer",
        MPI_ERR_COUNT => "invalid count",
        MPI_ERR_TYPE => "invalid datatype",
        MPI_ERR_TAG => "invalid tag",
        MPI_ERR_COMM => "invalid communicator",
        MPI_ERR_RANK => "invalid rank",
        MPI_ERR_ROOT => "invalid root",
        MPI_ERR_GROUP => "invalid group",
        MPI_ERR_OP => "invalid operation",
        MPI_ERR_TOPOLOGY => "invalid topology",
        MPI_ERR_DIMS => "invalid dimensions",
        MPI_ERR_ARG => "invalid argument",
        MPI_ERR_UNKNOWN => "unknown error",
        MPI_ERR_TRUNCATE => "message truncated",
        MPI_ERR_OTHER => "other error",
        MPI_ERR_INTERN => "internal error",
        MPI_ERR_IN_STATUS => "the error is in a status",
        MPI_ERR_PENDING => "pending request",
        MPI_ERR_REQUEST => "invalid request",
        MPI_ERR_INFO => "invalid info object",
        MPI_ERR_INFO_KEY => "invalid info key",
        MPI_ERR_INFO_VALUE => "invalid info value",
        MPI_ERR_INFO_NOKEY => "no such info key",
        MPI_ERR_IO => "input or output error",
        MPI_ERR_NO_MEM => "out of memory",
        MPI_ERR_KEYVAL => "invalid attribute key",
        MPI_ERR_UNSUPPORTED_DATAREP => "unsupported data representation",
        MPI_ERR_UNSUPPORTED_OPERATION => "unsupported operation",
        _ => return format!("error {code}"),
    };
    text.into()
}
