//! This process's standard streams as a job's.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_recovery::output::Stream;
use rustix::fs::FileType;

use crate::console::aside;
use crate::failure::{Failure, Result};
use crate::job::{Input, OutputSink};
use crate::settings::Settings;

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

    fn file(&self, _rank: Rank, stream: Stream) -> Option<Arc<File>> {
        static FILES: LazyLock<[Option<Arc<File>>; 2]> = LazyLock::new(|| {
            [io::stdout().as_fd(), io::stderr().as_fd()]
                .map(|its| Some(Arc::new(its.try_clone_to_owned().ok()?.into())))
        });
        FILES[stream as usize].clone()
    }

    fn sync(&self) {
        // Pipes and terminals refuse.
        let _ = (rustix::fs::fdatasync(io::stdout()), rustix::fs::fdatasync(io::stderr()));
    }

    /// Through a pipe it is more likely a program that reads, and wants whole lines.
    fn patience(&self, stream: Stream) -> Option<Duration> {
        let out = self.file(Rank(0), stream)?;
        match FileType::from_raw_mode(rustix::fs::fstat(&out).ok()?.st_mode) {
            FileType::Fifo | FileType::Socket => Some(Duration::from_millis(500)),
            _ => out.is_terminal().then_some(Duration::from_millis(100)),
        }
    }
}

/// The file that the settings name, or else this process's standard input.
pub fn input(settings: &Settings) -> Result<Input> {
    let Some(path) = &settings.input else { return Ok(own_input()) };
    let opened = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
    let file = opened
        .map_err(|cause| Failure::usage(format!("--input: cannot read {}: {cause}", path.display())))?;
    Ok(Input::new(Some(file.into())))
}

/// It is empty if reading it would stop a job in the background.
fn own_input() -> Input {
    let stdin = io::stdin();
    let in_background =
        rustix::termios::tcgetpgrp(&stdin).is_ok_and(|group| group != rustix::process::getpgrp());
    Input::new(stdin.as_fd().try_clone_to_owned().ok().filter(|_| !in_background))
}
