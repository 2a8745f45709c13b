//! What each of the program's descriptors is. One that is not here is not recorded.

use std::ops::{Index, IndexMut};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use slab::Slab;

use super::description::Description;
use crate::call::{Call, borrowed, failure};
use crate::record::Class;
use crate::tape::{Result, Tape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    File(usize),
    /// Standard output or error, on its way to the agent.
    Output,
    /// Both ends have the same `id`. It is real in a replay too, but no child is at the other end then.
    Pipe {
        id: u32,
        end: u8,
        peer: Peer,
    },
    /// Another thread has opened it for writing.
    Foreign,
    /// It is not recorded, but has a lock that a snapshot's copy must not keep.
    Locked,
}

/// Who else may have a pipe's ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Nobody,
    Child,
    /// One that was not run again. What it wrote and the history did not read is gone.
    ReplayedChild,
}

#[derive(Default)]
pub struct Descriptors {
    pipes_made: u32,
    entries: Vec<Option<Entry>>,
    /// Each with its descriptors.
    files: Slab<(Description, Vec<RawFd>)>,
}

impl Descriptors {
    pub fn get(&self, descriptor: RawFd) -> Option<Entry> {
        *self.entries.get(usize::try_from(descriptor).ok()?)?
    }

    pub fn numbers(&self) -> impl Iterator<Item = RawFd> {
        (0..).zip(&self.entries).filter(|(_, entry)| entry.is_some()).map(|(number, _)| number)
    }

    pub fn ids(&self) -> Vec<usize> {
        self.files.iter().map(|(id, _)| id).collect()
    }

    pub fn find(&self, wanted: impl Fn(&Description) -> bool) -> Option<usize> {
        self.files.iter().find(|(_, (file, _))| wanted(file)).map(|(id, _)| id)
    }

    pub fn number_of(&self, id: usize) -> Option<RawFd> {
        self.files.get(id)?.1.first().copied()
    }

    pub fn is_last_of(&self, id: usize) -> bool {
        self.files[id].1.len() == 1
    }

    pub fn add(&mut self, descriptor: RawFd, file: Description) -> usize {
        self.set(descriptor, None);
        let id = self.files.insert((file, Vec::new()));
        self.set(descriptor, Some(Entry::File(id)));
        id
    }

    pub fn set(&mut self, descriptor: RawFd, entry: Option<Entry>) {
        let Some(at) =
            usize::try_from(descriptor).ok().filter(|&at| entry.is_some() || at < self.entries.len())
        else {
            return;
        };
        self.entries.resize(self.entries.len().max(at + 1), None);
        let before = std::mem::replace(&mut self.entries[at], entry);
        if before == entry {
            return;
        }
        if let Some(Entry::File(id)) = entry {
            self.files[id].1.push(descriptor);
        }
        if let Some(Entry::File(id)) = before {
            self.files[id].1.retain(|&other| other != descriptor);
            if self.files[id].1.is_empty() {
                self.files.remove(id);
            }
        }
    }

    /// Its descriptors stay open, and are not recorded any more.
    pub fn forget(&mut self, id: usize) {
        self.files[id].1.clone().into_iter().for_each(|descriptor| self.set(descriptor, None));
    }

    pub fn add_pipe(&mut self, ends: [RawFd; 2]) {
        self.pipes_made = self.pipes_made.wrapping_add(1);
        for (end, descriptor) in (0..).zip(ends) {
            self.set(descriptor, Some(Entry::Pipe { id: self.pipes_made, end, peer: Peer::Nobody }));
        }
    }

    pub fn share_pipes(&mut self, child: Peer) {
        for entry in &mut self.entries {
            if let Some(Entry::Pipe { peer, .. }) = entry {
                *peer = child.max(*peer);
            }
        }
    }

    pub fn has_other_end(&self, pipe: u32, own: u8) -> bool {
        self.entries
            .iter()
            .any(|entry| matches!(*entry, Some(Entry::Pipe { id, end, .. }) if id == pipe && end != own))
    }

    /// Serial and descriptor. Those that are hardest to get back come first.
    pub fn worth_holding(&self) -> Vec<(u32, RawFd)> {
        let mut files: Vec<_> = self
            .files
            .iter()
            .map(|(_, entry)| entry)
            .filter(|(file, _)| file.is_real && file.opened.class != Class::Kernel)
            .collect();
        files.sort_by_key(|(file, _)| (!file.locks.is_any(), !file.is_appended(), !file.is_writable()));
        files.into_iter().map(|(file, numbers)| (file.opened.serial, numbers[0])).collect()
    }

    /// Puts the file in place of its placeholders, and returns one of its descriptors.
    pub fn realise(&mut self, id: usize, held: &[(u32, OwnedFd)], began: u64, tape: &Tape) -> Result<RawFd> {
        let (file, numbers) = &mut self.files[id];
        if !file.is_real {
            let own = held.iter().find(|(serial, _)| *serial == file.opened.serial).map(|(_, own)| own);
            // A stopped job's files may have been copied to another place.
            let is_exact = !tape.settings.is_read_only && !file.is_from_startup && !file.follows_checkpoint;
            let real = file.reopen(own, began, is_exact, tape.settings.is_read_only)?;
            numbers.iter().for_each(|&number| replace(number, &real));
            file.is_real = true;
        }
        Ok(numbers[0])
    }

    pub fn make_virtual(&mut self, id: usize) {
        let (file, numbers) = &mut self.files[id];
        if let Ok(nothing) = nothing(true) {
            numbers.iter().for_each(|&number| replace(number, &nothing));
            file.is_real = false;
        }
    }
}

impl Index<usize> for Descriptors {
    type Output = Description;

    fn index(&self, id: usize) -> &Description {
        &self.files[id].0
    }
}

impl IndexMut<usize> for Descriptors {
    fn index_mut(&mut self, id: usize) -> &mut Description {
        &mut self.files[id].0
    }
}

/// Takes the number that an `open` with these flags would. A write that gets past the journal fails on it.
pub fn placeholder(flags: i32) -> i64 {
    nothing(flags & libc::O_CLOEXEC != 0).map_or_else(failure, |file| file.into_raw_fd().into())
}

fn nothing(closes_on_exec: bool) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(
        c"/dev/null",
        if closes_on_exec { OFlags::CLOEXEC } else { OFlags::empty() },
        Mode::empty(),
    )
}

fn replace(number: RawFd, file: &OwnedFd) {
    let closes_on_exec =
        rustix::io::fcntl_getfd(borrowed(number)).is_ok_and(|flags| flags.contains(FdFlags::CLOEXEC));
    let flags = if closes_on_exec { libc::O_CLOEXEC } else { 0 };
    Call::new(libc::SYS_dup3, [file.as_raw_fd(), number, flags].map(|argument| argument as u64)).make();
}
