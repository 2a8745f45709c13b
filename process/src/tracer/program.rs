//! What the kernel will make of a file that is executed.

use std::path::Path;

use elf::abi::{ELFMAGIC, PT_INTERP};
use elf::endian::AnyEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::SegmentTable;
use rustix::fs::{Access, Mode, OFlags, StatVfsMountFlags};

use crate::glibc::LOADER;
use crate::record::to_path;

/// As many scripts as the kernel lets run each other.
const MOST_SCRIPTS: usize = 5;
const IDENTITY: usize = 16;

/// Whether it will run without glibc's loader, which alone preloads the journal. One that gains privileges is another
/// user's process, and would lose them if it were traced.
pub fn bypasses_the_journal(path: &Path) -> bool {
    !gains_privileges(path) && lacks_the_loader(path)
}

pub fn lacks_the_loader(path: &Path) -> bool {
    has_another_loader(path, MOST_SCRIPTS) == Some(true)
}

pub fn gains_privileges(path: &Path) -> bool {
    let changes_an_id = |status: rustix::fs::Stat| {
        let mode = Mode::from_raw_mode(status.st_mode);
        mode.contains(Mode::SUID) && status.st_uid != rustix::process::getuid().as_raw()
            || mode.contains(Mode::SGID | Mode::XGRP) && status.st_gid != rustix::process::getgid().as_raw()
    };
    let is_marked = rustix::fs::stat(path).is_ok_and(changes_an_id)
        || rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0][..]).is_ok();
    // execve(2): the marks are ignored in each of these cases.
    let is_script = || {
        let (file, mut head) =
            (rustix::fs::open(path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()), [0; 2]);
        file.and_then(|file| rustix::io::read(file, &mut head)).is_ok() && head == *b"#!"
    };
    is_marked
        && !is_script()
        && !rustix::fs::statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOSUID))
        && rustix::thread::no_new_privs() != Ok(true)
}

/// Or none at all.
fn has_another_loader(path: &Path, scripts: usize) -> Option<bool> {
    let file = match rustix::fs::open(path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()) {
        // If it has the loader after all, it sends its tracer away.
        Err(rustix::io::Errno::ACCESS) => {
            return rustix::fs::access(path, Access::EXEC_OK).ok().map(|()| true);
        }
        opened => opened.ok()?,
    };
    let read = |offset: u64, len: usize| {
        let mut bytes = vec![0; len.min(1 << 16)];
        let count = rustix::io::pread(&file, &mut bytes[..], offset).ok()?;
        bytes.truncate(count);
        Some(bytes)
    };
    let head = read(0, 256)?;
    if let Some(line) = head.strip_prefix(b"#!") {
        let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
        return has_another_loader(to_path(interpreter), scripts.checked_sub(1)?);
    }
    let (identity, rest) = head.split_at_checked(IDENTITY).filter(|_| head.starts_with(&ELFMAGIC))?;
    let header = FileHeader::parse_tail(parse_ident::<AnyEndian>(identity).ok()?, rest).ok()?;
    let segments = read(header.e_phoff, usize::from(header.e_phnum) * usize::from(header.e_phentsize))?;
    let segments = SegmentTable::new(header.endianness, header.class, &segments);
    let loader = segments.iter().find(|segment| segment.p_type == PT_INTERP);
    let loader = loader.and_then(|segment| read(segment.p_offset, segment.p_filesz as usize));
    Some(
        !loader
            .is_some_and(|name| name.strip_suffix(b"\0").is_some_and(|name| to_path(name).ends_with(LOADER))),
    )
}
