//! Opening files, and taking over those that the process was started with.

use std::os::fd::RawFd;
use std::path::Path;

use rustix::fs::{FileType, OFlags, Stat};
use serde_bytes::ByteBuf;

use super::Files;
use super::description::{Description, changed_at};
use super::descriptors::{Entry, placeholder};
use super::names::Target;
use super::paths::{is_kernels, name_of};
use crate::call::{Call, borrowed};
use crate::identity::Identity;
use crate::record::{Class, Detail, Label, Opened, Record, to_bytes, to_path};
use crate::step::{Opening, Step, Then};
use crate::table::Object;
use crate::tape::{Recall, Result, Tape, unrepeatable};

const EXCLUSIVE: i32 = libc::O_CREAT | libc::O_EXCL;
/// The devices /dev/random and /dev/urandom.
const RANDOM: [(u32, u32); 2] = [(1, 8), (1, 9)];
const KERNEL_FILE_SYSTEMS: [i64; 4] =
    [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC, libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC];

pub type Inherited = (RawFd, i32, ByteBuf, Opened);

/// The flags of an `open`, and their index if the call has them.
pub fn open_flags(call: &Call, object: Object, fixed: Option<i32>) -> (i32, Option<usize>) {
    let at = if let Object::At(at) = object { at + 2 } else { 1 };
    fixed.map_or((call.int(at), Some(at)), |flags| (flags, None))
}

pub fn would_change(flags: i32) -> bool {
    flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != 0
}

impl Files {
    pub fn open(
        &mut self,
        tape: &mut Tape,
        identity: &Identity,
        call: &Call,
        object: Object,
        fixed: Option<i32>,
    ) -> Result<Step> {
        let (flags, flags_at) = open_flags(call, object, fixed);
        let targets = [(object, self.locate(call, object))];
        if let (Target::Unrecorded(path), true) = (&targets[0].1, would_change(flags) && !tape.is_live()) {
            self.scratch.insert(self.paths.key(path));
        }
        let Target::Recorded(path) = &targets[0].1 else { return self.pass_unrecorded(tape, call, &targets) };
        if self.restored.is_protected(path) {
            return self.pass_unrecorded(tape, call, &targets);
        }
        let label = Label::of(call.number, self.paths.key(path), &[flags as u64]);
        let recall = if would_change(flags) { tape.recall_change(label) } else { tape.recall(label) }?;
        let mut opening = Opening { label, path: path.clone(), flags, is_new: false };
        let mut real = self.rewrite(tape, call, &targets)?;
        identity.translate_path(&mut real, object);
        let is_extra = matches!(recall, Recall::Extra);
        match recall {
            Recall::Recorded(Record { result: error @ ..0, .. }) => return Ok(Step::done(error)),
            Recall::Recorded(Record { detail: Detail::Opened { file: Some(opened), .. }, .. }) => {
                if would_change(flags) {
                    self.restored.drop_carried(label.file);
                }
                return Ok(self.open_virtually(
                    tape,
                    Description::new(label.file, opening.path, flags, *opened, false),
                ));
            }
            Recall::Recorded(_) => return Ok(Step::make(real)),
            _ => {}
        }
        if tape.settings.is_mirrored {
            // NFS finds out that another node has replaced a file when the old one is gone, but the undo log keeps that.
            dalsegno_os::remote::refresh_name(path);
        }
        if let Some(file) = self.restored.adopt(&self.paths, label.file, flags) {
            return Ok(self.open_virtually(tape, file));
        }
        match would_change(flags) {
            false => {}
            true if is_extra => {
                let found = rustix::fs::stat(path).ok();
                let is_file = found.is_some_and(|found| FileType::from_raw_mode(found.st_mode).is_file());
                opening.is_new = !is_file;
                let is_special = found.is_some() && !is_file && flags & libc::O_TMPFILE != libc::O_TMPFILE;
                if !is_special
                    && !tape.makes_extra("write to", path, is_file && flags & EXCLUSIVE != EXCLUSIVE)?
                {
                    let (inode, len) = found.map_or((0, 0), |found| (found.st_ino, found.st_size as u64));
                    let opened =
                        Opened { class: Class::File, inode, serial: 0, offset: 0, len, is_recent: true };
                    return Ok(self.open_virtually(
                        tape,
                        Description::new(label.file, opening.path, flags, opened, false),
                    ));
                }
            }
            true => match flags_at.filter(|_| flags & EXCLUSIVE == EXCLUSIVE) {
                Some(at) => return self.create(tape, real.call, at, opening),
                None => tape.secure(),
            },
        }
        Ok(Step::Blocking(real, Then::Open(opening)))
    }

    /// An exclusive create, which never waits for another process.
    fn create(&mut self, tape: &mut Tape, call: Call, flags_at: usize, opening: Opening) -> Result<Step> {
        let (label, path) = (opening.label, std::slice::from_ref(&opening.path));
        let result = match self.once.settle(tape, label, path)? {
            None => self.once.make(tape, &call, label, path, "create"),
            Some(error @ ..0) => error,
            Some(_) => {
                match call.with(flags_at, (opening.flags & !(EXCLUSIVE | libc::O_TRUNC)) as u64).make() {
                    ..0 => {
                        let path = opening.path.display();
                        return unrepeatable(format!(
                            "it died as it created {path}, which it cannot open now"
                        ));
                    }
                    descriptor => descriptor,
                }
            }
        };
        self.finish_opening(tape, opening, result);
        tape.secure();
        Ok(Step::done(result))
    }

