//! Working out how to put a volume's files back, and doing that.
//!
//! The records beyond the line are *undone*, and the rest are *kept*. Ranks pass a line at different moments, so a kept
//! record may be newer than an undone one.

mod contents;
mod digests;
mod exported;
mod names;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use contents::{History, Spliced};
use dalsegno_recovery::undo::Target;
use names::Names;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::compact::drop_the_gone;
use crate::entry::{Change, Entry, NAMELESS};
use crate::error::{Conflict, Error, OnFile, Result};
use crate::file::{self, FileId, Status};
use crate::outage::Outage;
use crate::rollbacks::Rollbacks;
use crate::steps::Step;
use crate::unsynced::Unsynced;
use crate::volume::{Base, Volume};
use crate::{aside, stash};

const PLAN: &str = "plan";
/// Its length counts the steps that have been taken.
const TAKEN: &str = "plan-taken";

pub struct Plan {
    volume: Volume,
    stored: Stored,
    allows_changes: bool,
    is_begun: bool,
    /// Why files are left as they are. It is empty unless that is allowed.
    pub conflicts: Vec<Error>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    steps: Vec<Step>,
    /// How many files and folders they concern.
    count: u64,
    /// The volume's records afterwards.
    base: Base,
}

/// The steps for files, while they are gathered.
struct Planner<'a> {
    volume: &'a Volume,
    outage: Option<Outage>,
    names: Names,
    histories: BTreeMap<FileId, History<'a>>,
    stashed: BTreeMap<FileId, PathBuf>,
    conflicts: Vec<(PathBuf, Conflict)>,
    /// By the path that each has now.
    changed: BTreeSet<PathBuf>,
    spliced: BTreeMap<FileId, Spliced>,
}

impl Plan {
    pub(crate) fn new(
        volume: Volume,
        Base { mut entries, absorbed }: Base,
        (target, earlier): (&Target, &Rollbacks),
        outage: Option<Outage>,
    ) -> Result<Self> {
        let (mut stored, mut conflicts, mut unrecorded) = (Stored::default(), Vec::new(), Vec::new());
        stored.base.absorbed = absorbed;
        if let Some(line) = &target.line {
            entries.sort_by_key(Entry::order);
            let is_undone =
                |entry: &Entry| line.is_before(entry.rank, entry.generation) || earlier.has_abandoned(entry);
            if outage.is_some() {
                conflicts = Outage::make_up(&volume.path, &mut entries, is_undone);
            }
            entries.retain(|entry| !entry.is_ahead());
            conflicts.extend(beyond_repair(&entries, is_undone));
            conflicts.extend(exported::conflicts(&volume, &entries, is_undone)?);
            drop_the_gone(&mut entries, &BTreeMap::new());
            let (mut undone, mut kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_undone);
            unrecorded.extend(undone.extract_if(.., |entry| matches!(entry.change, Change::Unrecorded)));
            let left: BTreeSet<_> = conflicts.iter().map(|(path, _)| path.as_path()).collect();
            undone.retain(|entry| !left.contains(entry.path()));
            let mut planner = Planner::new(&volume, &undone, &kept, outage)?;
            stored.steps = planner.steps()?;
            let Planner { changed, spliced, conflicts: found, .. } = planner;
            kept.iter_mut().for_each(|entry| {
                entry
                    .contents_of()
                    .and_then(|file| spliced.get(&file))
                    .into_iter()
                    .for_each(|spliced| spliced.follow(entry))
            });
            (stored.count, stored.base.entries) = (changed.len() as u64, kept);
            conflicts.extend(found);
        }
        // A tangle comes first, as the rest may follow from it.
        conflicts.sort_by_key(|&(_, conflict)| conflict != Conflict::Tangled);
        let mut conflicts: Vec<_> =
            conflicts.into_iter().map(|(path, why)| Error::Conflict(path, why)).collect();
        conflicts.splice(..0, unrecorded.first().map(|entry| Error::unrecorded(entry.path())));
        if !target.allows_changes && !conflicts.is_empty() {
            stored.remove_links();
            return Err(conflicts.swap_remove(0));
        }
        Ok(Self { volume, stored, allows_changes: target.allows_changes, is_begun: false, conflicts })
    }

    /// One that was left half done.
    pub(crate) fn read(volume: &Volume, target: &Target) -> Result<Option<Self>> {
        let plan = |stored| Self {
            volume: volume.clone(),
            stored,
            allows_changes: target.allows_changes,
            is_begun: true,
            conflicts: Vec::new(),
        };
        Ok(volume.read(PLAN)?.map(plan))
    }

    /// Keeps the files that it would remove, or change for the most part. Returns the folders that have them.
    pub fn set_aside(&self, epoch: u32) -> Result<BTreeSet<PathBuf>> {
        aside::keep(&self.volume, &self.stored.steps, epoch)
    }

