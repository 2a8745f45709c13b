//! Records that stand for many changes to come, so that those need not each wait for a local disk.
//!
//! They count only after a loss of power (`crate::outage`), and hold only while their segment is open.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use super::log::{Log, Side};
use super::names::Place;
use crate::entry::{Change, Progress};
use crate::error::Result;
use crate::file::{self, FileId};

const MOST_AHEAD: u64 = 16 << 20;
/// A write goes on from the last one if the gap between them is at most so many times its length.
const MOST_STRIDE: u64 = 16;
/// So many creations in a generation wait for their records. A later one whose record is lost stops a rollback.
const CREATED_SINGLY: u32 = 16;
/// For how many nanoseconds creations are announced. They may begin only in the first half.
const ANNOUNCED: u64 = 2_000_000_000;

/// The bytes that a run of overwrites is about to reach.
#[derive(Default)]
pub struct BytesAhead {
    /// Where the last overwrite ended.
    reached: Option<u64>,
    saved: Range<u64>,
    serial: u64,
    copy: Option<PathBuf>,
}

#[derive(Default)]
pub struct NamesAhead {
    created: u32,
    /// For each folder, the time and the log's serial at its announcement.
    announced: BTreeMap<FileId, (u64, u64)>,
}

impl BytesAhead {
    /// `range` has been saved, and is about to be overwritten in a file of `len` bytes.
    pub fn overwrite(
        &mut self,
        log: &mut Log,
        subject: (Side, &Path, FileId),
        descriptor: BorrowedFd<'_>,
        (range, len): (Range<u64>, u64),
    ) -> Result<()> {
        let (reached, size) = (self.reached.replace(range.end), range.end - range.start);
        if self.serial == log.serial && self.saved.start <= range.start && range.end <= self.saved.end {
            return Ok(());
        }
        log.insist();
        let gap = reached.and_then(|reached| range.start.checked_sub(reached));
        let goes_on = gap.is_some_and(|gap| gap / MOST_STRIDE <= size) && size < MOST_AHEAD;
        let stride = size + gap.unwrap_or(0);
        let ahead = MOST_AHEAD.min(4 * stride.max(self.saved.end - self.saved.start));
        self.copy.take().into_iter().for_each(|copy| log.discard(copy));
        (self.saved, self.serial) = (0..0, log.serial);
        if goes_on && !log.is_remote {
            (self.saved, self.copy) =
                log.save_ahead(subject, descriptor, range.end..len.min(range.end + ahead))?;
        }
        Ok(())
    }
}

impl NamesAhead {
    /// An announcement has its folder's path.
    pub fn forget_folders(&mut self) {
        self.announced.clear();
    }

    /// Something new is about to be created at this place.
    pub fn create(&mut self, log: &mut Log, side: Side, place: &Place) -> Result<()> {
        let (now, folder) = (file::now(), place.folder.id);
        let holds =
            |&(at, serial): &(u64, u64)| serial == log.serial && (at..at + ANNOUNCED / 2).contains(&now);
        if self.announced.get(&folder).is_some_and(holds) {
            return Ok(());
        }
        log.insist();
        self.created = self.created.saturating_add(1);
        // They are found by their times of birth.
        let can_be_found = folder.born() != 0 && !log.is_remote;
        if let Some(path) = place.path.parent().filter(|_| self.created >= CREATED_SINGLY && can_be_found) {
            let born = now.saturating_sub(file::TICK)..now + ANNOUNCED;
            log.append(side, path, Change::CreatesAhead { born }, Progress::default())?;
            self.announced.retain(|_, &mut (at, _)| now < at + ANNOUNCED);
            self.announced.insert(folder, (now, log.serial));
        }
        Ok(())
    }
}
