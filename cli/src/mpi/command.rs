//! Making a compiler's command line, and running it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use dalsegno_launcher::failure::{Failure, Result, signalled};

pub(super) fn flag(prefix: &str, path: &Path) -> OsString {
    [OsStr::new(prefix), path.as_os_str()].into_iter().collect()
}

/// Returns the compiler's exit status.
pub(super) fn run(words: &[OsString]) -> Result<u8> {
    let status = Command::new(&words[0]).args(&words[1..]).status().map_err(|cause| {
        Failure::usage(format!("cannot run the compiler {}: {cause}", words[0].display()))
    })?;
    Ok(status.code().map_or_else(|| signalled(status.signal().unwrap_or_default()), |code| code as u8))
}
