//! Undoing changes of names, newest first, in a tree that stands for the file system.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::contents::History;
use super::tree::{Access, Node, What};
use crate::entry::{Change, Entry};
use crate::error::{Conflict, Result};
use crate::file::{FileId, Status};
use crate::steps::Step;

const OWNER_MAY_ALL: u32 = 0o700;

type ByPath<T> = Vec<(PathBuf, T)>;

pub struct Names {
    tree: Node,
    /// The files that must give up the names which they have now.
    pub taken: Vec<Taken>,
    /// Where the files are now whose bytes or permissions have changed.
    pub located: BTreeMap<FileId, PathBuf>,
    /// These come before all other steps, and those after `taken` has gone.
    pub unlocking: Vec<Step>,
    pub folder_steps: Vec<Step>,
    pub changed: BTreeSet<PathBuf>,
    pub conflicts: Vec<(PathBuf, Conflict)>,
    /// Of files that are no folders.
    pub access: BTreeMap<FileId, Access>,
}

pub struct Taken {
    pub path: PathBuf,
    pub status: Status,
    /// What the job may have left there.
    pub expected: BTreeSet<FileId>,
    pub touched: u64,
}

/// What the undone records say of one name.
#[derive(Default)]
struct Use {
    expected: BTreeSet<FileId>,
    touched: u64,
    spans: Vec<Range<(u32, u64)>>,
}

impl Names {
    /// Both are in their order.
    pub fn undo(undone: &[Entry], kept: &[Entry], histories: &BTreeMap<FileId, History<'_>>) -> Result<Self> {
        let (taken, located, unlocking, folder_steps, changed, conflicts, access) = Default::default();
        let mut names =
            Self { tree: Node::root()?, taken, located, unlocking, folder_steps, changed, conflicts, access };
        let mut uses = BTreeMap::<&Path, Use>::new();
        for entry in undone.iter().filter(|entry| matches!(entry.change, Change::Name { .. })) {
            let Use { expected, touched, spans } = uses.entry(entry.path()).or_default();
            expected.extend(
                [entry.progress.after]
                    .into_iter()
                    .chain(entry.is_in_doubt().then_some(entry.progress.intended)),
            );
            *touched = entry.progress.touched.max(*touched);
            spans.push(entry.order()..entry.last());
        }
        let mut last_kept = BTreeMap::<&Path, (u32, u64)>::new();
        for entry in kept.iter().filter(|entry| {
            entry.contents_of().is_none()
                && !matches!(
                    entry.change,
                    Change::Permissions { .. } | Change::Attribute { .. } | Change::Foreign
                )
        }) {
            let last = last_kept.entry(entry.path()).or_default();
            *last = entry.last().max(*last);
        }
        for entry in undone.iter().rev() {
            let (path, is_tangled) =
                (entry.path(), last_kept.get(entry.path()).is_some_and(|&last| last > entry.order()));
            if let Change::FolderMade | Change::FolderRemoved { .. } | Change::FolderMoved { .. } =
                entry.change
            {
                // One record may stand for calls before and after this. In between, its name led to no file.
                let is_made = matches!(entry.change, Change::FolderMade);
                let concerned = uses
                    .range(path..)
                    .take_while(|(other, _)| if is_made { other.starts_with(path) } else { **other == path });
                for (name, its) in
                    concerned.filter(|(_, its)| its.spans.iter().any(|span| span.contains(&entry.order())))
                {
                    names.set(name, FileId::NONE, its)?;
                }
            }
            match &entry.change {
                // A rank that had yet to pass the line has created it at the same moment, or has written to it.
                Change::Name { before: FileId::NONE }
                    if histories.get(&entry.progress.after).is_some_and(History::is_born_across) => {}
                Change::Name { .. } | Change::FolderRemoved { .. } | Change::FolderMoved { .. }
                    if is_tangled =>
                {
                    names.conflicts.push((path.into(), Conflict::Tangled))
                }
                &Change::Name { before } => names.set(path, before, &uses[path])?,
                Change::FolderMade => {
                    let mut inside = last_kept.range(path..).take_while(|(other, _)| other.starts_with(path));
                    if !inside.any(|(_, &last)| last > entry.order()) {
                        names.remove_folder(path)?;
                    }
                }
                &Change::FolderRemoved { permissions } => names.make_folder(path, permissions)?,
                Change::FolderMoved { to } => names.move_folder(to, path, entry.is_in_doubt())?,
                Change::Lost => names.conflicts.push((path.into(), Conflict::NotKept)),
                &Change::Permissions { file, before } => {
                    names.access_of(path, file)?.permissions = Some(before)
                }
                Change::Attribute { file, before } => names.access_of(path, *file)?.set(before),
                &Change::Saved { file, .. } | &Change::Wrote { file, .. } | &Change::Resized { file, .. } => {
                    names.locate(path, file)?
                }
                Change::Born(_) | Change::Stashed { .. } | Change::Gone(_) | Change::Foreign => {}
                Change::SavedAhead { .. } | Change::CreatesAhead { .. } | Change::Unrecorded => {}
            }
        }
        Ok(names)
    }

