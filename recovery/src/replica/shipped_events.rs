//! Putting together the events that a buddy has been shipped.

use dalsegno_logging::{EVENT_SIZE, EventBatch};

use crate::image::{EVENTS_PER_ITEM, Item, RankImage};

/// The events that follow a base.
pub struct ShippedEvents {
    floor: u64,
    bytes: Vec<u8>,
}

impl ShippedEvents {
    pub fn of(base: &RankImage) -> Self {
        Self { floor: base.events, bytes: Vec::new() }
    }

    /// Batches overlap by an event, and the later one's copy stands. Returns false if events before
    /// this batch are missing.
    pub fn add(&mut self, batch: &EventBatch) -> bool {
        let start = batch.first.saturating_sub(self.floor) as usize * EVENT_SIZE;
        let skipped = self.floor.saturating_sub(batch.first) as usize * EVENT_SIZE;
        let joins = start <= self.bytes.len();
        if joins {
            self.bytes.truncate(start);
            self.bytes.extend(batch.bytes.iter().skip(skipped));
        }
        joins
    }

    /// The rank is dead, so what it had noted can follow its last event.
    pub fn end_with(&mut self, notes: &[u8]) {
        self.bytes.extend(notes.as_chunks::<EVENT_SIZE>().0.as_flattened());
    }

    /// Makes `base` reach to the end of these events, and returns the items for one more file of it.
    pub fn extend(&self, base: &mut RankImage) -> impl Iterator<Item = Item> {
        let (rank, floor) = (base.rank, self.floor);
        base.events = floor + (self.bytes.len() / EVENT_SIZE) as u64;
        let chunks = self.bytes.chunks(EVENTS_PER_ITEM as usize * EVENT_SIZE).zip(0..);
        chunks.map(move |(bytes, at)| Item::Events {
            rank,
            first: floor + at * EVENTS_PER_ITEM,
            bytes: bytes.into(),
        })
    }
}
