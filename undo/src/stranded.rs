//! The files that ranks have left on the disks of nodes where they no longer run, or that a node has lost since.
//!
//! Most are scratch that is never looked at again. So a rank is stopped only once it reaches for one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use dalsegno_recovery::undo::{LeftBehind, Stranded};

use crate::entry::{Change, Entry, NAMELESS, Progress};
use crate::error::Result;
use crate::file::{FileId, Status, children};
use crate::folder::Folder;
use crate::rollbacks::Rollbacks;

/// Has a folder for each rank, with a folder for each host whose disks that has changed.
pub const HOMES: &str = "homes";

/// What the records have left at each path: its host, and its file unless it is a folder.
#[derive(Default)]
struct Places<'a>(BTreeMap<PathBuf, (&'a str, Option<FileId>)>);

/// The folders that say that the rank has changed this host's disks, from the top down.
pub fn home(folder: &Path, rank: Rank, host: &str) -> [PathBuf; 3] {
    let ranks = folder.join(HOMES).join(rank.to_string());
    [folder.join(HOMES), ranks.clone(), ranks.join(host.replace('/', "-"))]
}

/// For the `ranks` that are about to run on this host.
pub fn find(folder: &Folder, host: &str, ranks: &BTreeSet<Rank>, rollbacks: &Rollbacks) -> Result<Stranded> {
    let homes = ranks.iter().flat_map(|&rank| children(&home(&folder.path, rank, host)[1]));
    let homes: BTreeSet<String> = homes.filter_map(|path| Some(path.file_name()?.to_str()?.into())).collect();
    let mut entries = Vec::new();
    for home in &homes {
        let counted =
            folder.volume(Some(home)).entries()?.into_iter().filter(|entry| rollbacks.counts(entry));
        entries.extend(counted.map(|entry| (&home[..], entry)));
    }
    // A record of a name stands for all its calls.
    entries
        .sort_by_key(|(_, entry)| if entry.contents_of().is_some() { entry.order() } else { entry.last() });
    let (mut named, mut worked_on) = (BTreeSet::new(), BTreeSet::new());
    for (home, entry) in &entries {
        match entry.change {
            Change::Name { .. } => _ = named.insert((*home, entry.progress.after)),
            Change::Born(file) => _ = named.insert((*home, file)),
            Change::Wrote { file, .. } | Change::Resized { file, .. }
                if entry.progress.intended != Progress::PREPARED =>
            {
                worked_on.insert((*home, file));
            }
            _ => {}
        }
    }
    let mut places = Places::default();
    // The path by which a file was written may have been a draft's.
    for (home, entry) in entries
        .iter()
        .filter(|(home, entry)| entry.contents_of().is_none_or(|file| !named.contains(&(home, file))))
    {
        places.take(home, entry, ranks.contains(&entry.rank));
    }
    let left_behind = |(path, (home, file)): (PathBuf, (&str, Option<FileId>))| {
        let found = Status::at(&path).ok().flatten();
        let any_will_do = home == host || file.is_none_or(|file| !worked_on.contains(&(home, file)));
        let is_here = found.is_some_and(|found| Some(found.id) == file || file.is_none());
        (!is_here).then(|| (path.into(), LeftBehind { host: home.into(), any_will_do }))
    };
    Ok(places.0.into_iter().filter_map(left_behind).collect())
}

impl<'a> Places<'a> {
    /// What other ranks have made is not followed, but they may remove or move what these have.
    fn take(&mut self, home: &'a str, entry: &Entry, is_own: bool) {
        let path = entry.path();
        let now = match &entry.change {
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

    fn move_folder(&mut self, home: &str, from: &Path, to: &Path) {
        let inside = self.0.range(from.to_owned()..).take_while(|(path, _)| path.starts_with(from));
        let moved: Vec<_> =
            inside.filter(|(_, (its, _))| *its == home).map(|(path, &what)| (path.clone(), what)).collect();
        for (path, what) in moved {
            self.0.remove(&path);
            self.0.insert(to.iter().chain(path.iter().skip(from.iter().count())).collect(), what);
        }
    }
}
