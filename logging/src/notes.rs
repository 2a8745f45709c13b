//! Events that would flood the ring, of which only the latest matters. Each replaces the one before
//! it in a slot of the ledger, where it outlives the rank and where the agent can read it.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use dalsegno_core::{CLOCKS, Event};

use crate::memory::NOTE_SIZE;
use crate::{EVENT_SIZE, LogMemory, encode_event};

/// Of a version. The bits above count the writes.
const IS_FILLED: u64 = 1;

impl LogMemory {
    /// For the rank alone. There is a slot for each clock.
    #[inline]
    pub(crate) fn note(&self, slot: usize, event: Event) {
        let version = (self.version(slot).load(Ordering::Relaxed) | IS_FILLED) + 2;
        // A reader that sees any of these words also sees the version that made their buffer idle.
        fence(Ordering::Release);
        let words: [u64; 3] = bytemuck::cast(encode_event(event));
        for (word, value) in self.buffer(slot, version).into_iter().zip(words) {
            word.store(value, Ordering::Relaxed);
        }
        self.version(slot).store(version, Ordering::Release);
    }

    /// For the rank alone, once the event is in the ring.
    pub(crate) fn withdraw_note(&self, slot: usize) {
        let version = self.version(slot);
        version.store(version.load(Ordering::Relaxed) & !IS_FILLED, Ordering::Release);
    }

    /// The noted events, encoded. One that has been withdrawn is in the ring by the time this returns.
    pub fn notes(&self) -> Vec<u8> {
        (0..CLOCKS).filter_map(|slot| self.read_note(slot)).flatten().collect()
    }

    fn read_note(&self, slot: usize) -> Option<[u8; EVENT_SIZE]> {
        loop {
            let version = self.version(slot).load(Ordering::Acquire);
            if version & IS_FILLED == 0 {
                return None;
            }
            let words = self.buffer(slot, version).map(|word| word.load(Ordering::Relaxed));
            fence(Ordering::Acquire);
            if self.version(slot).load(Ordering::Relaxed) == version {
                return Some(bytemuck::cast(words));
            }
        }
    }

    #[inline]
    fn version(&self, slot: usize) -> &AtomicU64 {
        self.note_word(slot * NOTE_SIZE)
    }

    #[inline]
    fn buffer(&self, slot: usize, version: u64) -> [&AtomicU64; 3] {
        let start = slot * NOTE_SIZE + 8 + (version >> 1 & 1) as usize * EVENT_SIZE;
        [0, 8, 16].map(|offset| self.note_word(start + offset))
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_core::ReadingPlace;
    use dalsegno_os::{Extent, SharedFile};

    use super::*;
    use crate::{Geometry, decode_event};

    fn reading(number: u64) -> Event {
        Event::Reading {
            clock: 15,
            place: ReadingPlace { call: number, index: number as u32 },
            value: number,
        }
    }

    #[test]
    fn a_note_that_is_being_replaced_is_read_whole() {
        let geometry = Geometry { segment_size: 4096, segments: 4, events: 64 };
        let region = |len| SharedFile::create("test", len as u64).unwrap().map(Extent::first(len)).unwrap();
        let memory = LogMemory::new(geometry, region(geometry.ledger_size()), region(geometry.pool_size()));
        memory.note(15, reading(0));
        std::thread::scope(|scope| {
            let rank = scope.spawn(|| (1..=2_000_000).for_each(|number| memory.note(15, reading(number))));
            while !rank.is_finished() {
                let event = decode_event(memory.notes().try_into().unwrap()).unwrap();
                assert!(matches!(event, Event::Reading { value, .. } if event == reading(value)), "{event}");
            }
        });
        assert_eq!(memory.notes(), encode_event(reading(2_000_000)));
        memory.withdraw_note(15);
        assert!(memory.notes().is_empty());
    }
}
