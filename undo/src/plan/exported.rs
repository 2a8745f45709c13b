//! Files on a disk that one of the job's nodes exports to the others.
//!
//! That node records them in its own volume, and the others in the shared one. No order holds between two volumes' plans.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::entry::{Change, Entry};
use crate::error::{Conflict, Result};
use crate::folder::SHARED;
use crate::ranges::Ranges;
use crate::volume::Volume;

/// Those of a host's volume in which both would put back the same bytes.
pub fn conflicts(
    volume: &Volume,
    entries: &[Entry],
    is_undone: impl Fn(&Entry) -> bool,
) -> Result<Vec<(PathBuf, Conflict)>> {
    let shared = Volume { path: volume.path.with_file_name(SHARED), job: volume.job };
    let mut own = BTreeMap::<_, Ranges>::new();
    for (file, range) in
        entries.iter().filter(|entry| shared.path != volume.path && is_undone(entry)).filter_map(saved)
    {
        own.entry(file).or_default().insert(range);
    }
    let others = if own.is_empty() { Vec::new() } else { shared.entries()? };
    let others = others.iter().filter(|entry| is_undone(entry)).filter_map(saved);
    let in_both = others.filter(|(file, range)| own.get(file).is_some_and(|own| own.overlaps(range)));
    let found: BTreeMap<_, _> = in_both.map(|((path, _), _)| (path.to_owned(), Conflict::Exported)).collect();
    Ok(found.into_iter().collect())
}

/// NFS shows a file's inode, but not its birth.
fn saved(entry: &Entry) -> Option<((&Path, u64), Range<u64>)> {
    let Change::Saved { file, range, .. } = &entry.change else { return None };
    Some(((entry.path(), file.inode()), range.clone()))
}
