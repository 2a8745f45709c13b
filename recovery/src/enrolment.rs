//! What the journal in any of a rank's processes asks the agent. Each question has a connection of its own.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::checkpoint::Snapshot;
use crate::divergence::Divergence;
use crate::life::RestartPoint;
use crate::undo::UndoSettings;

/// Set in the environment of a rank that has a log.
pub const JOURNAL_VARIABLE: &str = "_DALSEGNO_JOURNAL";
/// Its value if the rank has left files on another node, or its command is run again, so that even a command which only reads must ask the agent.
/// It is as long as the usual one, so the stack stays where it was.
pub const CHECKS_PATHS: &str = "2";
/// How the reason begins for which such a rank cannot be replayed.
pub const NO_JOURNAL: &str = "it has no journal";

/// Why such a rank cannot be replayed.
pub const SHARED_WINDOW: &str = "it has shared a window's memory with other ranks";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// This process may be the one that joins. `program` tells it from the others that a wrapper starts.
    /// Unless it `may_restore`, it may read ahead in its standard input.
    Enrol { program: u32, is_joining: bool, may_restore: bool },
    /// This one is not, and must know how to behave.
    Role,
    /// This one has enrolled, and exits or becomes another program without having joined.
    Leaves,
    /// A wrapper is about to change this file, after the rank has joined.
    WrapperChanges(String),
    /// The rank is about to do what the journal cannot hold. If that `lasts`, the restart point which is
    /// being taken does not lie beyond it.
    Unrepeatable { cause: String, lasts: bool },
    /// It has loaded code whose calls cannot be caught, for this reason.
    NoJournal(String),
    /// The restart point that it is taking joins no line. This is what the user is told.
    JoinsNoLine(String),
    /// It is about to change a file before it has joined, when its journal has no copy on another node.
    ChangesEarly,
    /// A child or a wrapper is about to read its standard input, which may be the rank's. A tracer asks `for_a_child`
    /// that it follows, as it is none itself.
    ReadsPipe { inode: u64, for_a_child: bool },
    /// The rank has written a snapshot. It exists once the agent has hung up.
    Snapshot(Box<Snapshot>),
    /// This process has become the rank's snapshot, so input and output jump there.
    Restored,
    /// This one has not been let into the job. The answer says whether it descends from the rank, and so is a job of its own.
    JoinsAlone,
    /// Every rank that shares a window's memory is to take a snapshot.
    Summons,
    /// The answer is the memory of this shared window, of at least this length. The agent makes it if it is new.
    OpenWindow(WindowName, u64),
    /// No rank will open it again.
    CloseWindow(WindowName),
    /// The rank's history is used up.
    Live { skipped_children: bool },
    /// The rank cannot go on. It is killed instead of being answered.
    Failed(Failure),
    /// The journal has taken this forwarded signal, whose handler is about to run.
    SignalRecorded(i32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Failure {
    /// It has made another call than the journal has.
    Diverged(Box<Divergence>),
    /// The journal does not hold all that a replay needs.
    Unrepeatable(String),
    Damaged(String),
    /// Its snapshot cannot be restored, as this is so.
    Misfit(String),
    /// It is about to change a file, and what would undo that cannot be stored.
    NoUndo(String),
}

/// The node's [`Board`](crate::Board) comes before it. With an enrolment, the early journal and the
/// locker follow that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The rank's place on the board.
    pub place: usize,
    pub unrecorded: Vec<PathBuf>,
    /// `None` if no file is changed at all.
    pub undo: Option<UndoSettings>,
    pub role: Role,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    Candidate(Enrolment),
    /// It runs before the rank's process, or beside it. The files with these devices and inodes are
    /// the user's view of a replay, and may always be written.
    Wrapper {
        streams: Vec<(u64, u64)>,
    },
    /// It descends from the process that has joined.
    Child,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Enrolment {
    pub id: CandidateId,
    /// Whether an earlier process has joined, so that the history goes on beyond the early journal.
    pub has_joined: bool,
    /// Where it will go on from.
    pub from: RestartPoint,
    /// The file of that point, if it is a snapshot. The process becomes it at once.
    pub snapshot: Option<PathBuf>,
    /// For each clock, what a job from before the journal read until it joined.
    pub readings: Vec<Vec<u64>>,
    pub is_first_incarnation: bool,
    /// Whether another process has started it, and may go on after it.
    pub is_wrapped: bool,
    /// On the clock that dates files: what is born from then on may be of that process's making.
    pub prepared_since: u64,
    /// Whether the rank may go on on another node.
    pub is_mirrored: bool,
    /// No file is changed at all. The rank is replayed after its job has ended.
    pub is_read_only: bool,
    /// Bytes that are written again may differ.
    pub ignores_payloads: bool,
    /// Python's modules are read as they are now.
    pub code_may_differ: bool,
}

/// Tells a process from the others that a wrapper starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CandidateId {
    pub program: u32,
    /// How often that program has been started before.
    pub occurrence: u32,
}

