//! Calls that examine or change a file without reading or writing it.

use std::path::PathBuf;

use super::doubt::joined;
use super::paths::renamed;
use super::{Files, Paths};
use crate::call::{Call, Rewritten, failure};
use crate::hiding;
use crate::identity::Identity;
use crate::record::{Detail, Label, Record, to_bytes};
use crate::step::Step;
use crate::table::{Doubt, Fill, Object, Row};
use crate::tape::{Recall, Result, Tape};

/// Where `st_size` is in a `stat`, and `stx_size` in a `statx`.
const SIZE_AT: [(usize, usize); 2] = [(144, 48), (256, 40)];

/// What a call names.
pub(super) enum Target {
    Open(usize),
    /// Both are absolute.
    Recorded(PathBuf),
    Unrecorded(PathBuf),
    /// A descriptor that is not recorded, or a path from one.
    Unknown,
}

impl Object {
    /// The index of the path, if the call has one.
    pub fn path_at(self, call: &Call) -> Option<usize> {
        match self {
            Self::Descriptor(_) => None,
            Self::Path(at) => Some(at),
            Self::At(at) => {
                Some(at + 1).filter(|&at| call.path(at).is_some_and(|path| !path.as_os_str().is_empty()))
            }
        }
    }
}

impl Files {
    pub fn examine(
        &mut self,
        tape: &mut Tape,
        identity: &Identity,
        call: &Call,
        object: Object,
        fill: Fill,
    ) -> Result<Step> {
        let target = self.locate(call, object);
        let Some(file) = self.key_of(&target) else {
            return self.pass_unrecorded(tape, call, &[(object, target)]);
        };
        let label = fill.label(call, file);
        if let Recall::Recorded(record) = tape.recall(label)? {
            return Ok(fill.replay(call, &record));
        }
        let targets = [(object, target)];
        let mut real = self.rewrite(tape, call, &targets)?;
        identity.translate_path(&mut real, object);
        let result = match fill {
            Fill::Fixed(at, size) if SIZE_AT.iter().any(|&(known, _)| known == size) => {
                let descriptor =
                    if let Target::Open(id) = targets[0].1 { self.descriptors.number_of(id) } else { None };
                hiding::examine(&real.call, (at, size), descriptor, |inode| tape.undo.own_links(inode))
            }
            _ => real.call.make(),
        };
        // The kernel reports a refused write once, and a restart point's sync may have taken that.
        let result = match targets[0].1 {
            Target::Open(id) if matches!(call.number as i64, libc::SYS_fsync | libc::SYS_fdatasync) => {
                self.descriptors[id].refusal.map_or(result, failure)
            }
            _ => result,
        };
        let (name, len) = match &targets[0].1 {
            &Target::Open(id) if self.descriptors[id].follows_checkpoint => {
                (Default::default(), Some(self.descriptors[id].opened.len))
            }
            Target::Recorded(path) => (to_bytes(path), self.restored.horizon(tape, file).length()),
            _ => (Default::default(), self.restored.horizon(tape, file).length()),
        };
        if let (Fill::Fixed(at, size), Some(len), 0) = (fill, len, result)
            && let Some((_, place)) = SIZE_AT.into_iter().find(|&(known, _)| known == size)
        {
            let mut status = call.bytes(at, size).to_vec();
            status[place..][..8].copy_from_slice(&len.to_ne_bytes());
            call.fill(at, &status);
        }
        tape.record(&Record { name, ..fill.record(call, label, result) });
        Ok(Step::done(result))
    }

    pub fn change(
        &mut self,
        tape: &mut Tape,
        call: &Call,
        row: &Row,
        objects: &[Object],
        doubt: Doubt,
    ) -> Result<Step> {
        let targets: Vec<_> = objects.iter().map(|&object| (object, self.locate(call, object))).collect();
        let Some(file) = targets.iter().find_map(|(_, target)| self.key_of(target)) else {
            return self.pass_unrecorded(tape, call, &targets);
        };
        let paths: Vec<_> = targets.iter().filter_map(|(_, target)| self.path_of(target)).collect();
        let is_truncation = row.name == "truncate";
        let label = Label::of(
            call.number,
            file,
            &[if is_truncation {
                call.args[1]
            } else {
                paths.last().map_or(0, |path| self.paths.key(path)).into()
            }],
        );
        let taken_name = paths.last().filter(|_| matches!(doubt, Doubt::Removes | Doubt::Moves));
        let losers = taken_name.map_or(Vec::new(), |path| self.descriptors.named(path));
        let result = match tape.recall_change(label)? {
            Recall::Recorded(record) => {
                if let (Target::Unrecorded(from), Doubt::Moves, 0) = (&targets[0].1, doubt, record.result)
                    && self.scratch.remove(&self.paths.key(from))
                {
                    // The replay has written it again, and the first has been moved.
                    let _ = rustix::fs::unlink(from);
                }
                record.result
            }
            // The history went on writing here without it.
            Recall::Live if is_truncation && self.restored.has_writes_to_repeat(file) => {
                return Ok(Step::done(0));
            }
            Recall::Extra => {
                let is_new = matches!(targets[0].1, Target::Open(id) if self.descriptors[id].is_new);
                if !tape.makes_extra(row.name, &paths[0], doubt != Doubt::Creates && !is_new)? {
                    return Ok(Step::done(0));
                }
                let real = self.rewrite(tape, call, &targets)?;
                tape.undo.make(&real.call)
            }
            Recall::Live => {
                let real = self.rewrite(tape, call, &targets)?;
                let result = match self.once.settle(tape, label, &paths)? {
                    Some(result) => result,
                    None if doubt == Doubt::Repeatable => {
                        tape.secure();
                        tape.undo.make(&real.call)
                    }
                    None => self.once.make(tape, &real.call, label, &paths, row.name),
                };
                let record =
                    Record::new(label, result, Detail::changed_unless_failed(result)).named(&joined(&paths));
                if doubt == Doubt::Repeatable {
                    tape.record(&record);
                } else {
                    tape.conclude(&record);
                }
                result
            }
        };
        if result == 0 && !matches!(&paths[..], [from, to] if from == to) {
            losers.into_iter().for_each(|id| self.descriptors[id].is_scratch = true);
        }
        match (&paths[..], doubt) {
            _ if result < 0 => {}
            ([from, to], Doubt::Moves) => self.follow_rename(from, to),
            ([path], _) if is_truncation => {
                for id in self.descriptors.ids() {
                    let file = &mut self.descriptors[id];
                    file.opened.len = if file.path == *path { call.args[1] } else { file.opened.len };
                }
            }
            _ => {}
        }
        Ok(Step::done(result))
    }

