//! Reading out of a peer's log, which its owner may recycle at any time.

use std::cell::{Cell, OnceCell};
use std::io;
use std::sync::atomic::{Ordering, fence};

use dalsegno_core::Location;
use dalsegno_os::aside::HUGE_PAGE;
use dalsegno_os::{Extent, Region, SharedFile};

use crate::stores_for;

/// A reader of such a piece is likely to read much of its huge page.
const LONG_PIECE: usize = 16 << 10;

pub(super) struct PeerLog {
    file: SharedFile,
    extent: Extent,
    /// A power of two.
    segment_size: usize,
    memory: OnceCell<Region>,
    /// For each huge page. Small pages slow the copies, and each snapshot, for which the kernel counts them.
    is_mapped_whole: Vec<Cell<bool>>,
}

impl PeerLog {
    pub fn new(file: SharedFile, extent: Extent, segment_size: usize) -> Self {
        let pages = if segment_size >= HUGE_PAGE { extent.len / HUGE_PAGE } else { 0 };
        Self {
            file,
            extent,
            segment_size,
            memory: OnceCell::new(),
            is_mapped_whole: vec![Cell::new(false); pages],
        }
    }

    /// Maps it if need be, and returns a function that copies from `location` and continues a checksum.
    /// That gives `None` if the bytes are no longer there.
    #[inline]
    pub fn reader(&self, location: Location) -> io::Result<impl FnOnce(&mut [u8], u32) -> Option<u32>> {
        let log = match self.memory.get() {
            Some(log) => log,
            None => self.file.map_read_only(self.extent).map(|log| self.memory.get_or_init(|| log))?,
        };
        let address = location.address as usize;
        let is_current =
            move || log.word(address & !(self.segment_size - 1)).load(Ordering::Relaxed) == location.key;
        Ok(move |into: &mut [u8], crc| {
            if !(log.holds(address, into.len().max(1)) && is_current()) {
                return None;
            }
            let page = address / HUGE_PAGE;
            if into.len() >= LONG_PIECE && self.is_mapped_whole.get(page).is_some_and(|is| !is.replace(true))
            {
                log.map_whole(page * HUGE_PAGE);
            }
            let crc = log.read_summed(address, into, crc, stores_for(into.len()));
            // The owner changes the key before it reuses any byte, so an unchanged key vouches for the copy.
            fence(Ordering::Acquire);
            is_current().then_some(crc)
        })
    }
}
