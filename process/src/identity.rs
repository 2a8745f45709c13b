//! Process ids. A rank is shown those of its first process for as long as the job runs, and each call that
//! takes one gets the id of the process that is the rank now.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use dalsegno_recovery::Board;

use crate::call::{Call, Rewritten};
use crate::table::{Object, Row};

/// Above every limit that the kernel allows.
const NOBODY: i32 = i32::MAX;

#[derive(Clone)]
pub struct Identity {
    /// Knows the other ranks of the node, whose ids a program may have been sent.
    board: Board,
    pub shown: i32,
    pub real: i32,
    /// What glibc takes for the first thread's id. A snapshot keeps it, as mutexes name their owner by it.
    glibcs: i32,
    /// For each other thread that a snapshot has brought: the id that it keeps, and its present one.
    threads: Vec<(i32, i32)>,
    pub shown_parent: i32,
    real_parent: i32,
}

impl Identity {
    pub fn new(board: Board) -> Self {
        let (real, parent) = (own_id(), rustix::process::getppid().map_or(0, |parent| parent.as_raw_pid()));
        Self {
            board,
            shown: real,
            real,
            glibcs: real,
            threads: Vec::new(),
            shown_parent: parent,
            real_parent: parent,
        }
    }

    /// For a process that has just been forked from this one.
    pub fn of_child(&self) -> Self {
        let child = Self::new(self.board.clone());
        Self { shown_parent: self.shown, ..child }
    }

    /// For a child that has been forked from the rank, as long as that is its parent.
    pub fn shown_parent(&self) -> Option<i64> {
        rustix::process::getppid()
            .filter(|parent| parent.as_raw_pid() == self.real_parent)
            .map(|_| self.shown_parent.into())
    }

    /// This process has been restored.
    pub fn move_in(&mut self, board: Board) {
        (self.board, self.real_parent) =
            (board, rustix::process::getppid().map_or(0, |parent| parent.as_raw_pid()));
    }

    /// Takes each thread's id in the process that the snapshot was taken of, and its id in this one.
    pub fn follow_threads(&mut self, ids: &[(i32, i32)]) {
        let kept =
            |former| self.threads.iter().find(|&&(_, real)| real == former).map_or(former, |&(kept, _)| kept);
        self.threads = ids
            .iter()
            .filter(|&&(_, now)| now != self.real)
            .map(|&(former, now)| (kept(former), now))
            .collect();
    }

    /// Those that no new thread may get.
    pub fn kept_ids(&self) -> impl Iterator<Item = i32> {
        self.threads
            .iter()
            .map(|&(kept, _)| kept)
            .chain([self.shown, self.glibcs])
            .filter(|&id| id != self.real)
    }

    /// Of this process or one of its threads.
    pub fn shown_id(&self, real: i32) -> i32 {
        let thread = self.threads.iter().find(|&&(_, its)| its == real);
        thread.map_or(if real == self.real { self.shown } else { real }, |&(kept, _)| kept)
    }

    pub fn real_id(&self, id: i32) -> i32 {
        if let Some(&(_, real)) = self.threads.iter().find(|&&(kept, _)| kept == id) {
            return real;
        }
        match id {
            ..=0 if id < -1 => id.checked_neg().map_or(id, |group| -self.real_id(group)),
            ..=0 => id,
            _ if id == self.shown || id == self.glibcs => self.real,
            _ => match self.board.process_shown_as(id) {
                Some(0) => NOBODY,
                Some(real) => real,
                None if id == self.shown_parent => self.real_parent,
                None => id,
            },
        }
    }

    /// `None` if the call can be made as it is.
    pub fn translate(&self, call: &Call, row: &Row) -> Option<Call> {
        let real = row.ids.iter().fold(*call, |real, &at| real.with(at, self.real_id(call.int(at)) as u64));
        row.ids.iter().any(|&at| real.int(at) != call.int(at)).then_some(real)
    }

    pub fn translate_path(&self, call: &mut Rewritten, object: Object) {
        let Some(at) = object.path_at(&call.call) else { return };
        if let Some(path) = call.call.path(at).and_then(|path| self.real_path(path)) {
            call.set_path(at, &path);
        }
    }

    /// For a path under /proc that has an id in it which is not the real one.
    pub fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut is_id) = (PathBuf::from("/proc"), true);
        for part in path.strip_prefix("/proc").ok()?.components() {
            match id_in(part).filter(|_| is_id) {
                Some(id) => real.push(self.real_id(id).to_string()),
                None => real.push(part),
            }
            is_id = part.as_os_str() == "task";
        }
        (real != path).then_some(real)
    }

    /// A clock of processor time has its thread's or process's id in it.
    pub fn real_clock(&self, clock: i32) -> i32 {
        !self.real_id(!(clock >> 3)) << 3 | clock & 7
    }
}

pub fn own_id() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

/// Whether the path may need translating.
pub fn names_process(path: &Path) -> bool {
    path.strip_prefix("/proc").is_ok_and(|rest| rest.components().next().and_then(id_in).is_some())
}

fn id_in(part: Component<'_>) -> Option<i32> {
    str::from_utf8(part.as_os_str().as_bytes()).ok()?.parse().ok()
}
