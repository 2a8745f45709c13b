//! The rank's surroundings: its agent, and a way to wait.

use serde::{Deserialize, Serialize};

use crate::{Envelope, Error, Incarnation, Piece, Rank, Result, Seq, SeqSet, Tag, View};

/// A request to the agent that holds a sender's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fetch {
    /// Whole messages from `from` on. Answered by [`Mail::Messages`], or like the next by [`Mail::Lost`].
    Messages { from: Seq },
    /// More of a large payload, of which `offset` bytes came from incarnation `origin`. Answered by
    /// [`Mail::Body`], from byte 0 if the log's copy is another incarnation's.
    Body { seq: Seq, origin: Incarnation, offset: u64 },
    /// Answered by [`Mail::Logged`] once this message is whole in the log.
    Watch { seq: Seq },
    /// Answered by [`Mail::Logged`] only if this message is whole in the log already.
    Check { seq: Seq },
}

/// A message read back from a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetched {
    pub envelope: Envelope,
    pub origin: Incarnation,
    pub crc: u32,
    /// `None` for a large message.
    #[serde(with = "serde_bytes")]
    pub payload: Option<Vec<u8>>,
    /// A large message's first pieces, as far as its receiver can read them out of the log's memory.
    pub pieces: Vec<Piece>,
}

/// What an agent tells a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mail {
    /// The sender's log holds this many whole messages for you, and the sender may not push them.
    Logged {
        sender: Rank,
        count: Seq,
    },
    Messages {
        sender: Rank,
        messages: Vec<Fetched>,
    },
    Body {
        sender: Rank,
        seq: Seq,
        origin: Incarnation,
        offset: u64,
        crc: u32,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Restarted {
        rank: Rank,
        incarnation: Incarnation,
    },
    /// Every rank has called finalize.
    AllFinalizing,
    /// A log is full. Answered by [`Host::census`].
    Census,
    /// Nothing has come for a long time.
    Quiet,
    /// What this fetch asks for was lost with a node, and its sender has yet to send it again.
    Lost {
        sender: Rank,
        fetch: Fetch,
    },
}

/// The points at which a rank's progress is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Send,
    /// A receive has completed.
    Receive,
    /// A fragment has been logged or received, and more of its message is to come.
    Fragment,
}

impl Milestone {
    pub const ALL: [Self; 3] = [Self::Send, Self::Receive, Self::Fragment];
}

/// What a wait depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// A peer, which may answer within microseconds.
    Peer,
    /// The agent, which may need this processor to answer.
    Agent,
    /// Its write to the disk, and nothing that a peer sends meanwhile could be acted on.
    Disk,
}

/// What keeps a call from returning, or a poll from succeeding. `None` is any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    pub kind: WaitKind,
    pub peer: Option<Rank>,
    pub tag: Option<Tag>,
    /// The program polls, and so may do something else at any time.
    pub polling: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitKind {
    Message,
    Acknowledgement,
    /// One of several requests, or the rest of a message.
    Peers,
    Finalize,
    Storage,
    /// A message of a collective, or a whole non-blocking one.
    Collective,
}

impl WaitKind {
    pub const ALL: [Self; 6] =
        [Self::Message, Self::Acknowledgement, Self::Peers, Self::Finalize, Self::Storage, Self::Collective];
}

/// The process around the PML, whose transport is `T`.
pub trait Host<T> {
    fn fetch(&mut self, sender: Rank, fetch: Fetch) -> Result<()>;

    /// Whether `next_mail` may have something. Cheap enough for every send.
    fn has_mail(&self) -> bool;

    fn next_mail(&mut self) -> Result<Option<Mail>>;

    /// Set while the program is outside the library with messages not yet pushed. If that lasts,
    /// the agent must send their receivers [`Mail::Logged`].
    fn set_away(&mut self, away: bool);

    /// Nothing moved: spins, yields or sleeps. It may return at any time, and the caller looks for
    /// work between any two calls.
    fn idle(&mut self, transport: &mut T, patience: Patience) -> Result<()>;

    /// How often a wait may just poll the transport, before it looks further and idles.
    fn quick_polls(&self) -> u32 {
        0
    }

    /// Whether another thread should have the engine for a while. `moved` says that what it waits for may have come.
    #[inline(always)]
    fn must_give_way(&mut self, _moved: bool) -> bool {
        false
    }

    /// Comes before each `idle`, and with each poll that finds nothing.
    fn awaits(&mut self, _awaited: Awaited) {}

    /// A piece of a large message has been offered or has come, which may reach no milestone for a long time.
    fn hears_piece(&mut self) {}

    /// Whether the rank should take a snapshot, having consumed so much. Cheap enough for every call.
    fn wants_snapshot(&self, _consumed: u64) -> bool {
        false
    }

    /// Whether other ranks may have taken their snapshots of a round, and this one is about to.
    fn is_in_round(&self) -> bool {
        false
    }

    /// Keeps a receipt for a message, if its sender is on another node. Returns false if the message must not be
    /// taken: the receipts have gone to a later incarnation of the sender than the `known` one.
    #[inline(always)]
    fn sign_for(&self, _sender: Rank, _known: Incarnation, _envelope: &Envelope, _crc: Option<u32>) -> bool {
        true
    }

    /// Keeps the determinants that have come ahead of a message. Returns false if there is no room.
    fn keep(&self, _sender: (Rank, Incarnation), _page: u32, _bytes: &[u8], _crc: u32) -> bool {
        false
    }

    /// What this rank has of each sender's messages, and will never fetch again while it lives.
    fn census(&mut self, _delivered: Vec<(Rank, SeqSet)>) -> Result<()> {
        Ok(())
    }

    /// A repeated send is about to be found to have other bytes. The log has the first ones, unless they are trimmed.
    fn compare_payload(&mut self, _to: Rank, _seq: Seq, _payload: &View) {}

    /// A repeated send had other bytes than the first time, and the settings let that pass.
    fn payload_differed(&mut self, _what: &Error) {}

    /// Something moved, or the wait is over.
    fn busy(&mut self);

    fn milestone(&mut self, milestone: Milestone);

    /// The program has called finalize. Answered by [`Mail::AllFinalizing`].
    fn finalizing(&mut self) -> Result<()>;
}