/// A shared window, in its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowName {
    /// The place of the rank whose snapshots hold its contents.
    pub owner: u64,
    pub serial: u64,
}

/// What a rank has done that its journal does not hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gaps {
    /// The latest such thing, and the lowest number of a restart point that lies beyond it.
    latest: Option<(String, u64)>,
    /// A file that its wrapper has changed after the join.
    pub wrapper_changed: Option<String>,
    /// Whether it has changed a file before the join.
    pub changed_early: bool,
}

impl WindowName {
    /// For `memfd_create`.
    pub fn file_name(self) -> String {
        format!("mpi-window {} {}", self.owner, self.serial)
    }

    /// From the name that /proc gives to a mapping.
    pub fn of_mapping(name: &str) -> Option<Self> {
        let mut numbers = name.strip_prefix("/memfd:mpi-window ")?.split(' ').map(str::parse);
        Some(Self { owner: numbers.next()?.ok()?, serial: numbers.next()?.ok()? })
    }
}

impl Gaps {
    pub fn add(&mut self, cause: String, first: u64) {
        if self.latest.as_ref().is_none_or(|&(_, earlier)| earlier <= first) {
            self.latest = Some((cause, first));
        }
    }

    /// For the rank's new agent, which may lack its early journal.
    pub fn moved(&self, has_early_journal: bool) -> Self {
        let mut gaps = self.clone();
        if self.changed_early && !has_early_journal {
            gaps.add("it had changed a file, and its node was lost before it had joined".into(), u64::MAX);
        }
        gaps
    }

    /// What a replay from this checkpoint would do again for real, in a rank that has a journal.
    pub fn beyond(&self, checkpoint: u64) -> Option<&str> {
        let latest = self.latest.as_ref().filter(|&&(_, first)| checkpoint < first && first != u64::MAX);
        latest.map(|(cause, ..)| &cause[..])
    }

    /// Why the rank cannot go on alone from this point.
    pub fn obstacle(&self, from: RestartPoint, reruns_wrapper: bool) -> Option<String> {
        let own = self.latest.as_ref().filter(|&&(_, first)| from.number() < Some(first));
        let wrappers = self.wrapper_changed.as_ref().filter(|_| reruns_wrapper);
        own.map(|(cause, ..)| cause.clone())
            .or(wrappers.map(|path| format!("its wrapper has changed {path} since it joined")))
    }
}

#[cfg(test)]
mod tests {
    use super::RestartPoint::{Beginning, Checkpoint, Snapshot};
    use super::*;

    #[test]
    fn only_a_restart_point_beyond_a_gap_can_be_used() {
        let mut gaps = Gaps::default();
        gaps.add("a thread".into(), 1 << 32);
        let usable = |gaps: &Gaps| {
            [Beginning, Snapshot((1 << 32) - 1), Checkpoint(1 << 32), Snapshot((2 << 32) - 1)]
                .map(|from| gaps.obstacle(from, true).is_none())
        };
        assert_eq!(usable(&gaps), [false, false, true, true]);
        gaps.changed_early = true;
        assert_eq!(usable(&gaps.moved(false)), [false; 4]);
    }

    #[test]
    fn a_wrappers_change_matters_only_if_it_runs_again() {
        let gaps = Gaps { wrapper_changed: Some("log".into()), ..Gaps::default() };
        assert!(
            gaps.obstacle(Checkpoint(9), false).is_none() && gaps.obstacle(Checkpoint(9), true).is_some()
        );
    }
}
