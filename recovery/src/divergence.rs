//! What a rank knows of its departure from its history. Its agent turns that into words.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// So many bytes are kept before the first that differs, and so many in all.
const BEFORE: usize = 32;
const EXCERPT: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Divergence {
    pub words: String,
    /// If it has sent or written other bytes, and the first ones can still be had.
    pub difference: Option<Difference>,
    /// The calls that led there, innermost first.
    pub stack: Vec<CodePlace>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodePlace {
    pub file: PathBuf,
    pub offset: u64,
}

/// An excerpt of two versions, around the first byte in which they differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub medium: Medium,
    /// Where the excerpts begin.
    pub start: u64,
    pub before: Vec<u8>,
    pub now: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    Message,
    File,
}

impl Difference {
    /// Compares two versions of the bytes from `offset` on.
    pub fn find(medium: Medium, offset: u64, before: &[u8], now: &[u8]) -> Option<Self> {
        let first = before.iter().zip(now).position(|(before, now)| before != now)?;
        let excerpt =
            |bytes: &[u8]| bytes.iter().copied().skip(first.saturating_sub(BEFORE)).take(EXCERPT).collect();
        let start = offset + first.saturating_sub(BEFORE) as u64;
        Some(Self { medium, start, before: excerpt(before), now: excerpt(now) })
    }
}
