//! The first bytes on a connection, which say who is calling.

use bytemuck::{Pod, Zeroable};
use dalsegno_core::{Incarnation, Rank, WIRE_VERSION};

use super::Token;

const MAGIC: [u8; 8] = *b"dalsegno";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    magic: [u8; 8],
    version: u32,
    rank: u32,
    incarnation: u32,
    token: Token,
}

impl Hello {
    pub const SIZE: usize = size_of::<Self>();

    pub fn new(token: Token, rank: Rank, incarnation: Incarnation) -> Self {
        Self { magic: MAGIC, version: WIRE_VERSION, rank: rank.0, incarnation: incarnation.0, token }
    }

    /// The caller, if it belongs to this job.
    pub fn caller(&self, token: &Token, size: usize) -> Option<(Rank, Incarnation)> {
        let difference = self.token.iter().zip(token).fold(0, |bits, (a, b)| bits | (a ^ b));
        let ours = self.magic == MAGIC && self.version == WIRE_VERSION && difference == 0;
        (ours && (self.rank as usize) < size).then_some((Rank(self.rank), Incarnation(self.incarnation)))
    }
}
