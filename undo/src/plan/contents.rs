//! Putting one file's bytes back, if all that has happened to it since the line is the job's own doing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use dalsegno_core::{Rank, checksum};
use rustix::fs::OFlags;

use super::digests;
use crate::entry::{Change, Entry, Manner, Source};
use crate::error::{Conflict, OnFile, Result};
use crate::file::{self, BY_A_SERVER, FileId, Status, TICK, UNSEEN, Version};
use crate::outage::Outage;
use crate::ranges::Ranges;
use crate::steps::{Step, saved_bytes};
use crate::volume::{Volume, block_name};

/// One file's records, in their order.
#[derive(Default)]
pub struct History<'a> {
    file: FileId,
    undone: Vec<&'a Entry>,
    kept: Vec<&'a Entry>,
    births: (bool, bool),
    last_alive: u64,
    outage: Option<Outage>,
}

/// Where kept appends have moved to, once the undone ones between them are gone.
#[derive(Default)]
pub struct Spliced {
    moves: Vec<(Range<u64>, u64)>,
    /// The records that they concern.
    later: BTreeSet<((u32, u64), Rank)>,
}

/// What the records say of the file's length.
struct Account<'a> {
    /// As it was when the first undone change was made.
    first: Version,
    /// The kept records that are newer than that change.
    later: Vec<&'a Entry>,
}

pub fn is_no_later(path: &Path, status: &Status, touched: u64, is_unseen: bool) -> bool {
    let slack = TICK + if is_unseen { UNSEEN } else { 0 };
    let by = |slack: u64| status.version.modified <= touched.saturating_add(slack);
    by(slack) || by(BY_A_SERVER) && !file::is_local(path)
}

impl<'a> History<'a> {
    pub fn gather(
        undone: &'a [Entry],
        kept: &'a [Entry],
        last_alive: u64,
        outage: Option<Outage>,
    ) -> BTreeMap<FileId, Self> {
        let mut histories = BTreeMap::<FileId, Self>::new();
        for entry in undone {
            let ((Some(file), _) | (_, &Change::Born(file))) = (entry.contents_of(), &entry.change) else {
                continue;
            };
            let history =
                histories.entry(file).or_insert_with(|| Self { file, last_alive, outage, ..Self::default() });
            if entry.contents_of().is_some() { history.undone.push(entry) } else { history.births.0 = true }
        }
        for entry in kept {
            let ((Some(file), _) | (_, &Change::Born(file))) = (entry.contents_of(), &entry.change) else {
                continue;
            };
            let Some(history) = histories.get_mut(&file) else { continue };
            if entry.contents_of().is_some() { history.kept.push(entry) } else { history.births.1 = true }
        }
        histories
    }

    /// Whether it was created beyond the line, and yet is there at the line.
    pub fn is_born_across(&self) -> bool {
        self.births.0 && (self.births.1 || !self.kept.is_empty())
    }

    pub fn is_born_undone(&self) -> bool {
        self.births.0 && !self.is_born_across()
    }

    pub fn is_changed(&self) -> bool {
        self.undone.iter().any(|entry| before(entry).is_some())
    }

    pub fn path(&self) -> &Path {
        self.undone.first().map_or(Path::new("/"), |entry| entry.path())
    }

    /// Whether the file at `path` is as the job has left this one. It gave it that name at the time `touched`.
    pub fn explains(&self, path: &Path, status: &Status, touched: u64) -> Result<bool> {
        let account = self.account(status);
        Ok(self.strays(&account, status).is_some()
            && self.is_untouched(path, status, touched, status.id == self.file)?)
    }

