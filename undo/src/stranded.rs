//! The files that ranks have left on the disks of nodes where they no longer run, or that a node has lost since.
//!
//! Most are scratch that is never looked at again. So a rank is stopped only once it reaches for one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use dalsegno_recovery::undo::{LeftBehind, Stranded};

use crate::entry::{Change, Entry, NAMELESS};
use crate::error::Result;
use crate::file::{self, FileId, Status, children};
use crate::folder::{Folder, as_file_name};
use crate::rollbacks::Rollbacks;

/// Has a folder for each rank, with a folder for each host whose disks that has changed.
pub const HOMES: &str = "homes";

/// It is among those once the job has run on one node, with all its records in the shared volume.
pub const ALONE: &str = "alone";

/// What the records have left at each path: its host, and its file unless it is a folder.
#[derive(Default)]
struct Places<'a>(BTreeMap<PathBuf, (Home<'a>, Option<FileId>)>);

/// The host that a volume is for.
type Home<'a> = Option<&'a str>;

/// The folders that say that the rank has changed this host's disks, from the top down.
pub fn home(folder: &Path, rank: Rank, host: &str) -> [PathBuf; 3] {
    let ranks = folder.join(HOMES).join(rank.to_string());
    [folder.join(HOMES), ranks.clone(), ranks.join(as_file_name(host))]
}

/// For the `ranks` that are about to run here, once their files have been put back. A job on one node has no `host`.
pub fn find(
    folder: &Folder,
    host: Option<&str>,
    ranks: &BTreeSet<Rank>,
    rollbacks: &Rollbacks,
) -> Result<Stranded> {
    let homes = ranks.iter().flat_map(|&rank| children(&home(&folder.path, rank, "")[1]));
    let mut homes: BTreeSet<Option<String>> =
        homes.filter_map(|path| Some(Some(path.file_name()?.to_str()?.into()))).collect();
    homes.extend(Status::at(&folder.path.join(HOMES).join(ALONE)).ok().flatten().map(|_| None));
    let mut entries = Vec::new();
    for home in homes.iter().map(Option::as_deref) {
        let counted = folder.volume(home).entries()?.into_iter().filter(|entry| rollbacks.counts(entry));
        entries.extend(counted.map(|entry| (home, entry)));
    }
    // A record of a name stands for all its calls.
    entries
        .sort_by_key(|(_, entry)| if entry.contents_of().is_some() { entry.order() } else { entry.last() });
    let (mut named, mut worked_on) = (BTreeSet::new(), BTreeSet::new());
    for (home, entry) in &entries {
        match entry.change {
            Change::Name { .. } => _ = named.insert((*home, entry.progress.after)),
            Change::Born(file) => _ = named.insert((*home, file)),
            _ => worked_on.extend(entry.worked_on().map(|file| (*home, file))),
        }
    }
    let mut places = Places::default();
    // The path by which a file was written may have been a draft's.
    for (home, entry) in entries
        .iter()
        .filter(|(home, entry)| entry.contents_of().is_none_or(|file| !named.contains(&(*home, file))))
    {
        places.take(*home, entry, ranks.contains(&entry.rank));
    }
    let device = |path: &Path| path.ancestors().find_map(|path| Some(Status::at(path).ok()??.device));
    let left_behind = |(path, (home, file)): (PathBuf, (Home<'_>, Option<FileId>))| {
        let found = Status::at(&path).ok().flatten();
        // Nodes that are alike give out the same inodes.
        let is_it = |found: FileId, file: FileId| found == file && (home == host || file.born() != 0);
        let is_here = found.is_some_and(|found| file.is_none_or(|file| is_it(found.id, file)));
        // What is gone from a disk that goes with the job, the user has taken away.
        let is_nodes = || home.is_some() || file::is_local(&path) && device(&path) != device(&folder.path);
        // A wrapper leaves alone a file that is there before it, which may be another rank's.
        let is_replaceable =
            file.is_none_or(|file| !worked_on.contains(&(home, file)) && (found.is_none() || home == host));
        (!is_here && is_nodes())
            .then(|| (path.into(), LeftBehind { host: home.map(Into::into), is_replaceable }))
    };
    Ok(places.0.into_iter().filter_map(left_behind).collect())
}

impl<'a> Places<'a> {
    /// What other ranks have made is not followed, but they may remove or move what these have.
    fn take(&mut self, home: Home<'a>, entry: &Entry, is_own: bool) {
        let path = entry.path();
        let now = match &entry.change {
            Change::Name { .. } if entry.is_in_doubt() => None,
            Change::Name { .. } => Some(entry.progress.after).filter(|&file| file != FileId::NONE).map(Some),
            &(Change::Wrote { file, .. } | Change::Resized { file, .. }) if path != Path::new(NAMELESS) => {
                Some(Some(file))
            }
            Change::FolderMade => Some(None),
            Change::FolderRemoved { .. } => None,
            Change::FolderMoved { to } => return self.move_folder(home, path, to),
            _ => return,
        };
        if is_own || self.0.get(path).is_some_and(|&(its, _)| its == home) {
            match now {
                Some(file) => self.0.insert(path.into(), (home, file)),
                None => self.0.remove(path),
            };
        }
    }

    fn move_folder(&mut self, home: Home<'_>, from: &Path, to: &Path) {
        let inside = self.0.range(from.to_owned()..).take_while(|(path, _)| path.starts_with(from));
        let moved: Vec<_> =
            inside.filter(|(_, (its, _))| *its == home).map(|(path, &what)| (path.clone(), what)).collect();
        for (path, what) in moved {
            self.0.remove(&path);
            self.0.insert(to.iter().chain(path.iter().skip(from.iter().count())).collect(), what);
        }
    }
}
