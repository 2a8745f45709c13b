//! A job's folder on one node. Nothing that was there before the job is ever changed or removed.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dalsegno_core::Rank;
use dalsegno_recovery::agent::LineFile;
use dalsegno_undo::Folder;
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::{AgentError, Result};

/// How long an earlier agent of a block, whose coordinator was killed, is given to end.
const SUCCESSION: Duration = Duration::from_secs(5);
/// A symbolic link, which is made atomically. It "points" to the job's id.
const ID: &str = "job-id";
/// Marks a folder that was made for the job, and so goes with it.
const MADE: &str = "job-made-this-folder";
/// RocksDB's, by which a catalog is told from a folder of the program's.
const CATALOG_LOCK: &str = "LOCK";
/// The job's files have these names, with or without a dash and a number after them.
const FILES: [&str; 8] = [
    "job-lock",
    "job-description",
    "job-input",
    "job-lengths",
    "job-lease",
    "job-status",
    "job-history",
    "job-resumed",
];
/// And its folders these, each with so many numbers.
const FOLDERS: [(&str, usize); 7] = [
    ("job-undo", 0),
    ("job-release", 0),
    ("catalog", 0),
    ("catalog", 1),
    ("rank", 1),
    ("replica", 2),
    ("lines", 0),
];

/// The job's entries in a rank's folder and in a line's, with `#` for a number. Programs use those folders' names too.
const OF_A_RANK: [&str; 5] = ["payloads", "early-clocks", "arriving", "checkpoint-#", "snapshot-#"];
const OF_A_LINE: [&str; 8] = [
    "manifest",
    "manifest-#",
    "early-clocks",
    "early-clocks-#",
    "rank-#.checkpoint-#",
    "rank-#.snapshot-#",
    "block-#.startup",
    "block-#.log",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDir {
    /// Absolute, as ranks may change their working folder.
    pub path: PathBuf,
    pub id: u128,
}

impl JobDir {
    /// The job that a folder holds.
    pub fn find(path: &Path) -> Option<Self> {
        let id = u128::from_str_radix(std::fs::read_link(path.join(ID)).ok()?.to_str()?, 16).ok()?;
        Some(Self { path: std::path::absolute(path).ok()?, id })
    }

    /// Makes the folder this job's, unless it is already.
    pub fn claim(&self) -> Result<()> {
        let (existed, unusable) = (self.path.exists(), "keep the job's logs in");
        make_dir(&self.path)
            .map_err(|cause| {
                if cause.kind() == ErrorKind::AlreadyExists { ErrorKind::NotADirectory.into() } else { cause }
            })
            .on_file(unusable, &self.path)?;
        if self.entries().next().is_none() {
            match std::os::unix::fs::symlink(format!("{:032x}", self.id), self.path.join(ID)) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                made => made.on_file(unusable, &self.path)?,
            }
        }
        match (Self::find(&self.path), self.entries().next()) {
            (Some(found), _) if found.id == self.id => {}
            (None, Some((entry, _))) => return Err(AgentError::InTheWay(entry)),
            _ => return Err(AgentError::Occupied(self.path.clone())),
        }
        if !existed {
            create_private(&self.path.join(MADE)).on_file(unusable, &self.path)?;
        }
        Ok(())
    }

    /// Removes what the job put here. What cannot be removed only takes space.
    pub fn remove(&self) {
        if Self::find(&self.path).is_some() {
            self.remove_claimed(self.was_made());
        }
    }

    /// Whether the folder was made for the job.
    pub fn was_made(&self) -> bool {
        self.path.join(MADE).exists()
    }

    /// For one who has held the folder, and may have written to it while an agent removed it, marks and all.
    pub fn remove_claimed(&self, was_made: bool) {
        if Self::find(&self.path).is_none_or(|found| found.id == self.id) {
            self.undo_log().remove_stashes();
            // The program may have written here too.
            for (entry, is_folder) in self.entries() {
                let _ = match is_folder {
                    false => std::fs::remove_file(&entry),
                    true if is_catalog(&entry) && !entry.join(CATALOG_LOCK).exists() => {
                        std::fs::remove_dir(&entry)
                    }
                    true if entry == self.lines() => {
                        self.keep_lines(&[], u64::MAX);
                        std::fs::remove_dir(&entry)
                    }
                    true if is_named(&entry, "rank-") => remove_own(&entry, &OF_A_RANK),
                    true if entry.is_dir() => std::fs::remove_dir_all(&entry),
                    true => Ok(()),
                };
            }
            [ID, MADE].iter().for_each(|mark| _ = std::fs::remove_file(self.path.join(mark)));
            if was_made {
                let _ = std::fs::remove_dir(&self.path);
            }
        }
    }

    /// For a drill: removes what a block's dead agent had here, with the `replicas` that it held for others.
    /// Where nodes share this folder, nothing else would take that away.
    pub fn lose_block(
        &self,
        block: usize,
        ranks: &[Rank],
        replicas: &[(usize, u64)],
        with_lines: bool,
    ) -> Result<()> {
        let is_its_share = |name: &str| {
            LineFile::BOTH.iter().any(|file| file.name(block) == name)
                || ranks.iter().any(|rank| name.starts_with(&format!("rank-{rank}.")))
        };
        let lines = self.line_numbers().into_iter().filter(|_| with_lines);
        let shares = lines.flat_map(|number| std::fs::read_dir(self.line(number))).flatten().flatten();
        for dir in ranks.iter().map(|&rank| self.rank(rank)) {
            remove_own(&dir, &OF_A_RANK).on_file("remove", &dir)?;
        }
        let paths = std::iter::once(self.catalog(block))
            .chain(replicas.iter().map(|&(of, generation)| self.replica(of, generation)))
            .chain(
                shares.filter(|its| its.file_name().to_str().is_some_and(is_its_share)).map(|its| its.path()),
            );
        for path in paths {
            match if path.is_dir() { std::fs::remove_dir_all(&path) } else { std::fs::remove_file(&path) } {
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                removed => removed.on_file("remove", &path)?,
            }
        }
        Ok(())
    }

    pub fn catalog(&self, block: usize) -> PathBuf {
        self.path.join(if block == 0 { "catalog".into() } else { format!("catalog-{block}") })
    }

    /// Those that are here.
    pub fn catalogs(&self) -> impl Iterator<Item = PathBuf> {
        self.contents().filter(|entry| is_catalog(entry))
    }

    pub fn rank(&self, rank: Rank) -> PathBuf {
        self.path.join(format!("rank-{rank}"))
    }

    /// Makes the rank's folder, without what an earlier agent had there.
    pub(crate) fn renew_rank(&self, rank: Rank) -> Result<()> {
        let dir = self.rank(rank);
        remove_own(&dir, &OF_A_RANK).on_file("clear", &dir)?;
        make_dir(&dir).on_file("create", &dir)
    }

    pub(crate) fn payloads(&self, rank: Rank) -> PathBuf {
        self.rank(rank).join("payloads")
    }

    /// Only in format 1.
    pub(crate) fn early_clocks(&self, rank: Rank) -> PathBuf {
        self.rank(rank).join("early-clocks")
    }

    pub fn undo_log(&self) -> Folder {
        Folder { path: self.path.join("job-undo"), job: self.id }
    }

    pub fn release(&self) -> PathBuf {
        self.path.join("job-release")
    }

    pub fn lines(&self) -> PathBuf {
        self.path.join("lines")
    }

    pub fn line(&self, number: u64) -> PathBuf {
        self.lines().join(number.to_string())
    }

    /// Of every line that has a folder here, sealed or not, in order.
    pub fn line_numbers(&self) -> Vec<u64> {
        let entries = std::fs::read_dir(self.lines()).into_iter().flatten().flatten();
        let mut numbers: Vec<_> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn make_line(&self, number: u64) -> Result<PathBuf> {
        let dir = self.line(number);
        make_dir(&dir).on_file("create", &dir).map(|()| dir)
    }

    /// Removes all other lines `below` that number, the newest first.
    pub fn keep_lines(&self, kept: &[u64], below: u64) {
        for number in
            self.line_numbers().into_iter().rev().filter(|number| *number < below && !kept.contains(number))
        {
            let _ = std::fs::remove_file(self.manifest(number));
            let _ = remove_own(&self.line(number), &OF_A_LINE);
        }
    }

    pub fn manifest(&self, number: u64) -> PathBuf {
        self.line(number).join("manifest")
    }

    /// All ranks' together.
    pub fn line_clocks(&self, number: u64) -> PathBuf {
        self.line(number).join("early-clocks")
    }

    pub fn description(&self) -> PathBuf {
        self.path.join("job-description")
    }

    pub fn input(&self) -> PathBuf {
        self.path.join("job-input")
    }

    pub fn input_opening(&self) -> PathBuf {
        self.path.join("job-input-1")
    }

    pub fn first_lengths(&self) -> PathBuf {
        self.path.join("job-lengths")
    }

    pub fn lease(&self) -> PathBuf {
        self.path.join("job-lease")
    }

    pub fn status(&self) -> PathBuf {
        self.path.join("job-status")
    }

    pub fn history(&self) -> PathBuf {
        self.path.join("job-history")
    }

    /// The coordinator holds it while the job runs.
    pub fn lock(&self) -> PathBuf {
        self.path.join("job-lock")
    }

    /// Waits for an earlier agent of the block to end. Where the file system has no locks, its lease has.
    pub(crate) fn lock_block(&self, block: usize) -> Result<File> {
        let (path, began) = (self.path.join(format!("job-lock-{block}")), Instant::now());
        let lock = create_private(&path).on_file("create", &path)?;
        while rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            if began.elapsed() > SUCCESSION {
                return Err(AgentError::Locked(path));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(lock)
    }

    /// Whether an agent is using the folder, as far as the file system's locks tell.
    pub fn has_agent(&self) -> bool {
        let is_an_agents = |path: &PathBuf| is_named(path, "job-lock-");
        let is_held =
            |lock| rustix::fs::flock(lock, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK);
        self.contents().filter(is_an_agents).flat_map(File::open).any(is_held)
    }

    /// What the job has put here.
    pub fn contents(&self) -> impl Iterator<Item = PathBuf> {
        self.entries().map(|(entry, _)| entry)
    }

    /// Whether something at any depth in a job's `folder` is the job's, or was, and not the program's. The folders of
    /// ranks and lines may be either's.
    pub fn is_own(folder: &Path, path: &Path) -> bool {
        let mut names = path.strip_prefix(folder).into_iter().flatten();
        let Some(entry) = &names.next().map(|name| folder.join(name)) else { return false };
        let mut leads_to = |shapes: &[&str]| names.next().is_some_and(|name| has_shape(name, shapes));
        match names_a_folder(entry) {
            Some(true) if is_catalog(entry) => entry.join(CATALOG_LOCK).exists(),
            Some(true) if entry.is_file() => false,
            Some(true) if is_named(entry, "rank-") => leads_to(&OF_A_RANK),
            Some(true) if entry.ends_with("lines") => leads_to(&["#"]) && leads_to(&OF_A_LINE),
            Some(_) => true,
            None => entry.ends_with(ID) || entry.ends_with(MADE),
        }
    }

    /// For a folder that holds no job. Those of its ranks and lines stay while the program has files in them, and would
    /// then be in the next job's way.
    pub fn remove_empty_folders(folder: &Path) {
        let left = Self { path: folder.into(), id: 0 };
        let lines = left.line_numbers().into_iter().map(|number| left.line(number));
        lines.chain(left.contents()).for_each(|path| _ = std::fs::remove_dir(path));
    }

    /// The user who has started the job.
    pub fn owner(&self) -> Option<u32> {
        rustix::fs::lstat(self.path.join(ID)).ok().map(|link| link.st_uid)
    }

    pub(crate) fn replica(&self, block: usize, generation: u64) -> PathBuf {
        self.path.join(format!("replica-{block}-{generation}"))
    }

    /// What has one of the job's names, and whether that is a folder's.
    fn entries(&self) -> impl Iterator<Item = (PathBuf, bool)> {
        let paths = std::fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter_map(|path| names_a_folder(&path).map(|is_folder| (path, is_folder)))
    }
}

/// `None` if the name is none of the job's.
fn names_a_folder(entry: &Path) -> Option<bool> {
    let (mut stem, mut numbers) = (entry.file_name()?.to_str()?, 0);
    while let Some((before, _)) = stem.rsplit_once('-').filter(|(_, last)| last.parse::<u64>().is_ok()) {
        (stem, numbers) = (before, numbers + 1);
    }
    let is_folder = FOLDERS.contains(&(stem, numbers));
    (is_folder || FILES.contains(&stem)).then_some(is_folder)
}

fn is_catalog(entry: &Path) -> bool {
    is_named(entry, "catalog")
}

fn is_named(entry: &Path, start: &str) -> bool {
    entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

fn has_shape(name: &OsStr, shapes: &[&str]) -> bool {
    let digit = |&byte: &u8| if byte.is_ascii_digit() { b'#' } else { byte };
    let mut shape: Vec<_> = name.as_encoded_bytes().iter().map(digit).collect();
    shape.dedup_by(|next, last| (*next, *last) == (b'#', b'#'));
    shapes.iter().any(|its| its.as_bytes() == shape)
}

/// Removes the entries with those names, and the folder unless the program has others in it.
fn remove_own(dir: &Path, names: &[&str]) -> io::Result<()> {
    let is_gone = |cause: io::Error| match cause.kind() {
        ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty => Ok(()),
        _ => Err(cause),
    };
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        if has_shape(&entry.file_name(), names) {
            let path = entry.path();
            if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }
                .or_else(is_gone)?;
        }
    }
    std::fs::remove_dir(dir).or_else(is_gone)
}

/// RocksDB makes other files first, and an agent that ended then would leave a folder that nothing removes.
pub(crate) fn mark_catalog(dir: &Path) -> Result<()> {
    create_private(&dir.join(CATALOG_LOCK)).on_file("create", dir).map(drop)
}

/// An empty folder, in place of an earlier agent's.
pub(crate) fn renew(dir: &Path) -> Result<()> {
    match std::fs::remove_dir_all(dir) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause).on_file("clear", dir),
        _ => make_dir(dir).on_file("create", dir),
    }
}

