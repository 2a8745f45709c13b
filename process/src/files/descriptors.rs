//! What each of the program's descriptors is. One that is not here is not recorded.

use std::ops::{Index, IndexMut};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::path::Path;

use dalsegno_os::remote;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use slab::Slab;

use super::description::Description;
use super::locker::Locker;
use super::paths::{is_removed, name_of};
use super::unsent::Servers;
use crate::call::{Call, borrowed, failure};
use crate::record::{Class, Intent};
use crate::step::Step;
use crate::tape::{Result, Tape, unrepeatable};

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
}

/// Who else may have a pipe's ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Nobody,
    Child,
    /// One that was not run again. What it wrote and the history did not read is gone.
    ReplayedChild,
}

pub struct Descriptors {
    /// When the rank first started.
    pub began: u64,
    /// While this is set, a child may move the offsets and use the pipes.
    pub has_children: bool,
    pub locker: Locker,
    servers: Servers,
    next_serial: u32,
    pipes_made: u32,
    entries: Vec<Option<Entry>>,
    /// Each with its descriptors.
    files: Slab<(Description, Vec<RawFd>)>,
}

impl Descriptors {
    pub fn new(locker: OwnedFd, began: u64) -> Self {
        let (has_children, servers, next_serial, pipes_made, entries, files) = Default::default();
        Self {
            began,
            has_children,
            locker: Locker::new(locker),
            servers,
            next_serial,
            pipes_made,
            entries,
            files,
        }
    }

    /// Tells an open file from all others that the rank has had.
    pub fn new_serial(&mut self) -> u32 {
        self.next_serial = self.next_serial.wrapping_add(1).max(1);
        self.next_serial
    }

    /// Makes every descriptor real, at its offset and with its locks. One whose file is gone fails when it is
    /// used, since the program may only want to close it. If the last incarnation died in an append, returns
    /// where its descriptor stood.
    pub fn go_live(&mut self, tape: &Tape) -> Result<Option<u64>> {
        // An earlier incarnation's numbers may be in the locker and in the history.
        self.next_serial = dalsegno_os::random().unwrap_or_default() as u32;
        let mut offset_at_death = None;
        let held = self.locker.contents();
        let doubted = tape.doubt().filter(|(_, intent)| matches!(intent, Intent::Append(_)));
        for id in self.ids() {
            let file = &self[id];
            let is_doubted = doubted.is_some_and(|(label, _)| label.file == file.key) && file.is_appended();
            if is_doubted {
                let own = held.iter().find(|(serial, _)| *serial == file.opened.serial);
                offset_at_death = own.and_then(|(_, held)| rustix::fs::tell(held).ok());
            }
            match self.realise(id, &held, tape) {
                Err(stop) if self[id].locks.is_any() => return Err(stop),
                Err(_) => {}
                Ok(descriptor) => self[id].resume(descriptor, is_doubted)?,
            }
            self.check_skipped(id)?;
        }
        self.store();
        Ok(offset_at_death)
    }

    /// Fails unless a server's file has the writes that the replay has left out.
    pub fn check_skipped(&mut self, id: usize) -> Result<()> {
        let (file, numbers) = &mut self.files[id];
        let skipped = std::mem::take(&mut file.skipped);
        let may_lack_some = match file.is_real {
            _ if skipped.is_empty() || !file.must_last() => false,
            true => {
                file.is_reopened
                    && self.servers.have(numbers[0])
                    && !skipped.are_in(numbers[0], file.opened.len)
            }
            false => !remote::is_local(&file.path),
        };
        if may_lack_some {
            let path = file.path.display();
            return unrepeatable(format!(
                "{path} does not hold what it had written, which may never have left its node"
            ));
        }
        Ok(())
    }

    /// Has its server store what was written to this file. Returns the error, if that has ever refused.
    pub fn sync(&mut self, id: usize) -> Option<Errno> {
        let (file, numbers) = &mut self.files[id];
        if file.is_real && file.must_last() {
            file.refusal = self.servers.sync(numbers[0]).or(file.refusal);
        }
        file.refusal
    }

