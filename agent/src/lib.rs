//! The agent of one *block* of ranks. It is a process that outlives them: it starts and watches them,
//! holds their logs, keeps the catalog, relays their input and output, and replicates to a buddy.
//!
//! This crate is the threads, files and sockets around the state machines of [`dalsegno_recovery::agent`] and
//! [`dalsegno_recovery::supervisor`], which make the decisions. Without a coordinator an agent ends, and takes
//! every process that it started with it.
//!
//! Each rank has two threads here. Its supervisor owns the processes, their pipes and sockets. Its log server
//! owns the logs, and never waits for another thread, so the threads cannot deadlock.

mod agent;
mod binding;
mod callers;
mod catalog;
mod config;
mod connection;
mod dialler;
mod divergence;
mod early_clocks;
mod error;
mod feed;
mod gpus;
mod import;
mod input;
mod items;
mod job_clock;
mod job_dir;
mod journals;
mod kept;
mod lease;
mod lines;
mod listener;
mod log_server;
mod mailbox;
mod memory;
mod network;
mod node;
mod peers;
mod putting_back;
mod rank_handle;
mod reaper;
mod replica_store;
mod replicator;
mod sampler;
mod service;
mod shared_windows;
mod solo;
mod supervisor;
mod tape;
mod trace;
mod transfer;
mod undo;
mod uplink;

pub use binding::{Binding, Unit};
pub use config::{AgentConfig, LogConfig, NetworkConfig, Part, Program, RdmaConfig};
pub use dalsegno_process::check_snapshot;
pub use early_clocks::EarlyClocks;
pub use error::{AgentError, Result};
pub use gpus::{GpuBinding, STEP_GPUS};
pub use input::Readers;
pub use items::find_whole;
pub use items::link_or_copy;
pub use job_clock::now as job_time;
pub use job_dir::{JobDir, create_private, sync_dir};
pub use kept::{KeptLogs, KeptRank};
pub use lease::Lease;
pub use service::serve;
pub use solo::{INPUT_VARIABLE, Solo, SoloEnd, SoloNews, Trimmed};
pub use tape::{Next, Tape};
pub use trace::trace_to;
pub use undo::EPOCH_FILE;
