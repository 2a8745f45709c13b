//! Calls by a thread that is not recorded. They are made for real, in a replay too, so each that changes a
//! file or uses a recorded one makes the rank unrepeatable.

use std::os::fd::RawFd;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::description::changed_at;
use super::descriptors::Entry;
use super::locks::is_posix_lock;
use super::names::Target;
use super::open::{open_flags, would_change};
use super::paths::{is_kernels, name_of};
use super::{Files, pipes};
use crate::call::{Call, borrowed, failure};
use crate::step::{ForeignOpening, Step, Then};
use crate::table::{Kind, Object};
use crate::tape::{Extras, Result, Tape, unrepeatable};

impl Files {
    /// `who` is the subject of the sentence that says why the rank is unrepeatable.
    pub fn handle_foreign(&mut self, tape: &mut Tape, call: &Call, kind: Kind, who: &str) -> Result<Step> {
        let (descriptor, changes) = match kind {
            Kind::Open(object, fixed) => {
                return self.open_foreign(tape, call, object, open_flags(call, object, fixed).0, who);
            }
            Kind::Change(objects, _) => return self.change_foreign(tape, call, objects, who),
            Kind::Examine(object, _) => {
                let targets = [(object, self.locate(call, object))];
                self.check_unchanged(tape, &targets[0].1, who)?;
                return self.rewrite(tape, call, &targets).map(Step::make);
            }
            Kind::Enter(object) => {
                tape.give_up(|| format!("{who} changed the working folder"));
                let result = self.rewrite(tape, call, &[(object, self.locate(call, object))])?.call.make();
                self.paths.note_entered();
                return Ok(Step::done(result));
            }
            Kind::Fcntl if matches!(call.int(1), libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => {
                return self.duplicate(tape, call, None, false);
            }
            Kind::Fcntl if matches!(call.int(1), libc::F_GETFD | libc::F_SETFD) => return Ok(Step::PASS),
            Kind::Fcntl if is_posix_lock(call) => {
                self.use_foreign(tape, call.int(0), false, who)?;
                return self.locks.lock_for_process(&mut self.descriptors, tape, call);
            }
            Kind::Copy { from, to, .. } => {
                self.use_foreign(tape, call.int(from.0), false, who)?;
                (call.int(to.0), true)
            }
            Kind::Write(_) => (call.int(0), true),
            Kind::Map => {
                let is_shared = call.int(3) & libc::MAP_SHARED != 0 && call.int(2) & libc::PROT_WRITE != 0;
                self.mappings.has_mapped |= is_shared;
                (call.int(4), is_shared)
            }
            Kind::Read(_) | Kind::List | Kind::Seek | Kind::Fcntl | Kind::Flock | Kind::Ioctl => {
                (call.int(0), false)
            }
            _ => return Ok(Step::PASS),
        };
        self.use_foreign(tape, descriptor, changes, who)?;
        Ok(Step::PASS)
    }

    pub fn finish_foreign_opening(
        &mut self,
        tape: &mut Tape,
        ForeignOpening { path, changes }: ForeignOpening,
        result: i64,
    ) {
        let status = rustix::fs::fstat(borrowed(result as RawFd))
            .ok()
            .filter(|status| FileType::from_raw_mode(status.st_mode).is_file());
        self.descriptors.set(result as RawFd, status.filter(|_| changes).map(|_| Entry::Foreign));
        // A file that is older than the rank reads the same in a replay.
        if status.is_some_and(|status| changed_at(&status) >= self.descriptors.began) && !changes {
            tape.give_up(|| {
                format!("another thread read {}, which has changed since the rank began", path.display())
            });
        }
    }

    fn use_foreign(&mut self, tape: &mut Tape, descriptor: RawFd, changes: bool, who: &str) -> Result<()> {
        let verb = if changes { "wrote to" } else { "used" };
        match self.descriptors.get(descriptor) {
            Some(Entry::File(id)) => {
                tape.give_up(|| format!("{who} {verb} {}", self.descriptors[id].path.display()));
                self.descriptors[id].has_other_user = true;
                if !self.descriptors[id].is_real {
                    self.descriptors.real(id, tape)?;
                }
            }
            Some(Entry::Foreign) => {
                tape.give_up(|| format!("{who} {verb} {}", name_of(descriptor).display()))
            }
            Some(Entry::Pipe { .. }) if pipes::of_child(&self.descriptors, descriptor) == Some(true) => {
                tape.give_up(|| format!("{who} used a pipe to a child"));
            }
            _ => {}
        }
        Ok(())
    }

    /// In a replay, the thread must find at this path what it found the first time.
    fn check_unchanged(&self, tape: &Tape, target: &Target, who: &str) -> Result<()> {
        let Target::Recorded(path) = target else { return Ok(()) };
        if tape.is_live() || tape.extras != Extras::Diverge || tape.settings.is_read_only || is_kernels(path)
        {
            return Ok(());
        }
        // If it is missing, its folder tells whether it may have been there.
        match path.ancestors().find_map(|path| rustix::fs::stat(path).ok()) {
            Some(status) if changed_at(&status) >= self.descriptors.began => unrepeatable(format!(
                "{who} looks at {}, which may have changed since the rank began",
                path.display()
            )),
            _ => Ok(()),
        }
    }

    fn open_foreign(
        &mut self,
        tape: &mut Tape,
        call: &Call,
        object: Object,
        flags: i32,
        who: &str,
    ) -> Result<Step> {
        // `malloc` reads some of these, and this copy of the journal may be allocating with it.
        if object.path_at(call).and_then(|at| call.path(at)).is_some_and(is_kernels) {
            return Ok(Step::PASS);
        }
        let targets = [(object, self.locate(call, object))];
        let path = match &targets[0].1 {
            Target::Recorded(path) if !self.restored.is_protected(path) => path.clone(),
            _ => return self.pass_unrecorded(tape, call, &targets),
        };
        let changes = would_change(flags);
        if tape.settings.is_mirrored {
            dalsegno_os::remote::refresh_name(&path);
        }
        self.check_unchanged(tape, &targets[0].1, who)?;
        if changes && tape.settings.is_read_only {
            return Ok(Step::done(failure(Errno::ROFS)));
        } else if changes {
            tape.give_up(|| format!("{who} wrote to {}", path.display()));
        }
        Ok(Step::Blocking(
            self.rewrite(tape, call, &targets)?,
            Then::OpenForeign(ForeignOpening { path, changes }),
        ))
    }

    fn change_foreign(
        &mut self,
        tape: &mut Tape,
        call: &Call,
        objects: &[Object],
        who: &str,
    ) -> Result<Step> {
        let targets: Vec<_> = objects.iter().map(|&object| (object, self.locate(call, object))).collect();
        let recorded =
            targets.iter().find(|(_, target)| matches!(target, Target::Open(_) | Target::Recorded(_)));
        if let Some(path) = recorded.and_then(|(_, target)| self.path_of(target)) {
            if tape.settings.is_read_only {
                return Ok(Step::done(0));
            }
            tape.give_up(|| format!("{who} changed {}", path.display()));
        }
        self.rewrite(tape, call, &targets).map(Step::make)
    }
}
