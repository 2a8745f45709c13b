//! Dalsegno's folder in the user's cache.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

pub(super) fn path() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("dalsegno"))
}

/// Libraries may be unpacked there later, so no umask lets others write.
pub(super) fn create() -> Option<PathBuf> {
    path().filter(|cache| DirBuilder::new().recursive(true).mode(0o755).create(cache).is_ok())
}
