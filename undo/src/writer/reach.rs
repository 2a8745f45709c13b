//! Stopping a process that reaches for a file which its rank has left behind.

use std::path::{Path, PathBuf};

use dalsegno_core::checksum;
use dalsegno_recovery::undo::LeftBehind;

use super::Writer;
use super::names::real_path;
use crate::entry::StoredPath;
use crate::error::{Error, OnFile, Result};
use crate::file::{self, Status};
use crate::stranded::HOMES;

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Uses,
    Lists,
    /// Nothing of what was there is needed.
    Replaces,
    Removes,
}

impl Writer {
    pub fn reach(&self, path: &Path, how: Reach) -> Result<()> {
        let real = |above: &Path| {
            Some(real_path(above)?.1.iter().chain(path.iter().skip(above.iter().count())).collect())
        };
        let path: PathBuf = path.ancestors().find_map(real).unwrap_or_else(|| path.into());
        let stranded = &self.log.settings.stranded;
        if matches!(how, Reach::Replaces | Reach::Removes) && stranded.contains_key(&path.as_path().into()) {
            self.release(&path)?;
        }
        let above = path.ancestors().filter_map(|path| stranded.get_key_value(&path.into()));
        // They are in the order of their bytes.
        let below = stranded.range(StoredPath::from(path.join(""))..);
        let below = below.take_while(|(other, _)| how == Reach::Lists && other.starts_with(&path));
        let listed = below.filter(|(other, _)| other.parent() == Some(&path));
        above
            .chain(listed)
            .filter(|_| how != Reach::Removes)
            .try_for_each(|(path, left)| self.need(path, left))
    }

    fn need(&self, path: &Path, left: &LeftBehind) -> Result<()> {
        let found = |path: &Path| Status::at(path).ok().flatten();
        if found(&self.mark_of(path)).is_some() {
            Ok(())
        } else if left.is_replaceable && found(path).is_some() {
            self.release(path)
        } else {
            Err(Error::Stranded(path.into(), left.host.clone()))
        }
    }

    /// Tells all the block's processes that what is at this path from now on is the job's.
    fn release(&self, path: &Path) -> Result<()> {
        let mark = self.mark_of(path);
        file::make_folder(&mark).on_file("create", &mark)
    }

    fn mark_of(&self, path: &Path) -> PathBuf {
        let settings = &self.log.settings;
        let host = checksum(0, settings.host.as_deref().unwrap_or_default().as_bytes());
        let digest = checksum(host, path.as_os_str().as_encoded_bytes());
        settings.folder.join(HOMES).join(format!(
            "released-{}-{}-{digest:08x}",
            self.log.generation.epoch(),
            settings.block
        ))
    }
}
