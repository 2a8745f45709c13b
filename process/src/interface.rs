//! Between the rank's library and the journal. They may be in different shared objects, each with a copy of
//! this crate and a heap of its own, so only plain data and bytes cross.

use std::sync::atomic::AtomicBool;

use dalsegno_recovery::enrolment::JOURNAL_VARIABLE;
use dalsegno_recovery::link::VERSION;
use dalsegno_recovery::{RecordKind, codec};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::trap::STACK;
use crate::{Stack, dispatch, loader, start};

/// What the library does for the journal. Each function acts only for a thread whose standing is `Program`.
#[repr(C)]
pub struct Host {
    pub place: extern "C" fn() -> Place,
    /// Returns whether the record is in the log.
    pub append: unsafe extern "C" fn(*const u8, usize, RecordKind) -> bool,
    /// Waits until the determinants so far would outlive the node.
    pub secure: extern "C" fn(),
    /// Takes a clock's number, its real value and the least that it may show. Returns the value to show.
    pub read_clock: extern "C" fn(u8, u64, u64) -> u64,
    /// While this is set, the journal is to hear of the end of each library call.
    pub attention: &'static AtomicBool,
}

impl Host {
    pub(crate) fn append(&self, record: &[u8], kind: RecordKind) -> bool {
        // SAFETY: the bytes outlive the call.
        unsafe { (self.append)(record.as_ptr(), record.len(), kind) }
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Place {
    pub standing: Standing,
    /// Whether the message log has steps that are yet to be repeated.
    pub has_steps: bool,
    pub calls: u64,
}

/// Whose code the calling thread is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Standing {
    /// The thread that made the last library call, outside the library. Only its calls are recorded.
    Program,
    Library,
    OtherThread,
}

/// Records, each with the number of library calls before it.
pub type Records = Vec<(u64, ByteBuf)>;

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The calling thread is in the library until `Joined`.
    Joining,
    Joined {
        records: Records,
        has_early_journal: bool,
        is_before_checkpoint: bool,
    },
    /// A checkpoint or a snapshot is being taken. The reply is the state that a checkpoint keeps.
    Saving,
    Saved,
    /// This process is a snapshot, and must not keep files open.
    Dormant,
    Woken {
        records: Records,
    },
    /// Start-up is over, and calls on these files are not recorded from here on. A checkpoint has the
    /// journal's state, and records that follow it.
    Restored {
        protected: Vec<ByteBuf>,
        checkpoint: Option<(ByteBuf, Records)>,
    },
    /// The reply has a byte if the rank may change no file.
    IsReadOnly,
}

/// Why this process has no journal.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum NoJournal {
    /// The journal could not start, for the reason that it gave then.
    #[error("{0}")]
    StartFailed(String),
    #[error("another of its processes has joined")]
    AnotherJoined,
    #[error("{JOURNAL_VARIABLE} has been taken out of its environment")]
    NotNamed,
    #[error("its environment has lost Dalsegno's variables")]
    VariablesLost,
    #[error("the preloaded library is of another release")]
    OtherRelease,
    #[error("a notice to the journal is garbled")]
    Garbled,
}

pub type Reply = Result<ByteBuf, NoJournal>;
type Receiver = unsafe extern "C" fn(*const u8, usize, *mut Vec<u8>);

#[repr(C)]
pub struct Interface {
    version: u32,
    notify: unsafe extern "C" fn(*const u8, usize, &'static Host, Receiver, *mut Vec<u8>),
    after_call: extern "C" fn(),
    note_loaded: extern "C" fn(),
    stack: &'static Stack,
}

impl Interface {
    /// The library is in this process, which may therefore join.
    pub(crate) fn note_loaded(&self) {
        if self.version == VERSION {
            (self.note_loaded)();
        }
    }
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

pub(crate) fn preloaded() -> Option<&'static Interface> {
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
