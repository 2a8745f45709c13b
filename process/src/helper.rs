//! The rank's other processes: its children, and the wrapper that starts it.
//!
//! A wrapper is not recorded, and may be run again. It has then made its preparations once already, and the
//! rank has gone on from them. So until the rank has joined, it changes no file that was there before.

use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dalsegno_os::remote;
use dalsegno_recovery::enrolment::{Failure, JOURNAL_VARIABLE, Question, Role};
use dalsegno_undo::FirstNames;
use rustix::fs::{FileType, SeekFrom};

use crate::agent::{Agent, Surroundings};
use crate::call::{Call, Rewritten, borrowed};
use crate::files::{Paths, absolute, identify, is_kernels, name_of, open_flags, would_change};
use crate::identity::{Identity, names_process};
use crate::launch::{Launch, is_the_jobs};
use crate::step::{Step, Then, Verdict};
use crate::table::{Doubt, Fill, Kind, Object, Row};
use crate::undo::Undo;
use crate::{directions, hiding};

const PRELOAD: &str = "LD_PRELOAD";

#[derive(Default)]
pub struct Helper {
    /// The agent is asked only when that matters, which for most commands is never.
    known: Option<Option<Known>>,
    /// What the last `exec` was given, if this process had to change that.
    environment: (Vec<u64>, Vec<u8>),
    has_read_input: bool,
    /// Whether the calls are another process's, and so cannot be given other paths.
    pub is_tracer: bool,
    undo: Option<Undo>,
}

struct Known {
    surroundings: Surroundings,
    identity: Identity,
    paths: Paths,
    /// For a wrapper that has not yet told of a change beside the rank: the files that it may always write.
    watched: Option<Vec<(u64, u64)>>,
    /// How many changes the rank's other processes had made when one was last seen killed.
    changes_sent: u64,
    /// Read once the rank has joined.
    first_names: Option<Arc<FirstNames>>,
}

impl Helper {
    pub fn learn(&mut self, surroundings: Surroundings, identity: Option<Identity>, role: Role) {
        let identity = identity.unwrap_or_else(|| Identity::new(surroundings.board.clone()));
        let watched = if let Role::Wrapper { streams } = role { Some(streams) } else { None };
        // A restored process has another agent.
        self.undo = None;
        self.known = Some(Some(Known {
            paths: Paths::new(surroundings.unrecorded.clone()),
            surroundings,
            identity,
            watched,
            changes_sent: 0,
            first_names: None,
        }));
    }

    /// Whether this process descends from the rank, and so is no wrapper.
    pub fn is_child(&mut self, agent: &Agent) -> bool {
        self.know(agent).is_some_and(|known| known.watched.is_none())
    }

    pub fn has_rank_joined(&mut self, agent: &Agent) -> bool {
        self.know(agent).is_some_and(|known| known.surroundings.notices.has_joined())
    }

    pub fn become_child(&mut self, agent: &Agent) {
        self.know(agent).into_iter().for_each(|known| known.watched = None);
    }

    pub fn note_forked(&mut self) {
        self.known.iter_mut().flatten().for_each(|known| known.identity = known.identity.of_child());
    }

    /// For a call that may change a file.
    pub fn undo(&mut self, agent: &Agent, call: &Call, kind: Kind) -> Option<&mut Undo> {
        // Most commands write only to pipes.
        let is_file = |status: rustix::fs::Stat| FileType::from_raw_mode(status.st_mode).is_file();
        if self.undo.is_none()
            && matches!(kind, Kind::Write(_))
            && !rustix::fs::fstat(borrowed(call.int(0))).is_ok_and(is_file)
        {
            return None;
        }
        self.own_undo(agent)
    }

    pub fn own_undo(&mut self, agent: &Agent) -> Option<&mut Undo> {
        if self.undo.is_none() {
            self.undo = self.know(agent).map(|known| Undo::new(agent.clone(), known.surroundings.clone()));
        }
        self.undo.as_mut()
    }

    pub fn undo_so_far(&mut self) -> Option<&mut Undo> {
        self.undo.as_mut()
    }

