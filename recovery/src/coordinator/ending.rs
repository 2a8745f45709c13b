//! Every way in which an epoch or a job ends, each with its exit status and its words.

use std::ops::ControlFlow::{self, Break};

use dalsegno_core::Rank;

use super::lifecycle::Outcome;
use super::rollback::Cause;
use crate::signal;

/// Dalsegno's own failure, as opposed to the program's.
pub const OWN_FAILURE: u8 = 125;
/// After `--stop-signal`: a temporary failure, as in sysexits.h.
pub const STOPPED: u8 = 75;
/// As timeout(1) has it.
pub const TIMED_OUT: u8 = 124;

/// Why a job ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Ranks(Outcome),
    /// After a rank's failure the others have had SIGTERM. The status is the highest of all.
    Terminated {
        cause: Outcome,
        code: u8,
    },
    Interrupted(i32),
    InterruptedTwice(i32),
    Requested(Requested),
    TimedOut,
    KilledByDrill,
    /// The reader of the job's output has gone.
    ClosedPipe,
    /// Something has failed that going back would not mend.
    Failed(String),
    /// With `--on-divergence stop`.
    Diverged(String),
    /// With the reason for the last node's loss, if that is new.
    NoNodeLeft(Option<String>),
    /// The lines on the nodes' own disks lack the lost node's share.
    LinesOnLostNode(String),
    /// With this node, which did not see the job's own.
    UndoLogLost(String),
    LogFull(Rank),
    NoWholeLine,
    /// The cause has been named already, and has this status.
    NowhereToGoBack(u8),
    TooManyRollbacks {
        code: u8,
        most: u32,
    },
}

/// How far a job had got when `--stop-signal` stopped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requested {
    BeforeStart,
    WithoutCheckpoints,
    CheckpointsTooLate,
    AtLine(u64),
    WhileGoingBack,
}

/// Why an epoch ends.
#[derive(Clone, Debug)]
pub enum Ending {
    Stop(Stop),
    /// With the reason, and the status if the job cannot go back.
    GoBack(Cause, String, u8),
    /// No rank has run, as the line to start from cannot be read.
    LineUnusable(String),
    /// No rank has run, as the files never were as they would have to be at the line.
    LineTangled(String),
    /// No rank has run, as a node was lost.
    NotStarted(String),
}

pub(super) type Flow = ControlFlow<Ending>;

pub(super) fn stop(stop: Stop) -> Flow {
    Break(Ending::Stop(stop))
}

/// The exit status that stands for a signal.
pub fn signalled(signal: i32) -> u8 {
    128 + signal as u8
}

impl Stop {
    pub fn exit_code(&self) -> u8 {
        match *self {
            Self::Ranks(outcome) => outcome.exit_code() as u8,
            Self::Interrupted(signal) | Self::InterruptedTwice(signal) => signalled(signal),
            Self::Requested(_) => STOPPED,
            Self::TimedOut => TIMED_OUT,
            Self::KilledByDrill => signalled(signal::KILL),
            Self::ClosedPipe => signalled(signal::PIPE),
            Self::NowhereToGoBack(code)
            | Self::TooManyRollbacks { code, .. }
            | Self::Terminated { code, .. } => code,
            Self::Failed(_)
            | Self::Diverged(_)
            | Self::NoNodeLeft(_)
            | Self::LinesOnLostNode(_)
            | Self::UndoLogLost(_)
            | Self::LogFull(_)
            | Self::NoWholeLine => OWN_FAILURE,
        }
    }

    /// The status of what began the end, which tells whether the job's folder is evidence.
    pub(super) fn first_code(&self) -> u8 {
        if let Self::Terminated { cause, .. } = self { cause.exit_code() as u8 } else { self.exit_code() }
    }

    /// `None` where the status says it all.
    pub fn words(&self) -> Option<String> {
        Some(match self {
            Self::Ranks(Outcome::Success) | Self::TimedOut | Self::ClosedPipe | Self::NowhereToGoBack(_) => {
                return None;
            }
            Self::Ranks(outcome) => outcome.to_string(),
            Self::Terminated { cause, .. } => format!("{cause}, so the others were ended"),
            Self::Interrupted(signal) => format!("the job was ended by signal {signal}"),
            Self::InterruptedTwice(signal) => {
                format!("the job was ended by signal {signal}, and at once by a second")
            }
            Self::Requested(when) => return when.words(),
            Self::KilledByDrill => "the whole job was killed".into(),
            Self::Failed(why) => why.clone(),
            Self::Diverged(why) => format!("{why}\n  The job stops, as --on-divergence is stop."),
            Self::NoNodeLeft(None) => "the job has no node left".into(),
            Self::NoNodeLeft(Some(why)) => format!("{why}, and the job has no node left"),
            Self::LinesOnLostNode(why) => {
                format!("{why}; with --shared-dir the job could have gone back to a recovery line")
            }
            Self::UndoLogLost(host) => format!(
                "what {host} changed in files cannot be put back, as it saw neither the working folder nor a --shared-dir"
            ),
            Self::LogFull(rank) => format!(
                "{}; raise --log-disk, take checkpoints, or set --on-log-full unprotected",
                log_is_full(*rank)
            ),
            Self::NoWholeLine => "the job has no recovery line left that is whole".into(),
            Self::TooManyRollbacks { most, .. } => {
                format!("the job has gone back too often without getting further (--max-restarts is {most})")
            }
        })
    }
}

impl Requested {
    fn words(self) -> Option<String> {
        let how = match self {
            Self::BeforeStart => return None,
            Self::WithoutCheckpoints => {
                " with no new recovery line; its program takes no checkpoints or snapshots, or is still starting".into()
            }
            Self::CheckpointsTooLate => "; not every rank took a checkpoint or a snapshot within --stop-timeout".into(),
            Self::AtLine(number) => format!(" at recovery line {number}"),
            Self::WhileGoingBack => ", and goes back when it is resumed".into(),
        };
        Some(format!("the job is stopped{how}"))
    }
}

impl Ending {
    pub fn words(&self) -> Option<String> {
        match self {
            Self::Stop(stop) => stop.words(),
            Self::GoBack(_, why, _)
            | Self::LineUnusable(why)
            | Self::LineTangled(why)
            | Self::NotStarted(why) => Some(why.clone()),
        }
    }
}

pub(super) fn log_is_full(rank: Rank) -> String {
    format!("the log of rank {rank} is full, in memory and on disk, and no checkpoint frees it")
}
