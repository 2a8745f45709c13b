//! A job's folders as its coordinator keeps them: the description, the input, and each line's manifest.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use dalsegno_agent::{EarlyClocks, JobDir, Program, create_private};
use dalsegno_recovery::line::{self, Manifest};
use dalsegno_recovery::{Seal, Sealing};
use rustix::fs::FlockOperation;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::description::{Description, fingerprints};
use super::first_lengths::Entry;
use super::stored::{self, StoreError};
use super::{History, Input, Status};
use crate::console::say;
use crate::failure::{Failure, Result};

pub struct Folders {
    pub local: JobDir,
    pub shared: Option<JobDir>,
    /// The lines that the job can go back to, oldest first.
    pub lines: Vec<Manifest>,
    pub next_line: u64,
    description: Description,
    /// The fingerprints are taken and stored beside the job's start.
    describing: Option<JoinHandle<Description>>,
    input: Seal,
    _locks: Vec<File>,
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
        let locks = dirs.iter().map(|dir| lock(dir)).collect::<Result<_>>()?;
        let numbers: std::collections::BTreeSet<_> = dirs.iter().flat_map(|dir| dir.line_numbers()).collect();
        let (mut lines, mut complaint) = (Vec::new(), None);
        for &number in &numbers {
            let manifests = dirs.iter().map(|dir| dir.manifest(number)).filter(|path| path.exists());
            let mut read =
                manifests.map(|path| stored::read(&path).map_err(|why| say(complaint.insert(why))));
            lines.extend(read.find_map(std::result::Result::ok));
        }
        if lines.is_empty() && complaint.is_some() {
            return Err(Failure::own("the job has no recovery line left that is whole"));
        }
        let next_line = numbers.last().map_or(1, |last| last + 1);
        Ok(Self {
            local,
            shared,
            lines,
            next_line,
            description,
            describing: None,
            input: Seal::default(),
            _locks: locks,
        })
    }

    /// Stores the description without holding the job up, and has the input's opening kept beside it.
    pub(super) fn describe(&mut self, program: &Program, input: &mut Input) {
        input.openings = self.paths(JobDir::input_opening);
        let (mut description, program, paths) =
            (self.description.clone(), program.clone(), self.paths(JobDir::description));
        // Lines are of no use without it.
        let durable = !self.lines.is_empty();
        self.describing = Some(std::thread::spawn(move || {
            description.fingerprints = fingerprints(&program, description.working_dir.as_ref());
            paths.iter().try_for_each(|path| stored::write(path, &description, durable)).unwrap_or_else(say);
            description
        }));
    }

    /// Gives `input` what the newest line recorded, or else its opening.
    pub(super) fn restore_input(&mut self, input: &Input, is_same_program: bool) -> Result<()> {
        let Some(&Manifest { input: seal @ Seal { len: 1.., .. }, input_ended, .. }) = self.lines.last()
        else {
            let openings = if is_same_program { self.paths(JobDir::input_opening) } else { Vec::new() };
            return input.resume_opening(&openings).map_err(Failure::own);
        };
        let whole = self.dirs().map(|dir| read_input(dir, seal, io::sink()).map(|()| dir.input()));
        let path = whole.reduce(|local, shared| local.or_else(|why| shared.map_err(|_| why)));
        let path = path.transpose().map_err(Failure::own)?.unwrap_or_default();
        let file = File::open(&path).map_err(|cause| Failure::own(StoreError::Read(path.clone(), cause)))?;
        input
            .resume(file.take(seal.len), input_ended)
            .map_err(|cause| Failure::own(StoreError::RecordInput(cause)))
    }

    /// The newest line's, or else those that were stored as the ranks started.
    pub(super) fn first_lengths(&self, is_same_program: bool) -> Result<Vec<Entry>> {
        match self.lines.last() {
            Some(line) => Ok(line.first_lengths.clone()),
            None if is_same_program => Ok(self.read(JobDir::first_lengths)?.unwrap_or_default()),
            None => Ok(Vec::new()),
        }
    }

    pub(super) fn store_first_lengths(&self, entries: &[Entry]) -> std::result::Result<(), StoreError> {
        self.store(JobDir::first_lengths, &entries)
    }

    /// The term of the leases that agents of this job may still hold.
    pub(super) fn lease(&self) -> Result<Option<Duration>> {
        self.read(JobDir::lease)
    }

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
    ) -> std::result::Result<(), StoreError> {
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
        self.lines.push(line);
        line::retain(&mut self.lines);
        Ok(())
    }

    /// The newest line's, in a job that was started in format 1. Without them its start-up reads the real time,
    /// and any harm shows as a divergence.
    pub(super) fn early_clocks(&self) -> Option<Vec<EarlyClocks>> {
        let number = self.lines.last()?.number;
        let paths = self.paths(|dir| dir.line_clocks(number));
        paths.iter().filter(|path| path.exists()).find_map(|path| stored::read(path).map_err(say).ok())
    }

    /// Removes the lines that are no longer among `lines`, and returns the numbers of those that are.
    pub(super) fn prune(&self) -> Vec<u64> {
        let kept: Vec<_> = self.lines.iter().map(|line| line.number).collect();
        self.dirs().for_each(|dir| dir.keep_lines(&kept, self.next_line));
        kept
    }

    /// With all the input that was read, which a replay of rank 0 needs.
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
        if !keep {
            self.dirs().for_each(JobDir::remove);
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
        let mut added = Sealing { out: Vec::new(), seal: self.input };
        let ended = input.copy(self.input.len, &mut added).map_err(StoreError::ReadInput)?;
        for path in self.paths(JobDir::input).iter().filter(|_| !added.out.is_empty()) {
            let append = |mut file: File| {
                file.seek(SeekFrom::Start(self.input.len))?;
                io::Write::write_all(&mut file, &added.out).and_then(|()| file.sync_data())
            };
            let opened = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
            opened.and_then(append).map_err(|cause| StoreError::Write(path.clone(), cause))?;
        }
        self.input = added.seal;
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
    stored::read(&dir.manifest(line))
}

/// Copies the part of the recorded input that `seal` is of, and checks it.
pub fn read_input(dir: &JobDir, seal: Seal, out: impl io::Write) -> std::result::Result<(), StoreError> {
    let (path, mut sealing) = (dir.input(), Sealing::new(out));
    if seal.len > 0 {
        let copied = File::open(&path).and_then(|file| io::copy(&mut file.take(seal.len), &mut sealing));
        copied.map_err(|cause| StoreError::Read(path.clone(), cause))?;
    }
    (sealing.seal == seal).then_some(()).ok_or(StoreError::Checksum(path))
}

/// A file system without locks cannot tell that a job is running.
fn lock(dir: &JobDir) -> Result<File> {
    let path = dir.lock();
    let file = create_private(&path)
        .map_err(|cause| Failure::own(format!("cannot create {}: {cause}", path.display())))?;
    let attempt = || rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
    // `status` holds the lock for a moment, to see if the job runs.
    match attempt().or_else(|_| (std::thread::sleep(Duration::from_millis(100)), attempt()).1) {
        Err(rustix::io::Errno::WOULDBLOCK) => {
            Err(Failure::usage(format!("the job in {} is still running", dir.path.display())))
        }
        _ => Ok(file),
    }
}
