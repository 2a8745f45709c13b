//! Keeping the undo log's folders and links from the program's sight.

use std::ffi::OsStr;
use std::os::fd::RawFd;

use dalsegno_undo::HIDDEN;

use crate::call::Call;
use crate::files::{is_removed, name_of};
use crate::table;

/// In a `stat` and in a `statx`.
const LINKS_AT: usize = 16;

/// Makes a `getdents`, and leaves the job's own folders out.
pub fn list(call: &Call) -> i64 {
    list_without(call, &[])
}

/// The same, and these `others` too.
pub fn list_without(call: &Call, others: &[&OsStr]) -> i64 {
    loop {
        let result = call.make();
        let Some(shown) = without_own_folders(call, call.bytes(1, result.max(0) as usize), others) else {
            return result;
        };
        if !shown.is_empty() {
            call.fill(1, &shown);
            return shown.len() as i64;
        }
    }
}

/// Of the entries that a `getdents` has returned. `None` if they are all the program's.
pub fn without_own_folders(call: &Call, mut entries: &[u8], others: &[&OsStr]) -> Option<Vec<u8>> {
    let mut names = others.iter().map(|name| name.as_encoded_bytes()).chain([HIDDEN.as_bytes()]);
    names.find_map(|name| memchr::memmem::find(entries, name))?;
    // The name follows the length, and in the newer call the type.
    let (name_at, mut shown) = (if call.number == libc::SYS_getdents64 as u64 { 19 } else { 18 }, Vec::new());
    while let Some(&[.., low, high]) = entries.first_chunk::<18>() {
        let (entry, rest) =
            entries.split_at(usize::from(u16::from_ne_bytes([low, high])).clamp(18, entries.len()));
        let name =
            entry.get(name_at..).and_then(|rest| rest.split(|&byte| byte == 0).next()).unwrap_or_default();
        if !name.starts_with(HIDDEN.as_bytes()) && others.iter().all(|other| other.as_encoded_bytes() != name)
        {
            shown.extend(entry);
        }
        entries = rest;
    }
    Some(shown)
}

/// Makes a `stat` or a `statx` that fills this argument, and leaves the undo log's own links out of the count.
/// `descriptor` is the file's, if the call names it so.
pub fn examine(
    call: &Call,
    (at, size): (usize, usize),
    descriptor: Option<RawFd>,
    mut own_links: impl FnMut(u64) -> Option<usize>,
) -> i64 {
    let mut own = 0;
    loop {
        let result = call.make();
        let Some(mut status) = (result == 0).then(|| call.bytes(at, size).to_vec()) else {
            return result;
        };
        let (inode_at, mode_at) = if size == table::STAT { (8, 24) } else { (32, 28) };
        let links: u32 = bytemuck::pod_read_unaligned(&status[LINKS_AT..][..4]);
        let mode = u32::from(bytemuck::pod_read_unaligned::<u16>(&status[mode_at..][..2]));
        let may_have_own = mode & libc::S_IFMT != libc::S_IFDIR
            && (links > 1
                || links == 1 && descriptor.is_some_and(|descriptor| is_removed(&name_of(descriptor))));
        let inode = bytemuck::pod_read_unaligned(&status[inode_at..][..8]);
        let Some(counted) = may_have_own.then(|| own_links(inode)).flatten() else { return result };
        // The agent may free one at any time, so they are counted before the call and after it.
        if std::mem::replace(&mut own, counted as u32 + 1) == own {
            status[LINKS_AT..][..4].copy_from_slice(&links.saturating_sub(own - 1).to_ne_bytes());
            call.fill(at, &status);
            return result;
        }
    }
}
