//! Raising an error, and the meaning of error codes.
//!
//! The library's own codes are plain classes. A class's text ends with its latest occurrence.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::{COMMS, ERRHANDLERS, Errhandler, SESSIONS};
use crate::abi::*;
use crate::failure::{Details, Failure, Result, failure};
use crate::files;
use crate::handles::Ref;
use crate::process;
use crate::serialized::Serialized;
use crate::windows::WINDOWS;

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

/// Whose error handler hears of a failure.
#[derive(Clone, Copy)]
pub enum Owner {
    Comm(CommHandle),
    Win(WinHandle),
    File(FileHandle),
    Session(SessionHandle),
    /// Of a call that makes its object, and is given the handler.
    Handler(ErrhandlerHandle),
}

impl Owner {
    /// A wrong handle leaves the failure to the process, or to `MPI_FILE_NULL`.
    fn handler(self) -> Option<(Self, Ref<Errhandler>)> {
        let own = match self {
            Self::Comm(comm) => COMMS.get(comm).map(|its| its.errhandler.get()),
            Self::Win(window) => WINDOWS.get(window).map(|its| its.errhandler.get()),
            Self::File(file) => files::errhandler(file).or_else(|_| files::errhandler(MPI_FILE_NULL)),
            Self::Session(session) => SESSIONS.get(session).map(|its| its.errhandler.get()),
            Self::Handler(handler) => ERRHANDLERS.get(handler),
        };
        // MPI 3 names the first, and MPI 4 the second.
        let of = |comm| {
            Some((Self::Comm(comm), COMMS.get(comm).ok()?.errhandler.get())).filter(|its| !is_fatal(&its.1))
        };
        own.ok()
            .map(|handler| (self, handler))
            .or_else(|| [MPI_COMM_WORLD, MPI_COMM_SELF].into_iter().find_map(of))
    }
}

fn is_fatal(handler: &Ref<Errhandler>) -> bool {
    [MPI_ERRORS_ARE_FATAL, MPI_ERRORS_ABORT].contains(&handler.handle)
}

/// Calls the error handler, and returns the code if that returns. `thrower` is for `THROW_EXCEPTIONS`.
#[cold]
pub fn raise(call: &str, owner: Owner, mut failure: Failure, thrower: Option<Function>) -> i32 {
    let named = failure.take_comm().map(|comm| (Owner::Comm(comm.handle), comm.errhandler.get()));
    let Details { code, text, is_unsupported, .. } = *failure.0;
    let what = format!("{call}: {text}");
    let Some((owner, handler)) = named.or_else(|| owner.handler()).filter(|(_, its)| !is_fatal(its)) else {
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
    let thrower = thrower.filter(|_| handler.handle == THROW_EXCEPTIONS && matches!(owner, Owner::Comm(_)));
    let (function, proxy) = (handler.function.or(thrower), handler.proxy.get());
    // Its count must not change while an exception unwinds, when other threads may be in the library.
    drop(handler);
    match (function, owner) {
        (None, _) => {}
        (Some(function), Owner::Comm(comm)) => function.handle_error(proxy, comm, code),
        (Some(function), Owner::Win(window)) => function.handle_error(proxy, window, code),
        (Some(function), Owner::File(file)) => function.handle_error(proxy, file, code),
        (Some(function), Owner::Session(session)) => function.handle_error(proxy, session, code),
        (Some(function), Owner::Handler(_)) if call == "MPI_Session_init" => {
            function.handle_error(proxy, MPI_SESSION_NULL, code)
        }
        (Some(function), Owner::Handler(_)) => function.handle_error(proxy, MPI_COMM_NULL, code),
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
    if (0..=LAST_CLASS.min(last)).contains(&number) || number == last || !matches!(code, Code::Number(_)) {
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
        MPI_ERR_ACCESS => "permission denied",
        MPI_ERR_AMODE => "invalid access mode",
        MPI_ERR_BAD_FILE => "invalid file name",
        MPI_ERR_CONVERSION => "conversion failed",
        MPI_ERR_DUP_DATAREP => "the data representation exists already",
        MPI_ERR_FILE_EXISTS => "the file exists",
        MPI_ERR_FILE_IN_USE => "the file is in use",
        MPI_ERR_FILE => "invalid file handle",
        MPI_ERR_NOT_SAME => "the ranks gave different arguments",
        MPI_ERR_NO_SPACE => "no space left",
        MPI_ERR_NO_SUCH_FILE => "no such file",
        MPI_ERR_QUOTA => "quota exceeded",
        MPI_ERR_READ_ONLY => "read-only file",
        MPI_ERR_WIN => "invalid window",
        MPI_ERR_BASE => "invalid base address",
        MPI_ERR_LOCKTYPE => "invalid lock type",
        MPI_ERR_RMA_CONFLICT => "conflicting accesses to a window",
        MPI_ERR_RMA_SYNC => "wrong synchronization of one-sided calls",
        MPI_ERR_SIZE => "invalid size",
        MPI_ERR_DISP => "invalid displacement",
        MPI_ERR_ASSERT => "invalid assertion",
        MPI_ERR_RMA_RANGE => "access outside the window",
        MPI_ERR_RMA_ATTACH => "the memory cannot be attached",
        MPI_ERR_RMA_SHARED => "the memory cannot be shared",
        MPI_ERR_RMA_FLAVOR => "wrong flavor of window",
        MPI_ERR_SESSION => "invalid session",
        MPI_T_ERR_NOT_INITIALIZED => "the tool interface is not initialized",
        MPI_T_ERR_INVALID_INDEX => "invalid index",
        MPI_T_ERR_INVALID_HANDLE => "invalid handle",
        MPI_T_ERR_INVALID_SESSION => "invalid session of the tool interface",
        MPI_T_ERR_INVALID_NAME => "invalid name",
        MPI_T_ERR_INVALID => "invalid use of the tool interface",
        Code::Number(_) => return format!("error {code}"),
    };
    text.into()
}
