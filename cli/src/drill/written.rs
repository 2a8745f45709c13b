//! The files, folders and links that the job changes, as its own processes note them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_os::originals::{Change, Originals};

use super::files::{copy, failed, inside};
use super::spared::Spared;

/// A larger file is compared by its digest, unless a tolerance needs its text.
pub const LARGEST_COPIED: u64 = 16 << 20;

/// By path, which is relative if it is below the working folder.
pub type Written = BTreeMap<PathBuf, Item>;

pub struct Item {
    pub change: Change,
    /// Of a file that can be read.
    pub digest: Option<u64>,
    pub copy: Option<PathBuf>,
}

pub struct Watcher {
    /// Where the job's processes save what they are about to change.
    originals: PathBuf,
    pub spared: Spared,
    copies_all: bool,
}

impl Watcher {
    pub fn new(originals: PathBuf, copies_all: bool) -> Result<Self> {
        fs::create_dir(&originals).map_err(failed("make", &originals))?;
        Ok(Self { originals, spared: Spared::default(), copies_all })
    }

    pub fn originals(&self) -> &Path {
        &self.originals
    }

    /// Undoes what the last run did.
    pub fn reset(&self) -> Result<()> {
        self.read()?.restore().map_err(Failure::own)?;
        self.spared.remove_empty_folders();
        Ok(())
    }

    /// What the last run changed, apart from the files that `--file` has `named`. Copies go into `folder`.
    pub fn collect(&self, folder: &Path, named: &BTreeSet<PathBuf>) -> Result<Written> {
        let mut changes = self.read()?.changes().map_err(|why| Failure::own(format!("cannot read {why}")))?;
        for real in named.iter().flat_map(fs::canonicalize) {
            changes.remove(&real);
        }
        if folder.exists() {
            fs::remove_dir_all(folder).map_err(failed("remove", folder))?;
        }
        let working_dir = std::env::current_dir().unwrap_or_default();
        let describe = |(real, change): (PathBuf, Change)| {
            let below = real.strip_prefix(&working_dir).ok().filter(|path| path.file_name().is_some());
            let mut item = Item { change, digest: None, copy: None };
            if let Change::File { .. } = item.change
                && let Ok((digest, size)) = digest(&real)
            {
                item.digest = Some(digest);
                item.copy = (self.copies_all || size <= LARGEST_COPIED)
                    .then(|| inside(folder, below.unwrap_or(&real)));
                item.copy.iter().try_for_each(|to| copy(&real, to))?;
            }
            Ok((below.unwrap_or(&real).into(), item))
        };
        changes.into_iter().map(describe).collect()
    }

    fn read(&self) -> Result<Originals> {
        let spared = self.spared.clone();
        Originals::read(&self.originals, move |path| spared.contains(path))
            .map_err(|why| Failure::own(format!("cannot read {why}")))
    }
}

/// With the file's size.
fn digest(path: &Path) -> io::Result<(u64, u64)> {
    let (mut file, mut hasher, mut size) =
        (BufReader::with_capacity(1 << 16, File::open(path)?), DefaultHasher::new(), 0);
    loop {
        let bytes = file.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Ok((hasher.finish(), size));
        }
        hasher.write(bytes);
        file.consume(count);
        size += count as u64;
    }
}
