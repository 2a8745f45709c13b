//! What happened in a job.

use std::time::Duration;

use dalsegno_agent::RankTotals;
use dalsegno_core::Rank;
use dalsegno_recovery::{Counts, KillPoint};
use dalsegno_transports::Kind;

#[derive(Clone, Debug)]
pub struct JobRecord {
    pub exit_code: u8,
    pub transport: Kind,
    /// Whether any rank used the library.
    pub joined: bool,
    pub divergences: u64,
    /// From the first rank's start to the last one's end.
    pub elapsed: Duration,
    pub ranks: Vec<RankRecord>,
    pub deaths: Vec<Death>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RankRecord {
    pub restarts: u32,
    pub checkpoints: u64,
    pub reached: Counts,
    pub totals: RankTotals,
}

#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub rank: Rank,
    pub signal: i32,
    /// Since the job's start.
    pub at: Duration,
    /// Where a drill killed it. `None` if something else did.
    pub drilled: Option<Drilled>,
    /// Whether it had yet to catch up after an earlier death.
    pub during_replay: bool,
    /// The checkpoint that its successor started from.
    pub checkpoint: Option<u64>,
    /// `None` if its successor never caught up.
    pub recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug)]
pub enum Drilled {
    At(KillPoint),
    /// The rank had fewer milestones than planned for.
    Finalizing,
}

#[derive(Clone, Copy, Debug)]
pub struct Recovery {
    pub replayed_messages: u64,
    /// From the death to being back at the same point.
    pub took: Duration,
}

impl Death {
    pub fn describe(&self) -> String {
        let how = match self.drilled {
            Some(Drilled::At(point)) => format!("was killed at {point}"),
            Some(Drilled::Finalizing) => "was killed as it finalized".into(),
            None => format!("died of signal {}", self.signal),
        };
        format!("rank {} {how}{}", self.rank, if self.during_replay { ", during its replay" } else { "" })
    }

    pub fn describe_recovery(&self, recovery: Recovery) -> String {
        format!(
            "rank {} is back after {}: restarted from {}, {} replayed",
            self.rank,
            crate::console::duration(recovery.took),
            self.checkpoint.map_or("the beginning".into(), |number| format!("its checkpoint {}", number + 1)),
            crate::console::counted(recovery.replayed_messages, "message"),
        )
    }
}
