//! What a coordinator hears, and what it asks for.

use std::time::Duration;

use dalsegno_core::Rank;

use super::ending::{Ending, Stop};
use super::first_lengths::FirstLength;
use super::protection::Protection;
use crate::line::Manifest;
use crate::output::Marked;
use crate::protocol::{AgentId, Assignment, Disposal, Farewell, Order, RankSample, RankTotals, Report};
use crate::{Counts, End, KillPoint, RestartPoint};

#[derive(Debug)]
pub enum Input {
    /// An agent's reports come in their order, after the output filter has taken what is its own.
    Report(AgentId, Report),
    /// From the filter, in its place among those reports.
    Marked(AgentId, Rank, Marked),
    /// The agent's last news. None of its ranks runs any more.
    Gone {
        agent: AgentId,
        why: String,
        had_started: bool,
    },
    Signal(i32),
    /// The deadline has come.
    Timeout,
    /// Answers [`Action::StoreLine`], with the reason if that has failed.
    LineStored(Option<String>),
    /// Answers [`Action::FlushOutput`], likewise.
    OutputFlushed(Option<Stop>),
    /// The ranks' output cannot be written, or their input cannot be recorded.
    StreamFailed(Stop),
    /// An action that comes before any agent's start has failed. Those after it are dropped.
    CannotStart(String),
}

/// Each is carried out before the next.
#[derive(Debug)]
pub enum Action {
    /// New agents follow, and nothing from earlier ones is to be heard. They start from this line.
    BeginEpoch {
        number: u32,
        line: Option<u64>,
    },
    StartAgent {
        node: usize,
        assignment: Assignment,
    },
    /// To the newest agent of this block.
    Send(usize, Order),
    /// Hangs up on the block's agent. It is gone once that is sure.
    Sever(usize),
    /// For a drill.
    Kill(usize),
    /// Sends this block the job's input from that position on.
    FeedInput(usize, u64),
    StoreFirstLengths(Vec<FirstLength>),
    /// Syncs the output, and writes the manifest which makes the line exist.
    StoreLine(Box<Manifest>),
    /// Removes all other lines below that number.
    KeepLines {
        kept: Vec<u64>,
        below: u64,
    },
    /// Hangs up on every agent. Unless they are all gone, some may still hold a lease.
    EndEpoch {
        all_gone: bool,
    },
    /// Passes on the ranks' unfinished lines, which may block for good.
    FlushOutput,
    /// The ranks run `--resume-command` from here on.
    UseResumeCommand,
    /// The output goes back to a line, or to the beginning. With `afresh`, what was printed before is not
    /// known here, or is another program's.
    RewindOutput {
        line: Option<Box<Manifest>>,
        afresh: bool,
    },
    /// The files are back at this line, or at the beginning, and output that is in a file follows them. With `keeps_all`
    /// it stays, and another program's comes after it.
    PutBackOutput {
        line: Option<Box<Manifest>>,
        keeps_all: bool,
    },
    Say(String),
    Note(Event),
    /// The last.
    Exit(Exit),
}

#[derive(Clone, Debug)]
pub struct Exit {
    pub stop: Stop,
    pub disposal: Disposal,
    pub has_lines: bool,
}

/// For the job's report and status. No decision depends on what is made of one.
#[derive(Debug)]
pub enum Event {
    Attached(Rank, RestartPoint),
    /// It comes once it is known whether the program uses checkpoints, and again with each change.
    Protection(Protection),
    /// With what it has cost the rank.
    Saved(Rank, RestartPoint, Duration),
    LineSealed {
        clean: bool,
        /// When the oldest of its checkpoints or snapshots was taken.
        taken: Duration,
    },
    Sampled {
        block: usize,
        ranks: Vec<Observed>,
    },
    /// By a signal.
    Stopped(Rank),
    Hung(Rank),
    /// `reached` is the furthest of all its incarnations. It has a fate if it is restarted.
    Ended {
        rank: Rank,
        end: End,
        reached: Counts,
        fate: Option<Fate>,
    },
    LostWithNode(Rank),
    NodeLost(usize),
    Restarted(Rank),
    CaughtUp {
        rank: Rank,
        replayed: u64,
    },
    Diverged,
    /// Comes before the agents are told to finish.
    EpochEnded(Ending),
    /// The whole job will go back over what its ranks have done.
    Rollback {
        cause: String,
        line: Option<u64>,
    },
    /// After a rollback, or as the job is resumed.
    PutBack {
        line: Option<u64>,
        files: u64,
    },
    /// It is starting again.
    WentBack,
    /// With a description of the first node's port.
    UsesVerbs(String),
    Farewell(Rank, Farewell),
    Totals(Rank, RankTotals),
}

#[derive(Clone, Copy, Debug)]
pub struct Observed {
    pub sample: RankSample,
    /// How long it has been so.
    pub since: Duration,
    /// The furthest that a dead incarnation got.
    pub reached: Counts,
}

#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Signal(i32),
    Drilled(KillPoint),
    NodeLost,
}
