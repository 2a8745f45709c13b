//! Telling by their checksums that someone else has changed bytes which the job wrote, where the file's date cannot.

use std::path::Path;

use dalsegno_core::checksum;
use rustix::fs::OFlags;

use crate::entry::{Change, Entry, Manner};
use crate::file::{self, Status};
use crate::ranges::Ranges;

/// `all` are the file's records. A doubt is no difference.
pub fn differ(path: &Path, status: &Status, undone: &[&Entry], all: &[&Entry]) -> bool {
    // A mapping may have come to show more of the file than its record says.
    let is_mapped =
        all.iter().any(|entry| matches!(entry.change, Change::Wrote { manner: Manner::Mapped, .. }));
    let (false, Ok(file)) = (is_mapped, file::open(path, OFlags::RDONLY)) else { return false };
    let resized = all
        .iter()
        .filter(|entry| matches!(entry.change, Change::Resized { .. }))
        .map(|entry| entry.last())
        .max();
    let (mut written, mut twice) = (Ranges::default(), Ranges::default());
    // Other ranks' writes may have been made later than their records say.
    let only_rank =
        undone.first().map(|first| first.rank).filter(|&rank| undone.iter().all(|entry| entry.rank == rank));
    let first = undone.iter().map(|entry| entry.generation).min();
    let is_over =
        |kept: &Entry| !kept.is_in_doubt() && Some(kept.rank) == only_rank && Some(kept.generation) < first;
    for entry in all.iter().filter(|entry| Some(entry.last()) >= resized && !is_over(entry)) {
        let (range, mut from) = (entry.written(), entry.written().start);
        for gap in written.gaps(range.clone()).into_iter().chain(std::iter::once(range.end..range.end)) {
            twice.insert(from..gap.start);
            from = gap.end;
        }
        written.insert(range);
    }
    let is_local = file::is_local(path);
    undone.iter().filter(|entry| Some(entry.order()) > resized).any(|entry| {
        let (Some((range, seed, digest)), Change::Wrote { before, .. }) = (entry.own_digest(), &entry.change)
        else {
            return false;
        };
        // A write that has not reached its server leaves what was there before, or zeros.
        if twice.overlaps(&range) || range.end > status.version.len || !is_local && range.start < before.len {
            return false;
        }
        let bytes = file::read_at(&file, range.start, range.end - range.start);
        bytes.is_ok_and(|bytes| checksum(seed, &bytes) != digest && (is_local || !bytes.contains(&0)))
    })
}
