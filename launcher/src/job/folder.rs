//! A job's folders as its coordinator keeps them: the description, the input, and each line's manifest.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use dalsegno_agent::{EPOCH_FILE, EarlyClocks, JobDir, Program};
use dalsegno_logging::{DigestWriter, FileDigest};
use dalsegno_recovery::coordinator::{FirstLength, Stored};
use dalsegno_recovery::image::RankImage;
use dalsegno_recovery::line::Manifest;
use dalsegno_undo::Folder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::description::{Description, fingerprints};
use super::history::History;
use super::input::Input;
use super::lock::Lock;
use super::release::Release;
use super::status::Status;
use super::stored::{self, StoreError};
use super::succession;
use crate::console::say;
use crate::failure::{Failure, Result};

pub struct Folders {
    pub local: JobDir,
    pub shared: Option<JobDir>,
    pub(super) undo: Folder,
    /// The lines that it was opened with, and the number of the next.
    found: Stored,
    pub(super) description: Description,
    /// The fingerprints are taken and stored beside the job's start.
    describing: Option<JoinHandle<Description>>,
    /// Until a resumed job has taken over: its program, and whether it has lines.
    pub(super) resuming: Option<(Program, bool)>,
    input: FileDigest,
    has_kept_release: bool,
    /// For each folder, whether it was made for the job.
    were_made: Vec<bool>,
    _locks: Vec<Lock>,
}

impl Folders {
    /// For a new job.
    pub fn create(chosen: Option<&Path>, shared: Option<&Path>) -> Result<(JobDir, Option<JobDir>)> {
        let id = dalsegno_os::random().map_err(Failure::own)?;
        let claim = |path: &Path, option| {
            let dir = JobDir { path: std::path::absolute(path).map_err(Failure::usage)?, id };
            dir.claim().map(|()| dir).map_err(|error| Failure::usage(format!("{error} (--{option})")))
        };
        let temporary = |parent: &Path| claim(&parent.join(format!("dalsegno-{:08x}", id as u32)), "job-dir");
        let local = match (chosen, std::env::var_os("TMPDIR").filter(|chosen| !chosen.is_empty())) {
            (Some(path), _) => claim(path, "job-dir"),
            (None, Some(parent)) => temporary(parent.as_ref()),
            // /tmp is often memory.
            (None, None) => temporary("/var/tmp".as_ref()).or_else(|_| temporary("/tmp".as_ref())),
        }?;
        let shared =
            shared.map(|path| claim(path, "shared-dir")).transpose().inspect_err(|_| local.remove())?;
        Ok((local, shared))
    }

    /// Takes charge of folders that the job has claimed, and finds the lines in them.
    pub fn open(local: JobDir, shared: Option<JobDir>, description: Description) -> Result<Self> {
        let shared = shared.filter(|shared| *shared != local);
        let dirs: Vec<_> = [&local].into_iter().chain(&shared).collect();
        let locks = dirs.iter().map(|dir| Lock::take(dir)).collect::<Result<_>>()?;
        let numbers: std::collections::BTreeSet<_> = dirs.iter().flat_map(|dir| dir.line_numbers()).collect();
        let (mut lines, mut complaint) = (Vec::new(), None);
        for &number in &numbers {
            let manifests = dirs.iter().map(|dir| dir.manifest(number)).filter(|path| path.exists());
            let mut read = manifests.map(|path| {
                stored::read_extended(&path, &Manifest::EXTENDED_IN).map_err(|why| say(complaint.insert(why)))
            });
            lines.extend(read.find_map(std::result::Result::ok));
        }
        if lines.is_empty() && complaint.is_some() {
            return Err(Failure::own("the job has no recovery line left that is whole"));
        }
        let next_line = numbers.last().map_or(1, |last| last + 1);
        let were_made = dirs.iter().map(|dir| dir.was_made()).collect();
        Ok(Self {
            undo: local.undo_log(),
            local,
            shared,
            found: Stored { lines, next_line, ..Stored::default() },
            description,
            describing: None,
            resuming: None,
            input: FileDigest::default(),
            has_kept_release: false,
            were_made,
            _locks: locks,
        })
    }

