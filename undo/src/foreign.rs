//! Noticing what someone else has done to a file between two of the job's changes.
//!
//! A record says how it found its file. If that is dated later than all the job's changes before it, it was another's.

use std::collections::BTreeMap;
use std::path::Path;

use crate::entry::{Change, Entry, Manner, NAMELESS, Progress};
use crate::file::{self, FileId, TICK};

/// Adds a [`Change::Foreign`] for each such change. A record is compared once, since merging loses those before it.
///
/// `open` are the other records so far. Those of all changes dated before `known_until` must be in one or the other.
pub fn mark(entries: &mut Vec<Entry>, open: &[Entry], known_until: u64) {
    let is_new = |entry: &Entry| entry.progress.failed != Progress::COMPARED;
    let mut all: Vec<_> = entries
        .iter()
        .map(|entry| (entry, is_new(entry)))
        .chain(open.iter().map(|entry| (entry, false)))
        .collect();
    all.sort_by_key(|(entry, _)| entry.order());
    // For each, the job's latest change, and the latest date that its changes explain.
    let (mut files, mut names) = (BTreeMap::<FileId, _>::new(), BTreeMap::<&Path, (&Entry, u64)>::new());
    let mut marks = Vec::new();
    for (entry, is_new) in all {
        let has_no_end =
            entry.is_in_doubt() || matches!(entry.change, Change::Wrote { manner: Manner::Mapped, .. });
        let until = if has_no_end { u64::MAX } else { entry.progress.touched.saturating_add(TICK) };
        let first = (entry, u64::MAX);
        let ((latest, explained), found) = match entry.change {
            Change::Wrote { file, before, .. } | Change::Resized { file, before, .. } => {
                (files.entry(file).or_insert(first), before.modified)
            }
            Change::Gone(file) => (files.entry(file).or_insert(first), entry.progress.start),
            Change::Born(file) => (files.entry(file).or_insert(first), 0),
            Change::Name { before } => (names.entry(entry.path()).or_insert(first), before.born()),
            Change::FolderMoved { ref to } => {
                let inside = names.range_mut(&**to..).take_while(|(name, _)| name.starts_with(&**to));
                inside.for_each(|(_, (_, explained))| *explained = until.max(*explained));
                continue;
            }
            _ => continue,
        };
        // Nobody else can reach a removed file, and a server dates changes by a clock of its own.
        let can_tell = || entry.path() != Path::new(NAMELESS) && file::is_local(entry.path());
        if is_new && *explained < found && found < known_until && can_tell() {
            let (path, progress) = (entry.path.clone(), Progress::default());
            marks.push(Entry { path, change: Change::Foreign, progress, ..(*latest).clone() });
        }
        *explained = if std::ptr::eq(*latest, entry) { until } else { until.max(*explained) };
        *latest = entry;
    }
    entries.extend(marks);
    entries.iter_mut().for_each(|entry| entry.progress.failed = Progress::COMPARED);
}
