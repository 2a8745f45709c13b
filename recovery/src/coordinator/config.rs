//! What a coordinator is started with.

use std::collections::VecDeque;
use std::time::Duration;

use super::first_lengths::FirstLength;
use super::schedule::Interval;
use crate::KillPoint;
use crate::line::Manifest;
use crate::protocol::Blocks;

#[derive(Clone, Debug)]
pub struct Config {
    pub blocks: Blocks,
    /// `None` for a job on this machine alone.
    pub nodes: Option<Nodes>,
    pub is_logged: bool,
    pub sends_await_disk: bool,
    pub has_shared_dir: bool,
    pub has_resume_command: bool,
    pub keeps_folder: bool,
    /// Whether a resume leaves the files that it cannot put back.
    pub allows_changed_files: bool,
    pub stops_on_divergence: bool,
    /// Whether a full log lets the job go on unprotected, rather than stop it.
    pub may_go_unprotected: bool,
    pub max_restarts: u32,
    /// Whether ranks that do not use the library go on when one of them has failed.
    pub waits_after_bad_exit: bool,
    /// How long the others have after SIGTERM when a rank's failure ends the job. `None` kills them at once.
    pub kill_wait: Option<Duration>,
    pub checkpoint_every: Interval,
    pub takes_snapshots: bool,
    pub hang_timeout: Option<Duration>,
    pub stop_signal: Option<i32>,
    pub stop_timeout: Duration,
    /// How long the ranks have after a signal that ends the job.
    pub grace: Option<Duration>,
    pub drill: Drill,
}

#[derive(Clone, Debug)]
pub struct Nodes {
    /// One for each block, and then the spares.
    pub hosts: Vec<String>,
    /// The term of an agent's lease.
    pub lease: Duration,
}

/// What a drill does to a job. It is empty otherwise.
#[derive(Clone, Debug, Default)]
pub struct Drill {
    /// For each rank, where its successive incarnations are killed.
    pub kills: Vec<VecDeque<KillPoint>>,
    pub time_limit: Option<Duration>,
    /// Every process is killed once so many lines are sealed and the ranks' own kills have landed, and
    /// at the latest when all ranks finalize.
    pub kill_after_lines: Option<u64>,
}

/// What a stopped job has left in its folders.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// Oldest first.
    pub lines: Vec<Manifest>,
    pub next_line: u64,
    /// How many it has had.
    pub epochs: u32,
    /// Whether its files stay as they are if it has no line, since it goes on with other arguments.
    pub keeps_files: bool,
    pub first_lengths: Vec<FirstLength>,
    /// The term of the leases that its agents may still hold.
    pub lease: Option<Duration>,
}

impl Config {
    pub(super) fn size(&self) -> usize {
        self.blocks.job_size()
    }

    pub(super) fn lease(&self) -> Duration {
        self.nodes.as_ref().map_or(Duration::ZERO, |nodes| nodes.lease)
    }

    pub(super) fn host(&self, node: usize) -> &str {
        self.nodes.as_ref().map_or("localhost", |nodes| &nodes.hosts[node])
    }
}
