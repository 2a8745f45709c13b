//! What an agent shares with all the writers on its node.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use dalsegno_os::{Region, clock};
use rustix::time::ClockId;

const CLOCK_OFFSET: usize = 0;
const CLOCK_ERROR: usize = 8;
const ROOM: usize = 16;
const FOLDER_CHANGES: usize = 24;
const CUTS: usize = 32;
const FACTS: usize = 64;

#[derive(Clone)]
pub struct Words(Region);

impl Words {
    pub fn new(memory: Region) -> Self {
        Self(memory)
    }

    /// The job's clock is the coordinator's monotonic one. This node's is `offset` behind it, give or take `error`.
    pub fn set_clock(&self, offset: i64, error: u64) {
        self.0.word(CLOCK_OFFSET).store(offset as u64, Relaxed);
        self.0.word(CLOCK_ERROR).store(error, Relaxed);
    }

    /// How many more bytes the writers may store.
    pub fn set_room(&self, bytes: u64) {
        self.0.word(ROOM).store(bytes, SeqCst);
    }

    pub(crate) fn take_room(&self, bytes: u64) -> bool {
        self.0.word(ROOM).fetch_update(SeqCst, SeqCst, |room| room.checked_sub(bytes)).is_ok()
    }

    /// A folder is about to be moved or removed.
    pub(crate) fn count_folder_change(&self) {
        self.0.word(FOLDER_CHANGES).fetch_add(1, SeqCst);
    }

    pub(crate) fn folder_changes(&self) -> u64 {
        self.0.word(FOLDER_CHANGES).load(SeqCst)
    }

    /// A file is about to be made shorter.
    pub(crate) fn count_cut(&self) {
        self.0.word(CUTS).fetch_add(1, SeqCst);
    }

    #[inline]
    pub(crate) fn cuts(&self) -> u64 {
        self.0.word(CUTS).load(SeqCst)
    }

    pub(crate) fn now(&self) -> u64 {
        clock::read(ClockId::Monotonic).wrapping_add(self.0.word(CLOCK_OFFSET).load(Relaxed))
    }

    /// Returns once every node's clock is beyond `time`, so that whatever follows from a change is dated later.
    pub(crate) fn outwait(&self, time: u64) {
        let left = (time + 2 * self.0.word(CLOCK_ERROR).load(Relaxed)).saturating_sub(self.now());
        if left > 0 {
            let _ = rustix::thread::nanosleep(
                &std::time::Duration::from_nanos(left).try_into().unwrap_or_default(),
            );
        }
    }

    /// A later fact may push it out, so none may be needed for more than saving work.
    pub(crate) fn note(&self, fact: &[u64]) {
        let (at, digest) = self.place(fact);
        self.0.word(at).store(digest, SeqCst);
    }

    pub(crate) fn forget(&self, fact: &[u64]) {
        let (at, digest) = self.place(fact);
        let _ = self.0.word(at).compare_exchange(digest, 0, SeqCst, SeqCst);
    }

    pub(crate) fn knows(&self, fact: &[u64]) -> bool {
        let (at, digest) = self.place(fact);
        self.0.word(at).load(SeqCst) == digest
    }

    fn place(&self, fact: &[u64]) -> (usize, u64) {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytemuck::cast_slice(fact));
        let digest = hasher.finish();
        (FACTS + 8 * (digest as usize % ((self.0.size() - FACTS) / 8)), digest)
    }
}
