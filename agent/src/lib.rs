//! The agent of one *block* of ranks. It is a process that outlives them: it starts and watches them,
//! holds their logs, keeps the catalog, relays their input and output, and replicates to a buddy.
//!
//! It serves any logged message, from memory or disk, without the sender's help. It decides nothing
//! about restarts: it sends [`Report`]s, and obeys its coordinator's [`Order`]s. Without a coordinator
//! it ends, and takes every process that it started with it.
//!
//! Each rank has two threads here. Its *attendant* owns the processes, their pipes and sockets. Its
//! *keeper* owns the logs, and never waits for another thread, so the threads cannot deadlock.

mod agent;
mod attendant;
mod binding;
mod catalog;
mod config;
mod early_clocks;
mod error;
mod images;
mod job_dir;
mod journals;
mod keeper;
mod kept;
mod lines;
pub mod machine;
mod memory;
mod node;
mod peers;
mod protocol;
mod reaper;
mod replica;
mod sampler;
mod service;
mod solo;
mod tape;
mod uplink;

pub use binding::Binding;
pub use config::{AgentConfig, Blocks, LogConfig, NetworkConfig, Origin, Part, Program};
pub use early_clocks::EarlyClocks;
pub use error::{AgentError, Fault, FaultKind, Result};
pub use images::find_whole;
pub use job_dir::{JobDir, create_private, sync_dir};
pub use kept::{KeptLogs, KeptRank};
pub use protocol::{
    BlockAddress, Disposal, Farewell, Launch, Order, Point, RankReport, RankSample, RankTotals, Ready,
    Report, Stream,
};
pub use service::{Lease, serve};
pub use solo::{INPUT_VARIABLE, Solo, SoloEnd, SoloNews, Trimmed};
pub use tape::{Next, Tape};
