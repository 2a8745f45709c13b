//! Every rank runs the unpacked libraries, so only those who could replace the command may be able to change them.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

pub(super) struct Trust {
    command: PathBuf,
    /// Root, this user and the command's owner.
    users: [u32; 3],
    /// The one that can write in the command's folder, as under a umask of 002.
    group: Option<u32>,
}

impl Trust {
    pub fn as_for(command: &Path) -> io::Result<Self> {
        let folder = command.parent().unwrap_or(command).metadata()?;
        Ok(Self {
            command: command.into(),
            users: [0, rustix::process::geteuid().as_raw(), command.metadata()?.uid()],
            group: mode(&folder).contains(Mode::WGRP).then(|| folder.gid()),
        })
    }

    /// For a folder on the way to ours. Under the sticky bit, others can add names but not replace one.
    pub fn allows_passing(&self, path: &Path, found: &Metadata) -> bool {
        let is_sticky = mode(found).contains(Mode::SVTX) && self.users.contains(&found.uid());
        self.command.starts_with(path) || is_sticky || self.allows(found)
    }

    /// For our folder and what it holds. The loader would take a library that was added to it.
    pub fn allows(&self, found: &Metadata) -> bool {
        let strangers = if self.group == Some(found.gid()) { Mode::WOTH } else { Mode::WOTH | Mode::WGRP };
        self.users.contains(&found.uid()) && (found.is_symlink() || !mode(found).intersects(strangers))
    }
}

fn mode(found: &Metadata) -> Mode {
    Mode::from_raw_mode(found.mode())
}
