//! What each rank is doing, as the coordinator keeps it in the job's folders. It is also what
//! `status --json` prints, so its names may be added to but never changed.

use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Sender;
use dalsegno_agent::JobDir;
use dalsegno_core::{Awaited, WaitKind};
use serde::{Deserialize, Serialize};

use super::stored;
use crate::console::seconds;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub command: String,
    pub state: JobState,
    pub exit_code: Option<u8>,
    pub elapsed_seconds: f64,
    pub recovery_lines: u64,
    pub whole_job_rollbacks: u64,
    pub ranks: Vec<RankStatus>,
    /// Format 1 ends before this.
    pub files_put_back: u64,
    /// `None` until the ranks have started. Format 2 ends before this.
    pub protection: Option<ProtectionStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProtectionStatus {
    pub description: String,
    /// The most work that one rank's death would have done again. `None` if all ranks would go back.
    pub rank_at_risk_seconds: Option<f64>,
    /// The work since the newest clean recovery line.
    pub job_at_risk_seconds: f64,
    /// The longest that any rank has stood still for its snapshots and checkpoints.
    pub saving_seconds: f64,
}

impl ProtectionStatus {
    pub fn risk(&self) -> String {
        let job = seconds(self.job_at_risk_seconds);
        match self.rank_at_risk_seconds.map(seconds) {
            Some(rank) => format!(
                "a failure now would lose up to {rank} of one rank's work, or {job} of the whole job's"
            ),
            None => format!("a failure now would lose up to {job} of the whole job's work"),
        }
    }

    pub fn cost(&self, elapsed_seconds: f64) -> String {
        let share = 100.0 * self.saving_seconds / elapsed_seconds.max(f64::MIN_POSITIVE);
        format!("snapshots and checkpoints have cost {} so far ({share:.1} %)", seconds(self.saving_seconds))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Running,
    Ended,
    /// Its coordinator is gone, and did not end it. Only a reader can tell.
    Lost,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankStatus {
    pub rank: u32,
    pub node: String,
    pub pid: Option<i32>,
    pub state: RankState,
    pub restarts: u32,
    pub sent: u64,
    pub received: u64,
    pub log_bytes: u64,
    /// In memory and on disk together.
    pub log_budget_bytes: u64,
    pub checkpoints: u64,
    pub last_checkpoint: Option<LastCheckpoint>,
    pub replay: Option<ReplayProgress>,
    pub waiting: Option<Waiting>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RankState {
    #[default]
    Starting,
    Running,
    Replaying,
    /// By a signal.
    Stopped,
    Ended,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LastCheckpoint {
    /// Counted from 1, and snapshots apart from checkpoints.
    pub number: u64,
    pub snapshot: bool,
    pub at_seconds: f64,
}

/// In sends and receives since the job's beginning.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplayProgress {
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub kind: String,
    pub peer: Option<u32>,
    pub tag: Option<i32>,
    pub polling: bool,
    pub seconds: f64,
    /// Follows "waits for".
    pub description: String,
}

impl Status {
    pub fn read(dir: &JobDir) -> Result<Self, stored::StoreError> {
        stored::read_extended(&dir.status(), &[2, 3])
    }
}

impl Waiting {
    pub fn new(Awaited { kind, peer, tag, polling }: Awaited, since: Duration) -> Self {
        let who = peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
        let label = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        let (kind, description) = match kind {
            WaitKind::Message => ("message", format!("a message from {who} with {label}")),
            WaitKind::Collective if peer.is_some() => ("collective", format!("{who} in a collective")),
            WaitKind::Collective => ("collective", "a non-blocking collective".into()),
            WaitKind::Acknowledgement => ("receiver", format!("{who} to receive a message")),
            WaitKind::Peers => ("requests", "one of several requests, or the rest of a message".into()),
            WaitKind::Finalize => ("finalize", "the other ranks to finalize".into()),
            WaitKind::Storage => ("log", "room in its log, or the disk".into()),
        };
        let (peer, seconds) = (peer.map(|peer| peer.0), since.as_secs_f64());
        Self { kind: kind.into(), peer, tag, polling, seconds, description }
    }
}

/// Stores each status on a thread of its own, so that a slow disk holds no recovery up.
pub(super) struct Publisher(Sender<Status>, JoinHandle<()>);

impl Publisher {
    pub fn start(paths: Vec<PathBuf>) -> Self {
        let (sender, statuses) = crossbeam_channel::bounded(1);
        // The job can go on without it, and a reader is told that it is stale.
        let store =
            move |status: Status| paths.iter().for_each(|path| _ = stored::write(path, &status, false));
        Self(sender, std::thread::spawn(move || statuses.into_iter().for_each(store)))
    }

    pub fn offer(&self, status: Status) {
        let _ = self.0.try_send(status);
    }

    /// Returns once nothing more is written, so that the folders can be removed.
    pub fn stop(self) {
        drop(self.0);
        let _ = self.1.join();
    }
}
