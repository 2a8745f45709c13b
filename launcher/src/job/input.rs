//! The job's standard input, recorded as it is read.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use dalsegno_agent::{Next, Tape};
use dalsegno_os::locked;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::stored;
use crate::console::say;

const CHUNK: usize = 64 << 10;
/// What is ready is recorded ahead as far as this, so that a short input is whole in a recovery line.
const AHEAD: u64 = 1 << 20;

/// A source and its recording. Jobs that are given clones of one `Input` read the same bytes.
#[derive(Clone)]
pub struct Input {
    /// Held while the source is read, which may block.
    source: Arc<Mutex<Source>>,
    tape: Arc<Mutex<Tape>>,
    /// Where the start of the recording is kept, for a job that is resumed before it has a line.
    pub(super) openings: Vec<PathBuf>,
}

struct Source {
    file: Option<File>,
    /// The recording is an earlier run's, which this source may repeat.
    may_repeat: bool,
}

impl Input {
    /// Without a source, the input is empty.
    pub fn new(source: Option<OwnedFd>) -> Self {
        Self {
            source: Arc::new(Mutex::new(Source { file: source.map(File::from), may_repeat: false })),
            tape: Arc::default(),
            openings: Vec::new(),
        }
    }

    /// A new input whose source is all that this one has recorded, as a user would give it to `resume`.
    pub fn again(&self) -> io::Result<Self> {
        let mut file = File::from(rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?);
        self.copy(0, &mut file)?;
        io::Seek::rewind(&mut file)?;
        Ok(Self::new(Some(file.into())))
    }

    /// Puts an earlier run's recording first.
    pub(super) fn resume(&self, mut recorded: impl Read, ended: bool) -> io::Result<()> {
        let (mut tape, mut chunk) = (locked(&self.tape), vec![0; CHUNK]);
        loop {
            match recorded.read(&mut chunk)? {
                0 => break,
                count => tape.record(&chunk[..count])?,
            }
        }
        locked(&self.source).may_repeat = tape.recorded() > 0;
        if ended { tape.record(&[]) } else { Ok(()) }
    }

    /// Waits for some bytes from `position` on. There are none at the end.
    pub(super) fn read_at(&self, position: u64) -> io::Result<Vec<u8>> {
        let (mut source, mut chunk) = (None, vec![0; CHUNK]);
        loop {
            let next = locked(&self.tape).read_at(position, &mut chunk)?;
            match (next, &mut source) {
                (Next::Bytes(count), _) => return Ok(chunk[..count].to_vec()),
                (Next::End, _) => return Ok(Vec::new()),
                // Another job's reader may be about to record more.
                (Next::NotYet, None) => source = Some(locked(&self.source)),
                (Next::NotYet, Some(source)) => {
                    let before = locked(&self.tape).recorded();
                    self.record(source)?;
                    self.store_opening(before)?;
                }
            }
        }
    }

    /// Puts first what an earlier run had recorded before it had a line.
    pub(super) fn resume_opening(&self, paths: &[PathBuf]) -> Result<(), stored::StoreError> {
        let Some((bytes, ended)) = stored::read_any::<(Vec<u8>, bool)>(paths)? else { return Ok(()) };
        self.resume(&bytes[..], ended).map_err(stored::StoreError::RecordInput)
    }

    /// With the first bytes, and again with the end of a short input or once it is known to be long. So many were there `before`.
    fn store_opening(&self, before: u64) -> io::Result<()> {
        let (len, ended) = {
            let tape = locked(&self.tape);
            (tape.recorded(), tape.has_ended())
        };
        let is_due = before == 0 || (before + 1..=len).contains(&(CHUNK as u64)) || (ended && len <= AHEAD);
        if len == 0 || self.openings.is_empty() || !is_due {
            return Ok(());
        }
        let mut bytes = Vec::new();
        let ended = self.copy(0, &mut bytes)?;
        // The job can go on without it.
        self.openings
            .iter()
            .try_for_each(|path| stored::write(path, &(&bytes, ended), true))
            .unwrap_or_else(say);
        Ok(())
    }

