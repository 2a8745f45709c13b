//! Finding what a wrapper has made again in its rerun, although the job had removed it since.
//!
//! Each name that a wrapper creates has a *mark*, which is renamed when the job removes that name. Records would not do, as
//! they are merged away. A mark that cannot be made only leaves such a file in place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use dalsegno_core::checksum;

use super::{Stage, Writer};
use crate::entry::Entry;
use crate::error::Result;
use crate::file::{self, FileId, Status, children};
use crate::folder::Folder;

const MARKS: &str = "prepared";
const REMOVED: &str = "removed";

impl Writer {
    /// What the rank has to remove, with each folder after its contents, and with whether it is a folder.
    pub fn take_remade(&self) -> Result<Vec<(PathBuf, bool)>> {
        let (links, mut found) = (children(&self.list_of_remade()), Vec::new());
        if links.is_empty() {
            return Ok(found);
        }
        let settings = &self.log.settings;
        let (folder, mut in_use) =
            (Folder { path: settings.folder.clone(), job: settings.job }, BTreeSet::new());
        for host in [None].into_iter().chain(settings.host.as_deref().map(Some)) {
            in_use.extend(folder.volume(host).entries()?.iter().filter_map(Entry::worked_on));
        }
        for link in links {
            file::read_link(&link)
                .into_iter()
                .for_each(|path| self.collect_remade(path, &in_use, &mut found));
            let _ = rustix::fs::unlink(&link);
        }
        Ok(found)
    }

    /// The name is about to be created.
    pub(super) fn mark_creation(&self, path: &Path) {
        let (Stage::Wrapper { is_rerun }, mark) = (self.stage, self.mark_of_name(path)) else { return };
        let (list, was_removed) =
            (self.list_of_remade(), rustix::fs::rename(mark.with_extension(REMOVED), &mark).is_ok());
        let link = list.join(mark.file_name().unwrap_or_default());
        if !was_removed {
            let _ = file::make_folder(&self.marks()).and_then(|()| file::create(&mark));
        }
        if !is_rerun {
            let _ = rustix::fs::unlink(&link);
        } else if was_removed && !self.log.settings.stranded.contains_key(&path.into()) {
            let _ = file::make_folder(&list).and_then(|()| rustix::fs::symlink(path, &link));
        }
    }

    /// The name is about to lose its file.
    pub(super) fn mark_removal(&self, path: &Path) {
        if self.stage == Stage::Joined {
            let mark = self.mark_of_name(path);
            let _ = rustix::fs::rename(&mark, mark.with_extension(REMOVED));
        }
    }

    /// Another rank may have taken the file for one of its own making.
    fn collect_remade(&self, path: PathBuf, in_use: &BTreeSet<FileId>, found: &mut Vec<(PathBuf, bool)>) {
        let is_marked = matches!(Status::at(&self.mark_of_name(&path)), Ok(Some(_)));
        if let Some(status) =
            Status::at(&path).ok().flatten().filter(|it| is_marked && !in_use.contains(&it.id))
        {
            if status.is_folder() {
                children(&path).into_iter().for_each(|inside| self.collect_remade(inside, in_use, found));
            }
            found.push((path, status.is_folder()));
        }
    }

    fn marks(&self) -> PathBuf {
        self.log.settings.folder.join(MARKS)
    }

    fn list_of_remade(&self) -> PathBuf {
        self.marks().join(format!("again-{}", self.log.settings.rank))
    }

    /// One checksum would have twins among a hundred thousand paths.
    fn mark_of_name(&self, path: &Path) -> PathBuf {
        let forwards = path.as_os_str().as_encoded_bytes();
        let backwards: Vec<_> = forwards.iter().rev().copied().collect();
        self.marks().join(format!("{:08x}{:08x}", checksum(0, forwards), checksum(0, &backwards)))
    }
}
