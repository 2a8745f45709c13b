//! The shared memory of one rank's logs, and how a budget is divided among its parts.

use std::sync::atomic::{AtomicU64, Ordering};

use dalsegno_core::CLOCKS;
use dalsegno_os::{Doorbell, PAGE, Region};
use serde::{Deserialize, Serialize};

use crate::{EVENT_SIZE, LogError, Result};

pub const MIN_LOG_MEMORY: usize = 256 << 10;
/// One huge page.
const USUAL_SEGMENT: usize = 2 << 20;
const FEWEST_SEGMENTS: usize = 4;

// The ledger. The agent's words and the rank's are on different cache lines.
const AGENT_BELL: usize = 0;
const STORED: usize = 128;
pub(crate) const EVENT_TAIL: usize = 136;
const ON_HOLD: usize = 144;
const SECURED: usize = 152;
const EVENT_HEAD: usize = 256;
const LAST_GENERATION: usize = 264;
const TO_SECURE: usize = 272;
const MOST_RESIDENT: usize = 280;
const NOTES: usize = 384;
/// A version, then two buffers. A write fills the idle one, so a death leaves a whole event.
pub(crate) const NOTE_SIZE: usize = 64;
const SLOTS: usize = NOTES + CLOCKS * NOTE_SIZE;
const SLOT_SIZE: usize = 16;

/// When a payload counts as logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// Once it is in the agent's memory. It goes to disk when that runs low.
    Buffered,
    /// Once it is on disk.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    /// A power of two.
    pub segment_size: usize,
    pub segments: usize,
    pub events: usize,
}

impl Geometry {
    /// Divides `budget` so that a payload of `largest_whole` bytes never needs to be split.
    pub fn new(budget: usize, largest_whole: usize) -> Result<Self> {
        if budget < MIN_LOG_MEMORY {
            return Err(LogError::TooLittleMemory { needed: MIN_LOG_MEMORY, reason: "" });
        }
        let usual = 1 << (budget / 16).min(USUAL_SEGMENT).ilog2();
        let segment_size = largest_whole.saturating_mul(2).min(1 << 31).next_power_of_two().max(usual);
        let events = (budget / 16).min(64 << 20) / EVENT_SIZE;
        let most = Self { segment_size, segments: budget / segment_size, events };
        let segments = (budget - most.ledger_size()) / segment_size;
        if segments < FEWEST_SEGMENTS {
            let needed = (FEWEST_SEGMENTS + 1) * segment_size;
            return Err(LogError::TooLittleMemory { needed, reason: " for this eager limit" });
        }
        Ok(Self { segments, ..most })
    }

    /// The bytes for the bookkeeping and the events, which only the rank and its agent write.
    pub fn ledger_size(&self) -> usize {
        (self.events_start() + self.events * EVENT_SIZE).next_multiple_of(PAGE)
    }

    /// The bytes for the segments, which peers may read.
    pub fn pool_size(&self) -> usize {
        self.segments * self.segment_size
    }

    /// With no more free segments than this, the agent starts to write behind.
    pub(crate) fn low_water(&self) -> usize {
        (self.segments / 4).max(1)
    }

    #[inline]
    pub(crate) fn events_start(&self) -> usize {
        (SLOTS + self.segments * SLOT_SIZE).next_multiple_of(128)
    }
}

/// What the rank and its agent each hold of the log.
#[derive(Clone, Debug)]
pub struct LogMemory {
    pub(crate) geometry: Geometry,
    pub(crate) ledger: Region,
    pub(crate) pool: Region,
    agent_bell: Doorbell,
}

impl LogMemory {
    /// The regions have the sizes that `geometry` gives.
    pub fn new(geometry: Geometry, ledger: Region, pool: Region) -> Self {
        Self {
            geometry,
            agent_bell: Doorbell::new(&ledger.part(AGENT_BELL, Doorbell::SIZE), 0),
            ledger,
            pool,
        }
    }

