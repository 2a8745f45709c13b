//! Taking and restoring checkpoints, inside the rank.

use std::fs::OpenOptions;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use dalsegno_core::Error as MessagingError;
use dalsegno_logging::checkpoint_file::{self, CheckpointError};
use dalsegno_os::buffers::flush_output;
use dalsegno_os::peeked::{drop_unused_input, unused_input};
use dalsegno_process::Notice;
use dalsegno_recovery::checkpoint::{LibraryState, SavedState, Startup, Summary};
use dalsegno_recovery::link::{Past, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, RankEngine, Result, Runtime, journal};

type ReadBack = fn(&[u8]) -> std::result::Result<(), CheckpointError>;

#[derive(Default)]
pub struct Checkpoints {
    /// The checkpoint to restore, and how many events the history holds.
    to_restore: Option<(Summary, u64)>,
    /// `None` until `restore` has been called.
    startup: Option<Startup>,
    /// Decodes a state as `restore` would. Used on the first checkpoint.
    read_back: Option<ReadBack>,
    files: Vec<PathBuf>,
}

impl Checkpoints {
    pub(crate) fn after(past: &Past) -> Self {
        Self { to_restore: past.checkpoint.clone().map(|summary| (summary, past.events)), ..Self::default() }
    }

    /// What the journal is to be told once the rank has joined.
    pub(crate) fn joined(&self, engine: &mut RankEngine) -> Notice {
        let startup = self.to_restore.as_ref().map(|(summary, _)| summary.startup.events);
        let end = startup.unwrap_or(engine.host().history_end);
        let mut records = journal::records(engine, 0..end);
        let has_early_journal =
            records.first().is_some_and(|(_, first)| dalsegno_process::early_journal(first).is_some());
        records.drain(..usize::from(has_early_journal));
        Notice::Joined { records, has_early_journal, is_before_checkpoint: startup.is_some() }
    }

    pub fn protect_file(&mut self, path: &Path) -> Result<()> {
        let path = std::path::absolute(path).map_err(file_error("find", path))?;
        if self.startup.is_some() {
            return Err(Error::Misuse("protect_file must come before restore"));
        }
        self.add_file(path);
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) {
        if !self.files.contains(&path) {
            self.files.push(path);
        }
    }

    /// Ends start-up, and returns the state of the checkpoint that the rank goes on from.
    pub fn restore<T: DeserializeOwned>(&mut self, runtime: &Runtime) -> Result<Option<T>> {
        flush_output()?;
        runtime.unobserved(|| self.end_startup(runtime))
    }

    pub fn save<T: Serialize + ?Sized>(&mut self, runtime: &Runtime, state: &T) -> Result<()> {
        flush_output()?;
        runtime.unobserved(|| self.write(runtime, state))
    }

    fn end_startup<T: DeserializeOwned>(&mut self, runtime: &Runtime) -> Result<Option<T>> {
        if self.startup.is_some() {
            return Err(Error::Misuse("restore can be called only once"));
        }
        runtime.with(|engine| engine.check_quiet("restore"))?;
        let mut first_lengths = Vec::new();
        for path in &self.files {
            let now = length(path)?;
            let first = runtime.with(|engine| {
                let known = engine
                    .host()
                    .first_lengths
                    .iter()
                    .find(|(known, _)| known == path)
                    .map(|(_, len)| now.min(*len));
                engine.first_file_length(known.unwrap_or(now))
            })?;
            first_lengths.push((first, now));
        }
        let startup = self.startup.insert(runtime.with(Startup::end)?).clone();
        let files = self.files.iter().cloned().zip(first_lengths.iter().map(|&(first, _)| first)).collect();
        runtime.with(|engine| {
            engine.host().end_startup(startup, files).inspect(|_| journal::note_how_input_is_taken(engine))
        })?;
        self.read_back = Some(|bytes| checkpoint_file::decode_state::<T>(bytes).map(drop));

        let Some((summary, history)) = self.to_restore.take() else {
            // A rank that starts over must not append to what it wrote before.
            let mut grown = self.files.iter().zip(first_lengths).filter(|(_, (first, now))| now > first);
            grown.try_for_each(|(path, (first, _))| cut(runtime, path, first))?;
            return runtime
                .tell_journal(&Notice::Restored { protected: self.protected(), checkpoint: None })
                .map(|_| None);
        };
        // A program that took an error here for "no checkpoint" would go on from a false history.
        let restored = self.jump(runtime, summary, history);
        runtime.with(|_| restored.map_err(|error| MessagingError::system("cannot restore", error))).map(Some)
    }

