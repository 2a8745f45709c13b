//! A rank as a Linux process. Its *journal* holds the result of each call that could differ on a second
//! run. A replay is answered from the journal and changes nothing. When the journal is used up, the
//! process's descriptors, locks and timers are made real again.
//!
//! `trap` catches the calls, `table` says what each one is, and `journal` hands it to the module for its
//! kind of resource. What the journal cannot hold is reported before it happens.

mod agent;
mod backtrace;
mod call;
mod children;
mod clocks;
mod directions;
mod dispatch;
mod drill;
mod early;
mod early_clocks;
mod error;
mod files;
mod glibc;
mod heap;
mod helper;
mod hiding;
mod history;
mod host;
mod identity;
mod input;
mod interface;
mod ipc;
mod journal;
mod launch;
mod loader;
mod queues;
mod reach;
mod record;
mod signals;
#[cfg_attr(not(target_arch = "x86_64"), path = "snapshot/absent.rs")]
mod snapshot;
mod stack;
mod start;
mod state;
mod step;
mod survivors;
mod table;
mod tape;
#[cfg_attr(not(target_arch = "x86_64"), path = "tracer/absent.rs")]
mod tracer;
mod trap;
mod undo;
mod vfork;
mod wanted;
mod words;

pub use agent::Agent;
pub use backtrace::backtrace;
pub use error::StartError;
pub use heap::Heap;
pub use host::{Host, NoJournal, Notice, Place, Records, SnapshotOrder, SnapshotOutcome, Standing};
pub use interface::{INTERFACE, Interface, JournalHandle, start_linked};
pub use loader::program_imports;
pub use reach::is_disposable;
pub use record::early_journal;
pub use snapshot::{Misfit, check_snapshot};
pub use stack::{Stack, this_thread};
pub use start::{Constructor, note_object, start_preloaded};
pub use tracer::bypasses_the_journal;
pub use words::Narrator;