    /// A restart point is being taken. Returns a warning if a file is not as it assumes.
    pub fn sync_all(&mut self) -> Option<String> {
        let refused = self.ids().into_iter().filter_map(|id| Some((id, self.sync(id)?)));
        let (id, cause) = refused.reduce(|first, _| first)?;
        let path = self[id].path.display();
        Some(format!(
            "{path} cannot be written: {cause}; the job gets no recovery line while a rank has it open"
        ))
    }

    /// This process has been restored, and has placeholders for all but the `inherited` descriptors. Files that
    /// `are_put_back` may have been copied.
    pub fn move_in(&mut self, locker: OwnedFd, inherited: &[RawFd], are_put_back: bool) {
        (self.locker, self.servers) = (Locker::new(locker), Servers::default());
        for (_, (file, numbers)) in &mut self.files {
            // A wrapper makes a new file where the rank has since renamed the first.
            let is_same =
                |number| rustix::fs::fstat(borrowed(number)).is_ok_and(|now| now.st_ino == file.opened.inode);
            let will_do = |number: &RawFd| {
                inherited.contains(number) && (are_put_back || !file.is_writable() || is_same(*number))
            };
            (file.is_real, file.undo) = (numbers.iter().all(will_do), None);
            let found = are_put_back.then(|| rustix::fs::stat(&file.path).ok()).flatten();
            if let Some(status) = found.filter(|status| file.named == Some(file.likeness(status))) {
                file.opened.inode = status.st_ino;
            }
        }
    }

    /// This new file takes the place of one that is gone.
    pub fn take_up(&mut self, id: usize, new: &OwnedFd) {
        let (file, numbers) = &mut self.files[id];
        if let (Ok(real), Ok(status)) =
            (file.reopen(Some(new), self.began, false, false), rustix::fs::fstat(new))
        {
            numbers.iter().for_each(|&number| replace(number, &real));
            (file.is_real, file.opened.inode) = (true, status.st_ino);
        }
    }

    /// The rank is exiting, and needs no successor to find its files open.
    pub fn release(&mut self) {
        self.locker.store(&[]);
    }

    /// A child has a copy of every descriptor.
    pub fn share_with_child(&mut self, is_replayed: bool) {
        self.share_pipes(if is_replayed { Peer::ReplayedChild } else { Peer::Child });
        self.has_children = true;
    }

    /// Reads the offsets and lengths that a child or another thread may have changed. Returns the offsets by serial.
    pub fn measure(&mut self) -> Vec<(u32, u64)> {
        let ids = self.ids();
        let measure = |id| {
            let descriptor = self.number_of(id).filter(|_| self[id].is_real)?;
            let file = &mut self[id];
            let real = borrowed(descriptor);
            file.opened.offset = rustix::fs::tell(real).ok()?;
            if file.is_writable() && !file.follows_checkpoint {
                file.opened.len = rustix::fs::fstat(real).ok()?.st_size as u64;
            } else if file.is_writable() {
                file.opened.len = file.opened.len.max(file.opened.offset);
            }
            Some((file.opened.serial, file.opened.offset))
        };
        ids.into_iter().filter_map(measure).collect()
    }

    /// Finds out what the open files are called now. Any process may have renamed or removed them.
    pub fn note_names(&mut self) {
        for (_, (file, numbers)) in self.files.iter_mut().filter(|(_, (file, _))| file.is_real) {
            let (name, Ok(status)) = (name_of(numbers[0]), rustix::fs::fstat(borrowed(numbers[0]))) else {
                continue;
            };
            let names_it = |path: &Path| {
                rustix::fs::stat(path)
                    .is_ok_and(|its| (its.st_dev, its.st_ino) == (status.st_dev, status.st_ino))
            };
            let is_named = file.opened.class == Class::Kernel || names_it(&file.path);
            if !is_named && !is_removed(&name) {
                file.path = name.clone();
            }
            file.named = (is_named || !is_removed(&name)).then(|| file.likeness(&status));
        }
    }

