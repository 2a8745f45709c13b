//! The process's descriptors, and opening them again under the same numbers.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use dalsegno_os::aside;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::FdFlags;
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::error::{Misfit, Unfit};
use super::layout::is_fabrics;
use crate::call::{Call, borrowed};
use crate::files::{Descriptors, is_removed, name_of};

/// Devices that keep nothing of what a process has done with them.
const PLAIN_DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/pts"];

/// The descriptors that the process was started with, by inode.
pub struct Inheritance(BTreeMap<u64, RawFd>);

pub struct OpenFiles {
    entries: Vec<Entry>,
    /// By inode: those that no other process has an end of, each with its capacity and its unread bytes.
    pipes: BTreeMap<u64, (usize, Vec<u8>)>,
}

struct Entry {
    number: RawFd,
    flags: OFlags,
    closes_on_exec: bool,
    source: Source,
}

enum Source {
    /// The journal opens it when it is needed, or it is the library's own and about to be closed.
    Placeholder,
    /// The new process has it under this number. A file that the journal records must have this path there.
    Inherited(RawFd, Option<PathBuf>),
    Path(PathBuf, u64),
    Pipe(u64),
}

impl Inheritance {
    pub fn note() -> Self {
        Self(open_descriptors().rev().map(|(number, status)| (status.st_ino, number)).collect())
    }
}

impl OpenFiles {
    /// `handed_down` are the inodes of what came from the agent.
    pub fn note(
        recorded: &Descriptors,
        inheritance: &Inheritance,
        handed_down: &[u64],
    ) -> Result<Self, Unfit> {
        let mut entries = Vec::new();
        for (number, status) in open_descriptors() {
            let (file, inherited) = (borrowed(number), inheritance.0.get(&status.st_ino).copied());
            let source = match (recorded.file_at(number), FileType::from_raw_mode(status.st_mode)) {
                (Some(id), _) => recorded[id].inherited_as.map_or(Source::Placeholder, |first| {
                    Source::Inherited(first, Some(recorded[id].path.clone()))
                }),
                (_, FileType::Fifo | FileType::Socket) if handed_down.contains(&status.st_ino) => {
                    Source::Inherited(inherited.unwrap_or(number), None)
                }
                // Its new device takes the same numbers, so the program's stay as they were.
                _ if is_fabrics(&name_of(number)) => continue,
                _ if aside::has_descriptor(number) && recorded.get(number).is_none()
                    || aside::is_ours(&status) =>
                {
                    Source::Placeholder
                }
                (_, FileType::Socket) => return Err(Unfit::Socket),
                (_, FileType::Fifo) if inherited.is_some() || name_of(number).is_absolute() => {
                    return Err(Unfit::Pipe);
                }
                (_, FileType::Fifo) => Source::Pipe(status.st_ino),
                (_, kind) => by_path(name_of(number), kind, rustix::fs::tell(file).unwrap_or(0))?,
            };
            entries.push(Entry {
                number,
                flags: rustix::fs::fcntl_getfl(file).unwrap_or(OFlags::empty()),
                closes_on_exec: rustix::io::fcntl_getfd(file)
                    .is_ok_and(|flags| flags.contains(FdFlags::CLOEXEC)),
                source,
            });
        }
        let pipes = own_pipes(&entries)?;
        Ok(Self { entries, pipes })
    }

    /// Replaces all that the process has open. Returns the journal's descriptors that are real.
    pub fn restore(self) -> Result<Vec<RawFd>, Misfit> {
        let present: Vec<_> = open_descriptors().map(|(number, _)| number).collect();
        let above =
            self.entries.iter().map(|entry| entry.number).chain(present.clone()).max().unwrap_or(0) + 1;
        let lift = |file: OwnedFd| rustix::io::fcntl_dupfd_cloexec(file, above);
        let mut inherited = BTreeMap::new();
        for number in present {
            // SAFETY: nothing in the restored memory has been given these.
            inherited.insert(number, lift(unsafe { OwnedFd::from_raw_fd(number) })?);
        }
        let mut pipes = BTreeMap::new();
        for (inode, (capacity, unread)) in self.pipes {
            let (reader, writer) = filled_pipe(capacity, &unread)?;
            pipes.insert(inode, [lift(reader)?, lift(writer)?]);
        }

        let mut real = Vec::new();
        for Entry { number, flags, closes_on_exec, source } in self.entries {
            let copy = |file: &OwnedFd| rustix::io::fcntl_dupfd_cloexec(file, 0);
            let file = match source {
                Source::Inherited(first, path) => {
                    let is_same =
                        |file: &&OwnedFd| path.as_ref().is_none_or(|path| name_of(file.as_raw_fd()) == *path);
                    let found = inherited.get(&first).filter(is_same);
                    real.extend(found.map(|_| number));
                    found.map_or_else(placeholder, copy)?
                }
                Source::Placeholder => placeholder()?,
                Source::Path(path, offset) => reopen(&path, flags, offset)?,
                Source::Pipe(inode) => {
                    let end = copy(&pipes[&inode][usize::from(is_writable(flags))])?;
                    rustix::fs::fcntl_setfl(&end, flags).map(|()| end)?
                }
            };
            place(file, number, closes_on_exec)?;
        }
        Ok(real)
    }
}

