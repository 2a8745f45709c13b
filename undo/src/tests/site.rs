//! Ranks that change real files, each with a writer as its processes would have.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use dalsegno_core::{Rank, checksum};
use dalsegno_os::{Extent, SharedFile};
use dalsegno_recovery::Board;
use dalsegno_recovery::undo::{Generation, LineGenerations, Target, UndoSettings};
use rustix::fs::OFlags;

use crate::{Folder, NameChange, Pending, Result, Words, Writer};

pub const RANKS: usize = 3;

pub struct Site {
    dir: tempfile::TempDir,
    pub folder: Folder,
    board: Board,
    pub writers: Vec<Writer>,
    epoch: u32,
    /// The rank whose node has the files on its own disk, and exports them.
    pub exporter: Option<usize>,
}

/// Permissions, and the bytes or the link's target.
pub type Tree = BTreeMap<PathBuf, (u32, String)>;

impl Site {
    /// The files are there before the job.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder { path: dir.path().canonicalize().unwrap().join("undo"), job: 1 };
        let mut site = Self { dir, folder, board: board(), writers: Vec::new(), epoch: 0, exporter: None };
        fs::create_dir(site.path("")).unwrap();
        for (name, text) in files {
            fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
            fs::write(site.path(name), text).unwrap();
        }
        site.folder.create().unwrap();
        site.begin_epoch(true);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join("work").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn words(&self) -> Words {
        Words::new(self.board.for_the_undo_log())
    }

    /// The rank goes on in another process.
    pub fn renew(&mut self, rank: usize) {
        self.writers[rank].close();
        self.writers[rank] = self.writer(rank);
    }

    pub fn checkpoint(&mut self, rank: usize) -> Generation {
        self.writers[rank].close();
        self.cut(rank)
    }

    /// The rank knows nothing of it.
    pub fn cut(&self, rank: usize) -> Generation {
        self.board.of(rank).unwrap().generations().advance()
    }

    pub fn line(&mut self) -> LineGenerations {
        LineGenerations((0..RANKS).map(|rank| self.checkpoint(rank)).collect())
    }

    pub fn plan(&mut self, line: &LineGenerations, allows_changes: bool) -> Result<crate::Plan> {
        self.begin_epoch(line.0.is_empty());
        self.folder.volume(None).plan(&Target { line: Some(line.clone()), allows_changes, sets_aside: false })
    }

    pub fn go_back(&mut self, line: &LineGenerations) -> Result<u64> {
        self.plan(line, false)?.carry_out()
    }

    /// Calls are parted by semicolons, and each must succeed.
    pub fn run(&mut self, rank: usize, script: &str) {
        script.split("; ").for_each(|call| assert!(self.call(rank, call), "{call}"));
    }

