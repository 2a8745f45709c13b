//! The inside of a rank: the engine, wired to real transports, logs, the journal and an agent.
//!
//! The Rust interface and the MPI library both stand on this crate. None of it is stable.

mod attach;
mod checkpoints;
mod difference;
mod error;
mod events;
mod host;
mod journal;
mod launchers;
mod link;
mod parts;
mod patience;
mod pauses;
mod progress_thread;
mod runtime;
mod shared_memory;
mod snapshots;
mod start;
mod trimming;
mod turns;
mod witness;

pub use checkpoints::Checkpoints;
pub use dalsegno_logging::checkpoint_file::CheckpointError;
pub use dalsegno_process::program_imports;
pub use dalsegno_recovery::link::PART_VARIABLE;
pub use error::{Error, Result};
pub use journal::{on_own_stack, this_thread, undisturbed};
pub use parts::RankEngine;
pub use pauses::Pause;
pub use runtime::Runtime;
pub use shared_memory::SharedMemory;
pub use start::{current, start};
pub use turns::{Turn, are_taken as threads_take_turns};
