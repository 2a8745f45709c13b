//! Named semaphores that are a process's own, as the locks of Python's `multiprocessing` are until it has children.

use std::collections::BTreeSet;
use std::path::Path;

use dalsegno_os::mappings::{self, Mapping};

use crate::identity::own_id;

pub fn is_semaphore(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b"/dev/shm/sem.")
}

/// By inode. One that has no name and no other user cannot get one.
#[derive(Default)]
pub struct Semaphores(BTreeSet<u64>);

impl Semaphores {
    pub fn is_own(&mut self, mapping: &Mapping) -> bool {
        // Its maker has mapped it under a temporary name, so the mapping does not show whether it has one.
        let has_name = || {
            let mut entries = std::fs::read_dir("/dev/shm").into_iter().flatten().flatten();
            entries.any(|entry| rustix::fs::lstat(entry.path()).is_ok_and(|its| its.st_ino == mapping.inode))
        };
        let is_user = |process: i32| {
            let text = std::fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
            let mut all = text.split(|&byte| byte == b'\n').filter_map(mappings::parse);
            all.any(|its| its.inode == mapping.inode && its.name.starts_with("/dev/shm"))
        };
        let others = || dalsegno_os::numbers_in(c"/proc").into_iter().filter(|&process| process != own_id());
        self.0.contains(&mapping.inode)
            || !has_name() && !others().any(is_user) && self.0.insert(mapping.inode)
    }
}