    pub fn finish_opening(
        &mut self,
        tape: &mut Tape,
        Opening { label, path, flags, is_new }: Opening,
        result: i64,
    ) {
        let descriptor = result as RawFd;
        let status = (result >= 0).then(|| rustix::fs::fstat(borrowed(descriptor)).ok()).flatten();
        let opened = status.and_then(|status| self.describe(descriptor, &path, &status, 0));
        let is_named_pipe = status.is_some_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo())
            && !is_kernels(&path);
        if is_named_pipe {
            tape.give_up(|| format!("it opened the named pipe {}", path.display()));
        }
        self.descriptors.set(descriptor, is_named_pipe.then_some(Entry::Foreign));
        if let Some(opened) = opened.clone() {
            let file =
                Description { is_new, ..Description::new(label.file, path.clone(), flags, opened, true) };
            self.add(tape, descriptor, file);
        }
        let has_changed = opened.is_some() && flags & (libc::O_TRUNC | libc::O_EXCL) != 0;
        // Its number is left out: a replay takes the lowest that is free, as the kernel did.
        tape.record(
            &Record::new(label, result.min(0), Detail::Opened { file: opened.map(Box::new), has_changed })
                .named(&path),
        );
    }

    /// Lists the files that the process was started with.
    pub fn survey(&mut self) -> Vec<Inherited> {
        let mut found: Vec<Inherited> = Vec::new();
        for descriptor in dalsegno_os::numbers_in(c"/proc/self/fd") {
            let file = borrowed(descriptor);
            let examined = (|| {
                Some((
                    rustix::fs::fstat(file).ok()?,
                    rustix::fs::fcntl_getfl(file).ok()?,
                    rustix::fs::tell(file).ok()?,
                ))
            })();
            // A file without a name is the job's own shared memory, or a wrapper's here-document.
            let is_file =
                |status: &Stat| FileType::from_raw_mode(status.st_mode).is_file() && status.st_nlink > 0;
            let Some((status, flags, offset)) = examined.filter(|(status, ..)| is_file(status)) else {
                continue;
            };
            let (path, flags) = (&name_of(descriptor), flags.bits() as i32);
            // As after `2>&1`.
            let twin = found
                .iter()
                .find(|(_, its, _, twin)| (*its, twin.inode, twin.offset) == (flags, status.st_ino, offset));
            let opened =
                twin.map(|twin| twin.3.clone()).or_else(|| self.describe(descriptor, path, &status, offset));
            found.extend(
                opened
                    .filter(|_| self.paths.is_recorded(path))
                    .map(|opened| (descriptor, flags, to_bytes(path), opened)),
            );
        }
        found
    }

    /// `inherited` are those that the rank's first process had.
    pub fn inherit(&mut self, tape: &Tape, inherited: Vec<Inherited>) {
        [1, 2].into_iter().for_each(|descriptor| self.descriptors.set(descriptor, Some(Entry::Output)));
        for (descriptor, flags, path, opened) in inherited {
            let is_same = rustix::fs::fstat(borrowed(descriptor)).is_ok_and(|now| now.st_ino == opened.inode);
            match self.descriptors.find(|twin| twin.opened.serial == opened.serial) {
                // A wrapper has given it another file this time, such as a temporary one.
                _ if !is_same => {}
                Some(twin) => self.descriptors.set(descriptor, Some(Entry::File(twin))),
                None => {
                    let mut file = Description::new(
                        self.paths.key(to_path(&path)),
                        to_path(&path).into(),
                        flags,
                        opened,
                        true,
                    );
                    (file.is_from_startup, file.inherited_as) =
                        (self.restored.awaits_checkpoint(tape), Some(descriptor));
                    file.has_wrappers_lock =
                        std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}"))
                            .is_ok_and(|about| about.contains("\nlock:"));
                    self.descriptors.add(descriptor, file);
                }
            }
        }
    }

    /// `None` for what is not recorded.
    fn describe(&mut self, descriptor: RawFd, path: &Path, status: &Stat, offset: u64) -> Option<Opened> {
        let device = (rustix::fs::major(status.st_rdev), rustix::fs::minor(status.st_rdev));
        let is_made_up = || {
            is_kernels(path)
                && rustix::fs::fstatfs(borrowed(descriptor))
                    .is_ok_and(|found| KERNEL_FILE_SYSTEMS.contains(&found.f_type))
        };
        let class = match FileType::from_raw_mode(status.st_mode) {
            FileType::CharacterDevice if RANDOM.contains(&device) => Class::Kernel,
            FileType::RegularFile | FileType::Directory if is_made_up() => Class::Kernel,
            FileType::RegularFile => Class::File,
            FileType::Directory => Class::Folder,
            _ => return None,
        };
        let (len, is_recent) = (status.st_size as u64, changed_at(status) >= self.descriptors.began);
        Some(Opened {
            class,
            inode: status.st_ino,
            serial: self.descriptors.new_serial(),
            offset,
            len,
            is_recent,
        })
    }

    fn open_virtually(&mut self, tape: &Tape, file: Description) -> Step {
        let descriptor = placeholder(file.flags);
        if descriptor >= 0 {
            self.add(tape, descriptor as RawFd, file);
        }
        Step::done(descriptor)
    }

    fn add(&mut self, tape: &Tape, descriptor: RawFd, mut file: Description) {
        file.is_from_startup = self.restored.awaits_checkpoint(tape);
        file.flags = OFlags::from_bits_retain(file.flags as u32).difference(OFlags::TRUNC).bits() as i32;
        let id = self.descriptors.add(descriptor, file);
        if tape.is_live() {
            // One that has gone fails when it is used.
            let _ = self.descriptors.real(id, tape);
            self.descriptors.store();
        }
    }
}
