//! What happened in a job.

use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_recovery::coordinator::Fate;
use dalsegno_recovery::protocol::RankTotals;
use dalsegno_recovery::{Counts, RestartPoint};
use rustix::process::Signal;

use crate::console::{counted, duration};
use crate::settings::Settings;

#[derive(Clone, Debug, Default)]
pub struct JobRecord {
    pub exit_code: u8,
    /// Set if a drill or the stop signal has ended it.
    pub cut_short: Option<CutShort>,
    pub transports: Vec<&'static str>,
    /// Whether any rank used the library.
    pub joined: bool,
    pub divergences: u64,
    /// As `--on-divergence stop` has asked.
    pub is_stopped_by_divergence: bool,
    pub rollbacks: Vec<Rollback>,
    /// By those, and by a resume.
    pub files_put_back: u64,
    /// How many recovery lines were sealed.
    pub lines: u64,
    pub lost_nodes: Vec<String>,
    /// From the first agent's start to the last rank's end.
    pub elapsed: Duration,
    pub ranks: Vec<RankRecord>,
    pub deaths: Vec<Death>,
}

/// As the report has it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Rollback {
    pub cause: String,
    /// `None` for the beginning.
    pub line: Option<u64>,
    pub files_put_back: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RankRecord {
    pub restarts: u32,
    /// Snapshots count too.
    pub checkpoints: u64,
    pub snapshots: u64,
    pub snapshot_time: Duration,
    /// With that of checkpoints.
    pub saving_time: Duration,
    pub reached: Counts,
    pub totals: RankTotals,
}

#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub rank: Rank,
    pub fate: Fate,
    /// Since the job's start.
    pub at: Duration,
    /// Whether it had yet to catch up after an earlier death.
    pub during_replay: bool,
    /// What its successor started from.
    pub from: RestartPoint,
    /// `None` if its successor never caught up.
    pub recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutShort {
    TimedOut,
    Killed,
    Stopped,
}

#[derive(Clone, Copy, Debug)]
pub struct Recovery {
    pub replayed_messages: u64,
    /// From the death to being back at the same point.
    pub took: Duration,
}

impl JobRecord {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            transports: settings.route.names(),
            ranks: vec![RankRecord::default(); settings.ranks],
            ..Self::default()
        }
    }

    /// A resumed job's record, with the events of the run that was killed. That run's totals died with it.
    pub fn after(mut self, mut killed: Self) -> Self {
        self.deaths.iter_mut().for_each(|death| death.at += killed.elapsed);
        killed.deaths.append(&mut self.deaths);
        for (now, before) in self.ranks.iter_mut().zip(&killed.ranks) {
            now.restarts += before.restarts;
            now.checkpoints += before.checkpoints;
            now.snapshots += before.snapshots;
            now.snapshot_time += before.snapshot_time;
            now.saving_time += before.saving_time;
        }
        Self {
            divergences: self.divergences + killed.divergences,
            rollbacks: killed.rollbacks.into_iter().chain(self.rollbacks).collect(),
            files_put_back: self.files_put_back + killed.files_put_back,
            lines: self.lines + killed.lines,
            elapsed: self.elapsed + killed.elapsed,
            deaths: killed.deaths,
            ..self
        }
    }
}

impl Death {
    pub(super) fn new(rank: Rank, fate: Fate, at: Duration, during_replay: bool) -> Self {
        Self { rank, fate, at, during_replay, from: RestartPoint::Beginning, recovery: None }
    }

    pub fn is_drilled(&self) -> bool {
        matches!(self.fate, Fate::Drilled(_))
    }

    pub fn signal(&self) -> i32 {
        if let Fate::Signal(signal) = self.fate { signal } else { Signal::KILL.as_raw() }
    }

    pub fn describe(&self) -> String {
        let how = match self.fate {
            Fate::Drilled(point) => format!("was killed {point}"),
            Fate::Signal(signal) => format!("died of signal {signal}"),
            Fate::NodeLost => "was lost with its node".into(),
        };
        format!("rank {} {how}{}", self.rank, if self.during_replay { ", during its replay" } else { "" })
    }

    pub fn describe_recovery(&self, recovery: Recovery) -> String {
        let from = self.from;
        let replayed = counted(recovery.replayed_messages, "message");
        format!(
            "rank {} is back after {}: restarted from {from}, {replayed} replayed",
            self.rank,
            duration(recovery.took)
        )
    }
}