    /// Returns how many files and folders it has put back.
    pub fn carry_out(self) -> Result<u64> {
        self.carry_out_watched(|| {})
    }

    /// `after_step` is called before a step is counted as taken.
    pub fn carry_out_watched(self, mut after_step: impl FnMut()) -> Result<u64> {
        let Self { volume, stored, allows_changes, is_begun, .. } = self;
        if !stored.steps.is_empty() {
            let path = volume.path.join(TAKEN);
            let emptied = if is_begun { OFlags::empty() } else { OFlags::TRUNC };
            let taken = std::fs::File::from(
                file::open(&path, OFlags::RDWR | OFlags::CREATE | emptied).on_file("open", &path)?,
            );
            if !is_begun {
                volume.write(PLAN, &stored)?;
            }
            let first = taken.metadata().on_file("examine", &path)?.len();
            for (number, step) in (0..).zip(&stored.steps).skip(first as usize) {
                match step.take(&volume.path, is_begun && number == first) {
                    Err(_) if allows_changes => {}
                    done => done?,
                }
                after_step();
                taken.set_len(number + 1).on_file("write", &path)?;
            }
            // The records are about to go, and with them the means to take these steps again.
            let mut unsynced = Unsynced::default();
            stored.steps.iter().for_each(|step| step.note_in(&mut unsynced));
            unsynced.sync(|| true)?;
        }
        volume.install(&stored.base)?;
        let _ = std::fs::remove_file(volume.path.join(PLAN));
        Ok(stored.count)
    }
}

/// The files that someone else has changed between the job's changes, and those of which nothing was kept as they
/// were new to one rank, though another had written to them before the line.
fn beyond_repair(entries: &[Entry], is_undone: impl Fn(&Entry) -> bool) -> Vec<(PathBuf, Conflict)> {
    let (mut found, mut new, mut needed) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for entry in entries {
        match (&entry.change, is_undone(entry)) {
            (Change::Foreign, true) => _ = found.entry(entry.path().to_owned()).or_insert(Conflict::Changed),
            (&Change::Born(file), true) => _ = new.insert(file),
            (Change::Gone(file), is_undone) => {
                let (was_new, was_needed) = (new.remove(file), needed.remove(file));
                if was_new && was_needed && is_undone {
                    found.insert(entry.path().to_owned(), Conflict::Tangled);
                }
            }
            (&Change::Born(file), false) => _ = needed.insert(file),
            (_, false) => needed.extend(entry.contents_of()),
            _ => {}
        }
    }
    found.into_iter().collect()
}

impl Stored {
    /// Those that were made for the plan alone.
    fn remove_links(&self) {
        for step in &self.steps {
            if let Step::Link { stashed, .. } = step
                && stashed
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(PLAN.as_bytes()))
            {
                stash::remove(stashed);
            }
        }
    }
}

impl<'a> Planner<'a> {
    fn new(
        volume: &'a Volume,
        undone: &'a [Entry],
        kept: &'a [Entry],
        outage: Option<Outage>,
    ) -> Result<Self> {
        let histories = History::gather(undone, kept, volume.last_alive(), outage);
        let stashes = undone.iter().chain(kept).filter_map(|entry| match entry.change {
            Change::Stashed { file, .. } => {
                Some((file, volume.file_of(entry).filter(|path| path.symlink_metadata().is_ok())?))
            }
            _ => None,
        });
        let mut names = Names::undo(undone, kept, &histories)?;
        let conflicts = std::mem::take(&mut names.conflicts);
        let changed = std::mem::take(&mut names.changed);
        Ok(Self {
            volume,
            outage,
            names,
            histories,
            stashed: stashes.collect(),
            conflicts,
            changed,
            spliced: BTreeMap::new(),
        })
    }

