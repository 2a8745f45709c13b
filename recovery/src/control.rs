//! The words that a rank and its agent share, so that neither needs a system call to tell the other.

use std::sync::atomic::{AtomicU64, Ordering};

use dalsegno_core::{Awaited, Milestone, Rank, WaitKind};
use dalsegno_os::Region;

use crate::causal::CarryBook;
use crate::protocol::VerbsCounts;
use crate::{Counts, ReceiptBook};

// Written by the agent.
const MAIL: usize = 0;
const DUE_AT: usize = 8;
const WATCHED: usize = 16;
const ROUND: usize = 24;
const TAKES_SNAPSHOTS: usize = 32;
const DISK_RATE: usize = 40;
// Written by the rank, on other cache lines.
const COUNTS: usize = 128;
const REPLAYED: usize = 160;
const DUE_CALLS: usize = 168;
const AWAITED: usize = 176;
const PULSE: usize = 184;
const BUDDY_WAITS: usize = 192;
const JOURNAL_BYTES: usize = 200;
const CHANGES: usize = 208;
const PIECES: usize = 216;
const AWAY: usize = 256;
const RESTARTS_SEEN: usize = 264;
const DRILLED: usize = 272;
const EXITING: usize = 280;
const INPUT_IN_BULK: usize = 288;
const VERBS: [usize; 4] = [320, 328, 336, 344];

const ANNOUNCED: u64 = 1;
const BEGUN: u64 = 2;

#[derive(Clone, Debug)]
pub struct Control(Region);

impl Control {
    pub const SIZE: usize = 384;

    pub fn new(memory: Region) -> Self {
        Self(memory)
    }

    /// In a job of several blocks, the rank's books follow the words.
    pub fn size_with_books(ranks: usize) -> usize {
        Self::SIZE + ReceiptBook::size(ranks) + CarryBook::size(ranks)
    }

    pub fn books(&self, ranks: usize) -> Option<(ReceiptBook, CarryBook)> {
        let receipts = ReceiptBook::size(ranks);
        (self.0.size() >= Self::size_with_books(ranks)).then(|| {
            (
                ReceiptBook::new(self.0.part(Self::SIZE, receipts), ranks),
                CarryBook::new(self.0.part(Self::SIZE + receipts, CarryBook::size(ranks)), ranks),
            )
        })
    }

    /// How many bytes a second the rank's log has lately gone to disk at. Zero if it never has.
    pub fn disk_rate(&self) -> u64 {
        self.get(DISK_RATE)
    }

    pub fn set_disk_rate(&self, rate: u64) {
        self.set(DISK_RATE, rate);
    }

    /// Clears what a dead incarnation left.
    pub fn reset(&self) {
        let words =
            Milestone::ALL.map(count_at).into_iter().chain([DUE_CALLS, AWAITED, AWAY, DRILLED, EXITING]);
        words.for_each(|word| self.set(word, 0));
    }

    /// Changes whenever the agent has written to the rank's socket.
    #[inline(always)]
    pub fn mail(&self) -> u64 {
        self.get(MAIL)
    }

    pub fn announce_mail(&self) {
        self.word(MAIL).fetch_add(1, Ordering::Release);
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        Milestone::ALL.into_iter().for_each(|milestone| counts[milestone] = self.get(count_at(milestone)));
        counts
    }

    #[inline(always)]
    pub fn set_count(&self, milestone: Milestone, count: u64) {
        self.set(count_at(milestone), count);
    }

    /// How many receives were repeated, by all incarnations together.
    pub fn replayed(&self) -> u64 {
        self.get(REPLAYED)
    }

    pub fn count_replayed(&self) {
        self.set(REPLAYED, self.replayed() + 1);
    }

    /// How often the program has asked whether a checkpoint is due.
    pub fn due_calls(&self) -> u64 {
        self.get(DUE_CALLS)
    }

    pub fn set_due_calls(&self, calls: u64) {
        self.set(DUE_CALLS, calls);
    }

