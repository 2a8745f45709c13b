//! One rank's snapshots: dormant copies of its process, each of which can fork a new incarnation.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::link::{Letter, SnapshotPlan, SnapshotWord};
use rustix::process::Pid;

use super::connection::Connection;
use super::process::Process;
use crate::node::Node;
use crate::{AgentError, Point, RankReport, Result, machine};

/// The older is for when the newer is lost.
const KEPT: usize = 2;
/// A snapshot that takes longer to answer is given up.
const PATIENCE: Duration = Duration::from_secs(30);
/// What a rank is taken to pay afterwards for each of its pages. One that it writes costs about twice
/// this, and one that it does not costs nothing.
const FAULT_COST: Duration = Duration::from_nanos(1500);

pub(super) struct Snapshots<'node> {
    rank: Rank,
    node: &'node Node,
    limit: u64,
    /// Oldest first.
    kept: VecDeque<Snapshot>,
    /// Allowed, and its process has yet to call. The number is its size.
    expected: Option<(Record, u64)>,
    next_number: u32,
    /// Whether a log has been under pressure.
    pub pressed: bool,
}

struct Snapshot {
    record: Record,
    process: Process,
    tether: Connection,
}

impl<'node> Snapshots<'node> {
    pub fn new(rank: Rank, node: &'node Node, limit: u64) -> Self {
        Self { rank, node, limit, kept: VecDeque::new(), expected: None, next_number: 0, pressed: false }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn newest(&self) -> Option<u64> {
        self.kept.back().map(|snapshot| snapshot.record.summary.number)
    }

    pub fn next_number(&self) -> u64 {
        self.next_number.into()
    }

    pub fn has_fallback(&self) -> bool {
        self.kept.len() == KEPT
    }

    pub fn oldest(&self) -> Option<&dalsegno_recovery::checkpoint::Summary> {
        self.kept.front().map(|snapshot| &snapshot.record.summary)
    }

    /// Returns the new snapshot's number, unless it is refused. The rank's output has been drained.
    pub fn allow(&mut self, plan: SnapshotPlan, input: u64, lacks_stub: bool) -> Option<u32> {
        // Every rank here is about to do the same, and each copy may come to differ in every page.
        let affordable = machine::available_memory()
            .map_or(self.limit, |free| self.limit.min(free / self.node.ranks.len() as u64));
        if !self.node.post(self.rank).gauges.takes_snapshots.load(Relaxed) {
            return None;
        } else if lacks_stub {
            self.refuse("it runs behind a wrapper, and had threads or children when it joined the job; set OPENBLAS_NUM_THREADS=1 and OMP_NUM_THREADS=1, or have the wrapper exec it");
            return None;
        } else if plan.bytes > affordable {
            self.refuse("the node cannot afford a copy of its memory; free some, or raise --snapshot-memory");
            return None;
        }
        let (number, mut summary) = (self.next_number, plan.summary);
        (summary.number, self.next_number) = (number.into(), number.wrapping_add(1));
        let oldest = self.oldest().map_or(summary.number, |oldest| oldest.number);
        self.node.tell(self.rank, RankReport::Mark { point: Point::Snapshot(summary.number), oldest });
        self.expected = Some((Record { summary, input }, plan.bytes));
        Some(number)
    }

    /// Ranks that are refused for one reason share one message.
    pub fn refuse(&mut self, why: &str) {
        self.node.warn(format_args!("no snapshot is taken of a rank, so its peers' logs go to disk: {why}"));
    }

    /// A snapshot's process has called. One that is not expected ends when it is hung up on.
    pub fn add(&mut self, number: u64, mut tether: Connection, pid: Pid) -> Result<()> {
        let Some((record, bytes)) = self.expected.take_if(|(record, ..)| record.summary.number == number)
        else {
            return Ok(());
        };
        let process = Process::watch(self.node, self.rank, || Ok(pid))?;
        match tether.wait_for(PATIENCE) {
            Some(SnapshotWord::Dormant { pause }) => {
                self.measure();
                self.kept.retain_mut(|snapshot| snapshot.process.ended().is_none());
                self.kept.push_back(Snapshot { record, process, tether });
                self.kept.drain(..self.kept.len().saturating_sub(KEPT));
                let cost = pause + FAULT_COST.saturating_mul((bytes >> 12).try_into().unwrap_or(u32::MAX));
                self.node.tell(self.rank, RankReport::Saved { point: Point::Snapshot(number), cost });
            }
            Some(SnapshotWord::Unfit(why)) => self.refuse(&why),
            _ => {}
        }
        Ok(())
    }

    /// Has the newest snapshot that still can fork the rank's next incarnation.
    pub fn wake(&mut self) -> Option<(Process, Record)> {
        self.expected = None;
        while let Some(Snapshot { record, tether, .. }) = self.kept.back_mut() {
            let woken = Process::watch(self.node, self.rank, || {
                tether.queue(&Letter::Wake)?;
                tether.flush(self.node.post(self.rank));
                let reason = match tether.wait_for(PATIENCE) {
                    Some(SnapshotWord::Woken(pid)) => {
                        return Pid::from_raw(pid).ok_or(AgentError::ThreadLost);
                    }
                    Some(SnapshotWord::Unfit(why)) => why,
                    _ => "it is gone".into(),
                };
                Err(AgentError::Diverged(reason))
            });
            match woken {
                Ok(process) => return Some((process, record.clone())),
                Err(why) => self.node.warn(format_args!(
                    "rank {} goes further back than its snapshot {}: {why}",
                    self.rank,
                    record.summary.number + 1
                )),
            }
            self.kept.pop_back();
        }
        None
    }

    pub fn clear(&mut self) {
        self.measure();
        self.kept.clear();
        self.expected = None;
    }

    /// A snapshot costs only the pages that it no longer shares with the rank.
    fn measure(&self) {
        let own = |snapshot: &Snapshot| {
            machine::figure(&format!("/proc/{}/smaps_rollup", snapshot.process.pid.as_raw_pid()), "Pss_Anon:")
        };
        self.node
            .post(self.rank)
            .gauges
            .peak_snapshot_bytes
            .fetch_max(self.kept.iter().filter_map(own).sum(), Relaxed);
    }
}