    /// Whether the job would go on from snapshots.
    pub fn has_snapshots(&self) -> bool {
        self.found.lines.last().is_some_and(Manifest::has_snapshots)
    }

    /// Whether a process on this machine could become those of them that are in these folders.
    pub fn do_snapshots_fit(&self) -> bool {
        let files = self.found.lines.last().into_iter().flat_map(|line| {
            let images = line
                .ranks
                .iter()
                .filter(|image| image.record.as_ref().is_some_and(|it| it.summary.is_snapshot()));
            images
                .flat_map(RankImage::checkpoint_file)
                .flat_map(|(name, _)| self.paths(|dir| dir.line(line.number).join(&name)))
        });
        files.filter(|path| path.exists()).all(|path| dalsegno_agent::check_snapshot(&path).is_ok())
    }

    pub fn give_up_snapshots(&mut self) {
        self.found.lines.retain(|line| !line.has_snapshots());
    }

    /// The command that has written the job's snapshots, if that is not this one.
    pub fn other_release(&self, own: &Release) -> Result<Option<PathBuf>> {
        own.predecessor(&self.paths(JobDir::release)).map_err(|why| {
            Failure::own(format!(
                "the job's snapshots are from another version of Dalsegno, whose copy is lost: {why}"
            ))
        })
    }

    /// Finds the job's undo log, or else chooses a folder for it that every node should see. Returns how many epochs the
    /// job has had, if it has such a log.
    pub(super) fn place_undo_log(&mut self, has_other_nodes: bool) -> Option<u32> {
        let (job, own) = (self.local.id, self.local.undo_log());
        let beside =
            Folder { path: Path::new(&self.description.working_dir).join(Folder::hidden_name(job)), job };
        let shared = self.shared.as_ref().map(JobDir::undo_log);
        let is_there = |folder: &&Folder| folder.path.join(EPOCH_FILE).exists();
        if let Some(found) = shared.iter().chain([&beside, &own]).find(is_there) {
            self.undo = found.clone();
            // A loss of power may have torn it. The lines tell the number then.
            return Some(stored::read(&found.path.join(EPOCH_FILE)).unwrap_or(0));
        }
        self.undo =
            shared.or_else(|| (has_other_nodes && beside.create().is_ok()).then_some(beside)).unwrap_or(own);
        None
    }

    /// A resumed job is about to change its first file, and can no longer be refused. From here on, `clean` of another
    /// copy of its folder spares what this one uses.
    pub(super) fn take_over(&mut self) -> Result<()> {
        let Some((program, has_lines)) = self.resuming.clone() else { return Ok(()) };
        let beside =
            self.dirs().all(|dir| dir.undo_log().path != self.undo.path).then(|| self.undo.path.clone());
        succession::mark(
            self.paths(|dir| dir.path.clone()).into_iter().chain(beside).chain(self.undo.stashes()),
        )?;
        self.resuming = None;
        self.describe(program, has_lines);
        Ok(())
    }

    pub(super) fn store_epoch(&self, number: u32) -> Result<()> {
        self.undo.create().map_err(Failure::own)?;
        // A number that came twice would have the records of its second epoch taken for abandoned ones.
        stored::write(&self.undo.path.join(EPOCH_FILE), &number, number > 1).map_err(Failure::own)
    }

    /// Stores the description without holding the job up. Lines are of no use without it, so with any it must be `durable`.
    pub(super) fn describe(&mut self, program: Program, durable: bool) {
        let (mut description, paths) = (self.description.clone(), self.paths(JobDir::description));
        self.describing = Some(std::thread::spawn(move || {
            description.fingerprints = fingerprints(&program, description.working_dir.as_ref());
            paths.iter().try_for_each(|path| stored::write(path, &description, durable)).unwrap_or_else(say);
            description
        }));
    }

    /// What a stopped job has left. The input is given what was recorded of it.
    pub(super) fn restore(&mut self, input: &Input, is_same_program: bool) -> Result<Stored> {
        self.restore_input(input, is_same_program)?;
        let (first_lengths, lease) = (self.first_lengths(is_same_program)?, self.read(JobDir::lease)?);
        Ok(Stored { first_lengths, lease, ..std::mem::take(&mut self.found) })
    }

