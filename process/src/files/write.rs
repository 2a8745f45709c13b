//! Writing. Only a checksum of the bytes is kept, since a replay has them again.

use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use dalsegno_recovery::enrolment::Question;
use rustix::fs::SeekFrom;

use super::Files;
use super::descriptors::Entry;
use crate::call::{Call, borrowed};
use crate::drill::Moment;
use crate::journal::{Step, Then};
use crate::record::{Class, Detail, Intent, Label, Record};
use crate::table::{Fill, Kind, Transfer, WRITE};
use crate::tape::{Recall, Result, Tape, diverged};
use crate::trap::Verdict;

/// So much is copied or searched at a time.
const BLOCK: usize = 1 << 20;
const MOST_ANNOUNCED: usize = 32;
const PLAIN: Transfer = Transfer { is_vector: false, has_offset: false };

impl Files {
    pub fn write(&mut self, tape: &mut Tape, call: &Call, transfer: Transfer) -> Result<Step> {
        let (descriptor, buffers) = (call.int(0), call.buffers(transfer.is_vector));
        match self.descriptors.get(descriptor) {
            Some(Entry::File(id)) => self.write_file(tape, id, call, transfer).map(Step::done),
            // A replay prints again. Its record only shows how far the history's output goes.
            Some(Entry::Output) => {
                let label =
                    Label::of(WRITE.into(), descriptor as u32, &[buffers.digest(buffers.len()).into()]);
                tape.recall(label)?;
                tape.note(label, buffers.len() as i64, Detail::Printed);
                Ok(Step::PASS)
            }
            Some(Entry::Pipe { .. }) if self.childs_pipe(descriptor) == Some(true) => {
                let label = Label::of(WRITE.into(), descriptor as u32, &[buffers.len() as u64]);
                Ok(match tape.recall(label)? {
                    // It fails again, with its signal.
                    Recall::Recorded(record) if record.result == -i64::from(libc::EPIPE) => Step::PASS,
                    Recall::Recorded(record) => Step::done(record.result),
                    _ => Step::Blocking((*call).into(), Then::Answer(label, Fill::Nothing)),
                })
            }
            _ => self.pass_foreign(tape, descriptor, true),
        }
    }

    /// `sendfile` and its like.
    pub fn copy(&mut self, tape: &mut Tape, call: &Call, kind: Kind) -> Result<Step> {
        let Kind::Copy { from: (from, from_at), to: (to, to_at), len } = kind else { return Ok(Step::PASS) };
        let offsets = [call.get::<u64>(from_at), to_at.and_then(|at| call.get(at))];
        let (source, sink) = (self.file_at(call.int(from)), self.file_at(call.int(to)));
        let result = match (source, sink) {
            (None, None) => return self.pass_foreign(tape, call.int(to), true),
            (Some(source), Some(sink)) => {
                let (file, wanted) = (&self.descriptors[sink], call.args[len]);
                let label = Label::of(call.number, file.key, &[self.descriptors[source].key.into(), wanted]);
                let result = match tape.recall_change(label)? {
                    Recall::Recorded(record) => record.result,
                    Recall::Extra if !tape.makes_extra("copy to", &file.path, !file.is_new)? => {
                        let opened = &self.descriptors[source].opened;
                        wanted.min(opened.len.saturating_sub(offsets[0].unwrap_or(opened.offset))) as i64
                    }
                    _ => {
                        self.real(source, tape)?;
                        self.real(sink, tape)?;
                        tape.secure();
                        let result = call.make();
                        tape.note(label, result, Detail::changed_unless_failed(result))
                    }
                };
                self.descriptors[source].note_read(offsets[0], result);
                self.descriptors[sink].note_written(offsets[1], result);
                result
            }
            _ => self.copy_through_memory(tape, [call.int(from), call.int(to)], offsets, call.args[len])?,
        };
        for (at, offset) in
            [Some(from_at), to_at].into_iter().zip(offsets).filter_map(|(at, offset)| at.zip(offset))
        {
            call.set(at, offset + result.max(0) as u64);
        }
        Ok(Step::done(result))
    }

    /// What a restored rank has flushed earlier than its first life did.
    pub(super) fn write_surplus(&mut self, tape: &mut Tape) -> Result<()> {
        for (key, bytes) in self.restored.take_surplus() {
            let Some(id) = self.descriptors.find(|file| file.key == key && file.follows_checkpoint) else {
                continue;
            };
            self.write_all(tape, id, &bytes)?;
        }
        Ok(())
    }