    /// `is_it` if the file at `path` is known to be this one, or a copy of it.
    pub fn undo(
        &self,
        volume: &Volume,
        path: &Path,
        status: &Status,
        is_it: bool,
    ) -> Result<std::result::Result<(Step, Spliced), Conflict>> {
        let account = self.account(status);
        let Some(strays) = self.strays(&account, status) else { return Ok(Err(Conflict::Changed)) };
        if !self.is_untouched(path, status, 0, is_it)? {
            return Ok(Err(Conflict::Changed));
        }
        let (mut to, mut pieces, mut spliced) = (account.first, Vec::new(), Spliced::default());
        if self.undone.iter().chain(&account.later).all(|entry| is_append(entry) || is_idle(entry)) {
            let mut kept = Ranges::default();
            let later = account.later.iter().map(|entry| entry.written()).chain(strays);
            later.for_each(|range| kept.insert(range.start.max(to.len)..range.end.min(status.version.len)));
            for range in std::iter::once(to.len..to.len).chain(kept.iter()) {
                spliced.moves.push((range.clone(), to.len));
                to.len += range.end - range.start;
            }
            spliced.later = account.later.iter().map(|entry| (entry.order(), entry.rank)).collect();
            pieces = spliced.save(volume, path)?;
        } else if self.is_tangled(&account) {
            return Ok(Err(Conflict::Tangled));
        } else {
            let ends = account.later.iter().map(|entry| entry.written().end.min(status.version.len));
            to.len = ends.fold(to.len, u64::max);
            // The oldest copy of a byte is written last.
            for entry in self.undone.iter().rev() {
                let Change::Saved { range, source, .. } = &entry.change else { continue };
                if range.start < account.first.len {
                    if saved_bytes(&volume.path, range, source)?.is_none() {
                        return Ok(Err(Conflict::NotKept));
                    }
                    pieces.push((range.clone(), source.clone()));
                }
            }
            // What was beyond the end is a hole, if a kept write has made the file longer still.
            let mut holes = Ranges::default();
            let written = self.undone.iter().map(|entry| entry.written());
            written.for_each(|range| holes.insert(range.start.max(account.first.len)..range.end.min(to.len)));
            pieces.extend(holes.iter().flat_map(file::blocks).map(|range| (range, Source::Zeros)));
        }
        Ok(Ok((Step::Rewrite { path: path.into(), found: (status.id, status.version), pieces, to }, spliced)))
    }

