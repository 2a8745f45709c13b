//! What a rank and its agent say to each other over their socket.
//!
//! After challenge and response the agent speaks first: the descriptors, then [`VERSION`], then a [`Greeting`].

use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use dalsegno_core::{Fetch, Incarnation, Mail, Rank, Result, Seq, SeqSet, Setup};
use dalsegno_logging::{Geometry, Storage};
use dalsegno_os::Extent;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Startup, Summary};
use crate::{Control, Counts, EventPosition, EventSink, Journal, KillPoint};

/// Changes whenever a message here, a frame, or the layout of anything in shared memory does.
pub const VERSION: u32 = 3;

/// Holds the name of the abstract socket on which the agent waits for this rank's processes.
pub const AGENT_VARIABLE: &str = "_DALSEGNO_AGENT";

/// Holds the secret that the agent demands.
pub const SECRET_VARIABLE: &str = "_DALSEGNO_SECRET";
/// Holds the number of a rank's part in `mpiexec A : B`.
pub const PART_VARIABLE: &str = "_DALSEGNO_PART";

/// Which of a rank's processes is calling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// One with no threads or children can leave the job to a copy of itself.
    Rank { can_step_aside: bool },
    /// It was told to step aside, and has done so for this process, or has failed to.
    Stub { rank: Option<u32> },
    /// It speaks [`SnapshotWord`]s.
    Snapshot(u32),
    /// Any process of the rank, with one [`Question`](crate::enrolment::Question).
    Journal,
}

impl Caller {
    pub fn claim(self) -> u64 {
        match self {
            Self::Rank { can_step_aside } => can_step_aside.into(),
            Self::Stub { rank } => 1 << 32 | u64::from(rank.unwrap_or(0)),
            Self::Snapshot(number) => 2 << 32 | u64::from(number),
            Self::Journal => 3 << 32,
        }
    }