    pub fn enter(&mut self, tape: &mut Tape, call: &Call, object: Object) -> Result<Step> {
        let targets = [(object, self.locate(call, object))];
        let label =
            Label::of(call.number, self.path_of(&targets[0].1).map_or(0, |path| self.paths.key(&path)), &[]);
        if let Recall::Recorded(record) = tape.recall(label)? {
            if record.result == 0 {
                self.paths.follow(self.paths.expand(&record.name));
                self.paths.inode = record.filled().try_into().map_or(0, u64::from_le_bytes);
            }
            return Ok(Step::done(record.result));
        }
        let result = self.rewrite(tape, call, &targets)?.call.make();
        if result == 0 {
            self.paths.note_entered();
        }
        let inode = Detail::Filled(self.paths.inode.to_le_bytes().to_vec().into());
        tape.record(&Record::new(label, result, inode).named(self.paths.shorten(&self.paths.folder)));
        Ok(Step::done(result))
    }

    pub(super) fn locate(&self, call: &Call, object: Object) -> Target {
        let (Object::Descriptor(at) | Object::At(at) | Object::Path(at)) = object;
        let open = || self.descriptors.file_at(call.int(at));
        let Some(path) = object.path_at(call) else { return open().map_or(Target::Unknown, Target::Open) };
        let folder = match object {
            Object::At(_) if call.int(at) != libc::AT_FDCWD => open().map(|id| &self.descriptors[id].path),
            _ => Some(&self.paths.folder),
        };
        let path = match (call.path(path), folder) {
            (Some(path), _) if path.is_absolute() => path.to_owned(),
            (Some(path), Some(folder)) if !path.as_os_str().is_empty() => folder.join(path),
            _ => return Target::Unknown,
        };
        if self.paths.is_recorded(&path) { Target::Recorded(path) } else { Target::Unrecorded(path) }
    }

    /// The call as it can be made for real. In a replay, its folders may be placeholders.
    pub(super) fn rewrite(
        &mut self,
        tape: &Tape,
        call: &Call,
        targets: &[(Object, Target)],
    ) -> Result<Rewritten> {
        let mut real = Rewritten::from(*call);
        for (object, target) in targets {
            match (target, object.path_at(call), *object) {
                (&Target::Open(id), ..) => _ = self.descriptors.real(id, tape)?,
                (Target::Recorded(path) | Target::Unrecorded(path), Some(at), _) if !tape.is_live() => {
                    real.set_path(at, path)
                }
                (_, _, Object::At(at)) => {
                    _ = self
                        .descriptors
                        .file_at(call.int(at))
                        .map(|id| self.descriptors.real(id, tape))
                        .transpose()?
                }
                _ => {}
            }
        }
        Ok(real)
    }

    pub(super) fn pass_unrecorded(
        &mut self,
        tape: &Tape,
        call: &Call,
        targets: &[(Object, Target)],
    ) -> Result<Step> {
        if tape.is_live() || targets.iter().all(|(_, target)| matches!(target, Target::Unknown)) {
            return Ok(Step::PASS);
        }
        self.rewrite(tape, call, targets).map(Step::make)
    }

    pub(super) fn path_of(&self, target: &Target) -> Option<PathBuf> {
        match target {
            &Target::Open(id) => Some(self.descriptors[id].path.clone()),
            Target::Recorded(path) | Target::Unrecorded(path) => Some(path.clone()),
            Target::Unknown => None,
        }
    }

    /// `None` unless it is recorded.
    fn key_of(&self, target: &Target) -> Option<u32> {
        match target {
            &Target::Open(id) => Some(self.descriptors[id].key),
            Target::Recorded(path) => Some(self.paths.key(path)),
            Target::Unrecorded(_) | Target::Unknown => None,
        }
    }

    fn follow_rename(&mut self, from: &std::path::Path, to: &std::path::Path) {
        let follow = |path: &mut PathBuf| renamed(path, from, to).into_iter().for_each(|new| *path = new);
        self.descriptors.ids().into_iter().for_each(|id| follow(&mut self.descriptors[id].path));
        let Paths { folder, .. } = &mut self.paths;
        follow(folder);
    }
}
