//! Where a job's undo log is.

use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::error::{OnFile, Result};
use crate::file::{self, children};
use crate::stranded::{ALONE, HOMES};
use crate::volume::{ALIVE, SYNCED, Volume, is_segment};
use crate::{outage, stash};

/// How the name begins of each folder that a job keeps among the user's files. Its processes are not shown those.
pub const HIDDEN: &str = ".dalsegno-undo-";
pub(crate) const SHARED: &str = "shared";

#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
    pub job: u128,
}

impl Folder {
    pub fn hidden_name(job: u128) -> String {
        format!("{HIDDEN}{:016x}", job as u64)
    }

    pub fn create(&self) -> Result<()> {
        file::make_folder(&self.path).on_file("create", &self.path)
    }

    /// The files that every node sees. With a host's name, those on its own disks.
    pub fn volume(&self, host: Option<&str>) -> Volume {
        Volume { path: self.path.join(volume_name(host)), job: self.job }
    }

    /// Whether any rank may have changed a node's own disks.
    pub fn has_local_files(&self) -> bool {
        matches!(file::Status::at(&self.path.join(HOMES)), Ok(Some(_)))
    }

    /// The job runs on one node, and may go on on another.
    pub fn note_running_alone(&self) -> Result<()> {
        let folders = [self.path.join(HOMES), self.path.join(HOMES).join(ALONE)];
        folders.iter().try_for_each(|path| file::make_folder(path).on_file("create", path))
    }

    /// How much a block's processes have stored. What was written `since` that time is synced.
    pub fn tend(&self, host: Option<&str>, block: usize, since: u64) -> u64 {
        let folders = [None].into_iter().chain(host.map(Some)).map(|host| self.volume(host).block(block));
        // Lustre dates a change by the whole second, and NFS by the server's clock.
        let slack = if file::is_local(&self.path) { 0 } else { file::BY_A_SERVER };
        let tend = |path: PathBuf| {
            let version = file::Status::at(&path).ok()??.version;
            // On a server, the other files are synced as they are written.
            if version.len > 0
                && version.modified.saturating_add(if is_segment(&path) { slack } else { 0 }) >= since
            {
                // What cannot be synced is still in memory, where a rollback finds it.
                let _ = file::open(&path, OFlags::RDWR).and_then(rustix::fs::fdatasync);
            }
            Some(version.len)
        };
        let stored = |folder: PathBuf| {
            let bytes: u64 = children(&folder).into_iter().filter_map(tend).sum();
            note_alive(&folder);
            bytes
        };
        folders.map(stored).sum()
    }

    /// The block's processes have ended, so a loss of power can take none of their records from here on.
    pub fn close(&self, host: Option<&str>, block: usize) {
        for host in [None].into_iter().chain(host.map(Some)) {
            let folder = self.volume(host).block(block);
            let files = children(&folder);
            // Records from before such a loss stay as they are until the files have been put back.
            if !files.iter().any(|path| is_segment(path) && outage::has_struck(path)) {
                note_alive(&folder);
                if files.iter().filter(|path| file::sync_data(path).is_err()).count() == 0 {
                    let _ = file::create(&folder.join(SYNCED));
                }
            }
        }
    }

    /// The folders in which it keeps links on other file systems.
    pub fn stashes(&self) -> Vec<PathBuf> {
        children(&self.path).iter().flat_map(|volume| stash::elsewhere(volume, self.job)).collect()
    }

    /// Removes the links that it keeps elsewhere on this node. What cannot be removed only takes space.
    pub fn remove_stashes(&self) {
        children(&self.path).iter().for_each(|volume| stash::remove_all(volume, self.job));
    }

    pub fn remove(&self) {
        self.remove_stashes();
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

fn note_alive(block: &Path) {
    let _ = file::open(&block.join(ALIVE), OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC);
}

pub(crate) fn is_hidden(path: &Path) -> bool {
    path.iter().any(|part| part.as_encoded_bytes().starts_with(HIDDEN.as_bytes()))
}

pub(crate) fn volume_name(host: Option<&str>) -> String {
    host.map_or(SHARED.into(), |host| format!("on-{}", as_file_name(host)))
}

pub(crate) fn as_file_name(host: &str) -> String {
    host.replace('/', "-")
}
