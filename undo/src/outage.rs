//! Making up for a loss of power under an undo log on a local disk.
//!
//! A change has waited for the disk only if no synced record stood for it yet. So the newest records may be missing, and
//! each file may be as it was at any moment since the line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::entry::{Change, Entry, Manner, Progress, Source, UNDER_WAY};
use crate::error::Conflict;
use crate::file::{self, Status, children};
use crate::folder::is_hidden;
use crate::steps::saved_bytes;
use crate::volume::SYNCED;

/// For how many nanoseconds the job may have gone on after the last time that the disk has of it.
const UNSEEN: u64 = 60_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Outage {
    last_seen: u64,
}

/// Tells this run of the kernel from any other. It is in the name of each segment that may be in its cache alone.
pub fn boot() -> &'static str {
    static BOOT: OnceLock<String> = OnceLock::new();
    BOOT.get_or_init(|| {
        let id = file::open(Path::new("/proc/sys/kernel/random/boot_id"), rustix::fs::OFlags::RDONLY);
        String::from_utf8_lossy(&id.and_then(|id| file::read_at(id, 0, 8)).unwrap_or_default()).into()
    })
}

/// Whether the kernel under which it was written has ended before the job.
pub fn has_struck(segment: &Path) -> bool {
    let written_under = segment.file_stem().and_then(|stem| Path::new(stem).extension());
    written_under.is_some_and(|its| its != boot()) && !segment.with_file_name(SYNCED).exists()
}

impl Outage {
    pub fn after(entries: &[Entry], last_alive: u64) -> Self {
        // A program may have dated a file in the future.
        let dates = entries.iter().map(|entry| entry.progress.touched).filter(|&date| date <= file::now());
        Self { last_seen: dates.fold(last_alive, u64::max) }
    }

    /// The records of all changes dated before this are there.
    pub fn known_until(self) -> u64 {
        self.last_seen.saturating_sub(UNSEEN)
    }

    /// Whether the file's last change may be one whose record is lost.
    pub fn explains(self, status: &Status) -> bool {
        status.version.modified <= self.last_seen.saturating_add(UNSEEN)
    }

    /// Whether it may also have got its name by such a change. `mv` and `cp -p` keep a file's time of modification.
    pub fn explains_name(self, status: &Status) -> bool {
        self.explains(status) && status.changed <= self.last_seen.saturating_add(UNSEEN)
    }

    /// Puts the records that were made ahead in the place of those that may be lost. The entries are in their order.
    pub fn make_up(
        volume: &Path,
        entries: &mut Vec<Entry>,
        is_undone: impl Fn(&Entry) -> bool,
    ) -> Vec<(PathBuf, Conflict)> {
        entries.retain(|entry| !is_undone(entry) || !has_lost_its_bytes(volume, entry));
        let (undone, kept): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| is_undone(entry));
        let tangled = undone.iter().filter(|ahead| kept.iter().any(|kept| changes_bytes_of(kept, ahead)));
        let mut conflicts: Vec<_> = tangled.map(|ahead| (ahead.path().into(), Conflict::Tangled)).collect();
        conflicts.extend(unrecorded(&undone, entries).into_iter().map(|path| (path, Conflict::Unrecorded)));
        for entry in entries.iter_mut().filter(|entry| is_undone(entry)) {
            match entry.change.clone() {
                Change::SavedAhead { file, range, source, .. } => {
                    entry.change = Change::Saved { file, range, source }
                }
                Change::FolderMoved { .. } => entry.progress.doubt = UNDER_WAY,
                _ => {}
            }
        }
        conflicts
    }
}

/// Then its change was never made, or another record has those bytes.
fn has_lost_its_bytes(volume: &Path, entry: &Entry) -> bool {
    match &entry.change {
        Change::SavedAhead { source: Source::File { path, .. }, .. } if !volume.join(&**path).exists() => {
            true
        }
        Change::Saved { range, source, .. } | Change::SavedAhead { range, source, .. } => {
            entry.progress.start == Progress::UNSYNCED && saved_bytes(volume, range, source).is_err()
        }
        _ => false,
    }
}

fn changes_bytes_of(kept: &Entry, ahead: &Entry) -> bool {
    let Change::SavedAhead { file, range, read_at, .. } = &ahead.change else { return false };
    let is_mapped = matches!(kept.change, Change::Wrote { manner: Manner::Mapped, .. });
    // A write may wait long between its record and its call, so it counts until it has returned.
    let is_later = kept.generation.epoch() == ahead.generation.epoch()
        && (kept.progress.touched >= *read_at || kept.is_in_doubt());
    kept.contents_of() == Some(*file)
        && (is_later || is_mapped && kept.rank != ahead.rank)
        && kept.written().start < range.end
        && range.start < kept.written().end
}

/// What has been born while creations were announced, and has no record. It may also be someone else's.
fn unrecorded(undone: &[&Entry], all: &[Entry]) -> Vec<PathBuf> {
    let (paths, files): (BTreeSet<_>, BTreeSet<_>) =
        all.iter().map(|entry| (entry.path(), entry.progress.after)).unzip();
    let mut announced = BTreeMap::<PathBuf, Vec<_>>::new();
    for entry in undone {
        match &entry.change {
            Change::CreatesAhead { born } => announced.entry(entry.path().into()).or_default().push(born),
            // The disk may have the folder under either name.
            Change::FolderMoved { to } => {
                let moved = |(folder, times): (&PathBuf, &Vec<_>)| {
                    Some((to.join(folder.strip_prefix(entry.path()).ok()?), times.clone()))
                };
                for (folder, times) in Vec::from_iter(announced.iter().filter_map(moved)) {
                    announced.entry(folder).or_default().extend(times);
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    for (folder, times) in announced {
        let is_new =
            |Status { id, .. }| !files.contains(&id) && times.iter().any(|born| born.contains(&id.born()));
        let unknown =
            children(&folder).into_iter().filter(|path| !is_hidden(path) && !paths.contains(&**path));
        found.extend(unknown.filter(|path| Status::at(path).ok().flatten().is_some_and(is_new)));
    }
    found
}
