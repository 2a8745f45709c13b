//! Names of files with srun's replacement symbols, such as `out-%j.%2t`.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use dalsegno_core::Rank;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::settings::Settings;

use super::files;

const WIDEST: usize = 10;
/// The symbols that may differ between ranks.
const OF_A_TASK: &[u8] = b"tnN";
/// Those that a width pads.
const NUMBERS: &[u8] = b"AaJjnst";
/// A symbol of our own, for a backslash in a folder's or a job's name.
const BACKSLASH: u8 = b'|';

/// salloc names no user, and `$USER` may be unset or another's.
static USER: LazyLock<Option<String>> = LazyLock::new(|| {
    let told = Command::new("id").arg("-un").output().ok().filter(|told| told.status.success());
    told.map(|told| String::from_utf8_lossy(&told.stdout).trim().into())
        .or_else(|| std::env::var("USER").ok())
});

/// For each stream, each rank's file.
pub(super) fn expand_all(settings: &Settings, step: u32) -> Result<[Vec<PathBuf>; 2]> {
    let of_stream = |pattern: &Option<OsString>| -> Result<Vec<_>> {
        let Some(pattern) = pattern else { return Ok(Vec::new()) };
        let of_rank = |rank| expand(pattern, b"", |symbol| value(symbol, settings, rank, step));
        Rank::all(settings.ranks).map(of_rank).collect()
    };
    let [out, err] = settings.redirection.patterns.each_ref().map(of_stream);
    Ok([out?, err?])
}

/// Fills in what is the same for all ranks, so that `resume` finds the same files. Returns the step in `%s`: the first of
/// the `numbers` that names a new file, since Slurm numbers the steps of plain srun by itself.
pub fn settle_names(settings: &mut Settings, numbers: impl Iterator<Item = u32>) -> Result<u32> {
    let mut step = 0;
    for number in numbers {
        step = number;
        if !is_taken(settings, step)? {
            break;
        }
    }
    let known = settings.clone();
    let stored = settings.given.iter_mut().filter(|(name, _)| ["output", "error"].contains(&&name[..]));
    for pattern in settings.redirection.patterns.iter_mut().flatten().chain(stored.map(|(_, text)| text)) {
        let escaped = |symbol| value(symbol, &known, Rank(0), step).map(|text| literal(text.as_bytes()));
        *pattern = expand(pattern, OF_A_TASK, escaped)?.into();
    }
    Ok(step)
}

/// If not, it is from now on.
fn is_taken(settings: &Settings, step: u32) -> Result<bool> {
    let (paths, next) = (expand_all(settings, step)?, expand_all(settings, step + 1)?);
    let own = paths.iter().flatten().zip(next.iter().flatten()).find(|(path, next)| path != next);
    let Some((path, _)) = own else { return Ok(false) };
    let created = files::create(files::for_output()?.create_new(true), path);
    Ok(created.is_err_and(|why| why.kind() == ErrorKind::AlreadyExists) && path.symlink_metadata().is_ok())
}

/// Whether srun would leave it to the tasks to open, as it does a name with the user's too.
pub fn is_of_tasks(pattern: &OsStr) -> bool {
    let is_found = Cell::new(false);
    let note = |symbol| {
        is_found.set(is_found.get() || OF_A_TASK.contains(&symbol) || symbol == b'u');
        Some(String::new())
    };
    expand(pattern, b"", note).is_ok() && is_found.get()
}

/// For a job that may be resumed in another folder.
pub fn absolute(pattern: &OsStr) -> OsString {
    within(std::env::current_dir().unwrap_or_default().as_os_str(), pattern)
}

/// Nothing in the folder's name is a symbol, or turns those off.
pub fn within(folder: &OsStr, pattern: &OsStr) -> OsString {
    Path::new(&literal(folder.as_bytes())).join(without_backslashes(pattern)).into()
}

