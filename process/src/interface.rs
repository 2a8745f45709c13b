//! The library's way into the journal, which may be in another shared object.

use std::ffi::c_char;

use dalsegno_os::aside;
use dalsegno_recovery::codec;
use dalsegno_recovery::enrolment::JOURNAL_VARIABLE;
use dalsegno_recovery::link::VERSION;

use crate::call::Call;
use crate::host::{Host, NoJournal, Notice, Reply};
use crate::launch::variable;
use crate::stack::{STACK, Stack};
use crate::{dispatch, loader, start};

type Receiver = unsafe extern "C" fn(*const u8, usize, *mut Vec<u8>);

#[repr(C)]
pub struct Interface {
    version: u32,
    notify: unsafe extern "C" fn(*const u8, usize, &'static Host, Receiver, *mut Vec<u8>),
    after_call: extern "C" fn(),
    /// The library is in this process, which may therefore join.
    note_loaded: extern "C" fn(),
    stack: &'static Stack,
}

pub static INTERFACE: Interface = Interface {
    version: VERSION,
    notify,
    after_call: dispatch::after_library_call,
    note_loaded: start::note_loaded,
    stack: &STACK,
};

/// The library's end.
#[derive(Clone, Copy)]
pub struct JournalHandle {
    interface: &'static Interface,
    host: &'static Host,
}

impl JournalHandle {
    /// The preloaded journal, or else this copy.
    pub fn find(host: &'static Host) -> Self {
        Self { interface: preloaded().unwrap_or(&INTERFACE), host }
    }

    pub fn notify(self, notice: &Notice) -> Reply {
        unsafe extern "C" fn receive(bytes: *const u8, len: usize, reply: *mut Vec<u8>) {
            // SAFETY: the journal passes its own bytes, and the vector that it was given.
            unsafe { (*reply).extend_from_slice(std::slice::from_raw_parts(bytes, len)) }
        }
        if self.interface.version != VERSION {
            return Err(NoJournal::OtherRelease);
        }
        let (bytes, mut reply) = (codec::encode(notice).map_err(|_| NoJournal::Garbled)?, Vec::new());
        // SAFETY: the bytes and the vector outlive the call.
        unsafe { (self.interface.notify)(bytes.as_ptr(), bytes.len(), self.host, receive, &raw mut reply) };
        codec::decode(&reply).map_err(|_| NoJournal::VariablesLost)?
    }

    /// The one that the journal uses too, so that each can call the other.
    pub fn stack(self) -> &'static Stack {
        if self.interface.version == VERSION { self.interface.stack } else { &STACK }
    }

    /// The program is about to get control back. Its signal handlers may run in here.
    pub fn after_call(self) {
        (self.interface.after_call)();
    }
}

/// For the constructor of the rank's library. If nothing is preloaded, its own copy of this crate takes over.
/// Returns whether the process belongs to a job that has a log.
///
/// # Safety
/// The arguments are those that the loader has passed.
pub unsafe fn start_linked(arguments: *const *const c_char, environment: *const *const c_char) -> bool {
    let call = Call::new(0, [arguments as u64, environment as u64]);
    let has_log = variable(&call, JOURNAL_VARIABLE).is_some();
    if has_log {
        aside::begin(1);
        match preloaded() {
            Some(preloaded) if preloaded.version == VERSION => (preloaded.note_loaded)(),
            Some(_) => {}
            None => start::start(&call, 1, |process| process.enrol(false, false)),
        }
    }
    has_log
}

fn preloaded() -> Option<&'static Interface> {
    // SAFETY: that is the type of the preloaded library's variable.
    unsafe { loader::symbol(c"DALSEGNO_JOURNAL").cast::<&Interface>().as_ref() }.copied()
}

unsafe extern "C" fn notify(
    bytes: *const u8,
    len: usize,
    host: &'static Host,
    receive: Receiver,
    into: *mut Vec<u8>,
) {
    // SAFETY: `JournalHandle` passes its own bytes and its vector.
    dispatch::notify(unsafe { std::slice::from_raw_parts(bytes, len) }, host, |reply| unsafe {
        receive(reply.as_ptr(), reply.len(), into)
    });
}
