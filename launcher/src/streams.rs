//! This process's standard streams as a job's.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};

use dalsegno_core::Rank;
use dalsegno_recovery::output::Stream;

use crate::console::aside;
use crate::job::{Input, OutputSink};

/// Passes the ranks' output on to this process's.
pub struct Console;

impl OutputSink for Console {
    fn write(&self, _rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        aside(|| match stream {
            Stream::Out => {
                let mut out = io::stdout().lock();
                out.write_all(bytes).and_then(|()| out.flush())
            }
            Stream::Err => io::stderr().write_all(bytes),
        })
    }

    fn descriptor(&self, stream: Stream) -> Option<OwnedFd> {
        match stream {
            Stream::Out => io::stdout().as_fd().try_clone_to_owned().ok(),
            Stream::Err => io::stderr().as_fd().try_clone_to_owned().ok(),
        }
    }

    fn sync(&self) {
        // Pipes and terminals refuse.
        let _ = (rustix::fs::fdatasync(io::stdout()), rustix::fs::fdatasync(io::stderr()));
    }

    fn is_watched(&self, stream: Stream) -> bool {
        match stream {
            Stream::Out => io::stdout().is_terminal(),
            Stream::Err => io::stderr().is_terminal(),
        }
    }
}

/// This process's standard input, unless reading it would stop a job in the background.
pub fn input() -> Input {
    let stdin = io::stdin();
    let in_background =
        rustix::termios::tcgetpgrp(&stdin).is_ok_and(|group| group != rustix::process::getpgrp());
    Input::new(stdin.as_fd().try_clone_to_owned().ok().filter(|_| !in_background))
}
