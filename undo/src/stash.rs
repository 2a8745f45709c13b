//! Keeping a file that is about to lose its name, by giving it another.
//!
//! A link must be on the file's own file system. Where the undo log is not, it goes into a hidden folder as high up as
//! the user may write, which the job can neither move nor remove. Each inode's links have a folder there.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use dalsegno_core::checksum;
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;

use crate::aside::ABANDONED;
use crate::file::{self, Status, children};
use crate::folder::Folder;

const OWN: &str = "stash";
const COPIES: &str = "copies";
/// Begins the name of a symbolic link to each of a volume's other stashes.
const ELSEWHERE: &str = "stash-";

/// `None` if no link can be made. A file that no longer has that path must be `open`.
pub fn link(
    volume: &Path,
    job: u128,
    (file, inode, open): (&Path, u64, Option<BorrowedFd<'_>>),
    name: &str,
) -> Option<PathBuf> {
    let (from, how) = open
        .map_or((file.into(), AtFlags::empty()), |open| (file::through_proc(open), AtFlags::SYMLINK_FOLLOW));
    beside(volume, job, file, |stash| {
        let folder = stash.join(inode.to_string());
        let link = || {
            file::make_folder(&folder)
                .and_then(|()| rustix::fs::linkat(CWD, &from, CWD, folder.join(name), how))
        };
        // The folder goes with its last link, which may be just now.
        link().or_else(|_| link()).inspect_err(|_| _ = rustix::fs::rmdir(&folder)).map(|()| folder.join(name))
    })
}

/// Tries `link` in the volume's own stash, and then in one on the file's file system.
pub fn beside(
    volume: &Path,
    job: u128,
    file: &Path,
    link: impl Fn(&Path) -> rustix::io::Result<PathBuf>,
) -> Option<PathBuf> {
    let link_in = |stash: PathBuf| file::make_folder(&stash).and_then(|()| link(&stash));
    match link_in(own(volume)) {
        Err(Errno::XDEV) => {}
        linked => return linked.ok(),
    }
    let device = |path: &Path| Status::at(path).ok().flatten().map(|status| status.device);
    let own = device(file.parent()?);
    let above: Vec<_> = file.ancestors().skip(1).take_while(|&folder| device(folder) == own).collect();
    let is_writable = |folder: &&Path| rustix::fs::access(*folder, rustix::fs::Access::WRITE_OK).is_ok();
    above.into_iter().rev().filter(is_writable).find_map(|folder| {
        let stash = folder.join(Folder::hidden_name(job));
        let note =
            volume.join(format!("{ELSEWHERE}{:08x}", checksum(0, stash.as_os_str().as_encoded_bytes())));
        rustix::fs::symlink(&stash, note)
            .or_else(|cause| if cause == Errno::EXIST { Ok(()) } else { Err(cause) })
            .ok()?;
        link_in(stash).ok()
    })
}

pub fn own(volume: &Path) -> PathBuf {
    volume.join(OWN)
}

pub fn copy(volume: &Path, file: &Path, name: &str) -> rustix::io::Result<PathBuf> {
    let copy = volume.join(OWN).join(COPIES).join(name);
    [volume.join(OWN), volume.join(OWN).join(COPIES)]
        .iter()
        .try_for_each(|folder| file::make_folder(folder))?;
    crate::reader::copy(file, &copy).inspect_err(|_| _ = rustix::fs::unlink(&copy)).map(|()| copy)
}

/// Each file that is kept for a record.
pub fn all(volume: &Path, job: u128) -> Vec<PathBuf> {
    stashes(volume, job)
        .iter()
        .flat_map(|stash| children(stash))
        .filter(|folder| {
            !folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(ABANDONED.as_bytes()))
        })
        .flat_map(|folder| children(&folder))
        .collect()
}

pub fn count(volume: &Path, job: u128, inode: u64) -> usize {
    stashes(volume, job).iter().map(|stash| children(&stash.join(inode.to_string())).len()).sum()
}

/// What cannot be removed only takes space.
pub fn remove(kept: &Path) {
    let _ = rustix::fs::unlink(kept);
    let is_an_inodes = |folder: &&Path| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
    };
    kept.parent().filter(is_an_inodes).into_iter().for_each(|folder| _ = rustix::fs::rmdir(folder));
}

pub fn remove_all(volume: &Path, job: u128) {
    stashes(volume, job).iter().for_each(|stash| _ = std::fs::remove_dir_all(stash));
}

pub fn elsewhere(volume: &Path, job: u128) -> Vec<PathBuf> {
    let noted = children(volume).into_iter().filter_map(|note| file::read_link(&note).ok());
    noted.filter(|stash| stash.ends_with(Folder::hidden_name(job))).collect()
}

fn stashes(volume: &Path, job: u128) -> Vec<PathBuf> {
    elsewhere(volume, job).into_iter().chain([volume.join(OWN)]).collect()
}
