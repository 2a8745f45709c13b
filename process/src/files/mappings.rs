//! Mapped files and shared memory. What goes through a mapping is not recorded, so the file must be as it was.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use dalsegno_os::aside;
use dalsegno_os::mappings::Mapping;
use rustix::fs::Stat;

use super::description::changed_at;
use super::descriptors::Descriptors;
use super::paths::{Paths, is_kernels, name_of};
use super::version::{self, Version};
use crate::call::{Call, borrowed};
use crate::record::{Detail, Label, Record, to_path};
use crate::step::Step;
use crate::tape::{Recall, Result, Tape, unrepeatable};

const CHANGED: &str = "has changed since the rank mapped it";
/// How the name of an attached segment begins.
const SYSTEM_V: &str = "/SYSV";

pub struct Mappings {
    /// When the rank first started.
    began: u64,
    /// Whether it has ever shared a mapping of a file that it can write, or attached a segment.
    pub has_mapped: bool,
    /// By inode.
    mapped: BTreeMap<u64, Version>,
    /// Those of them that others write. A store through a mapping need not change a file's time.
    changing: BTreeSet<u64>,
    /// Shared mappings that a start-up has made again, each with its address and its file. They are private until the
    /// checkpoint is restored, as start-up has done its work there.
    withheld: Vec<(Call, u64, OwnedFd)>,
}

impl Mappings {
    pub fn new(began: u64) -> Self {
        Self {
            began,
            has_mapped: false,
            mapped: BTreeMap::new(),
            changing: BTreeSet::new(),
            withheld: Vec::new(),
        }
    }

    pub fn map(
        &mut self,
        descriptors: &mut Descriptors,
        tape: &mut Tape,
        call: &Call,
        is_start_up: bool,
    ) -> Result<Step> {
        let Some(id) = descriptors.file_at(call.int(4)) else {
            return descriptors.pass_foreign(tape, call.int(4), true);
        };
        let file = &descriptors[id];
        let is_shared = call.int(3) & libc::MAP_SHARED != 0 && file.is_writable();
        // `mprotect` is not caught, so one that could be made writable counts too.
        if is_shared {
            self.has_mapped = true;
            tape.give_up(|| format!("it has a writable shared mapping of {}", file.path.display()));
        }
        let label = Label::of(call.number, file.key, &[call.args[1], call.args[5]]);
        let recall = tape.recall(label)?;
        let real = borrowed(descriptors.real(id, tape)?);
        let status = rustix::fs::fstat(real);
        if let Ok(status) = status
            && call.int(3) & libc::MAP_SHARED != 0
            && !is_shared
            && changed_at(&status) >= self.began
            && tape.is_live()
            && may_have_writers(call.int(4))
        {
            self.changing.insert(status.st_ino);
            tape.give_up(|| changing(&descriptors[id].path));
        }
        let path = std::path::PathBuf::from(format!("/proc/self/fd/{}", real.as_raw_fd()));
        let version =
            status.map_or_else(|_| Version::default(), |status| version::of(&status, &path, self.began));
        let has_changed = |then: Vec<u64>| {
            status.is_ok_and(|status| version::has_changed(&then, &status, &path, self.began))
        };
        self.mapped.extend(status.map(|status| (status.st_ino, version)));
        match recall {
            Recall::Recorded(record)
                if !is_shared && has_changed(bytemuck::pod_collect_to_vec(record.filled())) =>
            {
                Err(descriptors[id].lost(CHANGED.into()))
            }
            _ if is_shared && (tape.settings.is_read_only || is_start_up) => {
                let address = call.with(3, (call.int(3) & !libc::MAP_TYPE | libc::MAP_PRIVATE) as u64).make();
                let file = borrowed(call.int(4))
                    .try_clone_to_owned()
                    .ok()
                    .filter(|_| address >= 0 && !tape.settings.is_read_only);
                self.withheld.extend(file.map(|file| (*call, address as u64, aside::descriptor(file))));
                Ok(Step::done(address))
            }
            _ => {
                tape.note(label, 0, Detail::Filled(bytemuck::bytes_of(&version).to_vec().into()));
                Ok(Step::PASS)
            }
        }
    }

    /// The checkpoint has been restored.
    pub fn share_again(&mut self, tape: &mut Tape) -> Result<()> {
        let all = if self.withheld.is_empty() { Vec::new() } else { mappings() };
        for (call, address, file) in std::mem::take(&mut self.withheld).into_iter().rev() {
            let inode = rustix::fs::fstat(&file).map_or(0, |status| status.st_ino);
            let (start, end) = (address as usize, address.saturating_add(call.args[1]) as usize);
            let is_its = |mapping: &&Mapping| {
                mapping.inode == inode && mapping.addresses.start < end && start < mapping.addresses.end
            };
            for mapping in all.iter().filter(is_its) {
                let (first, fixed) = (mapping.addresses.start as u64, (call.int(3) | libc::MAP_FIXED) as u64);
                let arguments = [
                    first,
                    mapping.addresses.len() as u64,
                    call.args[2],
                    fixed,
                    file.as_raw_fd() as u64,
                    mapping.offset,
                ];
                if tape.undo.make(&Call::new(libc::SYS_mmap, arguments)) < 0 {
                    return unrepeatable(format!("{} cannot be mapped again", mapping.name.display()));
                }
            }
        }
        Ok(())
    }

    pub fn note_loaded(&self, paths: &Paths, tape: &mut Tape, path: &Path) {
        let path = paths.folder.join(path);
        if let (true, Ok(status)) = (tape.is_live() && paths.is_recorded(&path), rustix::fs::stat(&path)) {
            tape.keep(
                &Record::unlabelled(Detail::Loaded(version::of(&status, &path, self.began))).named(&path),
            );
            // Code that a program compiles as it runs is often removed at once.
            if let Some(host) = tape.host().filter(|_| changed_at(&status) >= self.began) {
                (host.ask_for_snapshot)();
            }
        }
    }

