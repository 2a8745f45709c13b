//! What an engine is started with.

use crate::{Algorithms, Incarnation, Rank, Receipts, Seq};

const UNDELIVERED_LIMIT: u64 = 64 << 20;
/// With the spare buffers and the rings, a backlog then takes less than 128 MiB.
const HOLD_LIMIT: usize = 120 << 20;

/// Who a rank is, and what its earlier incarnations left behind.
#[derive(Clone, Debug)]
pub struct Setup {
    pub rank: Rank,
    /// One for each rank of the job.
    pub incarnations: Vec<Incarnation>,
    pub early_completion: bool,
    pub algorithms: Algorithms,
    /// Whether a repeated send may have other bytes. Its receiver keeps the first.
    pub ignores_payloads: bool,
    /// A node was lost, so a replay may have to wait until a peer has sent its messages again.
    pub logs_have_gaps: bool,
    /// Past so many undelivered bytes to one receiver, sends complete on delivery.
    pub undelivered_limit: u64,
    /// The most memory for unexpected messages. The rest stay in their senders' logs.
    pub hold_limit: usize,
    /// How many messages to each receiver are whole in this rank's log.
    pub logged_to: Vec<(Rank, Seq)>,
    /// How many messages from each sender must be pulled.
    pub logged_from: Vec<(Rank, Seq)>,
    /// What receivers on other nodes have had of this rank's latest messages, once a node has been lost.
    pub receipts: Vec<(Rank, Receipts)>,
    /// If a checkpoint is to be restored: how many of each sender's messages start-up saw.
    pub startup_ends: Option<Vec<(Rank, Seq)>>,
}

impl Setup {
    /// For the first incarnation of a rank.
    pub fn fresh(rank: Rank, size: usize) -> Self {
        Self {
            rank,
            incarnations: vec![Incarnation::default(); size],
            early_completion: true,
            algorithms: Algorithms::LeastLogged,
            ignores_payloads: false,
            logs_have_gaps: false,
            undelivered_limit: UNDELIVERED_LIMIT,
            hold_limit: HOLD_LIMIT,
            logged_to: Vec::new(),
            logged_from: Vec::new(),
            receipts: Vec::new(),
            startup_ends: None,
        }
    }
}
