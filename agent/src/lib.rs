//! A node's agent. It outlives its ranks: it starts and watches them, holds their logs, keeps the
//! catalog, and relays their input and output.
//!
//! It serves any logged message, from memory or disk, without the sender's help. It decides nothing
//! about restarts: it reports what happened, and does what the coordinator says.
//!
//! Each rank has two threads here. Its *attendant* owns the process, its pipes and its socket. Its
//! *keeper* owns the logs, and never waits for an attendant, so the threads cannot deadlock.

mod agent;
mod attendant;
mod catalog;
mod config;
mod error;
mod input;
mod keeper;
mod memory;
mod node;

pub use agent::{Agent, AgentEvent, Launch, RankTotals};
pub use config::{AgentConfig, LogConfig, OutputSink, Program, Stream};
pub use error::{AgentError, Result};
pub use input::Input;
