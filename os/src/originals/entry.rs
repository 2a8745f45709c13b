//! What is noted of one path, and its bytes. They never outlive a drill, so they have no version.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};

const WORDS: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub inode: Inode,
    /// With the file's type.
    pub mode: u32,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
}

#[derive(Debug)]
pub enum Was {
    Absent,
    /// Its contents are in the store, under its inode.
    File(Stamp),
    Link(Stamp, PathBuf),
    Folder(Stamp),
}

#[derive(Debug)]
pub struct Entry {
    /// As it was spelled before the job, without links. `None` inside a folder that the job made.
    pub path: Option<PathBuf>,
    pub was: Was,
}

impl Inode {
    pub fn of(stat: &Stat) -> Self {
        Self { device: stat.st_dev, number: stat.st_ino }
    }
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let modified = (stat.st_mtime, stat.st_mtime_nsec as i64);
        Self { inode: Inode::of(stat), mode: stat.st_mode, size: stat.st_size as u64, modified }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }
}

impl Was {
    pub fn stamp(&self) -> Option<Stamp> {
        match *self {
            Self::Absent => None,
            Self::File(stamp) | Self::Link(stamp, _) | Self::Folder(stamp) => Some(stamp),
        }
    }

    /// Whether that is this very folder, whatever is in it.
    pub fn is_folder(&self, now: &Stamp) -> bool {
        matches!(self, Self::Folder(stamp) if stamp.inode == now.inode && now.kind() == FileType::Directory)
    }
}

impl Entry {
    /// The kind and the stamp, the path, a zero, and a link's target.
    pub fn encode(&self) -> Vec<u8> {
        let (kind, target) = match &self.was {
            Was::Absent => (0, None),
            Was::File(_) => (1, None),
            Was::Link(_, target) => (2, Some(target)),
            Was::Folder(_) => (3, None),
        };
        let Stamp { inode, mode, size, modified } = self.was.stamp().unwrap_or_default();
        let words: [u64; WORDS] =
            [kind, inode.device, inode.number, mode.into(), size, modified.0 as u64, modified.1 as u64];
        let [path, target] =
            [self.path.as_ref(), target].map(|path| path.map_or(&[][..], |path| path.as_os_str().as_bytes()));
        [words.map(u64::to_le_bytes).as_flattened(), path, &[0], target].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, names) = bytes.split_at_checked(8 * WORDS)?;
        let words: [[u8; 8]; WORDS] = head.as_chunks().0.try_into().ok()?;
        let [kind, device, number, mode, size, seconds, nanoseconds] = words.map(u64::from_le_bytes);
        let modified = (seconds as i64, nanoseconds as i64);
        let stamp = Stamp { inode: Inode { device, number }, mode: mode.try_into().ok()?, size, modified };
        let mut names = names.split(|&byte| byte == 0).map(|name| Path::new(OsStr::from_bytes(name)));
        let (path, target) = (names.next()?, names.next()?);
        let was = match kind {
            0 => Was::Absent,
            1 => Was::File(stamp),
            2 => Was::Link(stamp, target.into()),
            3 => Was::Folder(stamp),
            _ => return None,
        };
        Some(Self { path: path.is_absolute().then(|| path.into()), was })
    }
}