    /// The open files that have this name, as far as the rank knows.
    pub fn named(&self, path: &Path) -> Vec<usize> {
        let has_it = |(file, numbers): &(Description, Vec<RawFd>)| {
            file.path == path && !(file.is_real && is_removed(&name_of(numbers[0])))
        };
        self.files.iter().filter(|(_, entry)| has_it(entry)).map(|(id, _)| id).collect()
    }

    pub fn set_offsets(&mut self, offsets: &[(u32, u64)]) {
        for id in self.ids() {
            let file = &mut self[id];
            if let Some(&(_, offset)) = offsets.iter().find(|(serial, _)| *serial == file.opened.serial) {
                file.opened.offset = offset;
                file.opened.len =
                    if file.is_writable() { file.opened.len.max(offset) } else { file.opened.len };
            }
        }
    }

    /// For a child that a replay starts for real.
    pub fn realise_all(&mut self, tape: &Tape) {
        self.ids().into_iter().for_each(|id| _ = self.real(id, tape));
    }

    /// A real descriptor of this open file, at the offset that the program expects.
    #[inline]
    pub fn real(&mut self, id: usize, tape: &Tape) -> Result<RawFd> {
        let was_real = self[id].is_real;
        if let Some(descriptor) = self.number_of(id).filter(|_| was_real && tape.is_live()) {
            return Ok(descriptor);
        }
        let held = if was_real { Vec::new() } else { self.locker.contents() };
        let descriptor = self.realise(id, &held, tape)?;
        self[id].put_offset(descriptor);
        Ok(descriptor)
    }

    pub fn file_at(&self, descriptor: RawFd) -> Option<usize> {
        if let Some(Entry::File(id)) = self.get(descriptor) { Some(id) } else { None }
    }

    /// Gives the locker what is open now.
    pub fn store(&mut self) {
        let open = self.worth_holding();
        self.locker.store(&open);
    }

    /// The recorded thread uses a descriptor that is not recorded.
    pub fn pass_foreign(&self, tape: &mut Tape, descriptor: RawFd, changes: bool) -> Result<Step> {
        if self.get(descriptor) == Some(Entry::Foreign) {
            let verb = if changes { "wrote to" } else { "read" };
            tape.give_up(|| {
                format!(
                    "it {verb} {}, a named pipe or a file that another thread has opened",
                    name_of(descriptor).display()
                )
            });
        }
        Ok(Step::PASS)
    }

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

    fn share_pipes(&mut self, child: Peer) {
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
    fn worth_holding(&self) -> Vec<(u32, RawFd)> {
        let mut files: Vec<_> = self
            .files
            .iter()
            .map(|(_, entry)| entry)
            .filter(|(file, _)| file.is_real && file.opened.class != Class::Kernel && !file.has_wrappers_lock)
            .collect();
        files.sort_by_key(|(file, _)| (!file.locks.is_any(), !file.is_appended(), !file.is_writable()));
        files.into_iter().map(|(file, numbers)| (file.opened.serial, numbers[0])).collect()
    }

    /// Puts the file in place of its placeholders, and returns one of its descriptors.
    fn realise(&mut self, id: usize, held: &[(u32, OwnedFd)], tape: &Tape) -> Result<RawFd> {
        let (file, numbers) = &mut self.files[id];
        if !file.is_real {
            let own = held.iter().find(|(serial, _)| *serial == file.opened.serial).map(|(_, own)| own);
            // A stopped job's files may have been copied to another place.
            let is_exact = !tape.settings.is_read_only && !file.is_from_startup && !file.follows_checkpoint;
            let real = file.reopen(own, self.began, is_exact, tape.settings.is_read_only)?;
            numbers.iter().for_each(|&number| replace(number, &real));
            (file.is_real, file.is_reopened) = (true, own.is_none());
        }
        Ok(numbers[0])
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
