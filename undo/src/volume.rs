//! The records of all files that one agent puts back: those that every node sees, or those on one host's disks.
//!
//! They are in a *base*, which only that agent writes, and in the segments that the base has not absorbed.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use dalsegno_core::checksum;
use dalsegno_recovery::codec;
use dalsegno_recovery::undo::{Generation, LineGenerations, Target};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::compact::compact;
use crate::entry::{Change, Entry, Source, StoredPath};
use crate::error::{Error, OnFile, Result};
use crate::file::{self, Status, children};
use crate::foreign;
use crate::outage::{self, Outage};
use crate::plan::Plan;
use crate::rollbacks::Rollbacks;
use crate::segment::{self, ABANDONED_AFTER, MAGIC};
use crate::stash;

/// An agent rewrites it while its ranks run.
pub(crate) const ALIVE: &str = "alive";
/// It is there once a block's processes have ended, and all their records are on disk.
pub(crate) const SYNCED: &str = "synced";
pub(crate) const SEGMENT: &str = "segment";
const BASE: &str = "base";
const BLOCK: &str = "block-";
const CLAIM: &str = "claim-";

pub(crate) fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == SEGMENT)
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub(crate) path: PathBuf,
    pub(crate) job: u128,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Base {
    pub entries: Vec<Entry>,
    /// Segments whose records are among those, or are no longer needed. From the volume's folder.
    pub absorbed: BTreeSet<StoredPath>,
}

impl Volume {
    /// Whether this block's agent is the one that looks after it in this epoch.
    pub fn claim(&self, epoch: u32, block: usize) -> Result<bool> {
        let (path, name) = (self.path.join(format!("{CLAIM}{epoch}")), block.to_string());
        match rustix::fs::symlink(&name, &path) {
            Err(Errno::NOENT) => Ok(false),
            Err(Errno::EXIST) => Ok(path.read_link().on_file("read", &path)? == Path::new(&name)),
            made => made.on_file("create", &path).map(|()| true),
        }
    }

    /// What is left of a plan that was being carried out when its agent died.
    pub fn interrupted(&self, target: &Target) -> Result<Option<Plan>> {
        Plan::read(self, target)
    }

