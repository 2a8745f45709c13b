//! Raising an error, and the meaning of error codes.
//!
//! The library's own codes are plain classes. A class's text ends with its latest occurrence.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::COMMS;
use crate::abi::*;
use crate::failure::{Details, Failure, Result, failure};
use crate::process;
use crate::serialized::Serialized;

/// The codes that the program has added, from just past `MPI_ERR_LASTCODE`. `None` for one that it has removed.
pub static ADDED: Serialized<RefCell<Vec<Option<Added>>>> = Serialized(RefCell::new(Vec::new()));
static LATEST: Serialized<RefCell<BTreeMap<Code, String>>> = Serialized(RefCell::new(BTreeMap::new()));
static NAMED_AS_UNSUPPORTED: Serialized<RefCell<BTreeSet<String>>> =
    Serialized(RefCell::new(BTreeSet::new()));

/// No ABI has a class beyond this, but for the tool interface's.
const LAST_CLASS: i32 = 105;

pub struct Added {
    pub class: Code,
    pub text: Vec<u8>,
}

/// Calls the error handler, and returns the code if that returns. `thrower` is for `THROW_EXCEPTIONS`.
#[cold]
pub fn raise(call: &str, comm: CommHandle, mut failure: Failure, thrower: Option<Function>) -> i32 {
    let named = failure.take_comm();
    let Details { code, text, is_unsupported, .. } = *failure.0;
    let what = format!("{call}: {text}");
    let comm = named.or_else(|| COMMS.get(comm).or_else(|_| COMMS.get(MPI_COMM_WORLD)).ok());
    let found = comm.map(|comm| (comm.handle, comm.errhandler.borrow().clone()));
    let Some((comm, handler)) =
        found.filter(|(_, its)| ![MPI_ERRORS_ARE_FATAL, MPI_ERRORS_ABORT].contains(&its.handle))
    else {
        let class =
            class_of(code).ok().filter(|class| (1..=LAST_CLASS).contains(&class.number(Abi::current())));
        process::fail(
            class.unwrap_or(MPI_ERR_OTHER),
            format_args!("fatal error in {what} ({})", meaning(code)),
        );
    };
    if is_unsupported && NAMED_AS_UNSUPPORTED.0.borrow_mut().insert(call.into()) {
        let words = format!("{what}. The program was given an error, and goes on");
        dalsegno_runtime::on_own_stack(|| process::warn(words));
    }
    LATEST.0.borrow_mut().insert(code, what);
    if let Some(function) = handler.function.or(thrower.filter(|_| handler.handle == THROW_EXCEPTIONS)) {
        function.handle_error(handler.proxy.get(), comm, code);
    }
    code.number(Abi::current())
}

/// The code at a place in [`ADDED`].
pub fn added_at(index: usize) -> Code {
    Code::Number((MPI_ERR_LASTCODE.get() + 1 + index) as i32)
}

/// The place in [`ADDED`] of a code that the program has added.
pub fn added(code: Code) -> Result<usize> {
    let index = usize::try_from(code.number(Abi::current()))
        .ok()
        .and_then(|its| its.checked_sub(MPI_ERR_LASTCODE.get() + 1));
    index
        .filter(|&index| ADDED.0.borrow().get(index).is_some_and(Option::is_some))
        .ok_or_else(|| failure!(MPI_ERR_ARG, "{code} is no such error code"))
}

/// Runs `visit` on a code that the program has added.
pub fn with_added<T>(code: Code, visit: impl FnOnce(&mut Added) -> T) -> Result<T> {
    added(code).map(|index| visit(ADDED.0.borrow_mut()[index].as_mut().expect("an added code")))
}

pub fn class_of(code: Code) -> Result<Code> {
    let (number, last) = (code.number(Abi::current()), MPI_ERR_LASTCODE.get() as i32);
    if (0..=LAST_CLASS.min(last)).contains(&number) || number == last {
        return Ok(code);
    }
    with_added(code, |added| added.class)
}

pub fn text_of(code: Code) -> Result<Vec<u8>> {
    class_of(code)?;
    Ok(match (with_added(code, |added| added.text.clone()), LATEST.0.borrow().get(&code)) {
        (Ok(text), _) => text,
        (_, Some(latest)) => format!("{}, last in {latest}", meaning(code)).into(),
        (_, None) => meaning(code).into(),
    })
}

fn meaning(code: Code) -> String {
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
        Code::Number(_) => return format!("error {code}"),
    };
    text.into()
}
