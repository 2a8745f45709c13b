//! One incarnation of a rank, and how it really ended.

use super::interface::Pid;
use crate::checkpoint::Record;
use crate::life::{End, RestartPoint};
use crate::protocol::Launch;
use crate::signal;

#[derive(Default)]
pub(super) struct Incarnation {
    pub launch: Launch,
    pub process: Pid,
    /// The process that has called as the rank, while that is yet to be welcomed.
    pub joiner: Pid,
    pub stage: Stage,
    /// Whether its process is only a wrapper around the one that has joined.
    pub is_wrapped: bool,
    /// Where it goes on from, once that is settled. The beginning has no record.
    pub from: Option<(RestartPoint, Record)>,
    /// It waits for its protected files' first lengths to be stored.
    pub awaits_lengths: bool,
    /// The processes behind its wrapper that may be the rank, and have not said that they exit.
    pub suspects: Vec<Pid>,
    /// The rank's count of changes to files when it started.
    pub changes_before: u64,

    /// Whether the job has passed a signal on to it.
    pub was_signalled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Starting,
    /// It has called, and is about to be welcomed.
    Calling,
    Joined,
}

/// What else is known when an incarnation's process has ended.
pub(super) struct Circumstances {
    /// The rank itself has called `exit`.
    pub is_exiting: bool,
    /// An earlier incarnation has joined from behind a wrapper.
    pub was_wrapped: bool,
    /// A suspect is gone.
    pub has_vanished: bool,
}

impl Incarnation {
    pub fn has_joined(&self) -> bool {
        self.stage >= Stage::Joined
    }

    pub fn point(&self) -> RestartPoint {
        self.from.as_ref().map(|(point, _)| *point).unwrap_or_default()
    }

    /// Whether the rank is gone without a word, while its wrapper would go on as if all were well.
    pub fn has_died_unseen(&self, is_exiting: bool) -> bool {
        self.is_wrapped && !is_exiting
    }

    /// A wrapper turns the rank's death into an exit status of its own, or into none.
    pub fn true_end(&self, end: End, seen: Circumstances) -> End {
        let End::Exited(code) = end else { return end };
        if self.has_died_unseen(seen.is_exiting) || (!self.has_joined() && seen.has_vanished) {
            return End::Killed(signal_behind(code).unwrap_or(signal::KILL));
        }
        // Before any process has enrolled, only a wrapper's convention tells of a death.
        let is_death = |&signal: &i32| !self.has_joined() && (seen.was_wrapped || signal == signal::KILL);
        signal_behind(code).filter(is_death).map_or(end, End::Killed)
    }
}

/// A shell exits with 128 plus the signal that killed its command, and Python with 256 minus it. 255 and
/// 254 are more often a program's own -1 and -2.
fn signal_behind(code: i32) -> Option<i32> {
    match code {
        129..=192 => Some(code - 128),
        225..=252 => Some(256 - code),
        _ => None,
    }
}
