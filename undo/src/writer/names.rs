//! Giving and taking names. All paths are as the program spells them, from the root.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::log::{Log, Side, Stashed};
use super::{Fact, Pending, Stage, Writer};
use crate::entry::{Change, Progress, UNDER_WAY};
use crate::error::Result;
use crate::file::{self, FileId, Status};

use crate::remade::Marks;
use crate::segment::Slot;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, Debug)]
pub enum NameChange<'a> {
    /// A file, a symbolic link, a named pipe or a device.
    Create(&'a Path),
    MakeFolder(&'a Path),
    Link(&'a Path),
    Remove(&'a Path),
    Rename {
        from: &'a Path,
        to: &'a Path,
        exchanges: bool,
    },
    Open(&'a Path, OFlags),
}

/// A name that has a record in this generation.
pub(super) struct Named {
    slot: Slot,
    serial: u64,
    /// How often the log had been synced before it.
    syncs: u64,
    after: FileId,
}

pub(super) struct Naming {
    place: Place,
    slot: Slot,
    intended: FileId,
    creates: bool,
    /// Whether the file that is there loses its last name, and is not kept.
    is_the_end: bool,
    stashed: Option<Stashed>,
}

/// A name, and what it leads to.
#[derive(Clone)]
pub(super) struct Place {
    pub path: PathBuf,
    pub folder: Status,
    pub found: Option<Status>,
}

impl Place {
    /// `None` if the coming call cannot get there either.
    fn of(path: &Path) -> Option<Self> {
        let (folder, path) = real_path(path)?;
        Some(Self { found: Status::at(&path).ok()?, path, folder })
    }

    /// The same, after any symbolic links at its end.
    fn behind(path: &Path) -> Option<Self> {
        let next = |place: &Self| Self::of(&place.path.parent()?.join(file::read_link(&place.path).ok()?));
        let is_link = |place: &Self| place.found.is_some_and(|found| found.kind.is_symlink());
        std::iter::successors(Self::of(path), |place| is_link(place).then(|| next(place))?)
            .take(MOST_LINKS)
            .find(|place| !is_link(place))
    }

    fn id(&self) -> FileId {
        self.found.map_or(FileId::NONE, |found| found.id)
    }

    fn is_folder(&self) -> bool {
        self.found.is_some_and(|found| found.is_folder())
    }
}

impl Writer {
    pub fn change_name(&mut self, change: NameChange<'_>) -> Result<Pending> {
        self.begin();
        let mut pending = Pending::default();
        let recorded = |place: Option<Place>| place.filter(|place| self.is_recorded(&place.path));
        match change {
            NameChange::Create(path) | NameChange::Link(path) => {
                if let Some(place) = recorded(Place::of(path)).filter(|place| place.found.is_none()) {
                    pending.namings.push(match change {
                        NameChange::Create(_) => self.create(place)?,
                        _ => self.name(place, FileId::UNBORN, false)?,
                    });
                }
            }
            NameChange::MakeFolder(path) => {
                if let Some(place) = recorded(Place::of(path)).filter(|place| place.found.is_none()) {
                    let side = self.side_of(&place);
                    self.names_ahead.create(&mut self.log, side, &place)?;
                    self.mark_creation(&place.path);
                    pending.others.push(self.note(&place, Change::FolderMade)?);
                }
            }
            NameChange::Remove(path) => match recorded(Place::of(path)) {
                Some(place) if place.is_folder() => pending.others = self.remove_folder(&place)?,
                Some(place) if place.found.is_some() => {
                    pending.namings.push(self.name(place, FileId::NONE, true)?)
                }
                _ => {}
            },
            NameChange::Rename { from, to, exchanges } => {
                if let Some((from, to)) =
                    Place::of(from).filter(|from| from.found.is_some()).zip(Place::of(to))
                {
                    self.rename(from, to, exchanges, &mut pending)?;
                }
            }
            NameChange::Open(path, flags) => {
                let follows =
                    !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
                if let Some(place) = recorded(if follows { Place::behind(path) } else { Place::of(path) }) {
                    pending = self.open(place, flags)?;
                }
            }
        }
        self.note_ends(&mut pending)?;
        self.log.secure().map(|()| pending)
    }

    pub(super) fn finish_naming(&mut self, naming: Naming, is_made: bool) -> Result<()> {
        let Naming { place, slot, intended, creates, is_the_end, stashed } = naming;
        let after = match intended {
            _ if !is_made => place.id(),
            FileId::UNBORN => Status::at(&place.path).ok().flatten().map_or(FileId::NONE, |found| found.id),
            known => known,
        };
        let side = self.side_of(&place);
        if creates && after != FileId::NONE {
            self.forget_file(after);
            self.log.append(side, &place.path, Change::Born(after), Progress::default())?;
            self.log.words.note(&self.fact(Fact::Born, after));
        } else if is_made && is_the_end {
            self.forget_file(place.id());
            [Fact::Born, Fact::Emptied]
                .into_iter()
                .for_each(|fact| self.log.words.forget(&self.fact(fact, place.id())));
        }
        slot.set_after(after);
        slot.touch(file::now());
        slot.set_doubt(0);
        stashed.into_iter().for_each(|stashed| stashed.settle(is_made));
        self.names.get_mut(&(place.folder.id, place.path)).into_iter().for_each(|named| named.after = after);
        Ok(())
    }

    /// `loses` says that the file which is there will not have this name, nor another that is recorded in its place.
    pub(super) fn name(&mut self, place: Place, intended: FileId, loses: bool) -> Result<Naming> {
        // A name that is used again has one record, which stands for whatever it may lead to after a loss of power.
        let syncs = self.log.syncs;
        if self.record_of(&place).is_none_or(|named| intended != FileId::NONE && named.syncs == syncs) {
            self.log.insist();
        }
        self.record_name(place, intended, loses)
    }

    fn create(&mut self, place: Place) -> Result<Naming> {
        if self.record_of(&place).is_none_or(|named| named.syncs == self.log.syncs) {
            let side = self.side_of(&place);
            self.names_ahead.create(&mut self.log, side, &place)?;
        }
        Ok(Naming { creates: true, ..self.record_name(place, FileId::UNBORN, false)? })
    }

    fn record_of(&self, place: &Place) -> Option<&Named> {
        let named = self.names.get(&(place.folder.id, place.path.clone()))?;
        (named.serial == self.log.serial && named.after == place.id()).then_some(named)
    }

    fn record_name(&mut self, place: Place, intended: FileId, loses: bool) -> Result<Naming> {
        let (side, before) = (self.side_of(&place), place.id());
        if place.found.is_some() {
            self.mark_removal(&place.path)
        } else {
            self.mark_creation(&place.path)
        }
        let lost = place.found.filter(|_| loses);
        let needed = lost.filter(|found| !self.knows(Fact::Born, found.id));
        let stashed = needed
            .map(|found| self.log.stash(side, (&place.path, None), &found, true))
            .transpose()?
            .flatten();
        let is_the_end = lost.is_some_and(|found| found.links == 1) && stashed.is_none();
        let key = (place.folder.id, place.path.clone());
        let slot = match self.record_of(&place) {
            Some(named) => named.slot.clone(),
            None => {
                let slot = self.log.append(
                    side,
                    &place.path,
                    Change::Name { before },
                    Progress { after: before, ..Progress::default() },
                )?;
                let Log { serial, syncs, .. } = self.log;
                self.names.insert(key, Named { slot: slot.clone(), serial, syncs, after: before });
                slot
            }
        };
        slot.set_last(self.log.now());
        slot.touch(file::now());
        slot.set_intended(intended);
        slot.set_doubt(UNDER_WAY);
        Ok(Naming { place, slot, intended, creates: false, is_the_end, stashed })
    }

    /// Records the end of each file that the call takes its last name from. It comes first, as the id may be in use
    /// again the moment after.
    fn note_ends(&mut self, pending: &mut Pending) -> Result<()> {
        for naming in pending.namings.iter().filter(|naming| naming.is_the_end) {
            let slot = self.note(&naming.place, Change::Gone(naming.place.id()))?;
            slot.set_start(
                naming.place.found.filter(Status::is_file).map_or(0, |found| found.version.modified),
            );
            pending.others.push(slot);
        }
        Ok(())
    }

    pub(super) fn side_of(&mut self, place: &Place) -> Side {
        self.log.side(&place.folder, &place.path)
    }

    fn open(&mut self, place: Place, flags: OFlags) -> Result<Pending> {
        match place.found {
            None if flags.contains(OFlags::CREATE) => {
                Ok(Pending { namings: vec![self.create(place)?], ..Pending::default() })
            }
            Some(found)
                if found.is_file()
                    && flags.contains(OFlags::TRUNC)
                    && !flags.contains(OFlags::CREATE | OFlags::EXCL) =>
            {
                if !self.knows(Fact::Born, found.id) && !self.knows(Fact::Emptied, found.id) {
                    self.replace_by_an_empty_file(&place, flags)?;
                }
                let turn = self.hold_off_replacing(&place);
                let may_write = rustix::fs::access(&place.path, rustix::fs::Access::WRITE_OK).is_ok();
                match file::open(&place.path, OFlags::PATH) {
                    Ok(file) if may_write => Ok(Pending { turn, ..self.resize(file.as_fd(), 0, false)? }),
                    _ => Ok(Pending::default()),
                }
            }
            _ => Ok(Pending { turn: self.hold_off_replacing(&place), ..Pending::default() }),
        }
    }

    fn rename(&mut self, from: Place, to: Place, exchanges: bool, pending: &mut Pending) -> Result<()> {
        let (has_from, has_to) = (self.is_recorded(&from.path), self.is_recorded(&to.path));
        if !has_from && !has_to || from.id() == to.id() || from.folder.device != to.folder.device {
            return Ok(());
        }
        // An open file may have come into the job's care, or left it.
        if has_from != has_to {
            self.forget_files();
        }
        if exchanges && (from.is_folder() || to.is_folder()) {
            pending.others.push(self.note(&from, Change::Lost)?);
        } else if from.is_folder() {
            self.log.words.count_folder_change();
            pending
                .others
                .extend(to.is_folder().then(|| self.remove_folder(&to)).transpose()?.into_iter().flatten());
            self.mark_removal(&from.path);
            self.mark_creation(&to.path);
            pending.others.push(self.note(&from, Change::FolderMoved { to: to.path.into() })?);
        } else if !to.is_folder() {
            let (moved, displaced) = (from.id(), if exchanges { to.id() } else { FileId::NONE });
            pending
                .namings
                .extend(has_to.then(|| self.name(to, moved, !exchanges || !has_from)).transpose()?);
            let source = has_from.then(|| self.name(from, displaced, !has_to)).transpose()?;
            pending.namings.extend(source.map(|naming| Naming { is_the_end: false, ..naming }));
        }
        Ok(())
    }

    fn mark_creation(&self, path: &Path) {
        let settings = &self.log.settings;
        if let Stage::Wrapper { is_rerun } = self.stage {
            // What was left on another node is missing here for that reason.
            let is_rerun = is_rerun && !settings.stranded.contains_key(&path.into());
            Marks::of(&settings.folder).note_creation(path, is_rerun.then_some(settings.rank));
        }
    }

    fn mark_removal(&self, path: &Path) {
        if !matches!(self.stage, Stage::Wrapper { .. }) {
            Marks::of(&self.log.settings.folder).note_removal(path);
        }
    }

    fn remove_folder(&mut self, place: &Place) -> Result<Vec<Slot>> {
        let kept =
            place.found.map(|found| self.keep_attributes_of_folder(&place.path, &found, &place.folder));
        self.mark_removal(&place.path);
        let mut slots = kept.transpose()?.unwrap_or_default().others;
        self.log.words.count_folder_change();
        slots.push(self.note(
            place,
            Change::FolderRemoved { permissions: place.found.map_or(0, |found| found.permissions) },
        )?);
        Ok(slots)
    }

    fn note(&mut self, place: &Place, change: Change) -> Result<Slot> {
        if !matches!(change, Change::Gone(_) | Change::FolderMade) {
            self.log.insist();
        }
        let side = self.side_of(place);
        self.log.append(side, &place.path, change, Progress { doubt: UNDER_WAY, ..Progress::default() })
    }
}

/// The folder that holds a path, and the path without symbolic links on the way to that.
pub(super) fn real_path(path: &Path) -> Option<(Status, PathBuf)> {
    let (parent, name) = path.parent().zip(path.file_name())?;
    let folder = file::open(parent, OFlags::PATH | OFlags::DIRECTORY).ok()?;
    Some((Status::of(&folder).ok()?, file::read_link(&file::through_proc(&folder)).ok()?.join(name)))
}
