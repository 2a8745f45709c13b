//! The dormant processes that are one rank's snapshots.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_os::machine;
use dalsegno_recovery::link::{Letter, SnapshotWord};
use dalsegno_recovery::supervisor::Input;
use rustix::process::Pid;

use super::process::Process;
use crate::connection::Connection;
use crate::error::{AgentError, Result};
use crate::node::Node;

/// A snapshot that takes longer to answer is given up.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Snapshots<'node> {
    node: &'node Node,
    rank: Rank,
    /// By number, each with its tether.
    dormant: BTreeMap<u64, (Process, Connection)>,
}

impl<'node> Snapshots<'node> {
    pub fn new(node: &'node Node, rank: Rank) -> Self {
        Self { node, rank, dormant: BTreeMap::new() }
    }

    /// A snapshot's process has called.
    pub fn add(&mut self, number: u64, mut tether: Connection, pid: Pid) -> Result<Option<Input>> {
        let process = Process::watch(self.node, self.rank, || Ok(pid))?;
        Ok(match tether.wait_for(PATIENCE) {
            Some(SnapshotWord::Dormant { pause }) => {
                self.measure();
                let lost = self
                    .dormant
                    .iter_mut()
                    .filter_map(|(&number, (process, _))| process.ended().map(|_| number))
                    .collect();
                self.dormant.insert(number, (process, tether));
                Some(Input::Dormant { pause, lost })
            }
            Some(SnapshotWord::Unfit(why)) => Some(Input::SnapshotUnfit(why)),
            _ => None,
        })
    }

    /// Has it fork the rank's next incarnation.
    pub fn wake(&mut self, number: u64) -> Result<Process> {
        let gone = || AgentError::Snapshot("it is gone".into());
        let (_, tether) = self.dormant.get_mut(&number).ok_or_else(gone)?;
        Process::watch(self.node, self.rank, || {
            tether.queue(&Letter::Wake)?;
            tether.flush(self.node.rank(self.rank));
            match tether.wait_for(PATIENCE) {
                Some(SnapshotWord::Woken(pid)) => Pid::from_raw(pid).ok_or_else(gone),
                Some(SnapshotWord::Unfit(why)) => Err(AgentError::Snapshot(why)),
                _ => Err(gone()),
            }
        })
    }

    pub fn keep(&mut self, kept: &[u64]) {
        if kept.is_empty() {
            self.measure();
        }
        self.dormant.retain(|number, _| kept.contains(number));
    }

    /// A snapshot costs only the pages that it no longer shares with the rank.
    fn measure(&self) {
        let bytes = self.dormant.values().filter_map(|(process, _)| machine::own_memory(process.pid)).sum();
        self.node.rank(self.rank).gauges.peak_snapshot_bytes.fetch_max(bytes, Relaxed);
    }
}
