//! The nodes of a job, and how an agent is started on one. Dalsegno does not schedule: Slurm does, or
//! the user lists hosts.

mod addresses;
mod invitation;
mod reception;
pub(crate) mod signal_step;
pub mod slurm;
mod starter;

use std::collections::BTreeMap;
use std::time::Duration;

use dalsegno_recovery::protocol::Blocks;
pub use invitation::serve_as_agent;
pub use reception::Reception;
pub use starter::{NoAgent, StartError, Started, clean_on, start_here, start_on};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub blocks: Blocks,
    /// `None` for a job on this machine alone.
    pub remote: Option<Remote>,
}

#[derive(Clone, Debug)]
pub struct Remote {
    /// One for each block, and then the spares.
    pub hosts: Vec<String>,
    pub launcher: Launcher,
    /// What the step of each host's agent is to ask Slurm for, where that is needed.
    pub resources: BTreeMap<String, slurm::Resources>,
    pub interface: Option<String>,
    pub lease: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    /// The command, if it is not plain `ssh`.
    Ssh(Option<Vec<String>>),
    /// For a drill: every node is an agent on this machine.
    Local,
}

impl Cluster {
    pub fn nodes(&self) -> usize {
        self.remote.as_ref().map_or(1, |remote| remote.hosts.len())
    }

    pub fn name(&self, node: usize) -> &str {
        self.remote.as_ref().map_or("localhost", |remote| &remote.hosts[node])
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.remote.as_ref().is_none_or(|remote| remote.launcher == Launcher::Local)
    }

    pub fn largest_block(&self) -> usize {
        (0..self.blocks.count()).map(|block| self.blocks.range(block).len()).max().unwrap_or(1)
    }
}

pub fn is_this_machine(name: &str) -> bool {
    matches!(name, "localhost" | "127.0.0.1")
        || rustix::system::uname().nodename().to_bytes() == name.as_bytes()
}
