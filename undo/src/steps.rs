//! What is done to put files back. Each step can be taken again after a death in it, and none destroys what it does not
//! expect to find.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use dalsegno_core::checksum;
use rustix::fs::{Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::attribute::Attribute;
use crate::entry::{Source, StoredPath};
use crate::error::{Conflict, Error, OnFile, Result};
use crate::file::{self, FileId, Status, Version};
use crate::folder::HIDDEN;
use crate::unsynced::Unsynced;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    SetPermissions(StoredPath, u32),
    /// The pieces are written in their order, and then the file is given the length and the time of `to`.
    Rewrite {
        path: StoredPath,
        found: (FileId, Version),
        pieces: Vec<(Range<u64>, Source)>,
        to: Version,
    },
    /// With the version that it must have, unless it lives on under another name.
    Unlink(StoredPath, FileId, Option<Version>),
    MakeFolder(StoredPath),
    RemoveFolder(StoredPath),
    MoveFolder {
        from: StoredPath,
        to: StoredPath,
    },
    Link {
        stashed: StoredPath,
        to: StoredPath,
    },
    SetAttribute(StoredPath, Attribute),
}

impl Step {
    /// Adds what it changes.
    pub fn note_in(&self, unsynced: &mut Unsynced) {
        match self {
            Self::SetPermissions(path, _) | Self::SetAttribute(path, _) => unsynced.add_path(path),
            Self::Rewrite { path, found: (file, _), .. } => unsynced.add_file(*file, path),
            Self::Unlink(path, ..) | Self::MakeFolder(path) | Self::RemoveFolder(path) => {
                unsynced.add_name(path)
            }
            Self::MoveFolder { from, to } => [from, to].into_iter().for_each(|path| unsynced.add_name(path)),
            Self::Link { to, .. } => {
                unsynced.add_path(to);
                unsynced.add_name(to);
            }
        }
    }

    /// `is_begun` if it may have been taken already, in whole or in part.
    pub fn take(&self, volume: &Path, is_begun: bool) -> Result<()> {
        let changed = |path: &Path| Err(Error::Conflict(path.into(), Conflict::Changed));
        let done = |result: rustix::io::Result<()>, if_done: Errno, action, path: &Path| match result {
            Err(cause) if cause == if_done && is_begun => Ok(()),
            Err(Errno::EXIST | Errno::NOTEMPTY) => changed(path),
            result => result.on_file(action, path),
        };
        match self {
            // Only its owner may.
            Self::SetPermissions(path, permissions)
                if Status::at(path)
                    .is_ok_and(|now| now.is_some_and(|now| now.permissions == *permissions)) =>
            {
                Ok(())
            }
            Self::SetPermissions(path, permissions) => {
                rustix::fs::chmod(&**path, Mode::from_raw_mode(*permissions))
                    .on_file("set the permissions of", path)
            }
            Self::SetAttribute(path, attribute) => {
                attribute.give_to(path).on_file("put back the attributes of", path)
            }
            Self::Rewrite { path, found: (id, version), pieces, to } => {
                let is_expected = |now: &Status| {
                    let is_on_its_way = [version.len, to.len].contains(&now.version.len)
                        || (version.len..to.len).contains(&now.version.len);
                    now.id == *id && (now.version == *version || is_begun && is_on_its_way)
                };
                match Status::at(path).on_file("examine", path)?.filter(is_expected) {
                    Some(now) => rewrite(volume, path, &now, pieces, *to),
                    None => changed(path),
                }
            }
            Self::Unlink(path, id, version) => match Status::at(path).on_file("examine", path)? {
                None => Ok(()),
                Some(now) if now.id != *id || version.is_some_and(|version| version != now.version) => {
                    changed(path)
                }
                Some(_) => rustix::fs::unlink(&**path).on_file("remove", path),
            },
            Self::MakeFolder(path) => {
                done(rustix::fs::mkdir(&**path, Mode::RWXU), Errno::EXIST, "create", path)
            }
            Self::RemoveFolder(path) => done(rustix::fs::rmdir(&**path), Errno::NOENT, "remove", path),
            Self::MoveFolder { from, .. } if is_begun && !from.exists() => Ok(()),
            Self::MoveFolder { from, to } => {
                done(rename_to_a_free_name(from, to), Errno::NOENT, "move", from)
            }
            Self::Link { stashed, to } => {
                let linked = rustix::fs::link(&**stashed, &**to).or_else(|cause| {
                    let draft = to.with_file_name(format!("{HIDDEN}draft"));
                    let _ = rustix::fs::unlink(&draft);
                    if cause == Errno::EXIST {
                        Err(cause)
                    } else {
                        crate::reader::copy(stashed, &draft).and_then(|()| rename_to_a_free_name(&draft, to))
                    }
                });
                done(linked, Errno::EXIST, "put back", to)
            }
        }
    }
}

/// `None` if they could not be kept.
pub fn saved_bytes(volume: &Path, range: &Range<u64>, source: &Source) -> Result<Option<Vec<u8>>> {
    let len = range.end.saturating_sub(range.start).min(file::BLOCK);
    match source {
        Source::Zeros => Ok(Some(vec![0; len as usize])),
        Source::Missing => Ok(None),
        Source::File { path, offset, digest } => {
            let path = volume.join(&**path);
            let bytes = file::open(&path, OFlags::RDONLY)
                .and_then(|file| file::read_at(file, *offset, len))
                .on_file("read", &path)?;
            if checksum(0, &bytes) == *digest { Ok(Some(bytes)) } else { Err(Error::Damaged(path)) }
        }
    }
}

fn rewrite(
    volume: &Path,
    path: &Path,
    now: &Status,
    pieces: &[(Range<u64>, Source)],
    to: Version,
) -> Result<()> {
    let set_permissions = |permissions| rustix::fs::chmod(path, Mode::from_raw_mode(permissions));
    let opened = file::open(path, OFlags::WRONLY).or_else(|_| {
        // The job has written it through the descriptor that created it.
        let opened = set_permissions(now.permissions | Mode::WUSR.bits())
            .and_then(|()| file::open(path, OFlags::WRONLY));
        set_permissions(now.permissions).and(opened)
    });
    let file = File::from(opened.on_file("open", path)?);
    for (range, source) in pieces {
        let bytes = saved_bytes(volume, range, source)?.unwrap_or_default();
        let len = bytes.len().min(to.len.saturating_sub(range.start) as usize);
        file::write_at(&file, range.start, &bytes[..len]).on_file("write", path)?;
    }
    file.set_len(to.len).on_file("cut back", path)?;
    // Only its owner may.
    let _ = file::set_modified(&file, to.modified);
    // The count of steps must not reach the disk before these bytes.
    file.sync_all().on_file("sync", path)
}

fn rename_to_a_free_name(from: &Path, to: &Path) -> rustix::io::Result<()> {
    match rustix::fs::renameat_with(rustix::fs::CWD, from, rustix::fs::CWD, to, RenameFlags::NOREPLACE) {
        // rename(2): not every file system has the flag.
        Err(Errno::INVAL) if Status::at(to)?.is_none() => rustix::fs::rename(from, to),
        moved => moved,
    }
}
