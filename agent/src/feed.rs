//! Feeding standard input to a rank.
//!
//! A rank that may take checkpoints gets a little at a time, and more only when it has taken that. So the program never
//! has more in its own buffer than it has used, and a checkpoint's place in the input is exact. A snapshot holds the buffer.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dalsegno_os::PAGE;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::PipeFlags;

use crate::error::During;
use crate::input::RecordedInput;
use crate::{Next, Result};

/// A rank that may checkpoint is fed bytewise up to here, which is exact however it reads, but slow.
/// From here on it is fed by lines, and its journal lets it take a byte at a time. Any other is fed by lines up to here, and then by
/// pages.
pub(crate) const EXACT_BYTES: u64 = 32 << 10;

const MOMENT: Duration = Duration::from_micros(100);

pub(crate) struct Feed {
    /// Our copy of the rank's end, to see and take back what it has not read.
    reader: OwnedFd,
    /// `None` once the rank has been given the end of the input.
    writer: Option<OwnedFd>,
    written: u64,
    input: Arc<RecordedInput>,
    bytewise_below: u64,
    /// Where a piece might end only by chance, as when no more had come. It ends there in a replay too.
    cuts: BTreeSet<u64>,
}

impl Feed {
    pub fn new(input: Arc<RecordedInput>) -> io::Result<Self> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        // A pipe of one page is writable only when it is empty.
        rustix::pipe::fcntl_setpipe_size(&writer, PAGE)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        Ok(Self { reader, writer: Some(writer), written: 0, input, bytewise_below: 0, cuts: BTreeSet::new() })
    }

    pub fn ranks_end(&self) -> io::Result<OwnedFd> {
        self.reader.try_clone()
    }

    pub fn inode(&self) -> Result<u64> {
        rustix::fs::fstat(&self.reader).map(|status| status.st_ino).during("examine standard input")
    }

    /// The pipe, if there is anything to do once it is empty.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.writer.as_ref().filter(|_| !self.input.is_awaited(self.written)).map(AsFd::as_fd)
    }

    /// The pipe is empty. `ask` is told how much is recorded, if more is wanted.
    pub fn advance(&mut self, in_bulk: bool, ask: impl FnOnce(u64)) -> Result<()> {
        let is_by_lines = !in_bulk || self.written < EXACT_BYTES;
        let to_cut = self
            .cuts
            .range(self.written + 1..)
            .next()
            .map_or(usize::MAX, |cut| (cut - self.written) as usize);
        let most = match is_by_lines {
            true if self.written < self.bytewise_below && !in_bulk => 1,
            true => PAGE,
            false => PAGE - self.written as usize % PAGE,
        };
        let mut bytes = [0; PAGE];
        let (next, recorded) = self.input.read_at(self.written, &mut bytes[..most.min(to_cut)], ask)?;
        match next {
            Next::NotYet => {}
            Next::End => self.writer = None,
            Next::Bytes(count) => {
                let mut lines = bytes[..count].split_inclusive(|&byte| is_by_lines && byte == b'\n');
                let line = lines.next().unwrap_or_default();
                match self.writer.as_ref().map_or(Ok(0), |writer| rustix::io::write(writer, line)) {
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    written => self.written += written.during("pass on standard input")? as u64,
                }
                if self.written == recorded {
                    self.cuts.insert(self.written);
                }
            }
        }
        Ok(())
    }

    /// Whether the pipe is empty in a moment, with more to do. Waking both sides for each piece takes longer than reading it.
    pub fn is_taken_at_once(&self) -> Result<bool> {
        let began = Instant::now();
        while self.pipe().is_some() && began.elapsed() < MOMENT {
            if self.unread()? == 0 {
                return Ok(true);
            }
            std::thread::yield_now();
        }
        Ok(false)
    }

    /// The rank has joined and may take checkpoints. It must be waiting for its agent.
    pub fn make_exact(&mut self) -> Result<()> {
        self.bytewise_below = self.bytewise_below.max(EXACT_BYTES);
        // It may yet ask for more at a time, before or after the next piece is written.
        self.cuts.insert(self.position()? + 1);
        if self.unread()? > 0 { self.seek(self.position()?) } else { Ok(()) }
    }

    /// The rank has no journal that would keep it from reading ahead.
    pub fn stay_bytewise(&mut self) {
        self.bytewise_below = u64::MAX;
    }

    /// How much the rank has read.
    pub fn position(&self) -> Result<u64> {
        Ok(self.written.saturating_sub(self.unread()?))
    }

    /// The rank must be waiting for its agent, and not reading.
    pub fn seek(&mut self, position: u64) -> Result<()> {
        let mut unread = vec![0; self.unread()? as usize];
        if !unread.is_empty() {
            rustix::io::read(&self.reader, &mut unread).during("take back standard input")?;
        }
        if self.writer.is_none() {
            let writer = reopen(&self.reader, OFlags::WRONLY | OFlags::NONBLOCK);
            self.writer = Some(writer.during("reopen standard input")?);
        }
        self.written = position;
        Ok(())
    }

    fn unread(&self) -> Result<u64> {
        ioctl_fionread(&self.reader).during("measure standard input")
    }
}

/// Another end of the same pipe.
pub(crate) fn reopen(pipe: impl AsFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(
        format!("/proc/self/fd/{}", pipe.as_fd().as_raw_fd()),
        flags | OFlags::CLOEXEC,
        Mode::empty(),
    )
}