    /// On the program's behalf, once the replay is over.
    pub(super) fn write_all(&mut self, tape: &mut Tape, id: usize, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let descriptor = self.real(id, tape)?;
            self.descriptors[id].put_offset(descriptor);
            match self.write_file(tape, id, &plain_write(descriptor, bytes), PLAIN)? {
                written @ 1.. => bytes = &bytes[written as usize..],
                _ => return Err(self.descriptors[id].lost("cannot be written".into())),
            }
        }
        Ok(())
    }

    pub fn write_file(&mut self, tape: &mut Tape, id: usize, call: &Call, transfer: Transfer) -> Result<i64> {
        let (buffers, placed, file) =
            (call.buffers(transfer.is_vector), transfer.offset(call), &self.descriptors[id]);
        let (len, is_appended) = (buffers.len(), file.is_appended());
        if file.follows_checkpoint
            && let covered @ 1.. = self.restored.cover(file, buffers, tape)?
        {
            self.descriptors[id].note_written(placed, covered as i64);
            if tape.is_live() {
                let descriptor = self.real(id, tape)?;
                self.descriptors[id].put_offset(descriptor);
            }
            return Ok(covered as i64);
        }
        let at = if is_appended { 0 } else { placed.unwrap_or(file.opened.offset) };
        let label = Label { call: WRITE, file: file.key, arguments: (at ^ at >> 32) as u32 };
        let result = match tape.recall_change(label)? {
            Recall::Recorded(Record { result: result @ 0.., detail, .. }) => {
                let is_same =
                    result as usize <= len && Some(buffers.digest(result as usize)) == detail.written();
                if !is_same && !tape.settings.ignores_payloads && !self.restored.awaits_checkpoint(tape) {
                    return diverged(format!(
                        "it wrote other bytes to {} than it had written there",
                        file.path.display()
                    ));
                }
                if let Detail::Appended(_, start) = detail {
                    self.descriptors[id].opened.len = start;
                }
                self.descriptors[id].note_written(placed, result);
                return Ok(if is_same { result } else { len as i64 });
            }
            Recall::Recorded(record) => record.result,
            Recall::Extra if file.follows_checkpoint && placed.is_none() && !tape.settings.is_read_only => {
                self.restored.add_surplus(file.key, buffers.to_vec(len));
                return Ok(len as i64);
            }
            Recall::Extra if !tape.makes_extra("write to", &file.path, !file.is_new)? => len as i64,
            _ => {
                let descriptor = self.real(id, tape)?;
                let appends = is_appended
                    && len > 0
                    && tape.is_live()
                    && self.descriptors[id].opened.class == Class::File;
                let result = if appends {
                    self.append(tape, id, descriptor, label, call, transfer)?
                } else {
                    tape.secure();
                    call.make()
                };
                let file = &mut self.descriptors[id];
                file.follows_checkpoint = false;
                let detail = match usize::try_from(result).map(|count| buffers.digest(count)) {
                    Ok(digest) if appends => Detail::Appended(digest, file.opened.len),
                    Ok(digest) => Detail::Written(digest),
                    Err(_) => Detail::nothing(),
                };
                tape.note(label, result, detail)
            }
        };
        self.descriptors[id].note_written(placed, result);
        Ok(result)
    }

    /// Sets the open file's length to what it was just before.
    fn append(
        &mut self,
        tape: &mut Tape,
        id: usize,
        descriptor: RawFd,
        label: Label,
        call: &Call,
        transfer: Transfer,
    ) -> Result<i64> {
        // A write at an offset leaves the descriptor's alone.
        let (real, file, moves) =
            (borrowed(descriptor), &mut self.descriptors[id], transfer.offset(call).is_none());
        if let Some(Intent::Append(len)) = tape.take_doubt(label) {
            let buffers = call.buffers(transfer.is_vector);
            let (bytes, moved_to) =
                (buffers.to_vec(buffers.len()), self.offset_at_death.take().filter(|_| moves));
            let done =
                if moved_to == Some(len) { Ok(0) } else { appended_part(descriptor, &bytes, len, moved_to) };
            let done = done.map_err(|cause| file.lost(format!("may end with half of an append: {cause}")))?;
            if done > 0 {
                file.opened.len = moved_to.map_or(len, |end| end.saturating_sub(done as u64));
                let done = done as i64 + plain_write(descriptor, &bytes[done..]).make().max(0);
                let offset = if moves { file.opened.len + done as u64 } else { file.opened.offset };
                let _ = rustix::fs::seek(real, SeekFrom::Start(offset));
                return Ok(done);
            }
        }
        if self.announced.len() < MOST_ANNOUNCED && !self.announced.contains(&file.key) {
            self.announced.push(file.key);
            tape.agent.tell(&Question::Appends(self.paths.shorten(&file.path).display().to_string()));
        }
        file.opened.len = rustix::fs::seek(real, SeekFrom::End(0)).unwrap_or(file.opened.len);
        tape.intend(&Record::new(label, 0, Detail::Intent(Intent::Append(file.opened.len))), "append");
        let result = call.make();
        tape.pass(Moment::After, "append");
        if result <= 0 || !moves {
            let _ = rustix::fs::seek(real, SeekFrom::Start(file.opened.offset));
        }
        Ok(result)
    }

    /// Between a recorded file and something else, as a read and a write.
    fn copy_through_memory(
        &mut self,
        tape: &mut Tape,
        ends: [RawFd; 2],
        offsets: [Option<u64>; 2],
        wanted: u64,
    ) -> Result<i64> {
        let (mut block, mut copied) = (vec![0u8; (wanted as usize).min(BLOCK)], 0);
        let transfer = |end: usize| Transfer { is_vector: false, has_offset: offsets[end].is_some() };
        let call = |end: usize, bytes: *const u8, len: usize, done: u64| {
            let numbers = [[libc::SYS_read, libc::SYS_pread64], [libc::SYS_write, libc::SYS_pwrite64]];
            let number = numbers[end][usize::from(offsets[end].is_some())];
            Call::new(number, [ends[end] as u64, bytes as u64, len as u64, offsets[end].unwrap_or(0) + done])
        };
        while copied < wanted {
            let read = call(0, block.as_mut_ptr(), block.len().min((wanted - copied) as usize), copied);
            let count = self.at_once(tape, &read, |files, tape| files.read(tape, &read, transfer(0)))?;
            let mut rest = &block[..count.max(0) as usize];
            while !rest.is_empty() {
                let write = call(1, rest.as_ptr(), rest.len(), copied);
                match self.at_once(tape, &write, |files, tape| files.write(tape, &write, transfer(1)))? {
                    written @ 1.. => (rest, copied) = (&rest[written as usize..], copied + written as u64),
                    error => return Ok(if copied > 0 { copied as i64 } else { error }),
                }
            }
            if count < read.args[2] as i64 {
                return Ok(if copied > 0 { copied as i64 } else { count });
            }
        }
        Ok(copied as i64)
    }

    /// One part of a call that has begun, and so cannot be handled again from its start.
    fn at_once(
        &mut self,
        tape: &mut Tape,
        call: &Call,
        handle: impl Fn(&mut Self, &mut Tape) -> Result<Step>,
    ) -> Result<i64> {
        let step = match handle(self, tape) {
            Err(crate::tape::Stop::GoLive) => {
                tape.go_live();
                self.go_live(tape)?;
                handle(self, tape)
            }
            step => step,
        }?;
        Ok(match step {
            Step::Now(Verdict::Done(result)) => result,
            Step::Blocking(_, Then::ReadPipe(transfer, label)) => {
                let result = call.make();
                self.finish_pipe_read(tape, call, transfer, label, result);
                result
            }
            Step::Blocking(_, Then::Answer(label, _)) => tape.note(label, call.make(), Detail::nothing()),
            _ => call.make(),
        })
    }
}

