use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;

/// A job's folder, in which each change is announced as the preloaded library does it.
struct Site {
    _keeps: TempDir,
    store: PathBuf,
    work: PathBuf,
}

impl Site {
    fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    fn within(parent: &Path) -> Self {
        let keeps = tempfile::tempdir_in(parent).unwrap();
        let [store, work] = ["store", "work"].map(|name| keeps.path().canonicalize().unwrap().join(name));
        [&store, &work.join("a/b"), &work.join("c")]
            .iter()
            .for_each(|path| fs::create_dir_all(path).unwrap());
        for name in ["f", "a/f", "a/b/f", "a/b/g"] {
            let mut file = fs::File::create(work.join(name)).unwrap();
            file.write_all(name.as_bytes()).and_then(|()| file.set_modified(std::time::UNIX_EPOCH)).unwrap();
        }
        symlink("a/b", work.join("l")).unwrap();
        Self { _keeps: keeps, store, work }
    }

    fn saved(&self, name: &str) -> PathBuf {
        save(&self.store, &self.work.join(name)).unwrap();
        self.work.join(name)
    }

    fn call(&self, line: &str) -> io::Result<()> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["write", name] => fs::write(self.saved(name), line),
            ["rm", name] => fs::remove_file(self.saved(name)),
            ["mkdir", name] => fs::create_dir(self.saved(name)),
            ["rmdir", name] => fs::remove_dir(self.saved(name)),
            ["chmod", name] => fs::set_permissions(self.saved(name), Permissions::from_mode(0o711)),
            ["mv", from, to] => fs::rename(self.saved(from), self.saved(to)),
            ["ln", from, to] => fs::hard_link(self.saved(from), self.saved(to)),
            ["symlink", target, name] => symlink(self.work.join(target), self.saved(name)),
            _ => panic!("{line}"),
        }
    }

    fn run(&self, script: &str) {
        script.split("; ").for_each(|line| self.call(line).expect(line));
    }

    fn originals(&self) -> Originals {
        Originals::read(&self.store, |path| path.ends_with("spared")).unwrap()
    }

    fn restore(&self) {
        self.originals().restore().unwrap();
    }

    fn changed(&self) -> Vec<String> {
        let paths = self.originals().changes().unwrap().into_keys();
        paths.map(|path| path.strip_prefix(&self.work).unwrap().display().to_string()).collect()
    }

    fn tree(&self) -> Vec<String> {
        fn describe(path: &Path) -> Vec<String> {
            let about = path.symlink_metadata().unwrap();
            let file =
                about.is_file().then(|| (fs::read_to_string(path).unwrap(), about.modified().unwrap()));
            let own = format!("{path:?} {:o} {file:?} {:?}", about.mode(), path.read_link().ok());
            let mut below = if about.is_dir() { children(path).unwrap() } else { Vec::new() };
            below.sort();
            [own].into_iter().chain(below.iter().flat_map(|child| describe(child))).collect()
        }
        describe(&self.work)
    }
}

#[test]
fn each_change_is_listed_and_put_back() {
    for (script, changed) in [
        ("write f; write f; write new; chmod a/f", "a/f f new"),
        ("write tmp; mv tmp f; write gone; rm gone", "f"),
        ("rm a/b/f; rm l/g; rmdir a/b; rm l", "a/b l"),
        ("write l/../f; write c/../l/new; chmod l/..", "a a/b/new a/f"),
        ("symlink f c/link; write c/link", "c/link f"),
        ("ln f hard; write hard", "f hard"),
        ("mkdir tmp; mkdir tmp/d; write tmp/d/f; mv tmp out", "out out/d out/d/f"),
        ("mv a old; write old/b/f; mkdir a; write a/f", "a a/f old old/b/f"),
        ("mv a/b b; mv a b/a; mv c a; mv b c", "a c c/a"),
    ] {
        let site = Site::new();
        let before = site.tree();
        site.run(script);
        assert_eq!(site.changed().join(" "), changed, "{script}");
        site.restore();
        assert_eq!(site.tree(), before, "{script}");
        assert_eq!(fs::read_dir(&site.store).unwrap().count(), 0);
    }
}

#[test]
fn any_sequence_of_calls_is_put_back() {
    const CALLS: [&str; 10] =
        ["write", "write", "rm", "mkdir", "rmdir", "chmod", "mv", "mv", "ln", "symlink"];
    const NAMES: [&str; 6] = ["a", "b", "c", "f", "g", "l"];
    for seed in 0..300u64 {
        let mut state = seed;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % bound
        };
        let site = Site::new();
        let (before, mut done) = (site.tree(), Vec::new());
        for _ in 0..120 {
            let call = CALLS[below(CALLS.len())];
            let mut path = || (0..=below(3)).map(|_| NAMES[below(NAMES.len())]).collect::<Vec<_>>().join("/");
            let second =
                if ["mv", "ln", "symlink"].contains(&call) { format!(" {}", path()) } else { String::new() };
            let line = format!("{call} {}{second}", path());
            done.extend(site.call(&line).map(|()| line));
        }
        site.restore();
        assert_eq!(site.tree(), before, "seed {seed}: {}", done.join("; "));
    }
}

