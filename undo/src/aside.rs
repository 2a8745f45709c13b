//! Keeping the work that a `resume` abandons, until the job has finished.
//!
//! The job's newest line may be days old, or there may be none. The user may then rather go on from the program's own files.

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::error::{OnFile, Result};
use crate::file::{self, Status};
use crate::folder::is_hidden;
use crate::steps::Step;
use crate::volume::Volume;
use crate::{reader, stash};

/// Begins the name of a folder in a stash, below which each file has its whole path.
pub const ABANDONED: &str = "abandoned-";

/// Keeps each file that the steps remove, or change for the most part. Returns the folders that have them.
pub fn keep(volume: &Volume, steps: &[Step], epoch: u32) -> Result<BTreeSet<PathBuf>> {
    let (name, mut folders) = (format!("{ABANDONED}{epoch}"), BTreeSet::new());
    for (path, is_removed) in steps.iter().filter_map(victim) {
        let is_work = Status::at(path)
            .on_file("examine", path)?
            .is_some_and(|found| found.is_file() && found.version.len > 0);
        if !is_work || is_hidden(path) || path.starts_with(&volume.path) {
            continue;
        }
        let put = |stash: &Path, how: &dyn Fn(&Path) -> rustix::io::Result<()>| {
            let (folder, inside) = (stash.join(&name), path.strip_prefix("/").unwrap_or(path));
            let parent = folder.join(inside.parent().unwrap_or(inside));
            let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&parent);
            made.map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))?;
            how(&folder.join(inside)).and_then(|()| file::sync_folder(&parent)).map(|()| folder)
        };
        let linked = is_removed.then(|| {
            stash::beside(&volume.path, volume.job, path, |stash| {
                put(stash, &|to| rustix::fs::link(path, to))
            })
        });
        let copy = || {
            put(&stash::own(&volume.path), &|to| {
                reader::copy(path, to).inspect_err(|_| _ = rustix::fs::unlink(to))
            })
            .on_file("keep a copy of", path)
        };
        folders.insert(linked.flatten().map_or_else(copy, Ok)?);
    }
    Ok(folders)
}

/// With whether a link will do. A copy is at most twice as long as what the job has changed since the line.
fn victim(step: &Step) -> Option<(&Path, bool)> {
    match step {
        Step::Unlink(path, _, Some(_)) => Some((path, true)),
        Step::Rewrite { path, found: (_, now), pieces, to } => {
            let overwritten: u64 = pieces.iter().map(|(range, _)| range.end - range.start).sum();
            (now.len.saturating_sub(to.len) + overwritten > now.len / 2).then_some((path, false))
        }
        _ => None,
    }
}