pub(super) fn plain_write(descriptor: RawFd, bytes: &[u8]) -> Call {
    Call::new(libc::SYS_write, [descriptor as u64, bytes.as_ptr() as u64, bytes.len() as u64])
}

/// How many of `bytes` a dead incarnation appended to a file that was at least `len` long. If its descriptor has
/// outlived it, they end where that has `moved_to`. Another process may have appended since, so nothing is cut.
fn appended_part(descriptor: RawFd, bytes: &[u8], len: u64, moved_to: Option<u64>) -> std::io::Result<usize> {
    let flags = rustix::fs::OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(
        format!("/proc/self/fd/{descriptor}"),
        flags,
        rustix::fs::Mode::empty(),
    )?);
    let size = rustix::fs::fstat(&file)?.st_size as u64;
    let read = |from: u64, to: u64| {
        let mut found = vec![0; to.min(size).saturating_sub(from) as usize];
        file.read_exact_at(&mut found, from).map(|()| found)
    };
    let Some(end) = moved_to else {
        for from in (len..size).step_by(BLOCK) {
            if memchr::memmem::find(&read(from, from + (BLOCK + bytes.len()) as u64)?, bytes).is_some() {
                return Ok(bytes.len());
            }
        }
        let tail = read(len, len + bytes.len() as u64)?;
        return Ok(if bytes.starts_with(&tail) { tail.len() } else { 0 });
    };
    let tail = read(end.saturating_sub(bytes.len() as u64).max(len.min(end)), end)?;
    match (1..=tail.len()).rev().find(|&count| tail.ends_with(&bytes[..count])) {
        Some(count) if count == bytes.len() || end == size => Ok(count),
        Some(_) => Err(std::io::Error::other("another process has appended after it")),
        // A child or a wrapper that shares the descriptor has moved it.
        None => appended_part(descriptor, bytes, len, None),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    fn settle(contents: &str, len: u64, moved_to: Option<u64>) -> Option<usize> {
        let mut file =
            File::from(rustix::fs::memfd_create("appended", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        file.write_all(contents.as_bytes()).unwrap();
        appended_part(file.as_raw_fd(), b"mine\n", len, moved_to).ok()
    }

    #[test]
    fn an_append_in_doubt_is_found_whole_or_in_part_and_never_before_the_known_length() {
        assert_eq!(settle("old\nother\nmine\nother\n", 4, Some(15)), Some(5));
        assert_eq!(settle("old\nmi", 4, Some(6)), Some(2));
        assert_eq!(settle("old\nmiother\n", 4, Some(6)), None);
        assert_eq!(settle("mine\nother\nmine\n", 5, None), Some(5));
        assert_eq!(settle("mine\nother\n", 5, None), Some(0));
        assert_eq!(settle("mine\nmin", 5, None), Some(3));
    }
}