    fn account(&self, status: &Status) -> Account<'a> {
        let mut changes = self.undone.iter().filter_map(|&entry| Some((entry, before(entry)?)));
        let Some((earliest, mut first)) = changes.next() else {
            let len = if self.births.0 { 0 } else { status.version.len };
            return Account { first: Version { len, ..status.version }, later: Vec::new() };
        };
        // Processes that change it at the same moment may be dated in either order.
        let resized = self.undone.iter().find(|entry| matches!(entry.change, Change::Resized { .. }));
        let racing =
            changes.take_while(|(entry, _)| resized.is_none_or(|resized| entry.order() <= resized.order()));
        first.len =
            racing.map(|(_, version)| version.len).fold(if self.births.0 { 0 } else { first.len }, u64::min);
        let since = self.kept.iter().rposition(|entry| {
            matches!(entry.change, Change::Resized { .. }) && entry.last() < earliest.order()
        });
        let is_later = |entry: &&Entry| {
            // A run of writes at the end does not read the job's clock.
            let is_recent = entry.generation.epoch() == earliest.generation.epoch()
                && entry.progress.touched.saturating_add(UNSEEN) >= first.modified;
            before(entry).is_some()
                && (entry.last() > earliest.order()
                    || is_recent && entry.progress.end > first.len.max(entry.progress.start))
        };
        let later = self.kept[since.map_or(0, |at| at + 1)..].iter().copied().filter(is_later).collect();
        Account { first, later }
    }

    /// `None` unless the job has written all that lies beyond the least length which it has given the file.
    /// Otherwise the places of the kept appends that were in doubt.
    fn strays(&self, account: &Account<'_>, status: &Status) -> Option<Vec<Range<u64>>> {
        let mut changes: Vec<_> = self.undone.iter().chain(&account.later).copied().collect();
        changes.sort_by_key(|entry| entry.last());
        // From the newest on: a write stands only below the lengths that the file has been cut to since.
        let (mut own, mut limit, mut floor) = (Ranges::default(), u64::MAX, account.first.len);
        // The length that the next change other than an append has found.
        let mut found_len = 0;
        for entry in changes.iter().rev() {
            let range = match entry.change {
                Change::Resized { before, to, .. } => {
                    let grown = before.len..to.min(limit);
                    limit = if entry.is_in_doubt() { limit } else { limit.min(to) };
                    floor = floor.min(to);
                    if entry.is_in_doubt() { before.len.min(to)..before.len.max(to) } else { grown }
                }
                Change::Wrote { before, manner: Manner::Placed, .. } if !entry.written().is_empty() => {
                    entry.written().start.min(before.len)..entry.written().end
                }
                // What is left of it may be too little to know it by.
                Change::Wrote { manner: Manner::Appended, .. }
                    if entry.progress.end + entry.doubted_len() <= found_len =>
                {
                    entry.progress.start..entry.progress.end + entry.doubted_len()
                }
                _ => entry.written(),
            };
            found_len = before(entry).filter(|_| !is_append(entry)).map_or(found_len, |version| version.len);
            own.insert(range.start..range.end.min(limit));
        }
        let mut doubted: Vec<_> = changes
            .into_iter()
            .filter(|entry| entry.is_in_doubt())
            .filter(|entry| is_append(entry))
            .collect();
        let mut strays = Vec::new();
        for mut gap in own.gaps(floor..status.version.len) {
            while !gap.is_empty() {
                // A kill ends a write only between two pages.
                let (len, may_be_short) = (gap.end - gap.start, gap.end % dalsegno_os::PAGE as u64 == 0);
                let fits = |entry: &&Entry| {
                    entry.progress.end <= gap.start
                        && (entry.doubted_len() <= len
                            || may_be_short
                            || entry.progress.end + entry.doubted_len() == gap.end)
                };
                let exact = doubted.iter().position(|entry| fits(entry) && entry.doubted_len() == len);
                let entry = match exact.or_else(|| doubted.iter().position(fits)) {
                    None if self.may_lack_records(status) => break,
                    found => doubted.swap_remove(found?),
                };
                let end = gap.start + entry.doubted_len().min(len);
                strays.extend(
                    account.later.iter().any(|kept| std::ptr::eq(*kept, entry)).then_some(gap.start..end),
                );
                gap.start = end;
            }
        }
        (status.version.len >= floor).then_some(strays)
    }

    fn may_lack_records(&self, status: &Status) -> bool {
        self.outage.is_some_and(|outage| outage.explains(status))
    }

    fn is_untouched(&self, path: &Path, status: &Status, touched: u64, is_it: bool) -> Result<bool> {
        let is_mapped = |entry: &Entry| matches!(entry.change, Change::Wrote { manner: Manner::Mapped, .. });
        let explains = |entry: &&Entry| {
            let touched = entry.progress.touched.max(if is_mapped(entry) { self.last_alive } else { 0 });
            is_no_later(path, status, touched, entry.is_in_doubt() || is_mapped(entry))
        };
        if is_it
            && (is_no_later(path, status, touched, false)
                || self.may_lack_records(status)
                || self.undone.iter().chain(&self.kept).rev().any(explains))
        {
            let all: Vec<_> = self.undone.iter().chain(&self.kept).copied().collect();
            let is_certain = all.iter().any(|entry| status.version.modified <= entry.progress.touched)
                && file::is_local(path);
            return Ok(is_certain
                || self.outage.is_some()
                || !digests::differ(path, status, &self.undone, &all));
        }
        self.holds_what_was_written(path, status)
    }

    /// For a file that has been copied, or saved again as it was.
    fn holds_what_was_written(&self, path: &Path, status: &Status) -> Result<bool> {
        let mut digests = BTreeMap::new();
        for entry in self.undone.iter().filter(|entry| !is_idle(entry) && before(entry).is_some()) {
            let ((digested, digest), written) = (entry.digested(), entry.progress.start..entry.progress.end);
            if !matches!(entry.change, Change::Wrote { .. })
                || digested.start > written.start
                || digested.end < written.end
            {
                return Ok(false);
            }
            digests.insert(digested.start, (digested, digest));
        }
        let Ok(file) = file::open(path, OFlags::RDONLY) else { return Ok(false) };
        let is_whole =
            |(range, digest): &(Range<u64>, u32)| file::digest(&file, range.clone()) == Some(*digest);
        Ok(if digests.is_empty() {
            self.births.0 && status.version.len == 0
        } else {
            digests.values().all(is_whole)
        })
    }

    /// Whether a kept change builds on an undone one, so that neither can be had without the other.
    fn is_tangled(&self, account: &Account<'_>) -> bool {
        account.later.iter().filter(|kept| !is_idle(kept)).any(|kept| {
            let (mut written, mut is_cut) = (Ranges::default(), false);
            for undone in self.undone.iter().filter(|undone| undone.order() < kept.last()) {
                written.insert(undone.written());
                is_cut |= matches!(undone.change, Change::Resized { before, to, .. } if to < before.len);
            }
            // Nothing is saved of the bytes beyond the first length, whoever has written them.
            let added = kept.written().start.max(account.first.len)..kept.written().end;
            for undone in self.undone.iter().filter(|_| !added.is_empty()) {
                written.insert(undone.written().start.max(added.start)..undone.written().end);
                is_cut |= matches!(undone.change, Change::Resized { to, .. } if to < added.end);
            }
            let is_mapped = matches!(kept.change, Change::Wrote { manner: Manner::Mapped, .. });
            is_cut
                || !matches!(kept.change, Change::Wrote { manner: Manner::Placed, .. }) && !is_mapped
                || written.overlaps(&kept.written())
        }) || self.is_mapped_across()
    }

    /// A rank writes through a mapping until it passes the line, which may be after another has saved those bytes.
    fn is_mapped_across(&self) -> bool {
        let is_mapped =
            |entry: &&&Entry| matches!(entry.change, Change::Wrote { manner: Manner::Mapped, .. });
        let mut mapped = self.undone.iter().filter(is_mapped);
        mapped.any(|mapping| {
            let was_mapped = self.kept.iter().filter(is_mapped).any(|kept| kept.rank == mapping.rank);
            let overlaps = |other: &&Entry| {
                other.written().start < mapping.written().end && mapping.written().start < other.written().end
            };
            was_mapped
                && self.undone.iter().any(|other| {
                    other.rank != mapping.rank && other.order() < mapping.order() && overlaps(other)
                })
        })
    }
}