    fn write<T: Serialize + ?Sized>(&mut self, runtime: &Runtime, state: &T) -> Result<()> {
        let began = Instant::now();
        let startup =
            self.startup.clone().ok_or(Error::Misuse("checkpoint needs a call of restore before it"))?;
        let pml = runtime.with(SavedState::of)?;
        if let Some(read_back) = self.read_back {
            read_back(&checkpoint_file::encode_state(state)?)?;
            self.read_back = None;
        }
        // Without a log nothing could restart this rank.
        let place = |engine: &mut RankEngine| {
            Ok(engine.is_logged().then(|| (engine.host().checkpoint_dir.clone(), engine.host().next_number)))
        };
        let Some((dir, number)) = runtime.with(place)? else { return Ok(()) };

        let files = self.files.iter().map(|path| Ok((path.clone(), length(path)?))).collect::<Result<_>>()?;
        let (counts, due_calls) = runtime.with(|engine| Ok(engine.host().counters()))?;
        let mut summary = runtime.with(|engine| Ok(Summary::new(engine, number, startup, &pml)))?;
        let library = LibraryState { pml, counts, due_calls, files };
        let journal = runtime.tell_journal(&Notice::Saving)?;
        summary.digest =
            checkpoint_file::write(&checkpoint_file::path(&dir, number), &library, &journal, state)?;
        let unused_input = runtime.with(|engine| Ok(unused_input(exact_input(engine, &journal))))?;
        let request = Request::Checkpoint { summary, cost: began.elapsed(), unused_input };
        runtime.with(|engine| {
            engine.host().note_written(number);
            engine.host().next_number = number + 1;
            engine.host().saved_at = engine.consumed_bytes();
            engine.host().call(&request)
        })?;
        runtime.tell_journal(&Notice::Saved).map(drop)
    }

    /// Takes the rank from the end of its start-up to the checkpoint.
    fn jump<T: DeserializeOwned>(&mut self, runtime: &Runtime, summary: Summary, history: u64) -> Result<T> {
        let dir = runtime.with(|engine| Ok(engine.host().checkpoint_dir.clone()))?;
        let contents = checkpoint_file::read(&checkpoint_file::path(&dir, summary.number), summary.digest)?;
        let state = checkpoint_file::decode_state(contents.state())?;
        let LibraryState { pml, counts, due_calls, files } = contents.library;
        for (path, len) in files {
            cut(runtime, &path, len)?;
            self.add_file(path);
        }
        let records = runtime.with(|engine| {
            summary.resume(engine, pml, history)?;
            engine.host().call(&Request::Restore)?;
            drop_unused_input(exact_input(engine, &contents.journal));
            engine.host().restore_counters(counts, due_calls);
            Ok(journal::records(engine, summary.startup.events..history))
        })?;
        let checkpoint = Some((contents.journal.into(), records));
        runtime.tell_journal(&Notice::Restored { protected: self.protected(), checkpoint })?;
        (self.startup, self.read_back) = (Some(summary.startup), None);
        Ok(state)
    }

    fn protected<Bytes: From<Vec<u8>>>(&self) -> Vec<Bytes> {
        self.files.iter().map(|path| path.as_os_str().as_encoded_bytes().to_vec().into()).collect()
    }
}

/// The pipes in which a checkpoint with this state of the journal has its place without what was only peeked at.
/// Those of release 0.1.0 have no such state.
fn exact_input<'a>(engine: &'a mut RankEngine, journal: &[u8]) -> &'a [u64] {
    if journal.is_empty() { &[] } else { &engine.host().handed_down }
}

/// A file that does not exist yet is empty.
fn length(path: &Path) -> Result<u64> {
    match std::fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(0),
        found => Ok(found.map_err(file_error("measure", path))?.len()),
    }
}

fn cut(runtime: &Runtime, path: &Path, len: u64) -> Result<()> {
    if !runtime.tell_journal(&Notice::IsReadOnly)?.is_empty() {
        return Ok(());
    }
    let now = length(path)?;
    if now < len {
        let cause =
            format!("it has {now} bytes and had {len} at the checkpoint; open it after restore, to append");
        return Err(file_error("restore", path)(io::Error::other(cause)));
    }
    if now > len {
        runtime.tell_journal(&Notice::Cutting {
            path: path.as_os_str().as_encoded_bytes().to_vec().into(),
            len,
        })?;
    }
    if length(path)? > len {
        OpenOptions::new()
            .write(true)
            .open(path)
            .and_then(|file| file.set_len(len))
            .map_err(file_error("cut back", path))?;
    }
    Ok(())
}

fn file_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |cause| Error::ProtectedFile { action, path, cause }
}
