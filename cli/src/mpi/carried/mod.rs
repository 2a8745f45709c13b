//! The MPI folder inside a command that Cargo has installed, and where that is unpacked.

mod place;
#[cfg(test)]
mod tests;
mod trust;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use place::{Place, Unfit};
use trust::Trust;

use super::cache;

/// `None` in a command that was built in a checkout. A static, so that the bytes are there only once.
pub(super) static CARRIED: Option<Carried> = include!(concat!(env!("OUT_DIR"), "/carried.rs"));

pub(super) struct Carried {
    /// Of the rest.
    digest: u64,
    /// In seconds since 1970. A snapshot knows a large library by its time, so every copy gets this one.
    time: u64,
    entries: &'static [(&'static str, Entry)],
}

#[allow(dead_code, reason = "a command that is built in a checkout has none")]
enum Entry {
    File(&'static [u8]),
    Link(&'static str),
    /// A link to the command.
    Command,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NotUnpacked {
    #[error("cannot find my own file: {0}")]
    OwnFile(io::Error),
    #[error(
        "found no place to unpack Dalsegno's libraries: {}set XDG_CACHE_HOME to a folder of your own that every \
         node sees",
        .0.iter().map(|why| format!("{why}; ")).collect::<String>()
    )]
    NoPlace(Vec<Unfit>),
}

/// `None` if this command carries no folder.
pub(super) fn unpacked() -> Option<&'static Result<PathBuf, NotUnpacked>> {
    static UNPACKED: OnceLock<Result<PathBuf, NotUnpacked>> = OnceLock::new();
    let carried = CARRIED.as_ref()?;
    Some(UNPACKED.get_or_init(|| {
        carried.unpack(&std::env::current_exe().map_err(NotUnpacked::OwnFile)?, cache::path())
    }))
}

/// For an agent: the command may be on each node's own disk, and may never have run on this one.
/// If this fails, the ranks may still see the folder that the job's command has chosen.
pub fn unpack_on_this_node() {
    unpacked();
}

impl Carried {
    /// The installation comes first, since every node that can start the command sees it.
    fn unpack(&self, command: &Path, cache: Option<PathBuf>) -> Result<PathBuf, NotUnpacked> {
        let trust = Trust::as_for(command).map_err(NotUnpacked::OwnFile)?;
        // So an upgrade changes no file under a running job, and the links in `bin` lead to this command.
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((self.digest, command));
        let name = format!("dalsegno-{key:016x}");
        let lib = command.parent().filter(|bin| bin.ends_with("bin")).map(|bin| bin.with_file_name("lib"));
        let mut reasons = Vec::new();
        for parent in lib.into_iter().chain(cache) {
            match Place::new(&parent, &name, &trust).and_then(|place| place.fill(self, command)) {
                Ok(folder) => return Ok(folder),
                Err(why) => reasons.push(why),
            }
        }
        Err(NotUnpacked::NoPlace(reasons))
    }
}