    /// As `handle`, where the wrapper may have made files under new names.
    pub fn handle_in_a_rerun(&mut self, agent: &Agent, call: &Call, row: &Row) -> Step {
        let Some(names) = self.first_names(agent).filter(|names| !names.is_empty()) else {
            return self.handle(agent, call, row);
        };
        self.own_undo(agent)
            .into_iter()
            .for_each(|undo| directions::clear_for_removal(&names, undo, call, row));
        match (directions::redirect(&names, call, row), row.kind) {
            (_, Kind::List) => {
                let new: Vec<_> = names.within(&name_of(call.int(0))).filter_map(Path::file_name).collect();
                Step::done(hiding::list_without(call, &new))
            }
            (Some(real), _) => match self.handle(agent, &real.call, row) {
                done @ Step::Now(Verdict::Done(_)) => done,
                _ => Step::make(real),
            },
            (None, _) => self.handle(agent, call, row),
        }
    }

    pub fn handle(&mut self, agent: &Agent, call: &Call, row: &Row) -> Step {
        if let Kind::Open(object, _) = row.kind {
            self.refresh_name(agent, call, object);
        }
        let handled = match row.kind {
            Kind::Open(object, fixed) if would_change(open_flags(call, object, fixed).0) => {
                self.open(agent, call, object, fixed)
            }
            Kind::Examine(object, Fill::Fixed(at, size)) if row.name == "stat" => {
                self.look_in_proc(agent, call, object).or_else(|| {
                    let descriptor = object.path_at(call).is_none().then(|| call.int(0));
                    let own_links = |inode| self.undo(agent, call, row.kind)?.own_links(inode);
                    Some(Step::done(hiding::examine(call, (at, size), descriptor, own_links)))
                })
            }
            Kind::Open(object, _) | Kind::Examine(object, _) => self.look_in_proc(agent, call, object),
            Kind::Change(objects, doubt) => self.change(agent, call, objects, doubt),
            Kind::Read(_) if call.int(0) == 0 && !std::mem::replace(&mut self.has_read_input, true) => {
                let input = rustix::fs::fstat(borrowed(0)).ok();
                if let Some(pipe) = input.filter(|input| FileType::from_raw_mode(input.st_mode).is_fifo()) {
                    agent.tell(&Question::ReadsPipe { inode: pipe.st_ino, for_a_child: false });
                }
                None
            }
            Kind::Write(transfer) => {
                self.write(agent, call.int(0), call.buffers(transfer.is_vector).len() as u64)
            }
            // The caller then reads and writes.
            Kind::Copy { to: (to, _), .. } => {
                self.write(agent, call.int(to), 0).map(|_| Step::done(-i64::from(libc::EINVAL)))
            }
            Kind::Wait => Some(Step::make((*call).into())),
            Kind::Absent => Some(Step::done(-i64::from(libc::ENOSYS))),
            Kind::Kill => self
                .know(agent)
                .and_then(|known| known.identity.translate(call, row))
                .map(|real| Step::make(real.into())),
            Kind::ParentId => self
                .known
                .iter()
                .flatten()
                .next()
                .and_then(|known| known.identity.shown_parent())
                .map(Step::done),
            _ => None,
        };
        handled.unwrap_or(Step::PASS)
    }

    /// A process that sets `LD_PRELOAD` for a tool of its own must not cost the rank its journal, and one that gives a
    /// child an environment of its own must not hide that child's changes. One that removes just that variable means it.
    pub fn exec(&mut self, launch: &Launch, call: &Call, at: usize, has_joined: bool) -> Step {
        let find = |name: &str| {
            call.strings(at).find_map(|(address, entry)| {
                Some((address, entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?))
            })
        };
        let (ours, theirs) = (&launch.preloaded[..], find(PRELOAD));
        let is_cleared = find(JOURNAL_VARIABLE).is_none()
            && (has_joined
                || self.know(&launch.agent).is_some_and(|known| known.surroundings.notices.has_joined()));
        let is_stale = |entry: &[u8]| {
            let is_it = |known: &Vec<u8>| known.strip_suffix(b"\0") == Some(entry);
            launch.stale_variables.iter().any(is_it) && !launch.variables.iter().any(is_it)
        };
        let has_stale = call.strings(at).any(|(_, entry)| is_stale(entry));
        let lacks_ours = theirs.map_or(is_cleared, |(_, list)| {
            !list.split(|byte| b" :".contains(byte)).any(|library| library == ours)
        });
        if ours.is_empty() || !lacks_ours && !is_cleared && !has_stale {
            return Step::PASS;
        }
        let (replaced, list) = theirs.unwrap_or((0, b""));
        let libraries: Vec<_> =
            [if lacks_ours { ours } else { b"" }, list].into_iter().filter(|list| !list.is_empty()).collect();
        let entry = [PRELOAD.as_bytes(), b"=", &libraries.join(&b':'), b"\0"].concat();
        let is_renewed = |entry: &[u8]| (is_cleared || has_stale) && is_the_jobs(entry);
        let kept = call.strings(at).filter(|&(address, entry)| address != replaced && !is_renewed(entry));
        let variables = launch.variables.iter().filter(|_| is_cleared || has_stale);
        let preloads = (!libraries.is_empty()).then_some(&entry);
        let (kept, added) =
            (kept.map(|(address, _)| address), variables.chain(preloads).map(|entry| entry.as_ptr() as u64));
        self.environment = (kept.chain(added).chain([0]).collect(), entry);
        Step::make(call.with(at, self.environment.0.as_ptr() as u64).into())
    }