impl Spliced {
    /// Moves a kept record along with its bytes.
    pub fn follow(&self, entry: &mut Entry) {
        if !self.later.contains(&(entry.order(), entry.rank)) {
            return;
        }
        let moved = |offset: u64| {
            let before = self.moves[..self.moves.partition_point(|(range, _)| range.start <= offset)].last();
            before.map_or(offset, |(range, to)| to + (offset.min(range.end) - range.start))
        };
        let ((digested, _), progress) = (entry.digested(), &mut entry.progress);
        if moved(digested.end) - moved(digested.start) != digested.end - digested.start {
            progress.digest = 0;
        }
        progress.after = FileId::NONE;
        for offset in [&mut progress.start, &mut progress.end, &mut progress.digest_from] {
            *offset = moved(*offset);
        }
        if let Change::Wrote { before, .. } = &mut entry.change {
            before.len = moved(before.len);
        }
    }

    /// The bytes are copied first, since moving them cannot be repeated after a death.
    fn save(&self, volume: &Volume, path: &Path) -> Result<Vec<(Range<u64>, Source)>> {
        let moved: Vec<_> = self.moves.iter().filter(|(range, to)| range.start != *to).collect();
        if moved.is_empty() {
            return Ok(Vec::new());
        }
        let random = dalsegno_os::random().on_file("keep", path)?;
        let name = Path::new(&block_name(0)).join(format!("plan-{:016x}.saved", random as u64));
        let (full, reader) =
            (volume.path.join(&name), file::open(path, OFlags::RDONLY).on_file("read", path)?);
        let kept = file::make_folder(&volume.block(0))
            .and_then(|()| file::create(&full))
            .on_file("create", &full)?;
        let (mut pieces, mut offset) = (Vec::new(), 0);
        for (range, to) in moved {
            for block in file::blocks(range.clone()) {
                let (start, len) = (to + (block.start - range.start), block.end - block.start);
                let bytes = file::read_at(&reader, block.start, len).on_file("read", path)?;
                file::write_at(&kept, offset, &bytes).on_file("write", &full)?;
                pieces.push((
                    start..start + len,
                    Source::File { path: name.clone().into(), offset, digest: checksum(0, &bytes) },
                ));
                offset += len;
            }
        }
        rustix::fs::fdatasync(kept).on_file("sync", &full).map(|()| pieces)
    }
}

fn before(entry: &Entry) -> Option<Version> {
    if let Change::Wrote { before, .. } | Change::Resized { before, .. } = entry.change {
        Some(before)
    } else {
        None
    }
}

/// It has changed no more than the file's time.
fn is_idle(entry: &Entry) -> bool {
    matches!(entry.change, Change::Wrote { manner: Manner::Placed, .. })
        && entry.progress.start == entry.progress.end
        && entry.doubted_len() == 0
}

fn is_append(entry: &Entry) -> bool {
    matches!(entry.change, Change::Wrote { manner: Manner::Appended, .. })
}