    /// Where the agent sleeps until the log needs it.
    pub fn agent_bell(&self) -> &Doorbell {
        &self.agent_bell
    }

    /// The generation of the segment in a slot, or zero if the slot is free. The rank takes a slot
    /// and the agent frees it. Every generation but the highest is sealed.
    #[inline]
    pub(crate) fn generation(&self, slot: usize) -> &AtomicU64 {
        self.ledger.word(SLOTS + slot * SLOT_SIZE)
    }

    /// How many of the slot's bytes are whole records.
    #[inline]
    pub(crate) fn committed(&self, slot: usize) -> &AtomicU64 {
        self.ledger.word(SLOTS + slot * SLOT_SIZE + 8)
    }

    /// The highest generation that any incarnation has opened.
    pub(crate) fn last_generation(&self) -> &AtomicU64 {
        self.ledger.word(LAST_GENERATION)
    }

    /// Unless it is zero, the rank would rather have segments beyond so many written out than take fresh ones.
    pub fn most_resident(&self) -> &AtomicU64 {
        self.ledger.word(MOST_RESIDENT)
    }

    /// Grows whenever more of the log is on disk.
    pub fn on_disk(&self) -> u64 {
        self.stored().load(Ordering::Relaxed)
    }

    /// The log position up to which everything that is still needed is on disk.
    #[inline]
    pub(crate) fn stored(&self) -> &AtomicU64 {
        self.ledger.word(STORED)
    }

    #[inline]
    pub(crate) fn position(&self, generation: u64, offset: usize) -> u64 {
        generation * self.geometry.segment_size as u64 + offset as u64
    }

    pub(crate) fn free_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.geometry.segments).filter(|&slot| self.generation(slot).load(Ordering::Acquire) == 0)
    }

    /// How many events the rank has written.
    #[inline]
    pub(crate) fn event_head(&self) -> &AtomicU64 {
        self.ledger.word(EVENT_HEAD)
    }

    /// How many of them the agent no longer needs in memory.
    #[inline]
    pub(crate) fn event_tail(&self) -> &AtomicU64 {
        self.ledger.word(EVENT_TAIL)
    }

    /// While this is set, the rank records no event. The agent is cutting a recovery line.
    pub fn set_on_hold(&self, on_hold: bool) {
        self.ledger.word(ON_HOLD).store(on_hold.into(), Ordering::SeqCst);
    }

    #[inline]
    pub(crate) fn is_on_hold(&self) -> bool {
        self.ledger.word(ON_HOLD).load(Ordering::Acquire) != 0
    }

    /// The events before this number would outlive the node.
    pub fn secured(&self) -> &AtomicU64 {
        self.ledger.word(SECURED)
    }

    /// The rank waits until so many are secured. None of those changes any more.
    pub fn to_secure(&self) -> &AtomicU64 {
        self.ledger.word(TO_SECURE)
    }

    #[inline]
    pub(crate) fn note_word(&self, offset: usize) -> &AtomicU64 {
        self.ledger.word(NOTES + offset)
    }

    /// Where place `slot` of the event ring is in the ledger.
    #[inline]
    pub(crate) fn event_offset(&self, slot: usize) -> usize {
        self.geometry.events_start() + slot * EVENT_SIZE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_never_exceed_the_budget() {
        for budget in [MIN_LOG_MEMORY, 300_000, 1 << 20, 5_000_000, 256 << 20, 64 << 30] {
            let geometry = Geometry::new(budget, 8192).unwrap();
            assert!(geometry.ledger_size() + geometry.pool_size() <= budget, "{geometry:?}");
            assert!(geometry.pool_size() > budget / 4 * 3, "{geometry:?}");
        }
        assert!(Geometry::new(MIN_LOG_MEMORY - 1, 0).is_err());
        assert!(Geometry::new(1 << 20, 1 << 20).is_err());
    }
}