    /// Returns whether it has succeeded. With `!` first, the rank dies just after the call, and with `?` just before.
    pub fn call(&mut self, rank: usize, call: &str) -> bool {
        let (fate, call) = call.split_at(usize::from(call.starts_with(['!', '?'])));
        let words: Vec<_> = call.split(' ').collect();
        let (path, other) = (self.path(words[1]), self.path(words.last().unwrap()));
        let (number, text) =
            (words.get(2).and_then(|word| word.parse().ok()), words.last().unwrap().as_bytes());
        let mut step = |before: &dyn Fn(&mut Writer) -> Result<Pending>,
                        make: &dyn Fn() -> std::io::Result<usize>| {
            let pending = before(&mut self.writers[rank]).unwrap();
            let result = if fate == "?" { 0 } else { make().map_or(-1, |count| count as i64) };
            if fate.is_empty() {
                self.writers[rank].finish(pending, result, |sum| Some(checksum(sum, text))).unwrap();
            } else {
                self.writers[rank] = self.writer(rank);
            }
            result >= 0
        };
        let done = |result: std::io::Result<()>| result.map(|()| 0);
        let open = |flags| rustix::fs::open(&path, flags | OFlags::WRONLY, 0o644.into()).map(File::from);
        match words[0] {
            "create" | "empty" => {
                let flags =
                    if words[0] == "create" { OFlags::CREATE } else { OFlags::CREATE | OFlags::TRUNC };
                step(&|writer| writer.change_name(NameChange::Open(&path, flags | OFlags::WRONLY)), &|| {
                    Ok(open(flags).map(|_| 0)?)
                })
            }
            "append" => open(OFlags::APPEND).is_ok_and(|file| {
                step(&|writer| writer.write(file.as_fd(), None, text.len() as u64, false), &|| {
                    (&file).write(text)
                })
            }),
            "write" => open(OFlags::empty()).is_ok_and(|file| {
                step(&|writer| writer.write(file.as_fd(), number, text.len() as u64, false), &|| {
                    file.write_at(text, number.unwrap())
                })
            }),
            "cut" => open(OFlags::empty()).is_ok_and(|file| {
                step(&|writer| writer.resize(file.as_fd(), number.unwrap(), false), &|| {
                    done(file.set_len(number.unwrap()))
                })
            }),
            "chmod" => File::open(&path).is_ok_and(|file| {
                let permissions = fs::Permissions::from_mode(0o700 | number.unwrap() as u32);
                step(&|writer| writer.set_permissions(file.as_fd()), &|| {
                    done(file.set_permissions(permissions.clone()))
                })
            }),
            "rm" => step(&|writer| writer.change_name(NameChange::Remove(&path)), &|| {
                done(fs::remove_file(&path))
            }),
            "rmdir" => {
                step(&|writer| writer.change_name(NameChange::Remove(&path)), &|| done(fs::remove_dir(&path)))
            }
            "mkdir" => step(&|writer| writer.change_name(NameChange::MakeFolder(&path)), &|| {
                done(fs::create_dir(&path))
            }),
            "mv" => step(
                &|writer| {
                    writer.change_name(NameChange::Rename { from: &path, to: &other, exchanges: false })
                },
                &|| done(fs::rename(&path, &other)),
            ),
            "ln" => step(&|writer| writer.change_name(NameChange::Link(&other)), &|| {
                done(fs::hard_link(&path, &other))
            }),
            "symlink" => step(&|writer| writer.change_name(NameChange::Create(&other)), &|| {
                done(std::os::unix::fs::symlink(&path, &other))
            }),
            other => panic!("{other} is no call"),
        }
    }

    pub fn write_to(&mut self, rank: usize, file: &File, text: &str) {
        let pending = self.writers[rank].write(file.as_fd(), Some(0), text.len() as u64, false).unwrap();
        let count = file.write_at(text.as_bytes(), 0).unwrap();
        self.writers[rank].finish(pending, count as i64, |_| None).unwrap();
    }

    pub fn tree(&self) -> Tree {
        let mut tree = Tree::new();
        add(&self.path(""), &mut tree);
        tree.into_iter()
            .map(|(path, entry)| (path.strip_prefix(self.path("")).unwrap().into(), entry))
            .collect()
    }

    /// What the undo log takes, links included.
    pub fn stored_bytes(&self) -> usize {
        let mut tree = Tree::new();
        add(&self.folder.path, &mut tree);
        tree.keys()
            .map(|path| path.symlink_metadata().unwrap())
            .filter(|about| about.is_file())
            .map(|about| about.len() as usize)
            .sum()
    }

    fn begin_epoch(&mut self, is_the_beginning: bool) {
        (self.board, self.epoch) = (board(), self.epoch + 1);
        self.words().set_room(u64::MAX);
        let first = Generation::starting(self.epoch, 0, is_the_beginning);
        (0..RANKS).for_each(|rank| self.board.of(rank).unwrap().generations().start(first));
        self.writers = (0..RANKS).map(|rank| self.writer(rank)).collect();
    }

    fn writer(&self, rank: usize) -> Writer {
        let (folder, generations) = (self.folder.path.clone(), self.board.of(rank).unwrap().generations());
        let settings = UndoSettings {
            folder,
            job: 1,
            rank: Rank(rank as u32),
            block: 0,
            host: (self.exporter == Some(rank)).then(|| "head".into()),
            may_go_unprotected: false,
            stranded: Default::default(),
        };
        Writer::new(settings, self.words(), generations, &[self.path("unrecorded")])
    }
}

fn board() -> Board {
    let extent = Extent::first(Board::size(RANKS));
    Board::new(SharedFile::create("board", extent.len as u64).unwrap().map(extent).unwrap())
}

fn add(folder: &Path, tree: &mut Tree) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let about = path.symlink_metadata().unwrap();
        let bytes = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if about.is_dir() => (add(&path, tree), Vec::new()).1,
            Err(_) => fs::read(&path).unwrap(),
        };
        tree.insert(path, (about.mode(), bytes.escape_ascii().to_string()));
    }
}