    /// The files that must be given names, and the steps for the access to folders, each by its path in the end.
    pub fn wanted(&self) -> (ByPath<FileId>, ByPath<Vec<Step>>) {
        let (mut files, mut access) = (Vec::new(), Vec::new());
        self.tree.visit(Path::new("/"), &mut |path, node| {
            let file = if let What::File(file) = node.what { Some(file) } else { None };
            files.extend(file.filter(|_| node.real.is_none()).map(|file| (path.into(), file)));
            access.extend(node.access.permissions.map(|_| (path.into(), node.access.steps(path))));
        });
        (files, access)
    }

    fn set(&mut self, path: &Path, file: FileId, Use { expected, touched, .. }: &Use) -> Result<()> {
        let what = if file == FileId::NONE { What::Nothing } else { What::File(file) };
        // It may have been written under another name, and have come back.
        let real =
            self.tree.at(path)?.and_then(|node| node.real.as_ref()).filter(|(_, status)| status.id == file);
        self.located.extend(real.map(|(real, _)| (file, real.clone())));
        match self.tree.at(path)? {
            None if what == What::Nothing => {}
            None => self.conflicts.push((path.into(), Conflict::Gone)),
            Some(node) if node.what == what => {}
            // The job has made it there since, and one record stands for the calls before and after that.
            Some(node) if node.what == What::Folder => {
                self.conflicts.extend((what != What::Nothing).then(|| (path.into(), Conflict::Changed)))
            }
            Some(node) => {
                let real = std::mem::replace(node, Node::new(what)).real;
                self.taken.extend(real.map(|(path, status)| Taken {
                    path,
                    status,
                    expected: expected.clone(),
                    touched: *touched,
                }));
            }
        }
        Ok(())
    }

    fn remove_folder(&mut self, path: &Path) -> Result<()> {
        let Some(node) = self.tree.at(path)?.filter(|node| node.what == What::Folder) else { return Ok(()) };
        if let Some(name) = node.occupant()? {
            let folder = node.real.as_ref().map_or(path, |(real, _)| real);
            self.conflicts.push((folder.join(name), Conflict::Changed));
        } else {
            self.changed.extend(std::mem::take(node).real.map(|(real, _)| real));
            self.folder_steps.push(Step::RemoveFolder(path.into()));
        }
        Ok(())
    }

    fn make_folder(&mut self, path: &Path, permissions: u32) -> Result<()> {
        match self.tree.at(path)? {
            Some(node) if node.what == What::Folder => {}
            Some(node) if node.what == What::Nothing => {
                *node = Node::new(What::Folder);
                node.access.permissions = Some(permissions);
                self.folder_steps.push(Step::MakeFolder(path.into()));
            }
            _ => self.conflicts.push((path.into(), Conflict::Changed)),
        }
        Ok(())
    }

    fn move_folder(&mut self, from: &Path, to: &Path, is_in_doubt: bool) -> Result<()> {
        let mut what = |path| self.tree.at(path).map(|node| node.map(|node| node.what));
        match (what(from)?, what(to)?) {
            (Some(What::Folder), Some(What::Nothing)) => {
                let moved = self.tree.at(from)?.map(std::mem::take).unwrap_or_default();
                self.changed.extend(moved.real.as_ref().map(|(real, _)| real.clone()));
                self.tree.at(to)?.into_iter().zip([moved]).for_each(|(node, moved)| *node = moved);
                self.folder_steps.push(Step::MoveFolder { from: from.into(), to: to.into() });
            }
            (_, Some(What::Folder)) if is_in_doubt => {}
            (Some(What::Folder), _) => self.conflicts.push((to.into(), Conflict::Changed)),
            _ => self.conflicts.push((from.into(), Conflict::Gone)),
        }
        Ok(())
    }

    fn access_of(&mut self, path: &Path, file: FileId) -> Result<&mut Access> {
        if self.tree.at(path)?.is_none_or(|node| node.what != What::Folder) {
            self.locate(path, file)?;
        }
        match self.tree.at(path)?.filter(|node| node.what == What::Folder) {
            Some(node) => {
                let locked = node
                    .real
                    .as_ref()
                    .filter(|(_, status)| status.permissions & OWNER_MAY_ALL != OWNER_MAY_ALL);
                self.unlocking.extend(locked.map(|(real, status)| {
                    Step::SetPermissions(real.into(), status.permissions | OWNER_MAY_ALL)
                }));
                Ok(&mut node.access)
            }
            None => Ok(self.access.entry(file).or_default()),
        }
    }

    fn locate(&mut self, path: &Path, file: FileId) -> Result<()> {
        let real = self.tree.at(path)?.and_then(|node| node.real.as_ref());
        // Another file at its path is judged by what it holds, unless the file itself is found.
        let found = real.filter(|(_, status)| status.id == file || !self.located.contains_key(&file));
        self.located.extend(found.map(|(real, _)| (file, real.clone())));
        Ok(())
    }
}