#[test]
fn what_the_job_did_not_touch_stays_as_others_leave_it() {
    let site = Site::new();
    assert!(site.call("mkdir a").is_err());
    site.run("mkdir out; write out/result; write spared; symlink a out/input");
    ["a/f", "out/notes"].iter().for_each(|name| fs::write(site.work.join(name), "another's").unwrap());
    assert_eq!(site.changed(), ["out", "out/input", "out/result"]);
    site.restore();
    assert_eq!(children(&site.work.join("out")).unwrap(), [site.work.join("out/notes")]);
    let left = ["a/f", "spared"].map(|name| fs::read_to_string(site.work.join(name)).unwrap());
    assert_eq!(left, ["another's", "write spared"]);
}

#[test]
fn a_file_with_two_names_gets_its_contents_back_and_keeps_both() {
    let site = Site::new();
    fs::hard_link(site.work.join("f"), site.work.join("twin")).unwrap();
    site.run("write f; write twin");
    site.restore();
    assert_eq!(fs::read_to_string(site.work.join("f")).unwrap(), "f");
    assert_eq!(site.work.join("twin").metadata().unwrap().nlink(), 2);
}

#[test]
fn files_in_shared_memory_are_listed_and_put_back() {
    let site = Site::within("/dev/shm".as_ref());
    let before = site.tree();
    site.run("write f; write new");
    assert_eq!(site.changed(), ["f", "new"]);
    site.restore();
    assert_eq!(site.tree(), before);
}

#[test]
fn devices_pipes_and_paths_that_lead_nowhere_are_ignored() {
    let site = Site::new();
    rustix::fs::mknodat(CWD, site.work.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    for name in ["pipe", "absent/f", "f/f", "/dev/null", "/"] {
        site.saved(name);
    }
    assert_eq!(fs::read_dir(&site.store).unwrap().count(), 0);
}

#[test]
fn of_racing_writers_the_first_keeps_the_original_and_a_killed_one_leaves_nothing() {
    for _ in 0..50 {
        let site = Site::new();
        fs::write(site.work.join("f"), "long ".repeat(100_000)).unwrap();
        fs::write(site.store.join("draft-0"), "what a kill left").unwrap();
        let before = site.tree();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    ["write f", "mkdir out", "write out/f", "mv a z"].map(|line| site.call(line).is_ok())
                });
            }
        });
        site.restore();
        assert!(site.tree() == before);
    }
}

#[test]
fn a_damaged_entry_is_an_error_that_names_the_folder() {
    let site = Site::new();
    fs::write(site.store.join("entry-0"), "short").unwrap();
    assert_eq!(Originals::read(&site.store, |_| false).err().unwrap().path, site.store);
}

#[test]
fn a_folder_that_cannot_go_back_stays_in_sight_and_is_named_with_the_copies_of_its_files() {
    let site = Site::new();
    site.run("write a/f; mv a old; mkdir a; write f");
    fs::write(site.work.join("a/f"), "another's").unwrap();
    let Incomplete { errors, kept } = site.originals().restore().unwrap_err();
    assert_eq!(Vec::from_iter(errors.into_iter().map(|error| error.path)), [site.work.join("a")]);
    let [(_, folder), (_, file)] = &kept[..] else { panic!("{kept:?}") };
    assert!(!folder.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    let paths = [folder.join("b/g"), file.clone(), site.work.join("a/f"), site.work.join("f")];
    assert_eq!(paths.map(|path| fs::read_to_string(path).unwrap()), ["a/b/g", "a/f", "another's", "f"]);
}

#[test]
fn a_file_whose_folder_another_has_removed_keeps_its_copy() {
    let site = Site::new();
    site.run("write a/b/f");
    fs::remove_dir_all(site.work.join("a/b")).unwrap();
    assert_eq!(fs::read_to_string(&site.originals().restore().unwrap_err().kept[0].1).unwrap(), "a/b/f");
}

#[test]
fn a_copy_that_cannot_be_read_neither_empties_a_file_nor_leaves_an_empty_one() {
    let site = Site::new();
    site.run("write f; rm a/f");
    for copy in
        children(&site.store).unwrap().iter().filter(|path| path.to_string_lossy().contains("contents-"))
    {
        fs::remove_file(copy).and_then(|()| fs::create_dir(copy)).unwrap();
    }
    assert_eq!(site.originals().restore().unwrap_err().errors.len(), 2);
    assert_eq!(fs::read_to_string(site.work.join("f")).unwrap(), "write f");
    assert!(!site.work.join("a/f").exists());
}
