//! The folder of originals. Each file in it appears whole or not at all, and the first of a name stays.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, fstat, linkat, openat, sendfile, statat, unlinkat};
use rustix::io::{Errno, retry_on_intr};
use sha2::{Digest, Sha256};

use super::entry::{Entry, Inode, Was};

const ENTRY: &str = "entry-";
const TO_READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

pub struct Store(OwnedFd);

/// The name of the entry for a name in a folder.
pub struct Key(String);

impl Key {
    pub fn of(folder: Inode, name: &OsStr) -> Self {
        let place = [folder.device, folder.number].map(u64::to_le_bytes);
        let digest =
            Sha256::new().chain_update(place.as_flattened()).chain_update(name.as_bytes()).finalize();
        Self(format!("{ENTRY}{digest:x}"))
    }
}

impl Store {
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self(openat(CWD, folder, TO_READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub fn has(&self, key: &Key) -> io::Result<bool> {
        self.exists(&key.0)
    }

    pub fn add(&self, key: &Key, entry: &Entry) -> io::Result<()> {
        // First, so that no folder is renamed before it can be recognised.
        if let Was::Folder(stamp) = entry.was {
            self.publish(&named("folder", stamp.inode), |draft| write_all(draft, key.0.as_bytes()))?;
        }
        self.publish(&key.0, |draft| write_all(draft, &entry.encode()))
    }

    /// Where a folder that has an entry was before the job.
    pub fn origin_of(&self, folder: Inode) -> io::Result<Option<PathBuf>> {
        let Some(key) = self.load(named("folder", folder).as_bytes())? else { return Ok(None) };
        // The loser of a race may have named a new folder, which the entry that won does not confirm.
        let entry = self.entry(&key)?;
        let is_confirmed = |entry: &Entry| matches!(entry.was, Was::Folder(stamp) if stamp.inode == folder);
        Ok(entry.filter(is_confirmed).and_then(|entry| entry.path))
    }

    /// Once for all of a file's hard links, since a write through one changes the others.
    pub fn keep_contents(&self, folder: &OwnedFd, name: &OsStr, inode: Inode) -> io::Result<()> {
        let kept = contents_name(inode);
        if self.exists(&kept)? {
            return Ok(());
        }
        let file = openat(folder, name, TO_READ | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty())?;
        if Inode::of(&fstat(&file)?) != inode {
            return Err(Errno::STALE.into());
        }
        self.publish(&kept, |draft| {
            while retry_on_intr(|| sendfile(draft, &file, None, 1 << 30))? > 0 {}
            Ok(())
        })
    }

    pub fn contents(&self, inode: Inode) -> io::Result<std::fs::File> {
        Ok(openat(&self.0, contents_name(inode), TO_READ, Mode::empty())?.into())
    }

    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in Dir::read_from(&self.0)? {
            let file = file?;
            if file.file_name().to_bytes().starts_with(ENTRY.as_bytes()) {
                entries.extend(self.entry(file.file_name().to_bytes())?);
            }
        }
        Ok(entries)
    }

    pub fn clear(&self) -> io::Result<()> {
        let files = Dir::read_from(&self.0)?.collect::<Result<Vec<_>, _>>()?;
        let mut names =
            files.iter().map(|file| file.file_name()).filter(|name| ![c".", c".."].contains(name));
        Ok(names.try_for_each(|name| unlinkat(&self.0, name, AtFlags::empty()))?)
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        match statat(&self.0, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    fn entry(&self, name: &[u8]) -> io::Result<Option<Entry>> {
        self.load(name)?
            .map(|bytes| Entry::decode(&bytes).ok_or(io::ErrorKind::InvalidData.into()))
            .transpose()
    }

    fn load(&self, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let file = match openat(&self.0, name, TO_READ, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened?,
        };
        let (mut bytes, mut buffer) = (Vec::new(), [0; 512]);
        loop {
            match retry_on_intr(|| rustix::io::read(&file, &mut buffer))? {
                0 => return Ok(Some(bytes)),
                count => bytes.extend(&buffer[..count]),
            }
        }
    }

    /// A process that is killed in here leaves only a draft, which nothing reads.
    fn publish(&self, name: &str, fill: impl FnOnce(&OwnedFd) -> io::Result<()>) -> io::Result<()> {
        let draft = format!("draft-{:032x}", crate::random()?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&self.0, &draft, flags, Mode::empty())?;
        // The job's umask must not make it unreadable.
        let filled =
            rustix::fs::fchmod(&file, Mode::RUSR).map_err(io::Error::from).and_then(|()| fill(&file));
        let linked = filled.and_then(|()| match linkat(&self.0, &draft, &self.0, name, AtFlags::empty()) {
            Err(Errno::EXIST) => Ok(()),
            linked => Ok(linked?),
        });
        linked.and(unlinkat(&self.0, &draft, AtFlags::empty()).map_err(io::Error::from))
    }
}

pub fn contents_name(file: Inode) -> String {
    named("contents", file)
}

fn named(kind: &str, Inode { device, number }: Inode) -> String {
    format!("{kind}-{device:x}-{number:x}")
}

fn write_all(file: &OwnedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[retry_on_intr(|| rustix::io::write(file, bytes))?..];
    }
    Ok(())
}
