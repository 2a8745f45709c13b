//! The result files that `--file` names. Every run finds them as they were before the drill, so that
//! none can pass on what an earlier one left.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use dalsegno_agent::JobDir;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_os::originals::{Error, Incomplete, rewrite};

pub struct ResultFiles {
    patterns: Vec<String>,
    /// The files that were there, and when they were last written.
    before: BTreeMap<PathBuf, SystemTime>,
    /// The symbolic links that were there, and their targets. No other is followed: it could lead to
    /// a file that is not the job's, and has no copy.
    links: BTreeMap<PathBuf, PathBuf>,
    /// Holds their copies.
    originals: PathBuf,
    /// The files and folders that the drill itself writes, which a wide pattern may match too.
    own: Vec<PathBuf>,
}

impl ResultFiles {
    pub fn new(patterns: Vec<String>, originals: PathBuf, own: Vec<PathBuf>) -> Result<Self> {
        let on_the_way = patterns.iter().flat_map(|pattern| Path::new(pattern).ancestors());
        let mut places: Vec<_> = on_the_way.flat_map(|part| expand(&part.to_string_lossy())).collect();
        places.extend(patterns.iter().flat_map(|pattern| expand(pattern)).flat_map(below));
        let links =
            places.into_iter().filter_map(|path| Some((path.clone(), path.read_link().ok()?))).collect();
        let mut files = Self { patterns, before: BTreeMap::new(), links, originals, own };
        for path in files.written() {
            copy(&path, &inside(&files.originals, &path))?;
            files.before.insert(path.clone(), modified(&path).map_err(failed("read", &path))?);
        }
        Ok(files)
    }

    /// Undoes what the last run did to them. After a failure it goes on with the other files.
    pub fn reset(&self) -> std::result::Result<(), Incomplete> {
        let mut errors = Vec::new();
        let mut remove = |path: &Path| {
            errors.extend(fs::remove_file(path).err().map(|cause| Error { path: path.into(), cause }));
        };
        for link in self.patterns.iter().flat_map(|pattern| self.entries(pattern)) {
            if self.is_new_link(&link) {
                remove(&link);
            }
        }
        for (link, target) in
            self.links.iter().filter(|(link, _)| self.is_new_link(link) || !link.is_symlink())
        {
            let _ = fs::remove_file(link);
            // A folder that has taken its place stays.
            let _ = std::os::unix::fs::symlink(target, link);
        }
        let kept: BTreeSet<_> = self.before.keys().flat_map(fs::canonicalize).collect();
        let written: BTreeSet<_> = self.written().into_iter().flat_map(fs::canonicalize).collect();
        written.difference(&kept).for_each(|path| remove(path));
        let mut kept = Vec::new();
        for (path, &time) in self.before.iter().filter(|(path, _)| self.has_changed(path)) {
            if let Err(cause) = self.put_back(path, time) {
                errors.push(Error { path: path.clone(), cause });
                kept.push((path.clone(), inside(&self.originals, path)));
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(Incomplete { errors, kept }) }
    }

    /// Copies the files that the last run wrote into a folder, and names them.
    pub fn collect(&self, folder: &Path) -> Result<BTreeSet<PathBuf>> {
        let written = self.written();
        written.iter().try_for_each(|path| copy(path, &inside(folder, path)))?;
        Ok(written)
    }

    /// A pattern for which the last run wrote no file.
    pub fn idle_pattern(&self) -> Option<&str> {
        self.patterns
            .iter()
            .map(String::as_str)
            .find(|pattern| !self.matches(pattern).iter().any(|path| self.has_changed(path)))
    }

    fn put_back(&self, path: &Path, time: SystemTime) -> io::Result<()> {
        if path.ancestors().any(|part| self.is_new_link(part)) {
            return Err(io::Error::other("a new link is in the way"));
        }
        let original = File::open(inside(&self.originals, path))?;
        let permissions = original.metadata()?.permissions();
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        rewrite(path, original)?;
        fs::set_permissions(path, permissions)?;
        File::open(path)?.set_modified(time)
    }

    fn written(&self) -> BTreeSet<PathBuf> {
        self.patterns
            .iter()
            .flat_map(|pattern| self.matches(pattern))
            .filter(|path| self.has_changed(path))
            .collect()
    }

    fn matches(&self, pattern: &str) -> Vec<PathBuf> {
        let own: Vec<_> = self.own.iter().flat_map(fs::canonicalize).collect();
        let is_a_jobs = |real: &Path| {
            real.ancestors().any(|folder| JobDir::is_own(folder, real) && JobDir::find(folder).is_some())
        };
        let is_result = |real: PathBuf| {
            real.is_file() && !own.iter().any(|own| real.starts_with(own)) && !is_a_jobs(&real)
        };
        let mut entries = self.entries(pattern);
        entries.retain(|path| !self.is_new_link(path) && path.canonicalize().is_ok_and(is_result));
        entries
    }

    /// Files and links. A folder stands for all that is below it.
    fn entries(&self, pattern: &str) -> Vec<PathBuf> {
        let is_reached = |path: &PathBuf| !path.ancestors().skip(1).any(|folder| self.is_new_link(folder));
        let open = |path: PathBuf| if self.is_new_link(&path) { vec![path] } else { below(path) };
        expand(pattern).into_iter().filter(is_reached).flat_map(open).collect()
    }

    fn is_new_link(&self, path: &Path) -> bool {
        // A slash at the end would follow the link.
        let path = path.components().as_path();
        path.read_link().is_ok_and(|target| self.links.get(path) != Some(&target))
    }

    fn has_changed(&self, path: &Path) -> bool {
        self.before.get(path).copied() != modified(path).ok()
    }
}

fn expand(pattern: &str) -> Vec<PathBuf> {
    glob::glob(pattern).into_iter().flatten().flatten().collect()
}

/// The path itself unless it is a folder. Links below a folder are not entered.
fn below(path: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
    let paths = entries.flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_symlink() { vec![path] } else { below(path) }).collect()
}