    /// No writer may be running. It changes none of the user's files, unless an earlier plan was left half done.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        self.plan_to(target, &Rollbacks::default())
    }

    /// The plan for the rollbacks that it [has missed](Volume::has_missed). It leaves alone what cannot be put back.
    pub fn catch_up(&self, earlier: &Rollbacks) -> Result<Plan> {
        let last_rank = self.entries()?.iter().map(|entry| entry.rank.index()).max().unwrap_or(0);
        let line = Some(LineGenerations(vec![Generation(u64::MAX); last_rank + 1]));
        let target = Target { line, allows_changes: true, sets_aside: false };
        self.plan_to(&target, earlier)
    }

    pub fn has_missed(&self, earlier: &Rollbacks) -> Result<bool> {
        Ok(self.entries()?.iter().any(|entry| earlier.has_abandoned(entry) || earlier.has_forgotten(entry)))
    }

    fn plan_to(&self, target: &Target, earlier: &Rollbacks) -> Result<Plan> {
        file::make_folder(&self.path).on_file("create", &self.path)?;
        if let Some(interrupted) = self.interrupted(target)? {
            interrupted.carry_out()?;
        }
        let (mut base, mut has_lost_power) = (self.read_base()?, false);
        for (name, entries, _) in self.read_segments(&base, true)? {
            has_lost_power |= outage::has_struck(&self.path.join(&*name));
            base.entries.extend(entries);
            base.absorbed.insert(name);
        }
        let outage = has_lost_power.then(|| Outage::after(&base.entries, self.last_alive()));
        foreign::mark(&mut base.entries, &[], outage.map_or(u64::MAX, Outage::known_until));
        base.entries.retain(|entry| !earlier.has_forgotten(entry));
        Plan::new(self.clone(), base, (target, earlier), outage)
    }

    /// Frees what only a line before this one would need. The beginning can still be returned to.
    pub fn forget_before(&self, oldest: &LineGenerations) -> Result<()> {
        let is_old =
            |entry: &Entry| entry.generation.is_first() || !oldest.is_before(entry.rank, entry.generation);
        let (mut base, mut open) = (self.read_base()?, Vec::new());
        let known_until = dalsegno_os::clock::file_time().saturating_sub(file::TICK);
        let segments = self.read_segments(&base, false)?;
        base.absorbed.retain(|name| self.path.join(&**name).exists());
        let before = base.absorbed.len();
        for (name, entries, is_closed) in segments {
            let is_over = |entry: &Entry| !oldest.is_before(entry.rank, entry.generation);
            let is_abandoned = || {
                entries
                    .iter()
                    .all(|entry| entry.progress.touched.saturating_add(ABANDONED_AFTER) < known_until)
            };
            let is_spent = |first| if is_closed { is_old(first) } else { is_over(first) && is_abandoned() };
            if entries.first().is_some_and(is_spent) {
                base.entries.extend(entries);
                base.absorbed.insert(name);
            } else {
                open.extend(entries);
            }
        }
        if base.absorbed.len() == before {
            return Ok(());
        }
        let needed: BTreeSet<_> = base.entries.iter().filter_map(|entry| self.file_of(entry)).collect();
        base.entries.retain(|entry| !entry.is_ahead());
        foreign::mark(&mut base.entries, &open, known_until);
        base.entries = compact(base.entries, &open, is_old);
        let kept: BTreeSet<_> =
            base.entries.iter().chain(&open).filter_map(|entry| self.file_of(entry)).collect();
        self.write(BASE, &base)?;
        let spent =
            base.absorbed.iter().map(|name| self.path.join(&**name)).chain(needed.difference(&kept).cloned());
        spent.for_each(|path| stash::remove(&path));
        Ok(())
    }

    /// No writer may be running. Only these records are left.
    pub(crate) fn install(&self, base: &Base) -> Result<()> {
        self.write(BASE, base)?;
        let kept: BTreeSet<_> = base.entries.iter().filter_map(|entry| self.file_of(entry)).collect();
        let all = self
            .blocks()
            .into_iter()
            .flat_map(|block| children(&block))
            .chain(stash::all(&self.path, self.job));
        all.filter(|path| !kept.contains(path)).for_each(|path| stash::remove(&path));
        Ok(())
    }

    /// The last time that the job is known to have run, on the clock that dates files.
    pub(crate) fn last_alive(&self) -> u64 {
        let alive = |block: &PathBuf| Some(Status::at(&block.join(ALIVE)).ok()??.version.modified);
        self.blocks().iter().filter_map(alive).max().unwrap_or(0)
    }

    pub(crate) fn block(&self, block: usize) -> PathBuf {
        self.path.join(block_name(block))
    }

    /// Replaces one of its files whole, so that it outlives a loss of power.
    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.path.join(name), self.path.join("draft"));
        let mut bytes =
            [&MAGIC[..], &codec::encode(value).map_err(|_| Error::Damaged(path.clone()))?].concat();
        bytes.extend(checksum(0, &bytes).to_le_bytes());
        let _ = std::fs::remove_file(&draft);
        let mut file = std::fs::File::from(file::create(&draft).on_file("create", &draft)?);
        file.write_all(&bytes).and_then(|()| file.sync_data()).on_file("write", &draft)?;
        std::fs::rename(&draft, &path).on_file("replace", &path)?;
        file::sync_folder(&self.path).on_file("sync", &self.path)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path.join(name);
        dalsegno_os::remote::refresh_name(&path);
        let bytes = match std::fs::read(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.on_file("read", &path)?,
        };
        let checked = bytes.split_last_chunk().filter(|(body, sum)| checksum(0, body).to_le_bytes() == **sum);
        let value = checked.and_then(|(body, _)| codec::decode(body.strip_prefix(&MAGIC)?).ok());
        value.map(Some).ok_or(Error::Damaged(path))
    }

    /// A block's segments with their records, while its writers may be running.
    pub(crate) fn segments_of(&self, block: usize) -> Result<Vec<(PathBuf, Vec<Entry>)>> {
        Self::segments_in(&self.block(block))
    }

    fn segments_in(block: &Path) -> Result<Vec<(PathBuf, Vec<Entry>)>> {
        let mut segments = Vec::new();
        for path in children(block) {
            if is_segment(&path) {
                // A record that was torn by its writer is whole by the time that has been noticed.
                match segment::read(&path).or_else(|_| segment::read(&path)) {
                    Err(_) if !path.exists() => {}
                    read => segments.push((path, read?.0)),
                }
            }
        }
        Ok(segments)
    }

    /// All its records, in no order, while writers and the agent may be running.
    pub(crate) fn entries(&self) -> Result<Vec<Entry>> {
        // A segment goes after it has been merged, so it is read first.
        let segments =
            self.blocks().iter().map(|block| Self::segments_in(block)).collect::<Result<Vec<_>>>()?;
        let Base { entries, absorbed } = self.read_base()?;
        let is_own = |path: &Path| !absorbed.contains(&path.strip_prefix(&self.path).unwrap_or(path).into());
        Ok(segments
            .into_iter()
            .flatten()
            .filter(|(path, _)| is_own(path))
            .flat_map(|(_, entries)| entries)
            .chain(entries)
            .collect())
    }

    /// The base, with its records.
    pub(crate) fn merged(&self) -> Result<(PathBuf, Vec<Entry>)> {
        Ok((self.path.join(BASE), self.read_base()?.entries))
    }

    fn read_base(&self) -> Result<Base> {
        self.read(BASE).map(Option::unwrap_or_default)
    }

    /// Each with its name, and whether it is closed. Unless they are `at_rest`, one may be torn by its writer.
    fn read_segments(&self, base: &Base, at_rest: bool) -> Result<Vec<(StoredPath, Vec<Entry>, bool)>> {
        let mut segments = Vec::new();
        for block in self.blocks() {
            for found in std::fs::read_dir(&block).on_file("list", &block)? {
                let path = found.on_file("list", &block)?.path();
                let name = StoredPath::from(path.strip_prefix(&self.path).unwrap_or(&path));
                if is_segment(&path) && !base.absorbed.contains(&name) {
                    match segment::read(&path) {
                        Err(_) if !at_rest => return Ok(Vec::new()),
                        read => segments.push(read.map(|(entries, is_closed)| (name, entries, is_closed))?),
                    }
                }
            }
        }
        Ok(segments)
    }

    fn blocks(&self) -> Vec<PathBuf> {
        let is_block = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(BLOCK.as_bytes()))
        };
        children(&self.path).into_iter().filter(is_block).collect()
    }

    /// The file that holds what a record has kept.
    pub(crate) fn file_of(&self, entry: &Entry) -> Option<PathBuf> {
        match &entry.change {
            Change::Stashed { .. } => Some(self.path.join(entry.path())),
            Change::Saved { source: Source::File { path, .. }, .. }
            | Change::SavedAhead { source: Source::File { path, .. }, .. } => Some(self.path.join(&**path)),
            _ => None,
        }
    }
}

pub(crate) fn block_name(block: usize) -> String {
    format!("{BLOCK}{block}")
}
