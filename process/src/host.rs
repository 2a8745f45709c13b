//! What the rank's library and the journal know of each other. They may be in different shared objects, each
//! with a copy of this crate and a heap of its own, so only plain data and bytes cross.

use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use dalsegno_os::Secret;
use dalsegno_recovery::RecordKind;
use dalsegno_recovery::checkpoint::Summary;
use dalsegno_recovery::enrolment::JOURNAL_VARIABLE;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

static JOINED: AtomicPtr<Host> = AtomicPtr::new(std::ptr::null_mut());

/// What the library does for the journal. Each function acts only for a thread whose standing is `Program`.
#[repr(C)]
pub struct Host {
    pub place: extern "C" fn() -> Place,
    /// Returns whether the record is in the log.
    pub append: unsafe extern "C" fn(*const u8, usize, RecordKind) -> bool,
    /// Waits until the determinants so far would outlive the node.
    pub secure: extern "C" fn(),
    /// The rank has come to depend on a file that a replay may lack. A snapshot would hold what it needs.
    pub ask_for_snapshot: extern "C" fn(),
    /// In a replay, does now what the progress thread has yet to repeat before the next library call.
    pub serve_again: extern "C" fn(),
    /// Whether the rank's place in its standard input must be known to the byte, for a checkpoint.
    pub is_input_exact: &'static AtomicBool,
    /// Takes a clock's number, its real value and the least that it may show. Returns the value to show.
    pub read_clock: extern "C" fn(u8, u64, u64) -> u64,
    /// The library's own thread, or zero. A recorded call may wait for it, so its calls must wait for none.
    pub progress_thread: &'static AtomicUsize,
    /// While this is set, the journal is to hear of the end of each library call.
    pub attention: &'static AtomicBool,
}

impl Host {
    /// For those who must not wait for the journal's lock. `None` before the join, and in a child.
    pub(crate) fn joined() -> Option<&'static Self> {
        // SAFETY: it is null, or comes from a reference that lives for ever.
        unsafe { JOINED.load(Acquire).as_ref() }
    }

    pub(crate) fn set_joined(host: Option<&'static Self>) {
        JOINED.store(host.map_or(std::ptr::null_mut(), |host| std::ptr::from_ref(host).cast_mut()), Release);
    }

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
    /// Whether a receiver has had a message that the history lacks, and that is yet to be sent again.
    pub has_sends: bool,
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
    /// A checkpoint is being taken. The reply is the state that it keeps.
    Saving,
    Saved,
    /// The reply is a [`SnapshotOutcome`].
    Snapshot(Box<SnapshotOrder>),
    /// A restored process has joined, and this is its history.
    Replaying {
        records: Records,
        has_steps: bool,
    },
    /// Start-up is over, and calls on these files are not recorded from here on. A checkpoint has the
    /// journal's state, and records that follow it.
    Restored {
        protected: Vec<ByteBuf>,
        checkpoint: Option<(ByteBuf, Records)>,
    },
    /// A protected file is about to be cut back.
    Cutting {
        path: ByteBuf,
        len: u64,
    },
    /// Two threads are inside library calls.
    Overlap,
    /// The rank is about to map a window that other ranks write.
    SharesMemory,
    /// It has unmapped one.
    EndsSharing,
    /// The reply has a byte if the rank may change no file.
    IsReadOnly,
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotOrder {
    /// It lacks only the file's digest.
    pub summary: Summary,
    pub path: PathBuf,
    /// The inodes of the pipes and sockets that came from the agent.
    pub handed_down: Vec<u64>,
    /// A larger one is written past the page cache.
    pub memory: u64,
    /// How long the rank has stood still for it already.
    pub waited: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum SnapshotOutcome {
    Taken,
    /// It can be taken in a moment.
    PutOff,
    /// The words follow "as".
    Refused(String),
    /// This is a new process, which is to join at the socket of that name.
    Restored {
        agent: Vec<u8>,
        secret: Secret,
    },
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
