//! What a comparison has left out, and how the user is shown it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use dalsegno_launcher::console::{counted, say};

use super::compare::show;
use super::text::{Omission, Reason};

/// So many paths are named in one list.
const NAMED: usize = 8;
/// A file of results that all vary could have any number of kinds of line.
const UNEXPLAINED_SHOWN: usize = 40;
const LONGEST_SHOWN: usize = 1000;

/// Lines that are alike are shown once.
pub type Likeness = (Reason, u64);

#[derive(Default)]
pub struct LeftOut {
    /// Nothing of these was compared.
    paths: Vec<PathBuf>,
    groups: Vec<Group>,
    places: HashMap<Likeness, usize>,
    /// Whether any of it may be a result.
    pub has_unexplained: bool,
}

struct Group {
    likeness: Likeness,
    example: String,
    others: u64,
    /// Those that have such a line. The example's is named with it.
    files: BTreeSet<PathBuf>,
    own_file: Option<PathBuf>,
}

pub enum Source<'a> {
    Rank(usize),
    File(&'a Path),
}

impl LeftOut {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.groups.is_empty()
    }

    pub fn add_path(&mut self, path: &Path) {
        self.paths.push(path.into());
    }

    pub fn add_lines(&mut self, source: Source, omissions: Vec<Omission>) {
        let (name, file) = match source {
            Source::Rank(rank) => (format!("rank {rank}"), None),
            Source::File(path) => (path.display().to_string(), Some(path)),
        };
        for Omission { line, mut marked, reason, likeness } in omissions {
            let likeness = (reason, likeness);
            let place = *self.places.entry(likeness).or_insert(self.groups.len());
            if let Some(group) = self.groups.get_mut(place) {
                group.others += 1;
                group.files.extend(file.map(Into::into));
                continue;
            }
            marked.truncate(marked.trim_ascii_end().len());
            marked.push(b'\n');
            let example = format!("{name}, line {line}: {}", show(&marked, 0, LONGEST_SHOWN));
            let own_file = file.map(PathBuf::from);
            self.groups.push(Group {
                likeness,
                example,
                others: 0,
                files: own_file.iter().cloned().collect(),
                own_file,
            });
        }
    }

    /// Lines like those that an earlier seed has `shown` are not shown again.
    pub fn tell(&self, shown: &mut HashSet<Likeness>) {
        let titles = [
            (Reason::Varies, "as it varies between undisturbed runs too"),
            (Reason::Circumstance, "as it reads as the machine's clock or a host's name"),
            (Reason::Unexplained, "as it varies between undisturbed runs too, though it may be a result"),
        ];
        for (reason, why) in titles {
            let is_new = |group: &&Group| group.likeness.0 == reason && shown.insert(group.likeness);
            let mut groups: Vec<_> = self.groups.iter().filter(is_new).collect();
            let most = if reason == Reason::Unexplained { UNEXPLAINED_SHOWN } else { usize::MAX };
            let rest = groups.split_off(most.min(groups.len()));
            let mut lines: String = groups.iter().map(|group| format!("\n  {}", group.describe())).collect();
            if !rest.is_empty() {
                let files = BTreeSet::from_iter(rest.iter().flat_map(|group| &group.files));
                let count = counted(rest.iter().map(|group| 1 + group.others).sum(), "more line");
                lines += &format!("\n  and parts of {count} in {}", list(files));
            }
            if !lines.is_empty() {
                say(format_args!(
                    "drill: left out what is in brackets, [undisturbed vs with kills], {why}:{lines}"
                ));
            }
        }
        if !self.paths.is_empty() {
            say(format_args!(
                "drill: left out, as they differ between undisturbed runs too: {}",
                list(&self.paths)
            ));
        }
    }
}

impl Group {
    fn describe(&self) -> String {
        let files: Vec<_> = self.files.iter().filter(|&file| Some(file) != self.own_file.as_ref()).collect();
        let also = if files.is_empty() { String::new() } else { format!(", also in {}", list(files)) };
        match self.others {
            0 => self.example.clone(),
            others => format!("{}  (and {others} like it{also})", self.example),
        }
    }
}

fn list<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let mut paths = paths.into_iter();
    let names: Vec<_> = paths.by_ref().take(NAMED).map(|path| path.display().to_string()).collect();
    match paths.count() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
