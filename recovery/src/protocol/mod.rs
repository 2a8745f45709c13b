//! What a coordinator and its agents say to each other.

mod blocks;
mod fault;
mod rdma;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use blocks::Blocks;
use dalsegno_core::{Awaited, Incarnation, Rank, Receipts, Seq};
use dalsegno_logging::{Traffic, Usage};
pub use fault::{Fault, FaultKind};
pub use rdma::{RdmaOffer, RdmaPort, VerbsCounts};
use serde::{Deserialize, Serialize};

use crate::causal::Carry;
use crate::enrolment::Gaps;
use crate::image::RankImage;
use crate::life::{Life, RestartPoint};
use crate::line::{LineOrder, LineReport};
use crate::output::OutputReport;
use crate::progress::{Counts, KillPoint};
use crate::undo::{Generation, LineGenerations, Target};

pub const SAMPLE_PERIOD: Duration = Duration::from_millis(250);

/// One of the agents that a block has had in an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AgentId {
    pub block: usize,
    /// Counts those before it.
    pub instance: u32,
}

/// Where a block is copied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub buddy: AgentId,
    pub generation: u64,
    /// Other blocks' [pledges](crate::replica::Pledge) count from this generation on. None do if one of those blocks
    /// would be lost with this one.
    pub pledged_from: Option<u64>,
}

/// What an agent is started for. Answered by [`Report::Ready`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AgentId,
    pub source: Source,
    pub incarnations: Vec<Incarnation>,
    /// How many restarts those reflect.
    pub restarts: u64,
    /// Whether the node runs another block too.
    pub is_crowded: bool,
    /// The one that its ranks start in.
    pub generation: Generation,
    /// It is ready only once it knows how to put the files back there.
    pub files: Option<Target>,
}

/// Where a new agent gets its ranks' logs and checkpoints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// They have none yet.
    Nothing,
    Line {
        number: u64,
        ranks: Vec<RankImage>,
    },
    Replica {
        holder: BlockAddress,
        generation: u64,
        /// What the survivors have of the block's last events.
        carries: Vec<Carry>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Stops every process of the ranks until [`Order::Resume`]. Answered by [`Report::Suspended`].
    Suspend,
    Resume,
    /// The ranks are to use verbs, on this fabric. It comes before any is launched, or never.
    UseFabric(String),
    Locate(Vec<BlockAddress>),
    /// Replicates from scratch, or no more. Answered by [`Report::Protected`].
    Buddy(Option<Replica>),
    /// The rank's earlier incarnations are dead. Answered by [`Report::Logged`].
    Restarted {
        rank: Rank,
        incarnation: Incarnation,
        serial: u64,
        /// A node has been lost, so its history may lack its last sends.
        needs_receipts: bool,
    },
    /// This block's agent is gone. Answered by [`Report::Collected`].
    Collect {
        lost: usize,
        /// For each of its ranks, the first incarnation that has not run.
        next: Vec<Incarnation>,
        /// Whether the answering agent's own buddy is still there.
        has_buddy: bool,
    },
    /// The node runs another block too.
    ShareNode,
    /// A log that has moved holds these messages: sender, receiver and count.
    Logged(Vec<(Rank, Rank, Seq)>),
    /// Every agent knows how. Answered by [`Report::PutBack`].
    PutBack,
    /// No line before this one is kept any more.
    ForgetChanges(LineGenerations),
    Launch(Rank, Box<Launch>),
    /// The output before this checkpoint has been passed on, so it may be replicated.
    Noted(Rank, u64),
    /// A log has been under pressure, so ranks make [pledges](crate::replica::Pledge) from here on.
    BeginPledging,
    /// Answers a [`RankReport::Started`] that names files. The rank may write to them now.
    LengthsStored(Rank),
    /// Lets every rank return from finalize, now or when it gets there again.
    ReleaseFinalize,
    /// Ranks that take snapshots stop consuming messages. On several nodes it is answered by [`Report::DueCalls`].
    AnnounceRound,
    /// Every rank has stopped, so none can consume what another sends after its snapshot.
    BeginRound {
        /// Whether a log has been under pressure.
        pressed: bool,
    },
    /// Makes checkpoints due at this `checkpoint_due` call, or else at one that all here can meet.
    MakeDue {
        call: Option<u64>,
    },
    /// Where a checkpoint is still due, it is so at the next call.
    Hasten,
    /// Gives up every restart point, and trims all that has been delivered.
    Census,
    /// Lets this rank's log take more of the disk.
    ExceedDisk(Rank),
    Line(u64, LineOrder),
    /// Removes the files of all other lines below this number.
    KeepLines {
        kept: Vec<u64>,
        below: u64,
    },
    /// More of the standard input, or its end if there are no bytes.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    Signal(i32),
    Kill(Rank),
    /// Kills what still runs. Answered by [`Report::Finished`], the agent's last word.
    Finish(Disposal),
}

