//! Stopping a process that reaches for a file which its rank has left on another node.

use std::path::{Path, PathBuf};

use dalsegno_core::checksum;

use super::Writer;
use super::names::real_path;
use crate::entry::StoredPath;
use crate::error::{Error, Result};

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
        // Another of the node's processes may be the next to use it.
        let replaced = |path: &Path| [checksum(0, path.as_os_str().as_encoded_bytes()).into()];
        if matches!(how, Reach::Replaces | Reach::Removes) {
            self.log.words.note(&replaced(&path));
        }
        let stranded = &self.log.settings.stranded;
        let above = path.ancestors().filter_map(|path| stranded.get_key_value(&path.into()));
        // They are in the order of their bytes.
        let inside = path.join("");
        let below = stranded.range(StoredPath::from(&inside)..);
        let below = below.take_while(|(other, _)| how == Reach::Lists && other.starts_with(&path));
        let listed = below.filter(|(other, _)| other.parent() == Some(&path));
        match above
            .chain(listed)
            .find(|(other, _)| how != Reach::Removes && !self.log.words.knows(&replaced(other)))
        {
            Some((other, host)) => Err(Error::Stranded(other.to_path_buf(), host.clone())),
            None => Ok(()),
        }
    }
}
