//! Messages that arrived before their receive.

use slab::Slab;

use super::chains::Chains;
use super::{SHAPES, accepting, shape_of};
use crate::tags::{ORDER, ORDERS};
use crate::{Filter, Rank, Seq, Status};

/// Charged for each message beside its payload: its table entries, and their spare capacity.
const BOOKKEEPING: usize = 384;
/// The most memory that emptied payload buffers may keep for reuse.
const SPARE_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Held {
    pub message: Status,
    /// `None` for a large message, which stays in its sender's log.
    pub payload: Option<Vec<u8>>,
    arrival: u64,
    weight: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Unexpected {
    held: Slab<Held>,
    /// An index for each shape of filter that the program has used.
    indexes: [Option<Chains>; SHAPES],
    arrivals: u64,
    /// How many of them are orders.
    orders: usize,
    weight: usize,
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl Unexpected {
    /// The memory that the held messages take.
    pub fn weight(&self) -> usize {
        self.weight
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    #[inline(always)]
    pub fn has_orders(&self) -> bool {
        self.orders > 0
    }

    pub fn slot_of(&self, source: Rank, seq: Seq) -> Option<usize> {
        let is_it = |message: Status| message.source == source && message.envelope.seq == seq;
        self.held.iter().find(|(_, held)| is_it(held.message)).map(|(slot, _)| slot)
    }

    /// Holds a message. `extra` is the memory that it takes elsewhere.
    pub fn push(&mut self, message: Status, payload: Option<&[u8]>, extra: usize) {
        let payload = payload.map(|bytes| {
            let mut buffer = self.spare.pop().unwrap_or_default();
            self.spare_bytes -= buffer.capacity();
            buffer.reserve_exact(bytes.len());
            buffer.extend_from_slice(bytes);
            buffer
        });
        let weight = BOOKKEEPING + extra + payload.as_ref().map_or(0, Vec::capacity);
        self.weight += weight;
        self.arrivals += 1;
        self.orders += usize::from(is_order(&message));
        let slot = self.held.insert(Held { message, payload, arrival: self.arrivals, weight });
        for (shape, index) in self.indexes.iter_mut().enumerate() {
            if let Some(index) = index {
                index.push(accepting(shape, &message).into(), slot);
            }
        }
    }

    /// The slot and status of the earliest message that the filter accepts.
    #[inline]
    pub fn find(&mut self, filter: &Filter) -> Option<(usize, Status)> {
        if self.held.is_empty() {
            return None;
        }
        let shape = shape_of(filter);
        let slot =
            self.indexes[shape].get_or_insert_with(|| index_by(shape, &self.held)).first((*filter).into())?;
        Some((slot, self.held[slot].message))
    }

    pub fn remove(&mut self, slot: usize) -> Held {
        let held = self.held.remove(slot);
        self.weight -= held.weight;
        self.orders -= usize::from(is_order(&held.message));
        for (shape, index) in self.indexes.iter_mut().enumerate() {
            if let Some(index) = index {
                index.remove(accepting(shape, &held.message).into(), slot);
            }
        }
        held
    }

    /// Keeps the buffer of a message that has been delivered, so that the next need not allocate.
    pub fn recycle(&mut self, held: Held) {
        let Some(mut buffer) = held.payload else { return };
        if self.spare_bytes + buffer.capacity() + self.spare.len() * size_of::<Vec<u8>>() <= SPARE_BYTES {
            buffer.clear();
            self.spare_bytes += buffer.capacity();
            self.spare.push(buffer);
        }
    }
}

#[inline(always)]
fn is_order(message: &Status) -> bool {
    message.envelope.context == ORDERS && message.envelope.tag == ORDER
}

fn index_by(shape: usize, held: &Slab<Held>) -> Chains {
    let mut in_order: Vec<_> = held.iter().collect();
    in_order.sort_by_key(|(_, held)| held.arrival);
    let mut index = Chains::default();
    for (slot, held) in in_order {
        index.push(accepting(shape, &held.message).into(), slot);
    }
    index
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Context, Envelope, Rank};

    proptest! {
        #[test]
        fn finds_what_a_linear_search_finds(
            steps in prop::collection::vec((any::<bool>(), 0..2u32, 0..3u32, 0..3i32, 0..SHAPES), 0..200)
        ) {
            let (mut queue, mut model) = (Unexpected::default(), Vec::<Status>::new());
            for (seq, (arrives, context, source, tag, shape)) in (0..).zip(steps) {
                let envelope = Envelope { seq, context: Context(context), tag, len: 8 };
                let message = Status { source: Rank(source), envelope };
                if arrives {
                    queue.push(message, Some(&seq.to_le_bytes()), 0);
                    model.push(message);
                    continue;
                }
                let filter = accepting(shape, &message);
                let expected = model.iter().position(|held| {
                    held.envelope.context == filter.context
                        && filter.source.is_none_or(|source| source == held.source)
                        && filter.tag.is_none_or(|tag| tag == held.envelope.tag)
                });
                let found = queue.find(&filter);
                prop_assert_eq!(found.map(|found| found.1), expected.map(|at| model.remove(at)));
                if let Some((slot, message)) = found {
                    let held = queue.remove(slot);
                    prop_assert_eq!(held.payload.as_deref(), Some(&message.envelope.seq.to_le_bytes()[..]));
                    queue.recycle(held);
                }
                prop_assert_eq!(queue.weight() == 0, model.is_empty());
            }
        }
    }
}