/// What becomes of the job's files on the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Disposal {
    Remove,
    /// What the logs hold in memory is added.
    Keep,
    /// Another agent follows.
    Leave,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Suspended,
    Ready(Ready),
    /// So many files and folders.
    PutBack(u64),
    Rank(Rank, RankReport),
    /// Of the ranks that run, every [`SAMPLE_PERIOD`].
    Samples(Vec<RankSample>),
    Logged {
        receiver: Rank,
        incarnation: Incarnation,
        left: Left,
    },
    /// What the ranks here were carried from the lost block.
    Collected {
        lost: usize,
        carries: Vec<Carry>,
    },
    /// The most `checkpoint_due` calls that a rank here has made.
    DueCalls(u64),
    /// A log is filling up, and checkpoints would let it shrink.
    Pressure {
        urgent: bool,
    },
    /// The agent has had so much of the standard input, and a rank wants more.
    InputWanted(u64),
    Line(u64, Rank, LineReport),
    LineFailed(u64, String),
    /// The buddy of this generation holds all that the block needs.
    Protected(u64),
    Unreachable(AgentId),
    /// The payload bytes written to disk so far.
    DiskBytes(u64),
    Warning(String),
    /// One line on a decision, if those are asked for.
    Trace(String),
    /// The job cannot go on as it is.
    Failed(Fault),
    /// Comes for each rank before the next, if the job's files stay.
    Farewell(Rank, Farewell),
    Finished(Result<Vec<RankTotals>, Fault>),
}

/// What other ranks have left for one that starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Left {
    /// How many messages each has logged for it.
    pub counts: Vec<(Rank, Seq)>,
    /// What each has had of its earlier incarnations' last messages.
    pub receipts: Vec<(Rank, Receipts)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ready {
    pub address: BlockAddress,
    /// What the block came with: sender, receiver and count.
    pub logged: Vec<(Rank, Rank, Seq)>,
    /// For each of its ranks, the checkpoint that it came with.
    pub checkpoints: Vec<Option<u64>>,
    /// Whether its undo log is on its own node, as it does not see the job's.
    pub has_own_undo_log: bool,
    pub rdma: RdmaOffer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockAddress {
    pub id: AgentId,
    /// `None` if the job has no other block.
    pub agent: Option<SocketAddr>,
    /// Where it also listens, once on each fabric that it has an RDMA port's interface on.
    pub on_fabrics: Vec<(String, SocketAddr)>,
    /// Empty without a network.
    pub ranks: Vec<SocketAddr>,
}

/// A rank's reports are in the order of its own actions, output included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankReport {
    /// The output filter takes these before the coordinator hears the rest.
    Output(OutputReport),
    /// Its program has joined the job, and will go on from this point.
    Attached(RestartPoint),
    /// The coordinator keeps them for the agent that may take the rank over.
    Gaps(Gaps),
    /// It uses checkpoints, and its protected files had these lengths at first.
    Started(Vec<(PathBuf, u64)>),
    Saved {
        point: RestartPoint,
        cost: Duration,
        /// The one that begins there, if it can be part of a line.
        generation: Option<Generation>,
        /// False for a snapshot that the rank has taken outside a round.
        begins_line: bool,
        meeting: Option<crate::Meeting>,
    },
    /// The snapshot that was due cannot be taken.
    NoSnapshot,
    /// It is back where it was, having received so many messages again.
    CaughtUp {
        replayed: u64,
    },
    /// Its journal has taken a forwarded signal, in this generation.
    SignalRecorded(i32, Generation),
    /// A forwarded signal has come while its program ignored that.
    SignalIgnored(i32),
    PayloadDiffered(String),
    Finalizing,
    Aborted(i32),
    /// The incarnation that has ended has changed files beyond its history, so it got further.
    Progressed,
    /// All its processes are gone, and its last output has been reported.
    Ended(Life),
}

