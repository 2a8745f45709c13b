//! What a failure would do to the job as it stands. No decision depends on it.

use dalsegno_core::Rank;

use super::agents::Agents;
use super::job::Job;
use super::lines::LineMaker;
use super::ranks::Ranks;
use super::watchdog::Watchdog;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub rank_death: RankDeath,
    /// Whether the ranks take checkpoints or snapshots.
    pub has_restart_points: bool,
    pub replicas: Replicas,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RankDeath {
    ReplayedAlone,
    /// The whole job goes back for this rank, and perhaps for others.
    Unrepeatable(Rank, String),
    /// The logs were full, and have been given up.
    Unprotected {
        has_line: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    /// All ranks are on one node.
    None,
    BeingMade,
    Whole,
}

impl Protection {
    pub(super) fn of(
        job: &Job,
        ranks: &Ranks,
        agents: &Agents,
        lines: &LineMaker,
        watchdog: &Watchdog,
    ) -> Self {
        let rank_death = match ranks.unrepeatable() {
            _ if watchdog.is_unprotected => RankDeath::Unprotected { has_line: !job.lines.kept.is_empty() },
            Some((rank, why)) => RankDeath::Unrepeatable(rank, why),
            None => RankDeath::ReplayedAlone,
        };
        let has_snapshots = job.config.takes_snapshots && !lines.is_refused();
        let replicas = match job.placement.buddies(0).next() {
            None => Replicas::None,
            Some(_) if agents.all_protected() => Replicas::Whole,
            Some(_) => Replicas::BeingMade,
        };
        Self {
            rank_death,
            has_restart_points: has_snapshots || job.first_lengths.all_use_checkpoints(),
            replicas,
        }
    }
}
