//! Dalsegno's own words on the terminal.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use crossbeam_channel::Receiver;
use dalsegno_os::locked;
use dalsegno_recovery::coordinator::LAST_OUTPUT;
use indicatif::ProgressBar;

use crate::failure::{Failure, Result};
use crate::signals::ending_signal;

/// The bar that is on the terminal.
pub(crate) static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// One line of Dalsegno's own words.
pub fn say(words: impl Display) {
    /// Tells when a write that was given up has ended. Until then nothing more is said.
    static GIVEN_UP: Mutex<Option<Receiver<io::Result<()>>>> = Mutex::new(None);
    if locked(&GIVEN_UP).as_ref().is_some_and(Receiver::is_empty) {
        return;
    }
    let (line, (done, written)) = (format!("dalsegno: {words}\n"), crossbeam_channel::bounded(1));
    // With standard error closed there is nobody to tell.
    let write = move || _ = done.send(aside(|| io::stderr().write_all(line.as_bytes())));
    // The write may block for good, and a signal must still end this process.
    if std::thread::Builder::new().spawn(write.clone()).is_err() {
        return write();
    }
    loop {
        let is_ending = ending_signal().is_some();
        match written.recv_timeout(LAST_OUTPUT) {
            Err(_) if is_ending => return *locked(&GIVEN_UP) = Some(written),
            Err(_) => {}
            Ok(_) => return,
        }
    }
}

/// Takes the bar off the terminal while `write` runs.
pub fn aside<T>(write: impl FnOnce() -> T) -> T {
    let shown = locked(&SHOWN).clone();
    match shown.filter(|bar| !bar.is_hidden()) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// A command's whole answer. Returns its exit status.
pub fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    match io::stdout().write_all(text.as_ref()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Failure::own(cause)),
        _ => Ok(0),
    }
}

/// Quotes only where a shell needs it, since `$(dalsegno cc -show)` does not take quotes off.
pub fn shell_line(words: &[OsString]) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_+=,./:@%".contains(letter);
    let quote = |word: &OsString| match word.to_string_lossy() {
        word if !word.is_empty() && word.chars().all(is_plain) => word.into_owned(),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1e3),
        seconds if seconds < 120.0 => format!("{seconds:.2} s"),
        seconds if seconds < 7200.0 => format!("{:.1} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn seconds(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn bytes(count: u64) -> String {
    let (size, unit) = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
        .into_iter()
        .find(|&(size, _)| count >= size)
        .unwrap_or((1, "B"));
    let decimals = usize::from(!count.is_multiple_of(size));
    format!("{:.decimals$} {unit}", count as f64 / size as f64)
}

/// "1 message", "2 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