    pub fn from_claim(claim: u64) -> Self {
        match (claim >> 32, claim as u32) {
            (0, detail) => Self::Rank { can_step_aside: detail != 0 },
            (1, pid) => Self::Stub { rank: Some(pid).filter(|&pid| pid != 0) },
            (2, number) => Self::Snapshot(number),
            _ => Self::Journal,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Greeting<T> {
    Welcome(Box<Welcome<T>>),
    /// Leave this link to a copy whose parent is the agent, and call again as its stub. The copy is
    /// then welcomed.
    StepAside,
    /// The rank is woken from a snapshot. Be its stub.
    WaitAsStub,
}

/// A snapshot that a rank is about to take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotPlan {
    pub summary: Summary,
    /// The memory that the rank has of its own.
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SnapshotWord {
    /// The rank was held up for this long.
    Dormant { pause: Duration },
    /// This process is the rank now, and will call.
    Woken(i32),
    /// Why the snapshot cannot be used. It ends.
    Unfit(String),
}

/// All that a rank needs in order to start. `T` describes the transport.
///
/// The descriptors before it are the node's memory, the rank's doorbell, its history, and then, with
/// a network, its listening socket. With shared memory as well, the doorbells of its block follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome<T> {
    pub rank: Rank,
    pub incarnations: Vec<Incarnation>,
    pub early_completion: bool,
    pub ignores_payloads: bool,
    /// The ranks that share this one's memory and agent.
    pub block: Range<u32>,
    /// Whether the node has more ranks than processors, so that spinning only keeps a peer waiting.
    pub crowded: bool,
    pub control: Extent,
    pub bells: Extent,
    pub transport: T,
    /// `None` with logging off.
    pub log: Option<LogPlan>,
    /// The inodes of its standard streams, and of the pipes and sockets that the job was started with.
    pub handed_down: Vec<u64>,
    pub past: Past,
    pub kill: Option<KillPoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogPlan {
    pub storage: Storage,
    pub geometry: Geometry,
    pub ledger: Extent,
    pub pool: Extent,
    pub checkpoint_dir: PathBuf,
    /// Whether another node may hold a copy of the events.
    pub mirrored: bool,
    /// Having consumed so much, the rank takes a snapshot or checkpoint unasked. A fast job could
    /// otherwise fill a small log before the order came, and then be blocked inside a call.
    pub allowance: u64,
}

/// What earlier incarnations, and peers that were quicker to start, left for this one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    pub logged_to: Vec<(Rank, Seq)>,
    pub logged_from: Vec<(Rank, Seq)>,
    /// The history holds so many events: from the first on, or, with a checkpoint, those of
    /// start-up and then those from the checkpoint on.
    pub events: u64,
    pub checkpoint: Option<Summary>,
    /// The number for the next checkpoint.
    pub next_checkpoint: u64,
    /// The furthest that any incarnation has got.
    pub reached: Counts,
    pub logs_have_gaps: bool,
    /// Each protected file's length at the job's very first `restore`, which a rollback must not forget.
    pub first_lengths: Vec<(PathBuf, u64)>,
}

impl Past {
    /// Readies a rank to repeat its history, or with a checkpoint its start-up.
    pub fn prepare(&self, setup: &mut Setup, journal: &mut Journal<impl EventSink>) -> Result<()> {
        let startup = self.checkpoint.as_ref().map(|checkpoint| &checkpoint.startup);
        setup.logs_have_gaps = self.logs_have_gaps;
        setup.startup_ends = startup.map(|startup| startup.seen.clone());
        (setup.logged_to, setup.logged_from) = (self.logged_to.clone(), self.logged_from.clone());
        journal.load(0..startup.map_or(self.events, |startup| startup.events), EventPosition::default(), 0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Fetch {
        sender: Rank,
        fetch: Fetch,
    },
    /// The program has called `restore`. Each protected file had this length the first time.
    /// Answered by [`Letter::Done`].
    Started {
        startup: Startup,
        files: Vec<(PathBuf, u64)>,
    },
    /// The file is written and the output flushed. Answered by [`Letter::Done`].
    Checkpoint {
        summary: Summary,
        cost: Duration,
    },
    /// Start-up is over and its output flushed: input and output jump to the checkpoint. Answered by
    /// [`Letter::Done`].
    Restore,
    /// Answered by [`Letter::Snapshot`].
    Snapshot(Box<SnapshotPlan>),
    /// The rank has no journal, for this reason.
    NoJournal(String),
    /// Why the snapshot that was due cannot be taken.
    NoSnapshot(String),
    /// From a stub, which was sent this signal.
    Signal(i32),
    /// A restarted rank is back where it was.
    CaughtUp,
    /// The answer to [`Mail::Census`].
    Census(Vec<(Rank, SeqSet)>),
    /// A repeated send had other bytes, and the rank goes on.
    PayloadDiffered(String),
    Finalizing,
    /// The program ends the job with this status, and waits to be killed.
    Abort {
        code: i32,
    },
    /// The rank cannot go on, and waits to be killed.
    Failed {
        reason: String,
        diverged: bool,
    },
    /// A rank that is replayed alone has long been waiting, having read its mail up to this count.
    Starved {
        mail_read: Option<u64>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Letter {
    Mail(Mail),
    /// Restarts in a job are numbered, so that a rank can show which it has acted on.
    Restart {
        rank: Rank,
        incarnation: Incarnation,
        serial: u64,
    },
    /// The ranks from `first` on listen here now.
    Moved {
        first: Rank,
        addresses: Vec<SocketAddr>,
    },
    /// The snapshot's number, unless it is refused.
    Snapshot(Option<u32>),
    /// For a snapshot.
    Wake,
    /// For a stub, whose rank has exited with this status. Or for a rank whose replay cannot go on.
    Exit(i32),
    Done,
}

impl Letter {
    /// What the PML must hear, which it must then act on before the rank leaves the library.
    pub fn open(self, control: &Control) -> Option<Mail> {
        match self {
            Self::Mail(mail) => Some(mail),
            Self::Restart { rank, incarnation, serial } => {
                control.set_restarts_seen(serial);
                Some(Mail::Restarted { rank, incarnation })
            }
            _ => None,
        }
    }
}
