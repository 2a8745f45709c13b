//! The files that ranks have left on the disks of nodes where they no longer run.
//!
//! Most are scratch that is never looked at again. So a rank is stopped only once it reaches for one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use dalsegno_recovery::undo::Stranded;

use crate::entry::{Change, NAMELESS};
use crate::error::Result;
use crate::file::{FileId, Status, children};
use crate::folder::Folder;
use crate::rollbacks::Rollbacks;

/// Has a folder for each rank, with a folder for each host whose disks that has changed.
pub const HOMES: &str = "homes";

/// The folders that say that the rank has changed this host's disks, from the top down.
pub fn home(folder: &Path, rank: Rank, host: &str) -> [PathBuf; 3] {
    let ranks = folder.join(HOMES).join(rank.to_string());
    [folder.join(HOMES), ranks.clone(), ranks.join(host.replace('/', "-"))]
}

/// For the `ranks` that are about to run on this host.
pub fn find(folder: &Folder, host: &str, ranks: &BTreeSet<Rank>, rollbacks: &Rollbacks) -> Result<Stranded> {
    let homes = ranks.iter().flat_map(|&rank| children(&home(&folder.path, rank, host)[1]));
    let homes: BTreeSet<String> = homes.filter_map(|path| Some(path.file_name()?.to_str()?.into())).collect();
    if homes.iter().all(|other| other == host) {
        return Ok(Stranded::new());
    }
    let (mut entries, mut made_here) = (Vec::new(), BTreeSet::new());
    for other in &homes {
        for entry in folder.volume(Some(other)).entries()? {
            if other == host {
                made_here.extend(entry.contents_of().into_iter().chain([entry.progress.after]));
            }
            entries.extend(rollbacks.keeps(&entry).then_some((other, entry)));
        }
    }
    // A record of a name stands for all its calls.
    entries
        .sort_by_key(|(_, entry)| if entry.contents_of().is_some() { entry.order() } else { entry.last() });
    let mut places = BTreeMap::<PathBuf, &String>::new();
    for (other, entry) in &entries {
        let (path, is_own) = (entry.path(), ranks.contains(&entry.rank));
        let is_there = match &entry.change {
            Change::Name { .. } => entry.progress.after != FileId::NONE,
            Change::Wrote { .. } | Change::Resized { .. } if path != Path::new(NAMELESS) => true,
            Change::FolderMade => true,
            Change::FolderRemoved { .. } => false,
            Change::FolderMoved { to } => {
                let inside = places.iter().filter(|&(name, its)| name.starts_with(path) && its == other);
                for name in Vec::from_iter(inside.map(|(name, _)| name.clone())) {
                    places.remove(&name);
                    places.insert(to.iter().chain(name.iter().skip(path.iter().count())).collect(), other);
                }
                continue;
            }
            _ => continue,
        };
        if is_there && is_own {
            places.insert(path.into(), other);
        } else if !is_there && (is_own || places.get(path) == Some(other)) {
            places.remove(path);
        }
    }
    // One that is here may have been copied by the user, or be what the rank had left on this node before.
    let is_missing = |path: &Path| {
        Status::at(path).ok().flatten().is_none_or(|found| found.is_file() && made_here.contains(&found.id))
    };
    let elsewhere = places.into_iter().filter(|(path, other)| *other != host && is_missing(path));
    Ok(elsewhere.map(|(path, other)| (path.into(), other.clone())).collect())
}