    /// A wait has returned. A wrapper that has seen its rank killed would go on as if that had ended, so it stands
    /// still until the agent kills it too.
    pub fn finish_waiting(&mut self, agent: &Agent, call: &Call, result: i64) {
        let killed = if call.number == libc::SYS_wait4 as u64 {
            call.get::<i32>(1)
                .filter(|&status| result > 0 && libc::WIFSIGNALED(status))
                .map(|_| result as i32)
        } else {
            let is_death =
                |info: &[i32; 5]| result == 0 && [libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info[2]);
            call.get(2).filter(is_death).map(|info| info[4])
        };
        let Some((process, known)) = killed.and_then(|process| Some((process, self.know(agent)?))) else {
            return;
        };
        let notices = known.surroundings.notices.clone();
        let changes = notices.generations().helpers_changes();
        if !notices.is_process(process) && std::mem::replace(&mut known.changes_sent, changes) != changes {
            self.own_undo(agent).into_iter().for_each(Undo::send_for_the_killed);
        }
        while notices.has_joined() && notices.is_process(process) {
            // In a process group of its own, it would then wait for ever.
            if agent.is_gone() {
                dalsegno_os::process::kill_self();
            }
            let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 1, tv_nsec: 0 });
        }
    }

    /// The paths that a call would change, as far as the job answers for them.
    pub fn changed_paths(&mut self, agent: &Agent, call: &Call, kind: Kind) -> Vec<PathBuf> {
        let paths = match kind {
            Kind::Open(object, fixed) if would_change(open_flags(call, object, fixed).0) => {
                absolute(call, object).into_iter().collect()
            }
            Kind::Change(objects, _) => objects.iter().filter_map(|&object| absolute(call, object)).collect(),
            _ => Vec::new(),
        };
        let is_the_jobs = |path: &PathBuf| {
            !is_kernels(path) && self.know(agent).is_some_and(|known| known.paths.is_recorded(path))
        };
        paths.into_iter().filter(is_the_jobs).collect()
    }

    /// The undo log keeps a file that another node has replaced, so NFS would go on finding that one.
    fn refresh_name(&mut self, agent: &Agent, call: &Call, object: Object) -> Option<()> {
        call.path(object.path_at(call)?).filter(|path| !is_kernels(path))?;
        let path = absolute(call, object).filter(|path| self.known.is_some() || !remote::is_local(path))?;
        let known = self.know(agent)?;
        let has_other_nodes = known.surroundings.undo.as_ref()?.host.is_some();
        (has_other_nodes && known.paths.is_recorded(&path)).then(|| remote::refresh_name(&path))
    }

    fn open(&mut self, agent: &Agent, call: &Call, object: Object, fixed: Option<i32>) -> Option<Step> {
        let path = self.watched_path(agent, call, object)?;
        let (is_file, old) = (path.is_file(), self.rerun_at(agent, &path)?);
        let real = without_emptying(call, object, fixed);
        (is_file && is_older(&std::fs::canonicalize(&path).ok()?, old)).then(|| Step::make(real.into()))
    }

    fn change(&mut self, agent: &Agent, call: &Call, objects: &[Object], doubt: Doubt) -> Option<Step> {
        let paths: Vec<_> =
            objects.iter().filter_map(|&object| self.watched_path(agent, call, object)).collect();
        let old = self.rerun_at(agent, paths.first()?)?;
        let touches_old = paths.iter().any(|path| is_older(path, old));
        // What was to be moved or removed has been, the first time.
        let is_done = matches!(doubt, Doubt::Removes | Doubt::Moves) && identify(&paths[0]).is_none();
        if doubt == Doubt::Moves && touches_old && !is_done && !is_older(&paths[0], old) {
            // A draft that was to replace the file is not left lying about.
            let _ = rustix::fs::unlink(&paths[0]);
        }
        (touches_old || is_done).then(|| Step::done(0))
    }

    fn write(&mut self, agent: &Agent, descriptor: RawFd, len: u64) -> Option<Step> {
        if matches!(&self.known, Some(None | Some(Known { watched: None, .. }))) {
            return None;
        }
        let status = rustix::fs::fstat(borrowed(descriptor))
            .ok()
            .filter(|status| FileType::from_raw_mode(status.st_mode).is_file())?;
        let known = self.know(agent)?;
        let notices = &known.surroundings.notices;
        let matters = notices.has_joined() || notices.rerun_at().is_some();
        known.watched.as_ref().filter(|streams| {
            matters && status.st_nlink > 0 && !streams.contains(&(status.st_dev, status.st_ino))
        })?;
        let path = self.watched_path(agent, &Call::new(0, [descriptor as u64]), Object::Descriptor(0))?;
        is_older(&path, self.rerun_at(agent, &path)?).then(|| {
            self.known.iter().flatten().for_each(|known| known.surroundings.notices.note_dropped_write());
            let _ = rustix::fs::seek(borrowed(descriptor), SeekFrom::Current(len as i64));
            Step::done(len as i64)
        })
    }

    fn look_in_proc(&mut self, agent: &Agent, call: &Call, object: Object) -> Option<Step> {
        object.path_at(call).and_then(|at| call.path(at)).filter(|path| names_process(path))?;
        let mut real = Rewritten::from(*call);
        self.know(agent)?.identity.translate_path(&mut real, object);
        Some(Step::Blocking(real, Then::Nothing))
    }

    /// The absolute path, if this is a wrapper and the path is recorded.
    fn watched_path(&mut self, agent: &Agent, call: &Call, object: Object) -> Option<PathBuf> {
        let path = absolute(call, object).filter(|path| !is_kernels(path))?;
        self.know(agent)
            .filter(|known| known.watched.is_some() && known.paths.is_recorded(&path))
            .map(|_| path)
    }

    /// When the wrapper was started again, if it is repeating its preparations. A change after the join
    /// would be made twice by a wrapper that runs again, so the agent is told of it.
    fn rerun_at(&mut self, agent: &Agent, path: &Path) -> Option<u64> {
        let known = self.know(agent)?;
        if known.surroundings.notices.has_joined() {
            agent.tell(&Question::WrapperChanges(path.to_string_lossy().into()));
            known.watched = None;
        }
        known.surroundings.notices.rerun_at()
    }

    fn first_names(&mut self, agent: &Agent) -> Option<Arc<FirstNames>> {
        let is_tracer = self.is_tracer;
        let Known { surroundings, first_names, .. } = self.know(agent)?;
        let settings =
            surroundings.undo.as_ref().filter(|_| !is_tracer && surroundings.notices.has_joined())?;
        let read = || {
            FirstNames::read(settings).unwrap_or_else(|cause| agent.fail(Failure::NoUndo(cause.to_string())))
        };
        Some(first_names.get_or_insert_with(|| read().into()).clone())
    }

    fn know(&mut self, agent: &Agent) -> Option<&mut Known> {
        if self.known.is_none() {
            self.known = Some(None);
            let (surroundings, role, _) = agent.introduce(&Question::Role).ok()?;
            self.learn(surroundings, None, role);
        }
        self.known.as_mut()?.as_mut()
    }
}

/// The `open` that leaves an existing file as it is.
pub fn without_emptying(call: &Call, object: Object, fixed: Option<i32>) -> Call {
    let (flags, at) = open_flags(call, object, fixed);
    let gentle = (flags & !(libc::O_TRUNC | libc::O_EXCL)) as u64;
    at.map_or(
        Call::new(libc::SYS_openat, [libc::AT_FDCWD as u64, call.args[0], gentle, call.args[1]]),
        |at| call.with(at, gentle),
    )
}

/// A file system that does not date its files' birth makes them all look old.
fn is_older(path: &Path, than: u64) -> bool {
    identify(path).is_some_and(|file| file.born.is_none_or(|born| born < than))
}
