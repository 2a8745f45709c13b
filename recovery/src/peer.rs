//! What agents say to each other.

use dalsegno_core::{Fetch, Incarnation, Mail, Rank, Seq};
use serde::{Deserialize, Serialize};

use crate::causal::Serial;
use crate::checkpoint::Summary;
use crate::replica::Pledge;

/// A receiver, in the incarnation that made a fetch.
pub type Asker = (Rank, Incarnation);

/// A message for the agent of this rank.
pub type Parcel = (Rank, PeerMessage);

#[derive(Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    Fetch(Asker, Fetch),
    Answer(Incarnation, Mail),
    /// The sender's log holds so many whole messages for the rank.
    Logged {
        sender: Rank,
        count: Seq,
    },
    /// The oldest restart point that this receiver keeps.
    Trim(Rank, Box<Summary>),
    Pledge(Box<Pledge>),
    /// For the rank's buddy.
    Events(Shipment),
    Secured {
        generation: u64,
        receipt: Receipt,
    },
}

/// A sealed batch of a rank's events. The last of those that go together has a receipt to return.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shipment {
    pub generation: u64,
    #[serde(with = "serde_bytes")]
    pub sealed: Vec<u8>,
    pub receipt: Option<Receipt>,
    /// With a receipt: the rank's noted events, which replace those of earlier shipments.
    #[serde(with = "serde_bytes")]
    pub notes: Vec<u8>,
}

/// Returned by the buddy once it holds a shipment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) shipment: u64,
    /// What the rank was waiting for.
    pub(crate) secured: u64,
    /// No event before this one changes any more.
    pub(crate) published: u64,
    /// The block's publications have all been shipped through this one. Without it, the rank's events may depend on
    /// some that the buddy lacks.
    pub(crate) through: Option<Serial>,
}
