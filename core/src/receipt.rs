//! What a receiver notes of a message from another node. The sender's own digest of it may be lost with that node.

use serde::{Deserialize, Serialize};

use crate::{Envelope, Seq};

const PRESENT: u64 = 1 << 33;
const HAS_CHECKSUM: u64 = 1 << 32;
/// Odd, with its bits well mixed.
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// From the top: a digest of the envelope, two flags, and the payload's checksum. Zero is no receipt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt(pub u64);

impl Receipt {
    /// The receiver's state holds the message, but its receipt went with its node.
    pub const LOST: Self = Self(1);

    /// A large message has no `checksum` until its last byte has come.
    #[inline]
    pub fn new(envelope: &Envelope, checksum: Option<u32>) -> Self {
        let label = u64::from(envelope.context.0) << 32 | u64::from(envelope.tag as u32);
        let digest = (label.wrapping_mul(MIX).rotate_left(32) ^ envelope.len).wrapping_mul(MIX);
        Self(digest >> 34 << 34 | PRESENT | checksum.map_or(0, |crc| HAS_CHECKSUM | u64::from(crc)))
    }

    /// Whether this says all that `other` does.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self == other || (other.0 & HAS_CHECKSUM == 0 && self.0 >> 33 == other.0 >> 33)
    }

    pub(crate) fn has_other_envelope(self, other: Self) -> bool {
        self.0 & PRESENT != 0 && self.0 >> 33 != other.0 >> 33
    }

    pub(crate) fn has_other_payload(self, other: Self) -> bool {
        self.0 & other.0 & HAS_CHECKSUM != 0 && self.0 as u32 != other.0 as u32
    }
}

/// One receiver's, for a sender's latest messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipts {
    pub first: Seq,
    pub receipts: Vec<Receipt>,
}

impl Receipts {
    #[inline(always)]
    pub fn end(&self) -> Seq {
        self.first + self.receipts.len() as u64
    }

    #[inline]
    pub(crate) fn of(&self, seq: Seq) -> Option<Receipt> {
        self.receipts.get(usize::try_from(seq.checked_sub(self.first)?).ok()?).copied()
    }
}
