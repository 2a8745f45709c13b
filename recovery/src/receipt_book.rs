//! A rank's receipts for the latest messages from other blocks, in memory that its agent reads.
//!
//! A sender never has more messages to one receiver than a window whose digests its buddy lacks. So after the
//! loss of its node, each message that it has sent is in its history or in a book.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use dalsegno_core::{Envelope, Incarnation, Rank, Receipt, Receipts, Seq};
use dalsegno_os::Region;

/// Of all senders together, up to 4,096 ranks. Only the pages in use take memory.
const RECEIPTS: usize = 1 << 20;
/// For each sender: one more than its newest message, and the incarnation that the agent knows of.
const HEAD: usize = 16;

#[derive(Clone, Debug)]
pub struct ReceiptBook {
    memory: Region,
    ranks: usize,
    window: u64,
}

impl ReceiptBook {
    /// How many receipts are kept for each sender. A power of two.
    pub fn window(ranks: usize) -> u64 {
        (RECEIPTS / ranks.next_power_of_two()).clamp(256, 4096) as u64
    }

    pub fn size(ranks: usize) -> usize {
        ranks * (HEAD + 8 * Self::window(ranks) as usize)
    }

    pub fn new(memory: Region, ranks: usize) -> Self {
        Self { memory, ranks, window: Self::window(ranks) }
    }

    /// See [`Host::sign_for`](dalsegno_core::Host::sign_for).
    pub fn sign(&self, sender: Rank, known: Incarnation, envelope: &Envelope, crc: Option<u32>) -> bool {
        // A message that comes after its carries were collected must leave no receipt, or it would have to be sent again.
        if !self.is_open(sender, known) {
            return false;
        }
        let (seq, end) = (envelope.seq, self.end(sender).load(Ordering::Relaxed));
        if seq >= end {
            // No slot below the end may hold a receipt from an earlier lap.
            let skipped = end.max((seq + 1).saturating_sub(self.window))..=seq;
            skipped.for_each(|seq| self.slot(sender, seq).store(0, Ordering::Relaxed));
            self.end(sender).store(seq + 1, Ordering::Release);
        }
        let (slot, receipt) = (self.slot(sender, seq), Receipt::new(envelope, crc));
        if seq + self.window >= end && !Receipt(slot.load(Ordering::Relaxed)).covers(receipt) {
            slot.store(receipt.0, Ordering::Release);
        }
        self.is_open(sender, known)
    }

    /// For a new book, of a rank that has come with a state which holds the sender's messages below `end`.
    pub fn note_lost(&self, sender: Rank, end: Seq) {
        if let Some(last) = end.checked_sub(1) {
            self.slot(sender, last).store(Receipt::LOST.0, Ordering::Relaxed);
            self.end(sender).store(end, Ordering::Release);
        }
    }

    /// The rank takes no more from an incarnation of the sender before this one.
    pub fn close(&self, sender: Rank, incarnation: Incarnation) {
        self.restarted_as(sender).store(incarnation.0.into(), Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// For the sender's next `incarnation`, to which it is closed.
    pub fn collect(&self, sender: Rank, incarnation: Incarnation) -> Option<Receipts> {
        self.close(sender, incarnation);
        let Range { start, end } = self.kept(sender);
        let read = |seq| Receipt(self.slot(sender, seq).load(Ordering::Acquire));
        let receipts: Vec<_> = (start..end).map(read).collect();
        // The rank may have written over the oldest meanwhile.
        let first = self.kept(sender).start.min(end);
        (first < end).then(|| Receipts { first, receipts: receipts[(first - start) as usize..].to_vec() })
    }

    /// Either the agent sees what this rank has written so far, or this rank sees that the agent has looked.
    fn is_open(&self, sender: Rank, known: Incarnation) -> bool {
        fence(Ordering::SeqCst);
        self.restarted_as(sender).load(Ordering::Relaxed) <= known.0.into()
    }

    fn kept(&self, sender: Rank) -> Range<Seq> {
        let end = self.end(sender).load(Ordering::Acquire);
        end.saturating_sub(self.window)..end
    }

    fn end(&self, sender: Rank) -> &AtomicU64 {
        self.memory.word(HEAD * sender.index())
    }

    fn restarted_as(&self, sender: Rank) -> &AtomicU64 {
        self.memory.word(HEAD * sender.index() + 8)
    }

    fn slot(&self, sender: Rank, seq: Seq) -> &AtomicU64 {
        let place = sender.index() as u64 * self.window + (seq & (self.window - 1));
        self.memory.word(HEAD * self.ranks + 8 * place as usize)
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_core::Context;
    use dalsegno_os::{Extent, SharedFile};

    use super::*;

    const SENDER: Rank = Rank(1);

    fn book() -> ReceiptBook {
        let size = ReceiptBook::size(3);
        ReceiptBook::new(
            SharedFile::create("test", size as u64).unwrap().map(Extent::first(size)).unwrap(),
            3,
        )
    }

    fn envelope(seq: Seq) -> Envelope {
        Envelope { seq, context: Context(0), tag: seq as i32, len: 8 }
    }

    #[test]
    fn it_keeps_the_newest_and_nothing_from_an_earlier_lap() {
        let book = book();
        // A replay signs for old messages again, and a restored checkpoint skips some.
        for seq in (0..5000).chain(0..100).chain([6000]) {
            assert!(book.sign(SENDER, Incarnation(0), &envelope(seq), Some(7)));
        }
        book.sign(SENDER, Incarnation(0), &envelope(4999), None);
        let Receipts { first, receipts } = book.collect(SENDER, Incarnation(1)).unwrap();
        assert_eq!((first, receipts.len()), (6001 - 4096, 4096));
        for (seq, receipt) in (first..).zip(receipts) {
            let signed = (seq < 5000 || seq == 6000).then(|| Receipt::new(&envelope(seq), Some(7)));
            assert_eq!(receipt, signed.unwrap_or_default(), "{seq}");
        }
        assert_eq!(book.collect(Rank(2), Incarnation(1)), None);
    }

    #[test]
    fn once_it_is_collected_nothing_is_taken_from_the_dead_incarnation() {
        let book = book();
        book.collect(SENDER, Incarnation(1));
        assert!(!book.sign(SENDER, Incarnation(0), &envelope(0), None));
        assert_eq!(book.collect(SENDER, Incarnation(1)), None, "a refused message has a receipt");
        assert!(book.sign(SENDER, Incarnation(1), &envelope(0), None));
    }
}
