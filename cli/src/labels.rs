//! `--prepend-rank`.

use std::io;
use std::sync::{Arc, Mutex};

use dalsegno_core::Rank;
use dalsegno_launcher::job::OutputSink;
use dalsegno_launcher::settings::Settings;
use dalsegno_launcher::streams::Console;
use dalsegno_os::locked;
use dalsegno_recovery::output::Stream;

/// This process's streams, with or without labels.
pub fn console(settings: &Settings) -> Arc<dyn OutputSink> {
    if settings.prepend_rank { Arc::new(Labelled::default()) } else { Arc::new(Console) }
}

/// For each stream, the rank whose line is unfinished.
#[derive(Default)]
struct Labelled([Mutex<Option<Rank>>; 2]);

impl OutputSink for Labelled {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let (mut unfinished, mut labelled) = (locked(&self.0[stream as usize]), Vec::new());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if *unfinished != Some(rank) {
                labelled.extend(unfinished.map(|_| b'\n'));
                labelled.extend(format!("[{rank}] ").bytes());
            }
            labelled.extend(line);
            *unfinished = (!line.ends_with(b"\n")).then_some(rank);
        }
        Console.write(rank, stream, &labelled)
    }

    fn sync(&self) {
        Console.sync();
    }

    fn is_watched(&self, stream: Stream) -> bool {
        Console.is_watched(stream)
    }
}
