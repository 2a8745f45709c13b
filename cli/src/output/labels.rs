//! Beginning each line with its rank.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_launcher::job::{Labels, OutputSink};
use dalsegno_launcher::settings::Label;
use dalsegno_os::locked;
use dalsegno_recovery::output::Stream;

use super::files::Files;

pub(super) struct Labelled {
    files: Files,
    label: Label,
    /// Of the highest rank.
    digits: usize,
    /// For each stream and each of its files, the rank whose line is unfinished.
    unfinished: [Mutex<BTreeMap<Option<usize>, Option<Rank>>>; 2],
}

impl Labelled {
    pub fn new(files: Files, label: Label, ranks: usize) -> Self {
        Self { files, label, digits: (ranks - 1).to_string().len(), unfinished: Default::default() }
    }
}

impl OutputSink for Labelled {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.write_noted((rank, stream), bytes, &mut |_, _| {})
    }

    fn write_noted(
        &self,
        (rank, stream): (Rank, Stream),
        bytes: &[u8],
        note: &mut dyn FnMut(&[u8], Labels),
    ) -> io::Result<()> {
        let (mut all, mut labelled) = (locked(&self.unfinished[stream as usize]), Vec::new());
        let unfinished = all.entry(self.files.index(rank, stream)).or_default();
        let label = match self.label {
            Label::Mpiexec => format!("[{rank}] "),
            Label::Srun => format!("{:1$}: ", rank.0, self.digits),
        };
        let further = label.len() as u8;
        let first = if *unfinished == Some(rank) { 0 } else { further + u8::from(unfinished.is_some()) };
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if *unfinished != Some(rank) {
                labelled.extend(unfinished.map(|_| b'\n'));
                labelled.extend(label.bytes());
            }
            labelled.extend(line);
            *unfinished = (!line.ends_with(b"\n")).then_some(rank);
        }
        note(&labelled, Labels { first, further });
        self.files.write(rank, stream, &labelled)
    }

    fn file(&self, rank: Rank, stream: Stream) -> Option<Arc<File>> {
        self.files.file(rank, stream)
    }

    fn start_afresh(&self) -> io::Result<()> {
        self.files.start_afresh()
    }

    fn sync(&self) {
        self.files.sync();
    }

    fn patience(&self, stream: Stream) -> Option<Duration> {
        self.files.patience(stream)
    }
}