/// One incarnation to start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub incarnation: Incarnation,
    /// The furthest that earlier incarnations got.
    pub reached: Counts,
    pub kill: Option<KillPoint>,
    pub left: Left,
    pub logs_have_gaps: bool,
    /// Its protected files' lengths at the job's very first `restore`.
    pub first_lengths: Vec<(PathBuf, u64)>,
    pub gaps: Gaps,
    /// Forwarded ones that its history lacks.
    pub owed_signals: Vec<i32>,
}

/// What a running rank is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub counts: Counts,
    /// `None` outside the library.
    pub awaited: Option<Awaited>,
    /// By a signal.
    pub stopped: bool,
    /// Both of its log's budgets are used up.
    pub log_full: bool,
    /// It changes while a large message is on its way, so a slow link is no standstill.
    pub pieces: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RankSample {
    pub rank: Rank,
    pub sample: Sample,
    pub process: i32,
    /// What its payload log holds, in memory and on disk together.
    pub log_bytes: u64,
    pub log_budget: u64,
    /// About what a snapshot of it would hold.
    pub memory: u64,
}

/// How a rank stood when its agent finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Farewell {
    pub counts: Counts,
    pub log_bytes: u64,
    /// What it logged under this agent, by receiver.
    pub traffic: Vec<(Rank, Traffic)>,
}

/// What a rank did under one agent.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RankTotals {
    pub replayed_messages: u64,
    pub buddy_waits: u64,
    pub journal_bytes: u64,
    pub replicated_bytes: u64,
    pub peak_snapshot_bytes: u64,
    pub verbs: VerbsCounts,
    pub log: Usage,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("nothing"),
            Self::Line { number, .. } => write!(f, "line {number}"),
            Self::Replica { holder, .. } => write!(f, "the replica with block {}", holder.id.block),
        }
    }
}

impl Ready {
    /// `images` are those of the block's ranks.
    pub fn new(address: BlockAddress, images: &[RankImage]) -> Self {
        let logged = images
            .iter()
            .flat_map(|image| image.whole.iter().map(|&(receiver, count)| (image.rank, receiver, count)));
        let checkpoints =
            images.iter().map(|image| image.record.as_ref().map(|record| record.summary.number));
        Self {
            address,
            logged: logged.collect(),
            checkpoints: checkpoints.collect(),
            has_own_undo_log: false,
            rdma: RdmaOffer::default(),
        }
    }
}

impl RankTotals {
    pub fn add(&mut self, later: Self) {
        self.replayed_messages += later.replayed_messages;
        self.buddy_waits += later.buddy_waits;
        self.journal_bytes += later.journal_bytes;
        self.replicated_bytes += later.replicated_bytes;
        self.peak_snapshot_bytes = self.peak_snapshot_bytes.max(later.peak_snapshot_bytes);
        self.verbs = self.verbs.then(later.verbs);
        self.log.logged_bytes += later.log.logged_bytes;
        self.log.disk_bytes_written += later.log.disk_bytes_written;
        self.log.peak_bytes = self.log.peak_bytes.max(later.log.peak_bytes);
    }
}