    /// Copies the recording from `position` on, and returns whether that is all of the input.
    pub(super) fn copy(&self, mut position: u64, mut out: impl Write) -> io::Result<bool> {
        let (tape, mut chunk) = (locked(&self.tape), vec![0; CHUNK]);
        while let Next::Bytes(count) = tape.read_at(position, &mut chunk)? {
            out.write_all(&chunk[..count])?;
            position += count as u64;
        }
        Ok(tape.has_ended())
    }

    fn record(&self, source: &mut Source) -> io::Result<()> {
        if source.may_repeat {
            return self.skip_repetition(source.file.as_ref()).map(|()| source.may_repeat = false);
        }
        let Some(file) = &source.file else { return locked(&self.tape).record(&[]) };
        let (goal, mut chunk) = (locked(&self.tape).recorded() + AHEAD, vec![0; CHUNK]);
        let mut next = read(file, &mut chunk, None);
        while let Some(count) = next {
            let mut tape = locked(&self.tape);
            tape.record(&chunk[..count])?;
            next = (count > 0 && tape.recorded() < goal)
                .then(|| read(file, &mut chunk, Some(&Timespec::default())))
                .flatten();
        }
        Ok(())
    }

    /// A source that begins with all that is recorded is the same input again. One that is unlike that is its sequel.
    fn skip_repetition(&self, file: Option<&File>) -> io::Result<()> {
        let (mut recorded, mut seen, mut chunk) = (Vec::new(), Vec::new(), vec![0; CHUNK]);
        self.copy(0, &mut recorded)?;
        let (len, refusal) = (recorded.len(), |why: String| Err(io::Error::other(why)));
        let mut has_differed = false;
        while seen.len() < len && !has_differed {
            let Some(count) = file.map_or(Some(0), |file| read(file, &mut chunk, None)) else { continue };
            if count == 0 {
                // More may have been coming, so the program must not take this for the end.
                return refusal(format!(
                    "the job has kept only its first {len} bytes, so resume must be given all of it again"
                ));
            }
            has_differed =
                !recorded[seen.len()..].iter().zip(&chunk[..count]).all(|(one, other)| one == other);
            seen.extend_from_slice(&chunk[..count]);
        }
        if has_differed {
            if !file.is_some_and(IsTerminal::is_terminal) && are_alike(&recorded, &seen) {
                let same = recorded.iter().zip(&seen).take_while(|(one, other)| one == other);
                let line = 1 + same.filter(|&(&byte, _)| byte == b'\n').count();
                return refusal(format!(
                    "it may be a changed version of the job's, from line {line} on, or its sequel; give resume the \
                     job's own input again, with any sequel after it"
                ));
            }
            say(format_args!(
                "standard input goes on with what resume is given, after the {len} bytes that the job has kept"
            ));
        }
        let sequel = if has_differed { &seen } else { &seen[len..] };
        if sequel.is_empty() { Ok(()) } else { locked(&self.tape).record(sequel) }
    }
}

/// Whether they begin with mostly the same lines, as far as both go.
fn are_alike(one: &[u8], other: &[u8]) -> bool {
    let len = one.len().min(other.len()).min(CHUNK);
    let [one, other] = [one, other].map(|text| {
        text[..len].split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect::<HashSet<_>>()
    });
    2 * one.intersection(&other).count() >= one.len().max(other.len())
}

/// `None` if nothing came. A source that cannot be read, such as the write-only one from nohup, is empty.
fn read(file: &File, into: &mut [u8], limit: Option<&Timespec>) -> Option<usize> {
    rustix::event::poll(&mut [PollFd::new(file, PollFlags::IN)], limit).ok().filter(|&ready| ready > 0)?;
    match rustix::io::read(file, into) {
        Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => None,
        count => Some(count.unwrap_or(0)),
    }
}
