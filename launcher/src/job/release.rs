//! The Dalsegno that has written a job's snapshots. They hold its code, so the job keeps it, and a later one hands over.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use dalsegno_agent::{JobDir, link_or_copy, sync_dir};
use dalsegno_logging::{DigestWriter, FileDigest};

use super::stored::{self, StoreError};

/// It is written last, and has each file's name and digest.
const CONTENTS: &str = "contents";

/// Each file's name in an installation, and where this Dalsegno has it.
#[derive(Clone, Debug, Default)]
pub struct Release(pub Vec<(PathBuf, PathBuf)>);

type Contents = Vec<(PathBuf, FileDigest)>;

impl Release {
    pub const COMMAND: &str = "bin/dalsegno";

    pub(super) fn keep_in<'a>(&self, dirs: impl Iterator<Item = &'a JobDir>) -> Result<(), StoreError> {
        let contents = self.contents()?;
        let is_there = |folder: &PathBuf| {
            stored::read::<Contents>(&folder.join(CONTENTS)).is_ok_and(|its| its == contents)
        };
        for folder in dirs.map(JobDir::release).filter(|folder| !is_there(folder)) {
            let _ = std::fs::remove_dir_all(&folder);
            for (name, from) in &self.0 {
                let to = folder.join(name);
                let failed = |cause| StoreError::Write(to.clone(), cause);
                let (parent, from) = (to.parent().unwrap_or(&folder), from.canonicalize().map_err(failed)?);
                std::fs::create_dir_all(parent).map_err(failed)?;
                link_or_copy(&from, &to)?;
                // A snapshot knows a large library by its time.
                let (file, original) = (File::open(&to).map_err(failed)?, from.metadata().map_err(failed)?);
                let _ = original.modified().and_then(|time| file.set_modified(time));
                let _ = file.set_permissions(original.permissions());
                file.sync_data().and_then(|()| sync_dir(parent)).map_err(failed)?;
            }
            stored::write(&folder.join(CONTENTS), &contents, true)?;
        }
        Ok(())
    }

    /// The command that the job has kept, if that is another.
    pub(super) fn predecessor(&self, folders: &[PathBuf]) -> Result<Option<PathBuf>, StoreError> {
        let lists: Vec<_> = folders.iter().map(|folder| folder.join(CONTENTS)).collect();
        let (kept, own) = (stored::read_any::<Contents>(&lists)?, self.contents()?);
        let Some(kept) = kept.filter(|kept| *kept != own) else { return Ok(None) };
        let whole = |folder: &PathBuf| {
            let check = |(name, then): &(PathBuf, FileDigest)| {
                let path = folder.join(name);
                (digest(&path)? == *then).then_some(()).ok_or(StoreError::Checksum(path))
            };
            kept.iter().try_for_each(check).map(|()| folder.join(Self::COMMAND))
        };
        // The shared one comes last, and every node can start it.
        folders.iter().rev().map(whole).reduce(Result::or).transpose()
    }

    fn contents(&self) -> Result<Contents, StoreError> {
        self.0.iter().map(|(name, path)| Ok((name.clone(), digest(path)?))).collect()
    }
}

fn digest(path: &Path) -> Result<FileDigest, StoreError> {
    let mut digesting = DigestWriter::new(io::sink());
    let read = File::open(path)
        .and_then(|file| io::copy(&mut io::BufReader::with_capacity(1 << 18, file), &mut digesting));
    read.map(|_| digesting.digest).map_err(|cause| StoreError::Read(path.into(), cause))
}
