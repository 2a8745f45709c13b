//! srun's options for the standard streams, as those of `run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use dalsegno_launcher::failure::{Failure, Result};

use super::words::Words;
use crate::options::{Given, Key, scontrol};
use crate::output;

pub fn options(words: &Words) -> Result<Vec<(Key, OsString)>> {
    let mut options = Vec::new();
    for (name, key) in [("label", Key::Label), ("quiet", Key::Quiet)] {
        options.extend(words.has(name).then(|| (key, "on".into())));
    }
    for (name, key) in [("output", Key::Output), ("error", Key::Error)] {
        match words.path(name) {
            None => {}
            Some(mode) if is_all(mode) && options.iter().any(|(key, _)| *key == Key::Output) => {
                return Err(words.wrong(name, "all cannot be honoured, as standard error follows --output"));
            }
            Some(mode) if is_all(mode) => {}
            Some(mode) if is_none(mode) => options.push((key, "/dev/null".into())),
            Some(mode) if task(mode).is_some() => {
                return Err(words.wrong(name, "one task's output alone cannot be shown"));
            }
            // The tasks would open those, in their folder. Any other srun opens itself.
            Some(pattern) if output::is_of_tasks(pattern) => {
                options.push((key, output::within(words.path("chdir").unwrap_or_default(), pattern)))
            }
            Some(pattern) => options.push((key, pattern.into())),
        }
    }
    options.extend(input_file(words)?.map(|path| (Key::Input, path)));
    options.extend(open_mode(words)?.map(|mode| (Key::OpenMode, mode.into())));
    Ok(options)
}

/// A file is not emptied on a guess of what the site wants.
pub fn or_sites_open_mode(given: Given) -> Result<Given> {
    let is_file = |key| given.text(key).is_some_and(|name| name != "/dev/null");
    if given.text(Key::OpenMode).is_some() || !(is_file(Key::Output) || is_file(Key::Error)) {
        return Ok(given);
    }
    let setting =
        scontrol::setting("JobFileAppend").map_err(|why| Failure::own(format!("{why}; give --open-mode")))?;
    let appends = setting.is_some_and(|value| !["0", "no"].contains(&&*value.to_lowercase()));
    Ok(given.with(Key::OpenMode, if appends { "append" } else { "truncate" }))
}

/// The value of `--input-to`.
pub fn readers(words: &Words, ranks: usize) -> Result<String> {
    match words.path("input").and_then(task) {
        None => Ok("all".into()),
        Some(task) if task < ranks => Ok(task.to_string()),
        Some(_) => Err(words.wrong("input", format_args!("the last task is {}", ranks - 1))),
    }
}

/// Only the first letter counts, and sbatch passes on no more.
fn open_mode(words: &Words) -> Result<Option<&'static str>> {
    let in_full = |mode: String| match mode.bytes().next() {
        Some(b'a' | b'A') => Ok("append"),
        Some(b't' | b'T') => Ok("truncate"),
        _ => Err(words.wrong("open-mode", "it is append or truncate")),
    };
    words.text("open-mode").map(in_full).transpose()
}

fn input_file(words: &Words) -> Result<Option<OsString>> {
    match words.path("input").filter(|mode| !is_all(mode) && task(mode).is_none()) {
        Some(mode) if is_none(mode) => Ok(Some("/dev/null".into())),
        Some(mode) if mode.as_bytes().contains(&b'%') => {
            Err(words.wrong("input", "a name with symbols cannot be honoured, as a job has one input"))
        }
        path => Ok(path.map(Into::into)),
    }
}

fn is_all(mode: &OsStr) -> bool {
    mode.is_empty() || mode == "-" || mode.eq_ignore_ascii_case("all")
}

fn is_none(mode: &OsStr) -> bool {
    mode.eq_ignore_ascii_case("none")
}

fn task(mode: &OsStr) -> Option<usize> {
    mode.to_str()?.parse().ok()
}
