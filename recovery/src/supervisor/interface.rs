//! What a rank's supervisor hears, and what it asks for.
//!
//! The rank's *process* is the one whose end ends the incarnation. The *caller* is whoever has connected last.
//! A *wrapper* is a command that starts the program, and waits for it.

use dalsegno_core::{Incarnation, Rank};
use dalsegno_logging::FileDigest;

use crate::agent::{Command, Message};
use crate::checkpoint::Record;
use crate::enrolment::{Enrolment, Question};
use crate::life::{End, Life};
use crate::link::{Letter, Past, Request};
use crate::output::Stream;
use crate::progress::KillPoint;
use crate::protocol::{Blocks, Fault};
use crate::replica::Base;

pub type Pid = i32;

#[derive(Clone, Debug)]
pub struct Settings {
    pub rank: Rank,
    pub blocks: Blocks,
    /// `None` with logging off.
    pub log: Option<LogSettings>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LogSettings {
    /// Trim nothing.
    pub keeps_all: bool,
    pub takes_snapshots: bool,
    pub ignores_payloads: bool,
    pub code_may_differ: bool,
}

/// What a rank has come to this agent with.
#[derive(Clone, Debug, Default)]
pub struct Arrived {
    pub checkpoint: Option<Record>,
    pub has_events: bool,
    pub has_early_journal: bool,
    pub incarnations: Vec<Incarnation>,
    /// How many restarts those reflect.
    pub restarts: u64,
}

#[derive(Debug)]
pub enum Input {
    Command(Command),
    Output(Stream, Vec<u8>),
    /// From the rank. After its death, these are its last words.
    Request(Request),
    LinkClosed,
    /// The kernel has dropped the signal that the rank was to get.
    SignalIgnored(i32),
    /// The process has ended.
    Exited,
    RankCalls {
        pid: Pid,
        is_restored: bool,
    },
    Question(Question, Questioner),

    // Answers to actions.
    Started(Pid),
    /// With what is wrong with the file.
    Checked(Option<String>),
    /// With the bytes of standard input that the rank has read.
    Measured(Request, u64),
    /// Answers [`Action::Bury`].
    Dead {
        end: End,
        has_vanished: bool,
    },
}

/// Of the process that has put a question.
#[derive(Clone, Copy, Debug)]
pub struct Questioner {
    pub pid: Pid,
    pub descends_from_rank: bool,
    /// Whether its journal is the one that goes furthest.
    pub is_last: bool,
    /// Whether the pipe that it names is the rank's standard input.
    pub names_input: bool,
}

/// Each is carried out before the next, and so is all that follows from an input which it leads to.
#[derive(Debug)]
pub enum Action {
    Post(Message),
    /// Reports this, and ends the supervisor.
    Fail(Fault),
    /// Waits until the rank's events so far would outlive this node.
    Secure,
    /// The same for each of these ranks of the block.
    SecureAll(Vec<Rank>),
    Letter(Letter),

    /// All that has been written so far comes as input.
    DrainOutput,
    /// The same, and then [`Input::Measured`].
    Measure(Request),
    RecordInput(Vec<u8>),
    SeekInput(u64),

    /// In a `rerun`, its wrapper has made its preparations before. What it makes must then be dated later than
    /// what `helpers` have made.
    BeginCommand {
        is_rerun: bool,
        had_helpers: bool,
    },
    /// Starts the command from its beginning.
    Spawn,
    Signal(i32),
    /// Ends the rank's sleep, if it waits in a call.
    Ring,
    /// For the rank's next incarnation, or for this one once its replay has brought its handler back.
    OweSignal(i32),
    /// Kills what is left of the process, having seen whether one of these suspects has vanished.
    Bury(Vec<Pid>),
    /// `was_live` says that it may have changed files.
    NoteDeath {
        was_live: bool,
    },
    /// What the dead rank has left on its link comes as input.
    ReadLastWords,
    KeepCoreDump(i32),

    /// The caller is the rank, and its connection the link. With `starts_over`, its journal is the rank's.
    Join {
        pid: Pid,
        starts_over: bool,
    },
    /// What the logs know is added to `past`.
    Welcome {
        pid: Pid,
        past: Box<Past>,
        incarnations: Vec<Incarnation>,
        kill: Option<KillPoint>,
    },
    CloseLink,
    /// Tells the caller its role. It may become the rank if it enrols: its program, whether it is joining, and how.
    Introduce {
        enrols: Option<(u32, bool, Enrolment)>,
        is_child: bool,
    },
    /// It waits to be killed.
    HoldCaller,
    EndRerun,

    CommitCheckpoint(Record),
    CheckCheckpoint(u64, FileDigest),
    RemoveCheckpoint(u64),
    RecordLife(Incarnation, Life),
    /// To the replicator, with the checkpoint's open file.
    Offer(Base<Record>),
}