    /// Bytes come first, while every path is still as it was found.
    fn steps(&mut self) -> Result<Vec<Step>> {
        let (wanted, folders) = self.names.wanted();
        let taken = std::mem::take(&mut self.names.taken);
        let wanted_ids: BTreeSet<_> = wanted.iter().map(|&(_, file)| file).collect();
        let (mut unlinks, mut left, mut doomed) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let mut names_taken = BTreeMap::<FileId, u32>::new();
        taken.iter().for_each(|taken| *names_taken.entry(taken.status.id).or_default() += 1);
        for taken in &taken {
            let (path, status) = (&taken.path, &taken.status);
            let others = status
                .links
                .saturating_sub(names_taken[&status.id] + u32::from(self.stashed.contains_key(&status.id)));
            let lives_on = wanted_ids.contains(&status.id)
                || others > 0 && [status.id, FileId::UNBORN].iter().any(|file| taken.expected.contains(file));
            if lives_on || self.is_the_jobs(taken)? {
                if wanted_ids.contains(&status.id) && !self.stashed.contains_key(&status.id) {
                    self.stashed.insert(status.id, self.keep(path, status)?);
                }
                doomed.extend((!lives_on).then_some(status.id));
                self.names.located.insert(status.id, path.clone());
                unlinks.push(Step::Unlink(path.into(), status.id, (!lives_on).then_some(status.version)));
                self.changed.extend((!wanted_ids.contains(&status.id)).then(|| path.clone()));
            } else {
                self.conflicts.push((path.clone(), Conflict::Changed));
                left.insert(path.clone());
            }
        }
        let mut steps = std::mem::take(&mut self.names.unlocking);
        for (file, history) in std::mem::take(&mut self.histories) {
            match self.stashed.get(&file).or(self.names.located.get(&file)).cloned() {
                _ if history.is_born_undone() || !history.is_changed() || doomed.contains(&file) => {}
                Some(path) => steps.extend(self.rewrite(file, &history, &path)?),
                // Its name says that it is gone.
                None if wanted_ids.contains(&file) => {}
                // It had lost its names before the line.
                None if history.path() == Path::new(NAMELESS) => {}
                None => self.conflicts.push((history.path().into(), Conflict::Gone)),
            }
        }
        for (file, access) in self.names.access.iter().filter(|(file, _)| !doomed.contains(file)) {
            let is_it = |path: &&PathBuf| {
                Status::at(path).is_ok_and(|found| found.is_some_and(|found| found.id == *file))
            };
            let located = self.names.located.get(file).filter(is_it);
            self.changed.extend(located.filter(|_| !wanted_ids.contains(file)).cloned());
            steps.extend(self.stashed.get(file).or(located).into_iter().flat_map(|path| access.steps(path)));
        }
        steps.extend(unlinks.into_iter().chain(std::mem::take(&mut self.names.folder_steps)));
        for (path, file) in wanted.into_iter().filter(|(path, _)| !left.contains(path)) {
            match self.stashed.get(&file) {
                Some(stashed) => {
                    self.changed.insert(path.clone());
                    steps.push(Step::Link { stashed: stashed.into(), to: path.into() });
                }
                None => self.conflicts.push((path, Conflict::Gone)),
            }
        }
        self.changed.extend(folders.iter().map(|(path, _)| path.clone()));
        // A folder's come after those of what is in it.
        steps.extend(folders.into_iter().rev().flat_map(|(_, steps)| steps));
        Ok(steps)
    }

    /// Whether all that would be lost with it is the job's own work.
    fn is_the_jobs(&self, taken: &names::Taken) -> Result<bool> {
        let names::Taken { path, status, expected, touched } = taken;
        let is_unborn = expected.contains(&FileId::UNBORN);
        let is_expected = expected.contains(&status.id);
        if self
            .outage
            .is_some_and(|outage| outage.explains_name(status) || is_expected && outage.explains(status))
        {
            return Ok(true);
        } else if !status.is_file() {
            return Ok(is_unborn || is_expected);
        }
        match self.histories.get(&status.id).filter(|_| is_unborn || is_expected) {
            Some(history) => history.explains(path, status, *touched),
            None if is_expected => Ok(contents::is_no_later(path, status, *touched, false)),
            None if is_unborn && status.version.len == 0 => Ok(true),
            // A copy of it will do, or what an editor has saved unchanged.
            None => expected
                .iter()
                .filter_map(|file| self.histories.get(file))
                .try_fold(false, |found, history| Ok(found || history.explains(path, status, *touched)?)),
        }
    }

    fn rewrite(&mut self, file: FileId, history: &History<'_>, path: &Path) -> Result<Option<Step>> {
        let status = Status::at(path).on_file("examine", path)?.filter(Status::is_file);
        let is_stashed = self.stashed.get(&file).is_some_and(|stashed| stashed == path);
        let outcome = match status {
            // A copy has another id.
            Some(status) => history.undo(self.volume, path, &status, is_stashed || status.id == file)?,
            None => Err(Conflict::Gone),
        };
        Ok(match outcome {
            Ok((step, spliced)) => {
                self.changed.extend((!is_stashed).then(|| path.into()));
                self.spliced.insert(file, spliced);
                Some(step)
            }
            Err(conflict) => {
                self.conflicts.push((if is_stashed { history.path() } else { path }.into(), conflict));
                None
            }
        })
    }

    fn keep(&self, path: &Path, status: &Status) -> Result<PathBuf> {
        let random = dalsegno_os::random().on_file("keep", path)?;
        let name = format!("{PLAN}-{}-{:016x}", status.id.inode(), random as u64);
        stash::link(&self.volume.path, self.volume.job, (path, status.id.inode(), None), &name)
            .map_or_else(|| stash::copy(&self.volume.path, path, &name).on_file("keep a copy of", path), Ok)
    }
}
