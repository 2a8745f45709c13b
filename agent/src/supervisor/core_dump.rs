//! Keeping a crash's first core dump. The restarts that follow would each write theirs over it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

const DUMPING: [Signal; 10] = [
    Signal::QUIT,
    Signal::ILL,
    Signal::TRAP,
    Signal::ABORT,
    Signal::BUS,
    Signal::FPE,
    Signal::SEGV,
    Signal::XCPU,
    Signal::XFSZ,
    Signal::SYS,
];

/// Whether a rank that dies of this signal can leave a core dump.
pub(super) fn may_dump(signal: i32) -> bool {
    DUMPING.iter().any(|dumping| dumping.as_raw() == signal) && getrlimit(Resource::Core).current != Some(0)
}

/// Gives the dump of a process in `group` a name that no other will get, and returns that.
pub(super) fn keep(rank: Rank, group: Pid, working_dir: &Path) -> Option<PathBuf> {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").ok()?;
    // A handler that the dump is piped to has names of its own.
    let pattern =
        working_dir.join(Some(pattern.trim_end()).filter(|pattern| !pattern.starts_with(['|', '@']))?);
    let start = pattern.file_name()?.to_str()?.split('%').next()?;
    let entries = std::fs::read_dir(pattern.parent()?).ok()?.flatten();
    let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()));
    let files = named.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let dump = files.map(|entry| entry.path()).find(|path| group_in(path) == Some(group))?;
    let mut kept = dump.clone().into_os_string();
    kept.push(format!(".rank-{rank}.{}", group.as_raw_nonzero()));
    Some(if std::fs::rename(&dump, &kept).is_ok() { kept.into() } else { dump })
}

/// Keeps the process from leaving a dump. Where that is refused, one only takes time.
pub(super) fn forbid(pid: Pid) {
    let _ = prlimit(Some(pid), Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) });
}

/// The process group in a 64-bit core dump's first note, which is its crashed thread's status.
fn group_in(path: &Path) -> Option<Pid> {
    const CORE: u16 = 4;
    /// The note's header and name, and the fields before `pr_pgrp`.
    const GROUP_IN_NOTE: u64 = 12 + 8 + 40;
    fn read<const SIZE: usize>(file: &File, at: u64) -> Option<[u8; SIZE]> {
        let mut bytes = [0; SIZE];
        file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    }
    let file = File::open(path).ok()?;
    (read(&file, 0)? == *b"\x7fELF\x02" && u16::from_ne_bytes(read(&file, 16)?) == CORE).then_some(())?;
    let first_segment = u64::from_ne_bytes(read(&file, 32)?);
    let notes = u64::from_ne_bytes(read(&file, first_segment.checked_add(8)?)?);
    Pid::from_raw(i32::from_ne_bytes(read(&file, notes.checked_add(GROUP_IN_NOTE)?)?).max(0))
}