    /// The loader will read for real what the history has loaded. If that `matters`, it must be the same.
    pub fn check_loaded(&self, tape: &mut Tape, matters: bool) -> Result<()> {
        let loaded = tape.history.extract(|record| matches!(record.detail, Detail::Loaded(_)));
        let has_changed = |record: &&Record| {
            let path = to_path(&record.name);
            let is_as = |then: Version| {
                rustix::fs::stat(path).is_ok_and(|now| !version::has_changed(&then, &now, path, self.began))
            };
            !matches!(record.detail, Detail::Loaded(then) if is_as(then))
        };
        loaded.iter().filter(|_| matters).find(has_changed).map_or(Ok(()), |record| {
            unrepeatable(format!("{} has changed since the rank loaded it", to_path(&record.name).display()))
        })
    }

    /// A restart point is being taken. Returns why a mapping keeps the rank from being replayed from there.
    /// `is_held` says which of them it holds whole.
    pub fn note_all(&mut self, paths: &Paths, is_held: impl Fn(&Path) -> bool) -> Option<String> {
        if self.mapped.is_empty() && !self.has_mapped {
            return None;
        }
        let mappings = mappings();
        let is_file =
            |name: &Path| !is_kernels(name) && !is_memory(name) && !is_held(name) && paths.is_recorded(name);
        let shared = || mappings.iter().filter(|mapping| mapping.is_shared && is_file(&mapping.name));
        let changes =
            |mapping: &&Mapping| self.changing.contains(&mapping.inode) || self.has_changed(mapping);
        let changed: Vec<_> = shared().filter(changes).collect();
        self.mapped = mappings
            .iter()
            .filter(|mapping| self.mapped.contains_key(&mapping.inode))
            .filter_map(|mapping| {
                Some((mapping.inode, version::of(&status_of(mapping)?, &mapping.name, self.began)))
            })
            .collect();
        self.changing = changed.iter().map(|mapping| mapping.inode).collect();
        let writable = shared().find(|mapping| mapping.is_shared_and_writable());
        let cause =
            writable.map(|mapping| format!("it has a writable shared mapping of {}", mapping.name.display()));
        let has_segment = mappings.iter().any(|mapping| starts_with(&mapping.name, SYSTEM_V));
        let cause = cause.or_else(|| has_segment.then(|| "it has System V shared memory".into()));
        cause.or_else(|| changed.first().map(|mapping| changing(&mapping.name)))
    }

    /// This process has been restored from a snapshot.
    pub fn check(&self) -> Result<()> {
        let changed = mappings().into_iter().find(|mapping| self.has_changed(mapping));
        changed.map_or(Ok(()), |mapping| unrepeatable(format!("{} {CHANGED}", mapping.name.display())))
    }

    /// A file that has lost its name keeps its contents.
    fn has_changed(&self, mapping: &Mapping) -> bool {
        let known = self.mapped.get(&mapping.inode).and_then(|then| Some((then, status_of(mapping)?)));
        known.is_some_and(|(then, status)| version::has_changed(then, &status, &mapping.name, self.began))
    }
}

fn status_of(mapping: &Mapping) -> Option<Stat> {
    rustix::fs::stat(&mapping.name).ok().filter(|status| status.st_ino == mapping.inode)
}

fn changing(path: &Path) -> String {
    format!("it has a shared mapping of {}, which may be written meanwhile", path.display())
}

/// fcntl(2): a read lease is granted only if no descriptor or mapping can write the file. Should it be broken
/// meanwhile, SIGURG does no harm.
fn may_have_writers(descriptor: RawFd) -> bool {
    let steps = [
        (aside::F_SETSIG, libc::SIGURG),
        (libc::F_SETLEASE, libc::F_RDLCK),
        (libc::F_SETLEASE, libc::F_UNLCK),
    ];
    steps.into_iter().any(|(command, argument)| {
        Call::new(libc::SYS_fcntl, [descriptor, command, argument].map(|word| word as u64)).make() != 0
    })
}

/// Whether a child could leave results in the program's memory, in a file that is only memory, or in a socket.
/// One that `is_fork` has all that the process has.
pub fn has_unrecorded_channel(is_fork: bool) -> bool {
    let is_programs = |name: &Path| is_memory(name) && !starts_with(name, "/memfd:dalsegno");
    let is_channel = |descriptor| {
        let name = name_of(descriptor);
        is_programs(&name)
            || (starts_with(&name, "socket:") && descriptor > 2 && !aside::has_descriptor(descriptor))
    };
    let is_handed_on = |descriptor| {
        is_fork || rustix::io::fcntl_getfd(borrowed(descriptor)).is_ok_and(|flags| flags.is_empty())
    };
    let mut descriptors = dalsegno_os::numbers_in(c"/proc/self/fd").into_iter();
    descriptors.any(|descriptor| is_handed_on(descriptor) && is_channel(descriptor))
        || is_fork
            && mappings().iter().any(|mapping| mapping.is_shared_and_writable() && is_programs(&mapping.name))
}

fn is_memory(name: &Path) -> bool {
    ["/memfd:", SYSTEM_V, "/dev/zero "].into_iter().any(|start| starts_with(name, start))
}

fn starts_with(name: &Path, start: &str) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(start.as_bytes())
}

/// Those with a path.
fn mappings() -> Vec<Mapping> {
    dalsegno_os::mappings::all().into_iter().filter(|mapping| mapping.name.is_absolute()).collect()
}
