//! The paths that differ between undisturbed runs too, and of which no part can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::written::Written;

#[derive(Default)]
pub struct Varying {
    paths: BTreeSet<PathBuf>,
    /// For each folder, the forms of the names that differ in each run.
    names: BTreeMap<PathBuf, BTreeSet<Form>>,
    has_learnt: bool,
}

/// What two names have in common before and after the words in which they differ.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Form {
    start: Vec<u8>,
    end: Vec<u8>,
}

impl Varying {
    /// `differing` is what differs between these two undisturbed runs.
    pub fn learn(&mut self, one: &Written, other: &Written, differing: impl IntoIterator<Item = PathBuf>) {
        self.has_learnt = true;
        self.paths.extend(differing);
        let others = own_names(other, one);
        for (folder, names) in own_names(one, other) {
            let pairs = names.iter().zip(others.get(folder).into_iter().flatten());
            self.names
                .entry(folder.into())
                .or_default()
                .extend(pairs.map(|(one, other)| Form::of(one, other)));
        }
    }

    pub fn has_learnt(&self) -> bool {
        self.has_learnt
    }

    /// `first` is the first undisturbed run. A path that it lacks may be another run's name for one of its own.
    pub fn covers(&self, path: &Path, first: &Written) -> bool {
        let has_a_form = |path: &Path| {
            let forms = path.parent().and_then(|folder| self.names.get(folder));
            forms.into_iter().flatten().any(|form| form.fits(name(path)))
        };
        self.paths.contains(path)
            || path.ancestors().take_while(|path| !first.contains_key(*path)).any(has_a_form)
    }
}

impl Form {
    fn of(one: &[u8], other: &[u8]) -> Self {
        let start = one.iter().zip(other).take_while(|(a, b)| a == b).count();
        let end =
            one[start..].iter().rev().zip(other[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        // The words may agree in some letters by chance.
        let is_number =
            [one, other].iter().all(|name| name[start..name.len() - end].iter().all(u8::is_ascii_digit));
        let varies =
            |byte: &&u8| if is_number { byte.is_ascii_digit() } else { byte.is_ascii_alphanumeric() };
        let (start, end) = (&one[..start], &one[one.len() - end..]);
        Self {
            start: start[..start.len() - start.iter().rev().take_while(varies).count()].into(),
            end: end[end.iter().take_while(varies).count()..].into(),
        }
    }

    fn fits(&self, name: &[u8]) -> bool {
        name.strip_prefix(&self.start[..]).is_some_and(|rest| rest.ends_with(&self.end))
    }
}

/// The names that only `run` has, by folder and in order.
fn own_names<'a>(run: &'a Written, other: &Written) -> BTreeMap<&'a Path, Vec<&'a [u8]>> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for path in run.keys().filter(|path| !other.contains_key(*path)) {
        names.entry(path.parent().unwrap_or(path)).or_default().push(name(path));
    }
    names
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

#[cfg(test)]
mod tests {
    use dalsegno_os::originals::Change;

    use super::super::written::Item;
    use super::*;

    #[test]
    fn a_name_that_differs_in_each_run_covers_its_like_and_no_other() {
        let run = |paths: &str| -> Written {
            let item = || Item { change: Change::Removed, digest: None, copy: None };
            paths.split(' ').map(|path| (path.into(), item())).collect()
        };
        let first = run("log120.txt log7.txt tmp.aB3 tmp.aB3/part times");
        let again = run("log130.txt log7.txt tmp.aZq tmp.aZq/part times");
        let mut varying = Varying::default();
        varying.learn(&first, &again, ["times".into()]);
        for path in ["times", "log98.txt", "tmp.Xyz", "tmp.Xyz/part"] {
            assert!(varying.covers(path.as_ref(), &first), "{path}");
        }
        for path in ["log7.txt", "log98.csv", "result.txt", "out/log98.txt"] {
            assert!(!varying.covers(path.as_ref(), &first), "{path}");
        }
    }
}
