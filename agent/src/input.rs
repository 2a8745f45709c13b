//! Standard input, recorded as it is read so that a restarted rank reads the same.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

/// A source and its recording. Jobs that are given clones of one `Input` read the same bytes.
#[derive(Clone)]
pub struct Input {
    source: Option<Arc<OwnedFd>>,
    tape: Arc<Mutex<Tape>>,
}

#[derive(Default)]
struct Tape {
    /// Made when the first byte comes. It has no name, so it leaves nothing behind.
    file: Option<File>,
    len: u64,
    ended: bool,
}

/// What there is at a place in the input.
pub(crate) enum Next {
    Bytes(usize),
    NotYet,
    End,
}

impl Input {
    /// Without a source, the input is empty.
    pub fn new(source: Option<OwnedFd>) -> Self {
        let tape = Tape { ended: source.is_none(), ..Tape::default() };
        Self { source: source.map(Arc::new), tape: Arc::new(Mutex::new(tape)) }
    }

    pub(crate) fn source(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_deref().map(AsFd::as_fd)
    }

    /// Reads the source once. It must be ready, or this waits.
    pub(crate) fn record(&self) -> io::Result<()> {
        let (mut tape, mut bytes) = (self.tape(), [0; 16 << 10]);
        match self.source().map_or(Ok(0), |source| rustix::io::read(source, &mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // A source that cannot be read, such as the write-only one from nohup, is empty.
            Ok(0) | Err(_) => tape.ended = true,
            Ok(count) => {
                let file = tape.file.take().map_or_else(tempfile::tempfile, Ok)?;
                tape.file.insert(file).write_all(&bytes[..count])?;
                tape.len += count as u64;
            }
        }
        Ok(())
    }

    pub(crate) fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<Next> {
        let tape = self.tape();
        match &tape.file {
            Some(file) if position < tape.len => file.read_at(into, position).map(Next::Bytes),
            _ => Ok(if tape.ended { Next::End } else { Next::NotYet }),
        }
    }

    fn tape(&self) -> MutexGuard<'_, Tape> {
        self.tape.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