/// A pattern that stands for just this text.
fn literal(text: &[u8]) -> OsString {
    let escaped = text.iter().flat_map(|byte| match byte {
        b'%' => b"%%",
        b'\\' => &[b'%', BACKSLASH],
        _ => std::slice::from_ref(byte),
    });
    OsString::from_vec(escaped.copied().collect())
}

/// A pattern of the same meaning. A backslash is left out of the name, and turns all its symbols off.
fn without_backslashes(pattern: &OsStr) -> OsString {
    let plain: Vec<_> = pattern.as_bytes().iter().copied().filter(|&byte| byte != b'\\').collect();
    if plain.len() < pattern.len() { literal(&plain) } else { pattern.into() }
}

fn value(symbol: u8, settings: &Settings, rank: Rank, step: u32) -> Option<String> {
    let (variable, node) = (|name| std::env::var(name).ok(), settings.cluster.blocks.block_of(rank));
    match symbol {
        b'%' => Some("%".into()),
        BACKSLASH => Some("\\".into()),
        b'A' => variable("SLURM_ARRAY_JOB_ID").or_else(|| variable("SLURM_JOB_ID")),
        b'a' => variable("SLURM_ARRAY_TASK_ID").or(Some("0".into())),
        b'J' => variable("SLURM_JOB_ID").map(|job| format!("{job}.{step}")),
        b'j' => variable("SLURM_JOB_ID"),
        b'S' => variable("SLURM_JOB_SLUID"),
        b's' => Some(step.to_string()),
        b'N' => {
            let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
            let own = variable("SLURMD_NODENAME").unwrap_or_else(host);
            let name = settings.cluster.remote.as_ref().map_or(&own, |remote| &remote.hosts[node]);
            name.split('.').next().map(Into::into)
        }
        b'n' => Some(node.to_string()),
        b't' => Some(rank.to_string()),
        b'u' => variable("SLURM_JOB_USER").or_else(|| USER.clone()),
        b'x' => variable("SLURM_JOB_NAME"),
        _ => None,
    }
}

/// The symbols that are `kept` stay as they are.
fn expand<T: AsRef<OsStr>>(pattern: &OsStr, kept: &[u8], value: impl Fn(u8) -> Option<T>) -> Result<PathBuf> {
    let pattern = without_backslashes(pattern);
    let (mut name, mut rest) = (Vec::new(), pattern.as_bytes());
    while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
        name.extend(&rest[..at]);
        let (digits, after) =
            rest[at + 1..].split_at(rest[at + 1..].iter().take_while(|its| its.is_ascii_digit()).count());
        if let Some(symbol) = after.first().filter(|symbol| kept.contains(symbol)) {
            name.extend([b"%", digits, &[*symbol]].concat());
            rest = &after[1..];
            continue;
        }
        let text = after.first().and_then(|&symbol| value(symbol)).ok_or_else(|| {
            let symbol = String::from_utf8_lossy(&after[..after.len().min(1)]);
            Failure::usage(format!("%{symbol} in {} stands for nothing here", pattern.display()))
        })?;
        let width = String::from_utf8_lossy(digits).parse().unwrap_or(0).min(WIDEST);
        let text = text.as_ref().as_bytes();
        let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let zeros = if NUMBERS.contains(&after[0]) { width.saturating_sub(len) } else { 0 };
        name.extend(std::iter::repeat_n(b'0', zeros).chain(text.iter().copied()));
        rest = &after[1..];
    }
    Ok(OsString::from_vec([&name, rest].concat()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_are_padded_and_a_backslash_turns_the_symbols_off() {
        let value = |symbol| {
            [(b'j', "128"), (b'N', "n1"), (b'%', "%")].iter().find(|its| its.0 == symbol).map(|its| its.1)
        };
        let names = ["a%4j-%2j.%4N%%", "%99j", "a\\%j", "%q", "a%"]
            .map(|pattern| expand(pattern.as_ref(), b"", value).ok());
        assert_eq!(
            names,
            [Some("a0128-128.n1%"), Some("0000000128"), Some("a%j"), None, None]
                .map(|name| name.map(Into::into))
        );
    }
}
