//! A wrapper that names its files anew in each run, as with `mktemp` or `$$`.
//!
//! A restored rank goes on with the paths that it was first given. So what its wrapper does afterwards under a new name is done
//! under the first. Two names are paired only if each was made in its own run, and given to the program in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dalsegno_recovery::codec;
use dalsegno_recovery::undo::{StoredPath, UndoSettings};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, OnFile, Result};
use crate::file::{self, Status};
use crate::remade::{MARKS, Marks};

/// What may be paths, each by how a program has been given it, such as `argument 1`.
pub type Given = BTreeMap<String, PathBuf>;
/// The first name of each new one.
type Pairs = BTreeMap<StoredPath, StoredPath>;

/// For one of the programs that a rank's wrapper starts.
pub struct Directions<'a> {
    pub settings: &'a UndoSettings,
    pub program: u32,
    /// On the clock that dates files, when the wrapper's run began.
    pub since: u64,
}

#[derive(Default)]
pub struct FirstNames(Pairs);

impl Directions<'_> {
    /// The program is starting from its beginning.
    pub fn note_first(&self, given: &Given) -> Result<()> {
        let fresh: BTreeMap<_, _> =
            given.iter().filter_map(|(how, path)| Some((how, self.fresh(path)?))).collect();
        write(&pairs_path(self.settings), &Pairs::new(), true)?;
        write(&self.given_path(), &fresh, fresh.is_empty())
    }

    /// The program will go on from a restart point, with the first paths for those that it `ignores`.
    pub fn note_again(&self, given: &Given, ignores: impl Fn(&str) -> bool) -> Result<()> {
        let (first, mut pairs): (BTreeMap<String, Vec<StoredPath>>, _) =
            (read(&self.given_path())?, Pairs::new());
        if first.is_empty() {
            return Ok(());
        }
        let in_use: BTreeSet<_> = given.values().flat_map(|path| path.ancestors()).collect();
        for (how, old) in first.iter().filter(|(how, _)| ignores(how)) {
            let Some((path, new)) = given.get(how).and_then(|path| Some((path, self.fresh(path)?))) else {
                continue;
            };
            for (old, new) in
                old.iter().zip(new).filter(|(old, new)| *old != new && !in_use.contains(&***old))
            {
                let kind = |path: &Path| Status::at(path).ok().flatten().map(|status| status.kind);
                if kind(old) == kind(&new) {
                    Marks::of(&self.settings.folder).note_remade(&new, self.settings.rank);
                    // The wrapper may spell it with a symbolic link.
                    let spelled =
                        path.ancestors().find(|path| path.canonicalize().is_ok_and(|real| real == *new));
                    pairs.extend(
                        spelled.map(StoredPath::from).into_iter().chain([new]).map(|new| (new, old.clone())),
                    );
                }
            }
        }
        write(&pairs_path(self.settings), &pairs, pairs.is_empty())
    }

    /// The names on the way to this path that are from this run, from the top down and without symbolic links.
    fn fresh(&self, path: &Path) -> Option<Vec<StoredPath>> {
        let real = path.ancestors().find_map(|above| above.canonicalize().ok())?;
        let is_fresh = |path: &&Path| {
            Status::at(path).ok().flatten().filter(|it| it.is_file() || it.is_folder()).is_some_and(|it| {
                match it.id.born() {
                    0 => it.changed >= self.since && Marks::of(&self.settings.folder).has(path),
                    born => born >= self.since,
                }
            })
        };
        let own = real
            .ancestors()
            .take_while(|path| !path.starts_with("/proc") && !path.starts_with(&self.settings.folder));
        let mut fresh: Vec<_> = own.take_while(is_fresh).map(StoredPath::from).collect();
        fresh.reverse();
        (!fresh.is_empty()).then_some(fresh)
    }

    fn given_path(&self) -> PathBuf {
        self.settings.folder.join(MARKS).join(format!("given-{}-{:08x}", self.settings.rank, self.program))
    }
}

impl FirstNames {
    /// The rank has joined.
    pub fn read(settings: &UndoSettings) -> Result<Self> {
        read(&pairs_path(settings)).map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` for a path that is at or below no new name.
    pub fn of(&self, path: &Path) -> Option<PathBuf> {
        // Stored paths are compared by their bytes.
        let path: PathBuf = path.components().collect();
        let (new, old) = path.ancestors().find_map(|above| self.0.get_key_value(&above.into()))?;
        Some(old.iter().chain(path.strip_prefix(&**new).ok()?).collect())
    }
}

fn pairs_path(settings: &UndoSettings) -> PathBuf {
    settings.folder.join(MARKS).join(format!("pairs-{}", settings.rank))
}

/// What `is_empty` has no file.
fn write(path: &Path, value: &impl Serialize, is_empty: bool) -> Result<()> {
    if is_empty {
        let _ = rustix::fs::unlink(path);
        return Ok(());
    }
    let (draft, bytes) =
        (path.with_extension("draft"), codec::encode(value).map_err(|_| Error::Damaged(path.into()))?);
    file::make_folder(path.parent().unwrap_or(path)).on_file("create", path)?;
    std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, path)).on_file("write", path)
}

/// A loss of power may have left it empty.
fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    match std::fs::read(path).ok().filter(|bytes| !bytes.is_empty()) {
        Some(bytes) => codec::decode(&bytes).map_err(|_| Error::Damaged(path.into())),
        None => Ok(T::default()),
    }
}
