//! Each rank's standard output, kept for comparing.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use dalsegno_core::Rank;
use dalsegno_launcher::job::OutputSink;
use dalsegno_os::locked;
use dalsegno_recovery::output::Stream;

pub struct Capture {
    ranks: Vec<Mutex<Printed>>,
    console: Arc<dyn OutputSink>,
    /// Whether standard output is passed on too. Standard error always is.
    shown: bool,
    /// The later runs of a drill add to the files that its first has emptied.
    is_first: bool,
}

#[derive(Default)]
struct Printed {
    /// Without the histories that the job has abandoned.
    text: Vec<u8>,
    /// What the console has had beyond that. It is not shown again for as long as the rank repeats it.
    abandoned: VecDeque<u8>,
}

impl Printed {
    /// Returns what is new to the console.
    fn add<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        self.text.extend_from_slice(bytes);
        while let Some(line) = bytes.split_inclusive(|&byte| byte == b'\n').next() {
            if !self.abandoned.iter().take(line.len()).eq(line) {
                self.abandoned.clear();
                break;
            }
            self.abandoned.drain(..line.len());
            bytes = &bytes[line.len()..];
        }
        bytes
    }
}

impl Capture {
    pub fn new(ranks: usize, console: Arc<dyn OutputSink>, shown: bool, is_first: bool) -> Self {
        Self { ranks: std::iter::repeat_with(Mutex::default).take(ranks).collect(), console, shown, is_first }
    }

    pub fn take(&self) -> Vec<Vec<u8>> {
        self.ranks.iter().map(|output| std::mem::take(&mut locked(output).text)).collect()
    }
}

impl OutputSink for Capture {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let bytes = if stream == Stream::Out { locked(&self.ranks[rank.index()]).add(bytes) } else { bytes };
        if self.shown || stream == Stream::Err { self.console.write(rank, stream, bytes) } else { Ok(()) }
    }

    fn start_afresh(&self) -> io::Result<()> {
        if self.is_first { self.console.start_afresh() } else { Ok(()) }
    }

    fn goes_on_from(&self, rank: Rank, lines: u64, bytes: u64) {
        let Printed { text, abandoned } = &mut *locked(&self.ranks[rank.index()]);
        let whole: usize =
            text.split_inclusive(|&byte| byte == b'\n').take(lines as usize).map(<[u8]>::len).sum();
        let cut = text.split_off(text.len().min(whole + bytes as usize));
        *abandoned = cut.into_iter().chain(abandoned.drain(..)).collect();
    }

    fn takes_back(&self) -> bool {
        true
    }
}
