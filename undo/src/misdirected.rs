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

    /// The program will go on from a restart point, with the first paths for those that it `ignores`. Fails if a new
    /// name may stand for a first one, and nothing says for which.
    pub fn note_again(&self, given: &Given, ignores: impl Fn(&str) -> bool) -> Result<()> {
        let (first, mut pairs): (BTreeMap<String, Vec<StoredPath>>, _) =
            (read(&self.given_path())?, Pairs::new());
        if first.is_empty() {
            return Ok(());
        }
        let real: Vec<_> = given.values().map(|path| resolve(path)).collect();
        let in_use: BTreeSet<_> = real.iter().flat_map(|path| path.ancestors()).collect();
        let kind = |path: &Path| Status::at(path).ok().flatten().map(|status| status.kind);
        for (how, old) in first.iter().filter(|(how, _)| ignores(how)) {
            // The first run may also have made folders further up, which the second has found.
            let levels = old.iter().zip(given.get(how).and_then(|path| self.fresh(path)).unwrap_or_default());
            for (old, new) in levels.filter(|(old, new)| !in_use.contains(&***old) && kind(old) == kind(new))
            {
                Marks::of(&self.settings.folder).note_remade(&new, self.settings.rank);
                pairs.insert(new, old.clone());
            }
        }
        if first.keys().any(|how| ignores(how) && !given.contains_key(how)) {
            let mut others = given
                .iter()
                .filter(|(how, _)| !first.contains_key(*how))
                .filter_map(|(_, path)| self.fresh(path));
            if let Some(new) = others.find(|levels| levels.iter().all(|new| !pairs.contains_key(new))) {
                return Err(Error::Misdirected(new[0].to_path_buf()));
            }
        }
        write(&pairs_path(self.settings), &pairs, pairs.is_empty())
    }

    /// The names on the way to this path that are from this run, from the bottom up and without symbolic links.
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
        // An old file may have been linked or moved into a new folder.
        let own = own.skip_while(|path| path.is_file() && !is_fresh(path));
        let fresh: Vec<_> = own.take_while(is_fresh).map(StoredPath::from).collect();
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

    /// The new names in this folder.
    pub fn within(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let folder = resolve(&folder.join("x"));
        self.0.keys().map(|new| &**new).filter(move |new| new.parent() == folder.parent())
    }

    /// `None` for a path that is at or below no new name.
    pub fn of(&self, path: &Path) -> Option<PathBuf> {
        let path = resolve(path);
        let (new, old) = path.ancestors().find_map(|above| self.0.get_key_value(&above.into()))?;
        Some(old.iter().chain(path.strip_prefix(&**new).ok()?).collect())
    }
}

/// Without symbolic links and dots, as far as its folders exist. A link at its end stays.
fn resolve(path: &Path) -> PathBuf {
    let mut folders = path.ancestors().skip(usize::from(path.file_name().is_some()));
    let found = folders.find_map(|above| Some((above.canonicalize().ok()?, path.strip_prefix(above).ok()?)));
    found.map_or(path.into(), |(real, rest)| real.iter().chain(rest).collect())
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
