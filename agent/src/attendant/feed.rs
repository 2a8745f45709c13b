//! Feeding standard input to one incarnation.
//!
//! It gets a little at a time, and more only when it has taken that. So the program never has more
//! in its own buffer than it has used, and a checkpoint's place in the input is exact.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use dalsegno_os::PAGE;
use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::PipeFlags;

use crate::error::During;
use crate::input::Next;
use crate::{Input, Result};

/// A rank that may checkpoint is fed bytewise up to here, which is exact however it reads, but slow.
/// From here on it is fed by lines, which is exact if it reads whole lines.
pub(super) const EXACT_BYTES: u64 = 32 << 10;

pub(super) struct Feed {
    /// Our copy of the rank's end, to see and take back what it has not read.
    reader: OwnedFd,
    /// `None` once the rank has been given the end of the input.
    writer: Option<OwnedFd>,
    written: u64,
    starved: bool,
    bytewise_below: u64,
}

impl Feed {
    /// Returns the rank's end too.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        // A pipe of one page is writable only when it is empty.
        rustix::pipe::fcntl_setpipe_size(&writer, PAGE)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let ranks_end = reader.try_clone()?;
        Ok((Self { reader, writer: Some(writer), written: 0, starved: false, bytewise_below: 0 }, ranks_end))
    }

    /// The pipe, if there is anything to do once it is empty.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.writer.as_ref().filter(|_| !self.starved).map(AsFd::as_fd)
    }

    /// Whether the rank has taken all that has been recorded.
    pub fn is_starved(&self) -> bool {
        self.starved
    }

    /// The input's source is ready.
    pub fn refill(&mut self, input: &Input) -> Result<()> {
        self.starved = false;
        input.record().during("record standard input")
    }

    /// The pipe is empty.
    pub fn advance(&mut self, input: &Input) -> Result<()> {
        let mut bytes = [0; PAGE];
        let most = if self.written < self.bytewise_below { 1 } else { PAGE };
        match input.read_at(self.written, &mut bytes[..most]).during("read the recorded standard input")? {
            Next::NotYet => self.starved = true,
            Next::End => self.writer = None,
            Next::Bytes(count) => {
                let line = bytes[..count].split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
                match self.writer.as_ref().map_or(Ok(0), |writer| rustix::io::write(writer, line)) {
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    written => self.written += written.during("pass on standard input")? as u64,
                }
            }
        }
        Ok(())
    }

    /// The rank has joined and may take checkpoints. It must be waiting for its agent.
    pub fn make_exact(&mut self) -> Result<()> {
        self.bytewise_below = EXACT_BYTES;
        self.seek(self.position()?)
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
        (self.written, self.starved) = (position, false);
        Ok(())
    }

    fn unread(&self) -> Result<u64> {
        ioctl_fionread(&self.reader).during("measure standard input")
    }
}
