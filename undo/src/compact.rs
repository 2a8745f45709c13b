//! Merging *old* records: those that every line keeps, and so only a rollback to the beginning undoes.
//!
//! What the job has both made and destroyed leaves nothing behind.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::entry::{Change, Entry, Manner};
use crate::file::FileId;
use crate::ranges::Ranges;

/// For each file, the place in the order of its first record that is not merged.
type Horizons = BTreeMap<FileId, (u32, u64)>;

/// `open` are the records in segments that are still being written, which stay as they are.
pub fn compact(mut entries: Vec<Entry>, open: &[Entry], is_old: impl Fn(&Entry) -> bool) -> Vec<Entry> {
    entries.sort_by_key(Entry::order);
    let (mut old, young): (Vec<_>, Vec<_>) = entries.into_iter().partition(&is_old);
    let others: Vec<_> = young.iter().chain(open).collect();
    let births = old.iter().chain(open.iter().filter(|entry| is_old(entry)));
    let born: BTreeSet<_> = births
        .filter_map(|entry| if let Change::Born(file) = entry.change { Some(file) } else { None })
        .collect();
    let (mut foreign, mut has_unrecorded) = (BTreeSet::new(), false);
    let mut made = BTreeSet::new();
    old.retain_mut(|entry| match entry.change {
        Change::FolderMade | Change::FolderRemoved { .. } | Change::FolderMoved { .. } => {
            match entry.change {
                Change::FolderMade => _ = made.insert(entry.path.clone()),
                Change::FolderRemoved { .. } => _ = made.remove(&entry.path),
                _ => made.clear(),
            }
            true
        }
        Change::Permissions { .. } | Change::Attribute { .. } if made.contains(&entry.path) => false,
        Change::Foreign => foreign.insert(entry.path.clone()),
        Change::Unrecorded => !std::mem::replace(&mut has_unrecorded, true),
        Change::Stashed { file, was_last } if born.contains(&file) => {
            entry.change = Change::Gone(file);
            was_last
        }
        Change::Saved { file, .. } | Change::Permissions { file, .. } | Change::Attribute { file, .. } => {
            !born.contains(&file)
        }
        _ => true,
    });
    drop_the_gone(&mut old, &horizons(&others, subject));
    let mut old = merge_names(merge_contents(old, &others), &others);
    old.extend(young);
    old
}

/// Drops what concerns a file that has ended. The entries are in their order. One with records elsewhere keeps its end,
/// and all if those come before that, as they have yet to be compared with the changes between them.
pub fn drop_the_gone(entries: &mut Vec<Entry>, elsewhere: &Horizons) {
    let (mut gone, mut ending) = (BTreeSet::new(), BTreeSet::new());
    let mut left: Vec<_> = Vec::new();
    for entry in entries.drain(..).rev() {
        match (&entry.change, subject(&entry)) {
            // Its id is in use again, so the call in doubt was made.
            (&Change::Gone(file), _) if entry.is_in_doubt() && !ending.contains(&file) => left.push(entry),
            (&Change::Gone(file), _) => {
                let first = elsewhere.get(&file);
                gone.extend(first.is_none_or(|&first| entry.order() < first).then_some(file));
                left.extend(first.map(|_| entry));
            }
            (_, Some(file)) if gone.contains(&file) => {}
            (change, _) => {
                ending.extend(if let &Change::Born(file) = change { Some(file) } else { None });
                left.push(entry);
            }
        }
    }
    entries.extend(left.into_iter().rev());
}

fn horizons(entries: &[&Entry], file_of: fn(&Entry) -> Option<FileId>) -> Horizons {
    let mut horizons = Horizons::new();
    for (file, entry) in entries.iter().filter_map(|entry| Some((file_of(entry)?, entry))) {
        horizons.entry(file).and_modify(|first| *first = entry.order().min(*first)).or_insert(entry.order());
    }
    horizons
}

fn subject(entry: &Entry) -> Option<FileId> {
    match entry.change {
        Change::Born(file) | Change::Permissions { file, .. } | Change::Attribute { file, .. } => Some(file),
        _ => entry.contents_of(),
    }
}

/// Leaves a file with its first record, its first change of length, its last cut to nothing, the ranges written since, and one copy of each byte.
fn merge_contents(old: Vec<Entry>, others: &[&Entry]) -> Vec<Entry> {
    let horizons = horizons(others, Entry::contents_of);
    let (mut merged, mut files) = (Vec::new(), BTreeMap::<FileId, Vec<Entry>>::new());
    for entry in old {
        let is_settled = |file: &FileId| horizons.get(file).is_none_or(|&first| entry.last() < first);
        match entry.contents_of().filter(is_settled) {
            Some(file) => files.entry(file).or_default().push(entry),
            None => merged.push(entry),
        }
    }
    files.into_values().for_each(|entries| merged.extend(merge_file(entries)));
    merged.sort_by_key(Entry::order);
    merged
}

