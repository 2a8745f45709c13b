//! Looking at files, past the C library.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use dalsegno_core::checksum;
use dalsegno_os::remote;
pub use dalsegno_os::remote::is_local;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags, StatxTimestamp};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

/// How far the clock that dates files may be behind.
pub const TICK: u64 = 10_000_000;
/// How much later than its record a change may be dated, if nobody has seen it end.
pub const UNSEEN: u64 = 2_000_000_000;
/// So much is copied at a time.
pub const BLOCK: u64 = 1 << 20;
/// How far the date of a change may be off on a server, which hears of it late and has a clock of its own.
pub const BY_A_SERVER: u64 = 60_000_000_000;

/// The same on every node that sees the file, which a device's number is not.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable, Serialize, Deserialize,
)]
#[repr(C)]
pub struct FileId {
    inode: u64,
    /// Zero where the file system does not tell.
    born: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub len: u64,
    pub modified: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub id: FileId,
    pub version: Version,
    /// When anything about it last changed, its names included.
    pub changed: u64,
    pub kind: FileType,
    pub permissions: u32,
    pub links: u32,
    pub owner: (u32, u32),
    pub device: (u32, u32),
}

impl FileId {
    pub(crate) const NONE: Self = Self { inode: 0, born: 0 };
    /// Of a file that is about to be created.
    pub(crate) const UNBORN: Self = Self { inode: u64::MAX, born: 0 };

    pub fn of(file: impl AsFd) -> Option<Self> {
        Status::of(file).ok().map(|status| status.id)
    }

    pub fn inode(self) -> u64 {
        self.inode
    }

    pub(crate) fn born(self) -> u64 {
        self.born
    }
}

impl Status {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::find(file, Path::new(""))
    }

    /// A symbolic link is not followed. `None` if nothing is there.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        remote::refresh_name(path);
        match Self::find(CWD, path) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind == FileType::RegularFile
    }

    fn find(folder: impl AsFd, path: &Path) -> Result<Self> {
        // A length from this node's cache would have a rollback cut off what another node has written since.
        let how = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
        let found = rustix::fs::statx(folder, path, how, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: StatxTimestamp| {
            (time.tv_sec.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into())
        };
        let has_birth = found.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Self {
            id: FileId { inode: found.stx_ino, born: if has_birth { time(found.stx_btime) } else { 0 } },
            version: Version { len: found.stx_size, modified: time(found.stx_mtime) },
            changed: time(found.stx_ctime),
            kind: FileType::from_raw_mode(found.stx_mode.into()),
            permissions: u32::from(found.stx_mode) & 0o7777,
            links: found.stx_nlink,
            owner: (found.stx_uid, found.stx_gid),
            device: (found.stx_dev_major, found.stx_dev_minor),
        })
    }
}

/// No change so far is dated later. The coarse clock would not do: it stands still while its processor is held up.
#[inline]
pub fn now() -> u64 {
    dalsegno_os::clock::read(rustix::time::ClockId::Realtime)
}

pub fn open(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)
}

/// The program's umask must not lock the job out of its own files.
pub fn create(path: &Path) -> Result<OwnedFd> {
    let file = open(path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
    let _ = rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR);
    Ok(file)
}

/// One that is there already will do.
pub fn make_folder(path: &Path) -> Result<()> {
    match rustix::fs::mkdir(path, Mode::RWXU) {
        Err(Errno::EXIST) => Ok(()),
        made => made.and_then(|()| rustix::fs::chmod(path, Mode::RWXU)),
    }
}

/// A path that opens this very file again.
pub fn through_proc(file: impl AsFd) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub fn read_link(path: &Path) -> Result<PathBuf> {
    rustix::fs::readlink(path, Vec::new()).map(|target| OsString::from_vec(target.into_bytes()).into())
}

/// None if it is no folder.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = open(folder, OFlags::DIRECTORY)
        .and_then(rustix::fs::Dir::new)
        .into_iter()
        .flatten()
        .map_while(Result::ok);
    let names = entries.map(|entry| OsString::from_vec(entry.file_name().to_bytes().into()));
    names.filter(|name| name != "." && name != "..").map(|name| folder.join(name)).collect()
}

/// Of one of the undo log's own files.
pub fn sync_data(path: &Path) -> Result<()> {
    #[cfg(test)]
    crate::tests::outage::note_synced(path);
    open(path, OFlags::RDONLY).and_then(|file| rustix::io::retry_on_intr(|| rustix::fs::fdatasync(&file)))
}

/// fsync(2): its names are safe from then on. A server's are at once.
pub fn sync_folder(path: &Path) -> Result<()> {
    let folder = open(path, OFlags::DIRECTORY)?;
    if remote::is_local_file(&folder) {
        rustix::io::retry_on_intr(|| rustix::fs::fsync(&folder))
    } else {
        Ok(())
    }
}

/// Fewer bytes if the file ends first.
pub fn read_at(file: impl AsFd, offset: u64, len: u64) -> Result<Vec<u8>> {
    let (mut bytes, mut done) = (vec![0; len as usize], 0);
    while done < bytes.len() {
        match rustix::io::retry_on_intr(|| {
            rustix::io::pread(&file, &mut bytes[done..], offset + done as u64)
        })? {
            0 => bytes.truncate(done),
            count => done += count,
        }
    }
    Ok(bytes)
}

pub fn write_at(file: impl AsFd, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let count = rustix::io::retry_on_intr(|| rustix::io::pwrite(&file, bytes, offset))?;
        (offset, bytes) = (offset + count as u64, &bytes[count..]);
    }
    Ok(())
}

/// The range, a block at a time.
pub fn blocks(range: std::ops::Range<u64>) -> impl Iterator<Item = std::ops::Range<u64>> {
    range.clone().step_by(BLOCK as usize).map(move |start| start..range.end.min(start + BLOCK))
}

/// The checksum of these bytes. `None` if they cannot all be read.
pub fn digest(file: impl AsFd, range: std::ops::Range<u64>) -> Option<u32> {
    blocks(range).try_fold(0, |sum, block| {
        let len = block.end - block.start;
        let bytes = read_at(&file, block.start, len).ok()?;
        (bytes.len() as u64 == len).then(|| checksum(sum, &bytes))
    })
}

pub fn set_modified(file: impl AsFd, time: u64) -> Result<()> {
    let last_modification =
        rustix::fs::Timespec { tv_sec: (time / 1_000_000_000) as i64, tv_nsec: (time % 1_000_000_000) as _ };
    let last_access = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT };
    rustix::fs::futimens(file, &rustix::fs::Timestamps { last_access, last_modification })
}