    /// Gives `input` what the newest line recorded, or else its opening.
    fn restore_input(&self, input: &Input, is_same_program: bool) -> Result<()> {
        let Some(&Manifest { input: digest @ FileDigest { len: 1.., .. }, input_ended, .. }) =
            self.found.lines.last()
        else {
            let openings = if is_same_program { self.paths(JobDir::input_opening) } else { Vec::new() };
            return input.resume_opening(&openings).map_err(Failure::own);
        };
        let whole = self.dirs().map(|dir| read_input(dir, digest, io::sink()).map(|()| dir.input()));
        let path = whole.reduce(|local, shared| local.or_else(|why| shared.map_err(|_| why)));
        let path = path.transpose().map_err(Failure::own)?.unwrap_or_default();
        let file = File::open(&path).map_err(|cause| Failure::own(StoreError::Read(path.clone(), cause)))?;
        input
            .resume(file.take(digest.len), input_ended)
            .map_err(|cause| Failure::own(StoreError::RecordInput(cause)))
    }

    /// The newest line's, or else those that were stored as the ranks started.
    fn first_lengths(&self, is_same_program: bool) -> Result<Vec<FirstLength>> {
        match self.found.lines.last() {
            Some(line) => Ok(line.first_lengths.clone()),
            None if is_same_program => Ok(self.read(JobDir::first_lengths)?.unwrap_or_default()),
            None => Ok(Vec::new()),
        }
    }

    pub(super) fn store_first_lengths(&self, entries: &[FirstLength]) -> std::result::Result<(), StoreError> {
        self.store(JobDir::first_lengths, &entries)
    }

    /// The term of the leases that the job's agents may hold from here on.
    pub(super) fn store_lease(&self, term: Duration) -> Result<()> {
        self.store(JobDir::lease, &term).map_err(Failure::own)
    }

    /// Every agent is gone.
    pub(super) fn forget_lease(&self) {
        // One that stays only delays `resume`.
        self.paths(JobDir::lease).iter().for_each(|path| _ = std::fs::remove_file(path));
    }

    /// Makes a line exist, whose shares the agents have stored.
    pub(super) fn seal(
        &mut self,
        mut line: Manifest,
        input: &Input,
        clocks: &[EarlyClocks],
        release: &Release,
    ) -> std::result::Result<(), StoreError> {
        if line.has_snapshots() && !self.has_kept_release {
            release.keep_in(self.dirs())?;
            self.has_kept_release = true;
        }
        if self.await_description() {
            self.store(JobDir::description, &self.description)?;
        }
        (line.input_ended, line.input) = (self.store_input(input)?, self.input);
        for dir in self.dirs() {
            dir.make_line(line.number)?;
            if !clocks.iter().all(EarlyClocks::is_empty) {
                stored::write(&dir.line_clocks(line.number), &clocks, true)?;
            }
            stored::write(&dir.manifest(line.number), &line, true)?;
        }
        Ok(())
    }

    /// A line's, in a job that was started in format 1. Without them its start-up reads the real time,
    /// and any harm shows as a divergence.
    pub(super) fn early_clocks(&self, number: u64) -> Option<Vec<EarlyClocks>> {
        let paths = self.paths(|dir| dir.line_clocks(number));
        paths.iter().filter(|path| path.exists()).find_map(|path| stored::read(path).map_err(say).ok())
    }

    /// Removes all other lines below that number.
    pub(super) fn keep_lines(&self, kept: &[u64], below: u64) {
        self.dirs().for_each(|dir| dir.keep_lines(kept, below));
    }

    /// With all the input that was read, which a replay of its readers needs.
    pub(super) fn store_ending(
        &mut self,
        status: &Status,
        history: History,
        input: &Input,
    ) -> std::result::Result<(), StoreError> {
        self.store_input(input)?;
        let history = History { input: self.input, ..history };
        self.dirs().try_for_each(|dir| {
            stored::write(&dir.history(), &history, false)
                .and_then(|()| stored::write(&dir.status(), status, false))
        })
    }

