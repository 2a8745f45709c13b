//! What an agent's threads say to each other. Each takes its messages in the order that they were posted.

use dalsegno_core::{Fetch, Incarnation, Mail, Rank, Seq};

use crate::checkpoint::Summary;
use crate::life::Life;
use crate::line::{Copying, Share};
use crate::link::Letter;
use crate::peer::{Asker, Parcel, PeerMessage, Receipt, Shipment};
use crate::protocol::{BlockAddress, Blocks, Launch, RankReport, Replica, Report};
use crate::replica::{Base, Pledge};
use crate::undo::LineGenerations;

#[derive(Debug)]
pub enum Message {
    Coordinator(Report),
    /// To the newest known agent of another block. Nothing is sent twice.
    Peer(usize, Parcel),
    /// A block's agent and ranks listen here from now on.
    Located(BlockAddress),
    Dispatcher(Answer),
    Supervisor(Rank, Command),
    LogServer(Rank, LogTask),
    Replicator(ReplicatorTask),
    ReplicaStore(Rank, Shipment),
    LineWriter(LineTask),
    UndoLog(UndoTask),
}

/// From a log server.
#[derive(Debug)]
pub enum Answer {
    Counted { serial: u64, sender: Rank, count: Seq },
    Cut(u64, Box<Copying>),
}

#[derive(Clone, Debug)]
pub enum Command {
    Launch(Box<Launch>),
    /// For the rank, whichever incarnation is running.
    Letter(Letter),
    /// For the incarnation that asked, and no other.
    Answer(Incarnation, Mail),
    /// This block's node is lost.
    Lost(usize),
    Moved(BlockAddress),
    Input(Vec<u8>),
    Signal(i32),
    Kill,
    RoundBegun {
        pressed: bool,
    },
    /// For the line of this number.
    Pin(u64),
    Unpin,
    /// The generation of the new replica, if there is one.
    Buddy(Option<u64>),
    Noted(u64),
    BeginPledging,
    LengthsStored,
    Replicated(u64, Base<Summary>),
    /// The last.
    Stop,
}

#[derive(Debug)]
pub enum LogTask {
    Serve(Asker, Fetch),
    /// The oldest restart point that this receiver keeps.
    Trim(Rank, Box<Summary>),
    RankEnded(Life),
    ReceiverRestarted {
        receiver: Rank,
        serial: u64,
    },
    /// Its block, and the replica's generation.
    Buddy(Option<(usize, u64)>),
    /// The buddy of this generation holds a base that needs the events from `floor` on, or knows of none.
    FollowBase {
        generation: u64,
        floor: Option<u64>,
    },
    Secured {
        generation: u64,
        receipt: Receipt,
    },
    /// Once the buddy has all that the block has published so far.
    ReportWhenSafe(Box<Report>),
    Hold(u64),
    Cut {
        line: u64,
        share: Box<Share>,
        clean: bool,
    },
    Release,
    ExceedDisk,
}

#[derive(Debug)]
pub enum ReplicatorTask {
    Buddy(Option<Replica>),
    /// For this sender.
    Pledge(Rank, Box<Pledge>),
    /// The buddy of this generation has all of one more rank.
    Whole(u64),
}

#[derive(Debug)]
pub enum LineTask {
    /// One for each rank of the block, in order.
    Store(u64, Vec<Copying>),
    /// Removes the files of all other lines below this number.
    Keep { kept: Vec<u64>, below: u64 },
}

#[derive(Debug)]
pub enum UndoTask {
    PutBack,
    ForgetBefore(LineGenerations),
}

/// The messages that one of a block's machines has for the others.
#[derive(Debug)]
pub struct Outbox {
    pub blocks: Blocks,
    pub block: usize,
    messages: Vec<Message>,
}

impl Message {
    /// A parcel has come for a rank of this block, or for one whose replica is here.
    pub fn arriving((rank, message): Parcel) -> Self {
        match message {
            PeerMessage::Answer(incarnation, mail) => {
                Self::Supervisor(rank, Command::Answer(incarnation, mail))
            }
            PeerMessage::Logged { sender, count } => {
                Self::Supervisor(rank, Command::Letter(Letter::Mail(Mail::Logged { sender, count })))
            }
            PeerMessage::Fetch(asker, fetch) => Self::LogServer(rank, LogTask::Serve(asker, fetch)),
            PeerMessage::Trim(receiver, oldest) => Self::LogServer(rank, LogTask::Trim(receiver, oldest)),
            PeerMessage::Pledge(pledge) => Self::Replicator(ReplicatorTask::Pledge(rank, pledge)),
            PeerMessage::Secured { generation, receipt } => {
                Self::LogServer(rank, LogTask::Secured { generation, receipt })
            }
            PeerMessage::Events(shipment) => Self::ReplicaStore(rank, shipment),
        }
    }

    /// A parcel from `block` takes the same course if its rank is there too.
    pub fn leaving(blocks: &Blocks, block: usize, parcel: Parcel) -> Self {
        match blocks.block_of(parcel.0) {
            other if other == block => Self::arriving(parcel),
            other => Self::Peer(other, parcel),
        }
    }
}

impl Outbox {
    pub fn new(blocks: Blocks, block: usize) -> Self {
        Self { blocks, block, messages: Vec::new() }
    }

    pub fn take(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.messages)
    }

    pub fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        self.blocks.ranks(self.block)
    }

    pub fn post(&mut self, message: Message) {
        self.messages.push(message);
    }

    pub fn report(&mut self, report: Report) {
        self.post(Message::Coordinator(report));
    }

    pub fn tell(&mut self, rank: Rank, report: RankReport) {
        self.report(Report::Rank(rank, report));
    }

    pub fn send(&mut self, parcels: impl IntoIterator<Item = Parcel>) {
        let leaving = parcels.into_iter().map(|parcel| Message::leaving(&self.blocks, self.block, parcel));
        self.messages.extend(leaving);
    }
}
