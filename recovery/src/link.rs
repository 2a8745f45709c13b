//! What a rank and its agent say to each other over their socket.
//!
//! After challenge and response the agent speaks first: the descriptors, then [`VERSION`], then a [`Welcome`].

use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use dalsegno_core::{Algorithms, Fetch, Incarnation, Mail, Rank, Receipts, Result, Seq, SeqSet, Setup};
use dalsegno_logging::{Geometry, Storage};
use dalsegno_os::Extent;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Snapshot, Startup, Summary};
use crate::divergence::Divergence;
use crate::{Control, Counts, EventPosition, EventSink, Journal, KillPoint};

/// Changes whenever a message here, a frame, or the layout of anything in shared memory does.
pub const VERSION: u32 = 10;

/// Holds the name of the abstract socket on which the agent waits for this rank's processes.
pub const AGENT_VARIABLE: &str = "_DALSEGNO_AGENT";

/// Holds the secret that the agent demands.
pub const SECRET_VARIABLE: &str = "_DALSEGNO_SECRET";
/// Holds the number of a rank's part in `mpiexec A : B`.
pub const PART_VARIABLE: &str = "_DALSEGNO_PART";

/// Which of a rank's processes is calling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Rank,
    /// The rank, in a process that has been restored from its snapshot.
    Restored,
    /// Any process of the rank, with one [`Question`](crate::enrolment::Question).
    Journal,
}

impl Caller {
    pub fn claim(self) -> u64 {
        match self {
            Self::Rank => 0,
            Self::Restored => 2 << 32,
            Self::Journal => 3 << 32,
        }
    }

    pub fn from_claim(claim: u64) -> Self {
        match claim >> 32 {
            0 => Self::Rank,
            2 => Self::Restored,
            _ => Self::Journal,
        }
    }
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
    pub algorithms: Algorithms,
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
    /// If another node may hold a copy of the events: the block's publications, and its first rank's ledger.
    pub mirrored: Option<(Extent, Extent)>,
    /// Having consumed so much, the rank takes a snapshot or checkpoint unasked. A fast job could
    /// otherwise fill a small log before the order came, and then be blocked inside a call.
    pub allowance: u64,
    /// A larger snapshot is written past the page cache.
    pub snapshot_memory: u64,
}

/// What earlier incarnations, and peers that were quicker to start, left for this one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    pub logged_to: Vec<(Rank, Seq)>,
    pub logged_from: Vec<(Rank, Seq)>,
    pub receipts: Vec<(Rank, Receipts)>,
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
        (setup.logs_have_gaps, setup.receipts) = (self.logs_have_gaps, self.receipts.clone());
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
        /// So many of the bytes that it has read are to come again after a restore.
        unused_input: u64,
    },
    /// Start-up is over and its output flushed: input and output jump to the checkpoint. Answered by
    /// [`Letter::Done`].
    Restore,
    /// It comes as a [`Question`](crate::enrolment::Question), since the rank's other threads stand still.
    Snapshot(Box<Snapshot>),
    /// The rank has no journal, for this reason.
    NoJournal(String),
    /// Why the snapshot that was due cannot be taken.
    NoSnapshot(String),
    /// A restarted rank is back where it was.
    CaughtUp,
    /// The answer to [`Mail::Census`].
    Census(Vec<(Rank, SeqSet)>),
    /// A repeated send had other bytes, and the rank goes on.
    PayloadDiffered(Divergence),
    /// More of a message in the rank's own log, of which it has `offset` bytes by `origin`. Answered by [`Letter::Sent`].
    Sent {
        to: Rank,
        seq: Seq,
        origin: Incarnation,
        offset: u64,
    },
    Finalizing,
    /// The program ends the job with this status, and waits to be killed.
    Abort {
        code: i32,
    },
    /// The rank cannot go on, and waits to be killed.
    Failed(String),
    /// Likewise.
    Diverged(Divergence),
    /// A rank that is replayed alone has long been waiting, having read its mail up to this count.
    Starved {
        mail_read: Option<u64>,
    },
    /// For the user, once in a job.
    Warning(String),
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
    /// For a rank whose replay cannot go on.
    Exit(i32),
    /// The bytes, and who logged them. `None` if the log no longer has them.
    Sent(Option<(Incarnation, Vec<u8>)>),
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
