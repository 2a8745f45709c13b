//! A wrapper that names its files anew in each run, as with `mktemp` or `$$`.
//!
//! A restored rank goes on with the paths that it was first given, and its wrapper will look for the results under the new
//! ones. So they are moved there as the rank exits.

use std::collections::{BTreeMap, BTreeSet};

use std::path::{Path, PathBuf};

use dalsegno_recovery::codec;
use dalsegno_recovery::undo::{StoredPath, UndoSettings};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entry::Entry;
use crate::error::{Error, OnFile, Result};
use crate::file::{FileId, Status, children};
use crate::folder::Folder;
use crate::remade::{MARKS, Marks};

/// What may be paths, each by where a program has been given it, such as `argument 1`.
pub type Given = BTreeMap<String, PathBuf>;

pub enum Move {
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    RemoveFolder(PathBuf),
    /// Where other ranks use the old place too, it stays as it is. They may be making the same links and folders.
    Link {
        from: PathBuf,
        to: PathBuf,
    },
    MakeFolder(PathBuf),
}

/// For one of the programs that a rank's wrapper starts.
pub struct Directions<'a> {
    pub settings: &'a UndoSettings,
    pub program: u32,
}

struct Merger {
    /// The files that ranks have written.
    in_use: BTreeSet<FileId>,
    moves: Vec<Move>,
}

impl Directions<'_> {
    /// The program is starting from its beginning. `survey` is asked only if a wrapper has created anything.
    pub fn note_first(&self, survey: impl FnOnce() -> Given) -> Result<()> {
        let marks = Marks::of(&self.settings.folder);
        if !marks.are_any() {
            return Ok(());
        }
        self.write("pairs", &Vec::<[StoredPath; 2]>::new())?;
        let given = self.made_above(survey());
        let made: BTreeSet<_> = given.values().flatten().collect();
        made.into_iter().for_each(|path| marks.note_user(path, self.settings.rank));
        self.write("given", &given)
    }

    /// The program will go on from a restart point.
    pub fn note_again(&self, survey: impl FnOnce() -> Given) -> Result<()> {
        let first: BTreeMap<String, Vec<StoredPath>> = self.read("given")?;
        if first.is_empty() {
            return Ok(());
        }
        let now =
            self.made_above(survey().into_iter().filter(|(place, _)| first.contains_key(place)).collect());
        let pair = |(place, new): (&String, &Vec<StoredPath>)| {
            let (old, new) = first.get(place)?.iter().zip(new).find(|(old, new)| old != new)?;
            (old.parent() == new.parent()).then(|| [old.clone(), new.clone()])
        };
        self.write("pairs", &Vec::from_iter(now.iter().filter_map(pair).collect::<BTreeSet<_>>()))
    }

    /// Fails if a name has the job's work in both places.
    pub fn moves(&self) -> Result<Vec<Move>> {
        let pairs: Vec<[StoredPath; 2]> = self.read("pairs")?;
        let (UndoSettings { folder, job, rank, host, .. }, mut entries) = (self.settings, Vec::new());
        for host in [None].into_iter().chain(host.as_deref().map(Some)).filter(|_| !pairs.is_empty()) {
            entries.extend(Folder { path: folder.clone(), job: *job }.volume(host).entries()?);
        }
        let mut merger =
            Merger { in_use: entries.iter().filter_map(Entry::worked_on).collect(), moves: Vec::new() };
        for [old, new] in &pairs {
            let is_shared = Marks::of(folder).has_several_users(old)
                || entries.iter().any(|entry| entry.rank != *rank && entry.path().starts_with(&**old));
            merger.merge(old, new, is_shared)?;
        }
        Ok(merger.moves)
    }

    /// For each path that has any, the names on the way to it that wrappers have created, from the top down.
    fn made_above(&self, given: Given) -> BTreeMap<String, Vec<StoredPath>> {
        let (marks, mut known) = (Marks::of(&self.settings.folder), BTreeMap::new());
        let mut made = |path: PathBuf| {
            let real = path.ancestors().find_map(|above| above.canonicalize().ok()).unwrap_or_default();
            let is_made = |path: &&Path| *known.entry(path.to_path_buf()).or_insert_with(|| marks.has(path));
            let found: Vec<_> = real.ancestors().filter(is_made).collect();
            Vec::from_iter(found.into_iter().rev().map(StoredPath::from))
        };
        given
            .into_iter()
            .map(|(place, path)| (place, made(path)))
            .filter(|(_, made)| !made.is_empty())
            .collect()
    }

    fn path(&self, what: &str) -> PathBuf {
        self.settings.folder.join(MARKS).join(format!("{what}-{}-{:08x}", self.settings.rank, self.program))
    }

    fn write(&self, what: &str, value: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.path(what), self.path("draft"));
        let bytes = codec::encode(value).map_err(|_| Error::Damaged(path.clone()))?;
        std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, &path)).on_file("write", &path)
    }

    /// A loss of power may have left it empty.
    fn read<T: DeserializeOwned + Default>(&self, what: &str) -> Result<T> {
        let path = self.path(what);
        match std::fs::read(&path).ok().filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => codec::decode(&bytes).map_err(|_| Error::Damaged(path)),
            None => Ok(T::default()),
        }
    }
}

impl Merger {
    /// A folder that is there stays, as the wrapper may be working in it.
    fn merge(&mut self, old: &Path, new: &Path, is_shared: bool) -> Result<()> {
        let [from, to] = [old, new].map(|path| Status::at(path).ok().flatten());
        let Some(from) = from.filter(|from| to.is_none_or(|to| to.id != from.id)) else { return Ok(()) };
        let is_in_the_way = |to: Status| from.is_folder() != to.is_folder() || self.in_use.contains(&to.id);
        let (from_path, to_path) = (old.to_path_buf(), new.to_path_buf());
        if to.is_some_and(is_in_the_way) {
            return Err(Error::Misdirected(from_path, to_path));
        } else if from.is_folder() && (is_shared || to.is_some()) {
            self.moves.extend(to.is_none().then_some(Move::MakeFolder(to_path)));
            for inside in children(old) {
                self.merge(&inside, &new.join(inside.file_name().unwrap_or_default()), is_shared)?;
            }
            self.moves.extend((!is_shared).then_some(Move::RemoveFolder(from_path)));
        } else if is_shared {
            self.moves.push(Move::Link { from: from_path, to: to_path });
        } else {
            self.moves.push(Move::Rename { from: from_path, to: to_path });
        }
        Ok(())
    }
}
