//! Where srun's tasks would find their program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dalsegno_launcher::failure::{Failure, Result};

use super::environment::Exported;
use super::words::Words;

/// The step's command, with its program's whole path. Whatever is relative begins in the tasks' folder.
pub fn command(words: &Words, exported: &Exported) -> Result<Vec<OsString>> {
    let Some((name, arguments)) = words.argv.split_first() else { return Ok(Vec::new()) };
    let folder = Path::new(words.path("chdir").unwrap_or_default());
    if words.has("chdir") && !Path::new(".").join(folder).is_dir() {
        return Err(words.wrong("chdir", format_args!("{} is no folder", folder.display())));
    }
    let is_searched = !matches!(name.as_bytes().first(), Some(b'.' | b'/'));
    let along = |search: Option<OsString>| find(name, folder, &search.filter(|_| is_searched)?);
    let in_folder = folder.join(name);
    // Tasks that get no PATH would find nothing more.
    let path = along(exported.value("PATH"))
        .or_else(|| in_folder.is_file().then(|| in_folder.clone()))
        .or_else(|| along(std::env::var_os("PATH").filter(|_| exported.value("PATH").is_none())))
        .unwrap_or(in_folder);
    let path = std::path::absolute(path)
        .map_err(|cause| Failure::usage(format!("cannot run {}: {cause}", name.display())))?;
    Ok([path.into()].into_iter().chain(arguments.iter().cloned()).collect())
}

fn find(name: &OsStr, folder: &Path, search: &OsStr) -> Option<PathBuf> {
    let entries = std::env::split_paths(search).filter(|entry| !entry.as_os_str().is_empty());
    entries.map(|entry| folder.join(entry).join(name)).find(|path| path.is_file())
}
