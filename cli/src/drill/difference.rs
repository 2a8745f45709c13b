//! How one path differs between two runs, and the words for it.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use dalsegno_launcher::failure::Result;
use dalsegno_os::originals::Change;

use super::compare::{Agreement, Difference, compare};
use super::files::failed;
use super::runner::Run;
use super::written::LARGEST_COPIED;
use crate::options::Tolerance;

/// How a path that `--file` does not name differs, if it does. `name` is what the second run is called.
pub fn compare_written(
    path: &Path,
    runs: [&Run; 2],
    name: &str,
    tolerance: Option<Tolerance>,
    agreement: &mut Agreement,
) -> Result<Option<String>> {
    let shown = path.display();
    let (one, other) = match runs.map(|run| run.written.get(path)) {
        [Some(one), Some(other)] => (one, other),
        [one, other] => {
            let is_removed = one.or(other).is_some_and(|item| item.change == Change::Removed);
            let did = if is_removed { "removed" } else { "wrote" };
            return Ok(Some(format!("only {} {did} {shown}", which(one.is_some(), name))));
        }
    };
    if one.change != other.change {
        return Ok(Some(side_by_side(
            &format!("{shown} differs"),
            name,
            &kind(&one.change),
            &kind(&other.change),
        )));
    }
    match (&one.copy, &other.copy) {
        _ if one.digest == other.digest => Ok(None),
        (Some(one), Some(other)) => compare_copies(path, [one, other], name, tolerance, agreement),
        _ => Ok(Some(format!("the file {shown} differs; with --file, the line is shown"))),
    }
}

pub fn compare_copies(
    path: &Path,
    copies: [&Path; 2],
    name: &str,
    tolerance: Option<Tolerance>,
    agreement: &mut Agreement,
) -> Result<Option<String>> {
    let [one, other] = copies.map(|copy| File::open(copy).map(BufReader::new));
    let compared = one.and_then(|one| compare([one, other?], None, tolerance, agreement));
    let what = format!("the file {} differs", path.display());
    Ok(compared.map_err(failed("compare", path))?.map(|difference| describe(&what, name, difference)))
}

/// The contents of a file that `--file` does not name, if it is text in both runs and only they differ.
pub fn texts(path: &Path, runs: [&Run; 2]) -> Result<Option<[Vec<u8>; 2]>> {
    let [Some(one), Some(other)] = runs.map(|run| run.written.get(path)) else { return Ok(None) };
    let read = |copy: Option<&Path>| -> Result<_> {
        let is_small = |copy: &&Path| copy.metadata().is_ok_and(|about| about.len() <= LARGEST_COPIED);
        let bytes = copy.filter(is_small).map(fs::read).transpose().map_err(failed("compare", path))?;
        Ok(bytes.filter(|bytes| !bytes.contains(&0)))
    };
    let both = read(one.copy.as_deref())?.zip(read(other.copy.as_deref())?);
    Ok(both.filter(|_| one.change == other.change).map(Into::into))
}

pub fn which(is_first: bool, name: &str) -> String {
    if is_first { "the first undisturbed run".into() } else { format!("the run {name}") }
}

pub fn describe(what: &str, name: &str, Difference { line, expected, found }: Difference) -> String {
    side_by_side(&format!("{what} at line {line}"), name, &expected, &found)
}

fn kind(change: &Change) -> String {
    match change {
        Change::Removed => "removed".into(),
        Change::File { permissions } => format!("a file with mode {permissions:o}"),
        Change::Folder { permissions } => format!("a folder with mode {permissions:o}"),
        Change::Link(target) => format!("a link to {}", target.display()),
    }
}

fn side_by_side(what: &str, name: &str, expected: &str, found: &str) -> String {
    format!("{what}\n  undisturbed: {expected}\n  {:12} {found}", format!("{name}:"))
}