/// Creates or empties a file that only its owner can read.
pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Makes a folder's entries, and its own, outlive a loss of power.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    dir.ancestors().take(2).try_for_each(|dir| match File::open(dir)?.sync_all() {
        // Some network file systems have no such call, and need none.
        Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    })
}

fn make_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_with(sandbox: &Path, theirs: &[&str], ours: &[&str]) -> JobDir {
        let dir = JobDir { path: sandbox.into(), id: 7 };
        dir.claim().unwrap();
        for name in theirs.iter().chain(ours) {
            let path = dir.path.join(name);
            make_dir(path.parent().unwrap()).unwrap();
            create_private(&path).unwrap();
            assert_eq!(JobDir::is_own(sandbox, &path), ours.contains(name), "{name}");
        }
        dir
    }

    #[test]
    fn what_the_program_writes_into_the_jobs_folders_stays() {
        let sandbox = tempfile::tempdir().unwrap();
        let theirs = ["rank-0/out", "rank-0/checkpoint-1.h5", "rank-9/out", "lines/a.txt", "lines/2/a.txt"];
        let ours =
            ["rank-0/snapshot-10", "rank-1/payloads", "lines/2/rank-10.snapshot-3", "lines/3/block-0.log"];
        let dir = folder_with(sandbox.path(), &theirs, &ours);
        dir.renew_rank(Rank(0)).unwrap();
        assert!(!dir.path.join(ours[0]).exists());
        dir.remove();
        assert!(theirs.iter().all(|name| dir.path.join(name).exists()));
        assert!(!ours.iter().chain(&["rank-1", "lines/3"]).any(|name| dir.path.join(name).exists()));
    }

    #[test]
    fn what_the_program_writes_beside_the_jobs_entries_stays() {
        let sandbox = tempfile::tempdir().unwrap();
        let theirs = ["rank0", "rank-1", "lines", "catalog-2024/list", "rank/out"];
        let dir = folder_with(sandbox.path(), &theirs, &["rank-0/payloads", "catalog/LOCK", "job-lock-1"]);
        dir.remove();
        assert!(theirs.iter().all(|name| dir.path.join(name).exists()));
        assert_eq!(std::fs::read_dir(&dir.path).unwrap().count(), theirs.len());
    }
}
