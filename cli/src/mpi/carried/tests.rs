use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Barrier;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

const LIBRARY: &str = "lib/libmpi.so.12";
const FIRST: Carried = Carried {
    digest: 1,
    time: 1_000_000,
    entries: &[
        ("bin/mpicc", Entry::Command),
        ("lib/libmpi.so", Entry::Link("libmpi.so.12")),
        (LIBRARY, Entry::File(b"first")),
    ],
};
const SECOND: Carried = Carried { digest: 2, time: 2_000_000, entries: &[(LIBRARY, Entry::File(b"second"))] };

/// A command in `prefix/bin`, and a cache in `home/cache`.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        for folder in ["prefix/bin", "home"] {
            fs::create_dir_all(machine.path(folder)).unwrap();
            set_mode(&machine.path(folder), 0o755);
        }
        fs::write(machine.path("prefix/bin/dalsegno"), "command").unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn unpack(&self, carried: &Carried) -> Result<PathBuf, NotUnpacked> {
        carried.unpack(&self.path("prefix/bin/dalsegno"), Some(self.path("home/cache")))
    }

    #[track_caller]
    fn unpacks_in(&self, parent: &str) -> PathBuf {
        let folder = self.unpack(&FIRST).unwrap();
        assert_eq!(folder.parent().unwrap(), self.path(parent));
        assert_eq!(fs::read(folder.join("lib/libmpi.so")).unwrap(), b"first");
        assert_eq!(folder.join(LIBRARY).metadata().unwrap().mtime(), 1_000_000);
        assert_eq!(fs::read(folder.join("bin/mpicc")).unwrap(), b"command");
        folder
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn inode(folder: &Path) -> u64 {
    folder.join(LIBRARY).metadata().unwrap().ino()
}

#[test]
fn neither_another_run_nor_an_upgrade_touches_the_files() {
    let machine = Machine::new();
    let folder = machine.unpacks_in("prefix/lib");
    let before = inode(&folder);
    assert_eq!(fs::read(machine.unpack(&SECOND).unwrap().join(LIBRARY)).unwrap(), b"second");
    assert_eq!(inode(&machine.unpacks_in("prefix/lib")), before);
}

#[test]
fn first_runs_at_once_all_get_the_same_file() {
    const RUNS: usize = 8;
    let (machine, start) = (Machine::new(), Barrier::new(RUNS));
    let (done, inodes) = crossbeam_channel::unbounded();
    let shared = std::sync::Arc::new((machine, start));
    for _ in 0..RUNS {
        let (shared, done) = (shared.clone(), done.clone());
        std::thread::spawn(move || {
            shared.1.wait();
            done.send(inode(&shared.0.unpacks_in("prefix/lib")))
        });
    }
    let seen = [(); RUNS].map(|()| inodes.recv_timeout(Duration::from_secs(60)).unwrap());
    let folder = shared.0.unpacks_in("prefix/lib");
    assert_eq!(seen, [inode(&folder); RUNS]);
    assert_eq!(folder.join("lib").read_dir().unwrap().count(), 2, "a temporary file is left");
}

#[test]
fn what_is_removed_or_damaged_comes_back() {
    let machine = Machine::new();
    let folder = machine.unpacks_in("prefix/lib");
    fs::remove_dir_all(folder.join("bin")).unwrap();
    fs::write(folder.join(LIBRARY), "fir5t").unwrap();
    assert_eq!(machine.unpacks_in("prefix/lib"), folder);
}

#[test]
fn nothing_is_taken_from_where_others_can_write() {
    for (part, mode) in [("..", 0o777), ("..", 0o775), ("", 0o1777), ("lib", 0o757), (LIBRARY, 0o664)] {
        let machine = Machine::new();
        set_mode(&machine.unpacks_in("prefix/lib").join(part), mode);
        machine.unpacks_in("home/cache");
    }
}

#[test]
fn a_link_in_the_folders_place_is_not_followed() {
    let machine = Machine::new();
    let folder = machine.unpacks_in("prefix/lib");
    fs::rename(&folder, machine.path("elsewhere")).unwrap();
    symlink(machine.path("elsewhere"), folder).unwrap();
    machine.unpacks_in("home/cache");
}

#[test]
fn those_who_could_replace_the_command_may_write_and_a_sticky_folder_may_be_passed() {
    let machine = Machine::new();
    machine.unpacks_in("prefix/lib");
    for folder in ["prefix", "prefix/bin", "prefix/lib"] {
        set_mode(&machine.path(folder), 0o775);
    }
    machine.unpacks_in("prefix/lib");
    set_mode(&machine.path("prefix/lib"), 0o1777);
    machine.unpacks_in("prefix/lib");
}

#[test]
fn commands_that_share_a_cache_each_get_links_to_themselves() {
    let machine = Machine::new();
    for name in ["home/one", "home/other"] {
        fs::write(machine.path(name), name).unwrap();
        let folder = FIRST.unpack(&machine.path(name), Some(machine.path("home/cache"))).unwrap();
        assert!(folder.starts_with(machine.path("home/cache")));
        assert_eq!(fs::read(folder.join("bin/mpicc")).unwrap(), name.as_bytes());
    }
}

#[test]
fn the_refusal_says_what_is_wrong_with_each_place() {
    let machine = Machine::new();
    fs::create_dir(machine.path("a:b")).unwrap();
    set_mode(&machine.path("a:b"), 0o755);
    symlink(machine.path("a:b"), machine.path("prefix/lib")).unwrap();
    set_mode(&machine.path("home"), 0o777);
    let said = machine.unpack(&FIRST).unwrap_err().to_string();
    let shared = format!("another user can write to {};", machine.path("home").display());
    for words in ["a:b, since the path has a colon", &shared, "set XDG_CACHE_HOME"] {
        assert!(said.contains(words), "{said}");
    }
}