fn merge_file(entries: Vec<Entry>) -> Vec<Entry> {
    let is_emptying =
        |entry: &Entry| matches!(entry.change, Change::Resized { to: 0, .. }) && !entry.is_in_doubt();
    let emptied = entries.iter().rfind(|entry| is_emptying(entry)).map(Entry::order);
    let (mut merged, mut saved, mut first_len) = (Vec::new(), Ranges::default(), None);
    // Those since the last change of length, by where they end.
    let mut runs = BTreeMap::<u64, usize>::new();
    let first_resized =
        entries.iter().find(|entry| matches!(entry.change, Change::Resized { .. })).map(Entry::order);
    for entry in entries {
        let is_wiped =
            emptied.is_some_and(|emptied| entry.last() < emptied) && Some(entry.order()) != first_resized;
        match &entry.change {
            Change::Saved { range, .. } => {
                let needed = range.start..range.end.min(first_len.unwrap_or(u64::MAX));
                if !saved.gaps(needed.clone()).is_empty() {
                    saved.insert(needed);
                    merged.push(entry);
                }
            }
            _ if first_len.is_some() && is_wiped => {}
            &Change::Wrote { before, manner, .. } => {
                first_len.get_or_insert(before.len);
                let written = entry.written();
                let is_plain = |entry: &Entry| !entry.is_in_doubt();
                let touching = runs.range(written.start..).next().map(|(&end, &at)| (end, at));
                let joins = |&(_, at): &(u64, usize)| {
                    let earlier: &Entry = &merged[at];
                    let is_alike = matches!(earlier.change, Change::Wrote { manner: its, .. } if (its == Manner::Mapped) == (manner == Manner::Mapped));
                    is_alike
                        && earlier.progress.start <= written.start
                        && is_plain(earlier)
                        && is_plain(&entry)
                };
                match touching.filter(joins) {
                    Some((end, at)) => {
                        let (earlier, later) = (&mut merged[at], &entry.progress);
                        // It is dated by the epoch of its first write, so the order of later ones is given up.
                        earlier.progress.last = if earlier.generation.epoch() == entry.generation.epoch() {
                            earlier.progress.last.max(later.last)
                        } else {
                            earlier.progress.last
                        };
                        let progress = &mut earlier.progress;
                        (progress.end, progress.touched) =
                            (end.max(written.end), progress.touched.max(later.touched));
                        (progress.digest_from, progress.digest) = (later.digest_from, later.digest);
                        // Its bytes may have been written twice.
                        progress.after = FileId::NONE;
                        progress.intended = progress.intended.min(later.intended);
                        runs.remove(&end);
                        runs.insert(progress.end, at);
                    }
                    None => {
                        runs.insert(written.end, merged.len());
                        merged.push(entry);
                    }
                }
            }
            &Change::Resized { before, .. } => {
                first_len.get_or_insert(before.len);
                runs.clear();
                merged.push(entry);
            }
            _ => merged.push(entry),
        }
    }
    merged
}

/// Leaves one record for each name between two moves of a folder, and none if the name has come and gone.
fn merge_names(old: Vec<Entry>, others: &[&Entry]) -> Vec<Entry> {
    let mut all: Vec<_> = old.into_iter().map(|entry| (entry, true)).collect();
    let is_naming = |entry: &&&Entry| subject(entry).is_none();
    all.extend(others.iter().filter(is_naming).map(|&entry| (entry.clone(), false)));
    all.sort_by_key(|(entry, _)| entry.order());
    let mut merged: Vec<Option<Entry>> = Vec::new();
    // For each path, the records that stand since the last move. One that is not old has no place.
    let mut standing = BTreeMap::<PathBuf, Vec<Option<usize>>>::new();
    for (entry, is_old) in all {
        let path = entry.path().to_owned();
        let latest =
            standing.get(&path).and_then(|places| *places.last()?).filter(|_| is_old && !entry.is_in_doubt());
        match (
            &entry.change,
            latest.and_then(|at| merged[at].as_mut()).filter(|earlier| !earlier.is_in_doubt()),
        ) {
            (Change::FolderMoved { .. }, _) => standing.clear(),
            (Change::Name { .. }, Some(earlier @ Entry { change: Change::Name { .. }, .. })) => {
                if entry.last() > earlier.last() {
                    earlier.progress.after = entry.progress.after;
                    earlier.progress.last = if earlier.order().0 == entry.order().0 {
                        entry.progress.last
                    } else {
                        earlier.progress.last
                    };
                }
                earlier.progress.touched = earlier.progress.touched.max(entry.progress.touched);
                continue;
            }
            (Change::FolderRemoved { .. }, Some(Entry { change: Change::FolderMade, .. })) => {
                let below =
                    standing.range(path.clone()..).skip(1).take_while(|(other, _)| other.starts_with(&path));
                let inside: Vec<_> = below.flat_map(|(_, places)| places).copied().collect();
                let is_nothing = |at: usize| merged[at].as_ref().is_none_or(is_no_change);
                if inside.iter().all(|place| place.is_some_and(is_nothing)) {
                    let made = standing.get_mut(&path).and_then(Vec::pop);
                    inside.into_iter().chain(made).flatten().for_each(|at| merged[at] = None);
                    continue;
                }
            }
            _ => {}
        }
        if matches!(entry.change, Change::Name { .. } | Change::FolderMade | Change::FolderRemoved { .. }) {
            standing.entry(path).or_default().push(is_old.then_some(merged.len()));
        }
        merged.extend(is_old.then_some(Some(entry)));
    }
    // One that spans another process's record of the name still says what was there first.
    let mut spanned = BTreeMap::<PathBuf, Vec<(u32, u64)>>::new();
    for entry in merged
        .iter()
        .flatten()
        .chain(others.iter().copied())
        .filter(|entry| matches!(entry.change, Change::Name { .. }))
    {
        spanned.entry(entry.path().into()).or_default().push(entry.order());
    }
    let spans = |entry: &Entry| {
        spanned[entry.path()].iter().any(|&order| entry.order() < order && order < entry.last())
    };
    merged.into_iter().flatten().filter(|entry| !is_no_change(entry) || spans(entry)).collect()
}

/// A name that has its first file again still tells where that is.
fn is_no_change(entry: &Entry) -> bool {
    matches!(entry.change, Change::Name { before: FileId::NONE })
        && entry.progress.after == FileId::NONE
        && !entry.is_in_doubt()
}