fn open_descriptors() -> impl DoubleEndedIterator<Item = (RawFd, Stat)> {
    let numbers = dalsegno_os::numbers_in(c"/proc/self/fd").into_iter();
    numbers.filter_map(|number| Some((number, rustix::fs::fstat(borrowed(number)).ok()?)))
}

fn by_path(path: PathBuf, kind: FileType, offset: u64) -> Result<Source, Unfit> {
    let can_be_opened = match kind {
        FileType::RegularFile | FileType::Directory => path.is_absolute() && !is_removed(&path),
        _ => PLAIN_DEVICES.iter().any(|device| path.starts_with(device)),
    };
    if !can_be_opened {
        return Err(Unfit::Descriptor(path));
    }
    let own = path.strip_prefix(format!("/proc/{}", crate::identity::own_id()));
    Ok(Source::Path(own.map_or(path.clone(), |rest| Path::new("/proc/self").join(rest)), offset))
}

/// A process without children is alone with a pipe if it has both ends, or if the other is closed.
fn own_pipes(entries: &[Entry]) -> Result<BTreeMap<u64, (usize, Vec<u8>)>, Unfit> {
    let ends = || {
        entries.iter().filter_map(|entry| {
            if let Source::Pipe(inode) = entry.source { Some((inode, entry)) } else { None }
        })
    };
    let mut pipes = BTreeMap::new();
    for (inode, entry) in ends() {
        let (end, writes) = (borrowed(entry.number), is_writable(entry.flags));
        let mut polled = [PollFd::new(&end, PollFlags::empty())];
        let is_closed = rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1);
        if !is_closed && !ends().any(|(its, other)| its == inode && is_writable(other.flags) != writes) {
            return Err(Unfit::Pipe);
        }
        let (capacity, unread) = pipes.entry(inode).or_insert((0, Vec::new()));
        *capacity = rustix::pipe::fcntl_getpipe_size(end).map_err(|_| Unfit::Pipe)?;
        if !writes {
            *unread = peek(entry.number, *capacity).map_err(|_| Unfit::Pipe)?;
        }
    }
    Ok(pipes)
}

fn peek(pipe: RawFd, capacity: usize) -> rustix::io::Result<Vec<u8>> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(borrowed(pipe))? as usize];
    if !bytes.is_empty() {
        let (reader, writer) = filled_pipe(capacity, &[])?;
        rustix::pipe::tee(borrowed(pipe), writer, bytes.len(), SpliceFlags::NONBLOCK)?;
        (rustix::io::read(reader, &mut bytes[..])? == bytes.len())
            .then_some(())
            .ok_or(rustix::io::Errno::IO)?;
    }
    Ok(bytes)
}

fn filled_pipe(capacity: usize, bytes: &[u8]) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::pipe::fcntl_setpipe_size(&writer, capacity)?;
    rustix::io::write(&writer, bytes).map(|_| (reader, writer))
}

fn is_writable(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR)
}

fn placeholder() -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(c"/dev/null", OFlags::CLOEXEC, Mode::empty())
}

fn reopen(path: &Path, flags: OFlags, offset: u64) -> Result<OwnedFd, Misfit> {
    let file = rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
        .map_err(|cause| Misfit::Missing(path.into(), cause))?;
    // A device has no offset.
    let _ = rustix::fs::seek(&file, SeekFrom::Start(offset));
    Ok(file)
}

/// The number is free, or is the file's already.
fn place(file: OwnedFd, number: RawFd, closes_on_exec: bool) -> rustix::io::Result<()> {
    if file.as_raw_fd() == number {
        let _ = file.into_raw_fd();
    } else {
        Call::new(libc::SYS_dup2, [file.as_raw_fd() as u64, number as u64]).make();
    }
    rustix::io::fcntl_setfd(
        borrowed(number),
        if closes_on_exec { FdFlags::CLOEXEC } else { FdFlags::empty() },
    )
}