/// Where a file's copy is in a folder, even if its path is absolute or leads upwards.
pub fn inside(folder: &Path, path: &Path) -> PathBuf {
    let part = |part| match part {
        Component::Normal(name) => Some(name),
        Component::ParentDir => Some("__".as_ref()),
        Component::RootDir => Some("_".as_ref()),
        Component::CurDir | Component::Prefix(_) => None,
    };
    folder.join(path.components().filter_map(part).collect::<PathBuf>())
}

fn modified(path: &Path) -> io::Result<SystemTime> {
    path.metadata()?.modified()
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let copied = to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::copy(from, to));
    copied.map(drop).map_err(failed(&format!("copy {} to", from.display()), to))
}

pub fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Failure + use<> {
    let what = format!("cannot {action} {}", path.display());
    move |cause| Failure::own(format!("{what}: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_never_lead_a_reset_to_files_that_are_not_the_jobs() {
        let sandbox = tempfile::tempdir().unwrap();
        let at = |name: &str| sandbox.path().join(name);
        ["data", "scratch"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        ["data/mesh", "old"].iter().for_each(|name| fs::write(at(name), name).unwrap());
        symlink("old", at("latest")).unwrap();
        symlink("scratch", at("out")).unwrap();
        let patterns = ["out", "latest", "new/*"].map(|name| at(name).display().to_string());
        let files = ResultFiles::new(patterns.into(), at("originals"), Vec::new()).ok().unwrap();

        let result = at("out").join(OsStr::from_bytes(b"r\xe9sultat"));
        fs::write(&result, "1").unwrap();
        fs::remove_file(at("latest")).unwrap();
        for (target, link) in [("../data", "out/input"), ("data/mesh", "latest"), ("data", "new")] {
            symlink(target, at(link)).unwrap();
        }
        assert_eq!(files.collect(&at("copies")).ok().unwrap(), [result].into());
        assert!(files.reset().is_ok());
        assert_eq!(fs::read_dir(at("scratch")).unwrap().count(), 0);
        assert_eq!(
            ["data/mesh", "latest"].map(|name| fs::read_to_string(at(name)).unwrap()),
            ["data/mesh", "old"]
        );
    }
}