    /// Returns where the job can be found, if it is kept.
    pub(super) fn close(mut self, keep: bool, finished: bool) -> Option<PathBuf> {
        self.await_description();
        self.description.finished = finished;
        // The agents see to that only where the folder goes.
        if finished && keep {
            self.undo.remove_remade();
        }
        if !keep || finished {
            self.undo.remove();
        }
        if !keep {
            self.dirs().zip(&self.were_made).for_each(|(dir, &was_made)| dir.remove_claimed(was_made));
            return None;
        }
        if finished {
            self.store(JobDir::description, &self.description).unwrap_or_else(say);
        }
        Some(self.local.path)
    }

    /// Returns whether it had yet to be waited for.
    fn await_description(&mut self) -> bool {
        self.describing
            .take()
            .and_then(|thread| thread.join().ok())
            .map(|described| self.description = described)
            .is_some()
    }

    /// The recording only grows, so an earlier line's part of the file stays as it is.
    fn store_input(&mut self, input: &Input) -> std::result::Result<bool, StoreError> {
        let mut added = DigestWriter { out: Vec::new(), digest: self.input };
        let ended = input.copy(self.input.len, &mut added).map_err(StoreError::ReadInput)?;
        for path in self.paths(JobDir::input).iter().filter(|_| !added.out.is_empty()) {
            let append = |mut file: File| {
                file.seek(SeekFrom::Start(self.input.len))?;
                io::Write::write_all(&mut file, &added.out).and_then(|()| file.sync_data())
            };
            let opened = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
            opened.and_then(append).map_err(|cause| StoreError::Write(path.clone(), cause))?;
        }
        self.input = added.digest;
        Ok(ended)
    }

    /// In every folder, so that it outlives a loss of power.
    fn store(
        &self,
        file: fn(&JobDir) -> PathBuf,
        value: &impl Serialize,
    ) -> std::result::Result<(), StoreError> {
        self.dirs().try_for_each(|dir| stored::write(&file(dir), value, true))
    }

    fn read<T: DeserializeOwned>(&self, file: fn(&JobDir) -> PathBuf) -> Result<Option<T>> {
        stored::read_any(&self.paths(file)).map_err(Failure::own)
    }

    fn dirs(&self) -> impl Iterator<Item = &JobDir> {
        [&self.local].into_iter().chain(&self.shared)
    }

    pub(super) fn paths(&self, of: impl Fn(&JobDir) -> PathBuf) -> Vec<PathBuf> {
        self.dirs().map(of).collect()
    }
}

pub fn read_manifest(dir: &JobDir, line: u64) -> std::result::Result<Manifest, StoreError> {
    stored::read_extended(&dir.manifest(line), &Manifest::EXTENDED_IN)
}

/// Copies the part of the recorded input that `digest` is of, and checks it.
pub fn read_input(
    dir: &JobDir,
    digest: FileDigest,
    out: impl io::Write,
) -> std::result::Result<(), StoreError> {
    let (path, mut digesting) = (dir.input(), DigestWriter::new(out));
    if digest.len > 0 {
        let copied = File::open(&path).and_then(|file| io::copy(&mut file.take(digest.len), &mut digesting));
        copied.map_err(|cause| StoreError::Read(path.clone(), cause))?;
    }
    (digesting.digest == digest).then_some(()).ok_or(StoreError::Checksum(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_that_is_stored_while_an_agent_removes_the_folder_goes_too() {
        let sandbox = tempfile::tempdir().unwrap();
        for path in [sandbox.path().join("made"), sandbox.path().into()] {
            let (local, _) = Folders::create(Some(&path), None).unwrap();
            let description = Description {
                path: "program".into(),
                argv: Vec::new(),
                parts: Vec::new(),
                working_dir: sandbox.path().into(),
                options: Vec::new(),
                job_dir: path.into(),
                shared_dir: None,
                fingerprints: Vec::new(),
                finished: false,
                algorithms: dalsegno_core::Algorithms::LeastLogged,
            };
            let folders = Folders::open(local.clone(), None, description).unwrap();
            // It keeps the agent from removing the folder, as the description's draft would.
            let draft = local.path.join("draft");
            File::create(&draft).unwrap();
            local.remove();
            std::fs::rename(draft, local.description()).unwrap();
            folders.close(false, true);
            assert_eq!(std::fs::read_dir(sandbox.path()).unwrap().count(), 0);
        }
    }
}