    /// From which of those calls on the answer is yes.
    pub fn due_at(&self) -> Option<u64> {
        Some(self.get(DUE_AT)).filter(|&call| call > 0)
    }

    /// Makes a checkpoint due at `call`, unless one is due already.
    pub fn make_due(&self, call: u64) {
        let _ = self.word(DUE_AT).compare_exchange(0, call, Ordering::AcqRel, Ordering::Acquire);
    }

    /// If a checkpoint is due at some call, makes that the next one.
    pub fn hasten_due(&self) {
        self.word(DUE_AT).fetch_min(1, Ordering::AcqRel);
    }

    /// Whether the rank is not expected to call `restore`, and so may read ahead in its standard input.
    pub fn takes_input_in_bulk(&self) -> bool {
        self.get(INPUT_IN_BULK) != 0
    }

    pub fn set_takes_input_in_bulk(&self, takes: bool) {
        self.set(INPUT_IN_BULK, takes.into());
    }

    pub fn takes_snapshots(&self) -> bool {
        self.get(TAKES_SNAPSHOTS) != 0
    }

    pub fn set_takes_snapshots(&self, takes: bool) {
        self.set(TAKES_SNAPSHOTS, takes.into());
    }

    /// From the announcement of a round of snapshots until the rank has taken its own.
    #[inline(always)]
    pub fn is_in_round(&self) -> bool {
        self.get(ROUND) != 0
    }

    /// The rank is to consume nothing more, and to wait for the round to begin.
    pub fn announce_round(&self) {
        if self.takes_snapshots() {
            self.word(ROUND).store(ANNOUNCED, Ordering::SeqCst);
        }
    }

