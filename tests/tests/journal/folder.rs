//! What a job has left in its working folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use dalsegno_tests::Sandbox;

/// What belongs to the test or to Dalsegno. Scenarios add `starts-RANK`.
const NOT_THE_PROGRAMS: [&str; 6] = ["flags", "job", "report.json", "stderr", "stdout", "tmp"];

#[derive(PartialEq)]
struct Entry {
    mode: u32,
    links: u64,
    /// A file's bytes, or where a symbolic link leads.
    bytes: Vec<u8>,
}

pub struct Folder(BTreeMap<PathBuf, (Entry, SystemTime)>);

impl Folder {
    pub fn of(sandbox: &Sandbox) -> Self {
        let mut folder = Self(BTreeMap::new());
        for name in names_in(&sandbox.path("")) {
            let text = name.to_str().unwrap();
            if !NOT_THE_PROGRAMS.contains(&text) && !text.starts_with("starts-") {
                folder.add(sandbox, name);
            }
        }
        folder
    }

    fn add(&mut self, sandbox: &Sandbox, name: PathBuf) {
        let path = sandbox.path(&name);
        let about = path.symlink_metadata().unwrap();
        let bytes = if about.is_dir() {
            names_in(&path).for_each(|inner| self.add(sandbox, name.join(inner)));
            Vec::new()
        } else if about.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        let entry = Entry { mode: about.mode(), links: about.nlink(), bytes };
        self.0.insert(name, (entry, about.modified().unwrap()));
    }

    #[track_caller]
    pub fn assert_same_as(&self, expected: &Self) {
        let names: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let differences: Vec<_> = names
            .into_iter()
            .map(|name| (name, [self, expected].map(|folder| folder.0.get(name).map(|(entry, _)| entry))))
            .filter(|(_, [found, wanted])| found != wanted)
            .map(|(name, [found, wanted])| {
                format!(
                    "{} is {}\n  and not {}",
                    name.display(),
                    describe(found, wanted),
                    describe(wanted, found)
                )
            })
            .collect();
        let shown = differences[..differences.len().min(5)].join("\n");
        assert!(differences.is_empty(), "{} files differ:\n{shown}", differences.len());
    }

    /// The times must be the same too.
    #[track_caller]
    pub fn assert_untouched_since(&self, before: &Self) {
        self.assert_same_as(before);
        for (name, (_, modified)) in &self.0 {
            assert_eq!(*modified, before.0[name].1, "{} was touched", name.display());
        }
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into())
}

fn describe(entry: Option<&Entry>, other: Option<&Entry>) -> String {
    let Some(Entry { mode, links, bytes }) = entry else { return "absent".into() };
    let same = other.map_or(0, |other| bytes.iter().zip(&other.bytes).take_while(|(a, b)| a == b).count());
    let from_there = bytes[same..bytes.len().min(same + 40)].escape_ascii();
    format!("mode {mode:o}, {links} links, {} bytes, at {same} \"{from_there}\"", bytes.len())
}