    /// Every rank of the job has been told.
    pub fn begin_round(&self) {
        let _ = self.word(ROUND).compare_exchange(ANNOUNCED, BEGUN, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// As if a round had begun, unless the rank is in one.
    pub fn join_round(&self) {
        let _ = self.word(ROUND).compare_exchange(0, BEGUN, Ordering::SeqCst, Ordering::SeqCst);
    }

    pub fn awaits_round(&self) -> bool {
        self.get(ROUND) == ANNOUNCED
    }

    pub fn end_round(&self) {
        self.set(ROUND, 0);
    }

    pub fn clear_due(&self) {
        self.set(DUE_AT, 0);
    }

    /// What the rank is blocked on, or what its last poll missed.
    pub fn awaited(&self) -> Option<Awaited> {
        let word = self.get(AWAITED);
        let kind = *WaitKind::ALL.get((word as usize & 7).checked_sub(1)?)?;
        let (peer, tag) = ((word >> 4) as u32 & ((1 << 28) - 1), (word >> 32) as u32);
        Some(Awaited {
            kind,
            peer: peer.checked_sub(1).map(Rank),
            tag: tag.checked_sub(1).map(|tag| tag as i32),
            polling: word & 8 != 0,
        })
    }

    #[inline]
    pub fn set_awaited(&self, Awaited { kind, peer, tag, polling }: Awaited) {
        let (peer, tag) = (peer.map_or(0, |peer| peer.0 + 1), tag.map_or(0, |tag| tag as u32 + 1));
        self.set(
            AWAITED,
            (kind as u64 + 1) | u64::from(polling) << 3 | u64::from(peer) << 4 | u64::from(tag) << 32,
        );
        if polling {
            self.set(PULSE, self.pulse() + 1);
        }
    }

    #[inline]
    pub fn clear_awaited(&self) {
        self.set(AWAITED, 0);
    }

    /// The rank waits for its agent, perhaps inside a wait for a peer. It then counts as polling, as it will go on by itself.
    pub fn while_awaiting_agent<T>(&self, wait: impl FnOnce() -> T) -> T {
        let awaited = self.get(AWAITED);
        self.set(AWAITED, awaited | u64::from(awaited != 0) << 3);
        let waited = wait();
        self.set(AWAITED, awaited);
        waited
    }

    /// How many pieces of large messages the rank has heard of.
    pub fn pieces(&self) -> u64 {
        self.get(PIECES)
    }

    #[inline]
    pub fn count_piece(&self) {
        self.set(PIECES, self.pieces() + 1);
    }

    /// Counts the polls that found nothing.
    #[inline]
    pub fn pulse(&self) -> u64 {
        self.get(PULSE)
    }

    /// How often the rank has waited for another node to hold its determinants.
    pub fn buddy_waits(&self) -> u64 {
        self.get(BUDDY_WAITS)
    }

    pub fn count_buddy_wait(&self) {
        self.set(BUDDY_WAITS, self.buddy_waits() + 1);
    }

    /// What the journal has taken in, over all incarnations.
    pub fn journal_bytes(&self) -> u64 {
        self.get(JOURNAL_BYTES)
    }

    pub fn count_journal_bytes(&self, bytes: u64) {
        self.set(JOURNAL_BYTES, self.journal_bytes() + bytes);
    }

    pub fn verbs(&self) -> VerbsCounts {
        let [registrations, peak_reads_in_flight, peak_pinned_bytes, fallbacks] =
            VERBS.map(|at| self.get(at));
        VerbsCounts { registrations, peak_reads_in_flight, peak_pinned_bytes, fallbacks }
    }

    pub fn set_verbs(&self, counts: VerbsCounts) {
        let values =
            [counts.registrations, counts.peak_reads_in_flight, counts.peak_pinned_bytes, counts.fallbacks];
        VERBS.into_iter().zip(values).for_each(|(at, value)| self.set(at, value));
    }

    /// How many changes to files the journal has recorded, likewise.
    pub fn changes(&self) -> u64 {
        self.get(CHANGES)
    }

    pub fn count_change(&self) {
        self.set(CHANGES, self.changes() + 1);
    }

    /// Counts both leaving the library with a backlog and coming back, so it is odd while away.
    pub fn absences(&self) -> u64 {
        self.word(AWAY).load(Ordering::SeqCst)
    }

    /// Returns whether the agent must be woken to notice.
    #[inline]
    pub fn set_away(&self, away: bool) -> bool {
        let absences = self.get(AWAY);
        if (absences % 2 == 1) != away {
            self.word(AWAY).store(absences + 1, Ordering::SeqCst);
        }
        away && self.word(WATCHED).load(Ordering::SeqCst) == 0
    }

    /// Whether the agent looks at `absences` of its own accord.
    pub fn set_watched(&self, watched: bool) {
        self.word(WATCHED).store(watched.into(), Ordering::SeqCst);
    }

    /// The serial number of the last restart in the job that the rank has acted on.
    pub fn restarts_seen(&self) -> u64 {
        self.get(RESTARTS_SEEN)
    }

    pub fn set_restarts_seen(&self, serial: u64) {
        self.set(RESTARTS_SEEN, serial);
    }

    /// Whether the rank got to its kill point.
    pub fn is_drilled(&self) -> bool {
        self.get(DRILLED) != 0
    }

    pub fn set_drilled(&self) {
        self.set(DRILLED, 1);
    }

    /// Whether the rank's process ended by calling `exit`. A wrapper script hides that otherwise.
    pub fn is_exiting(&self) -> bool {
        self.get(EXITING) != 0
    }

    pub fn set_exiting(&self) {
        self.set(EXITING, 1);
    }

    #[inline(always)]
    fn word(&self, at: usize) -> &AtomicU64 {
        self.0.word(at)
    }

    #[inline(always)]
    fn get(&self, at: usize) -> u64 {
        self.word(at).load(Ordering::Acquire)
    }

    #[inline(always)]
    fn set(&self, at: usize, value: u64) {
        self.word(at).store(value, Ordering::Release);
    }
}

#[inline]
fn count_at(milestone: Milestone) -> usize {
    COUNTS + 8 * milestone as usize
}
