//! Writing. Only a checksum of the bytes is kept, since a replay has them again.

use std::os::fd::RawFd;

use super::append::plain_write;
use super::descriptors::Entry;
use super::difference::{MOST_COMPARED, difference};
use super::{Files, pipes};
use crate::call::Call;
use crate::record::{Class, Detail, Label, Record};
use crate::step::{Step, Then, Verdict};
use crate::table::{Fill, Kind, Transfer, WRITE};
use crate::tape::{Recall, Result, Tape, differed};

/// So much is copied at a time.
const BLOCK: usize = 1 << 20;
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
            Some(Entry::Pipe { .. }) if pipes::of_child(&self.descriptors, descriptor) == Some(true) => {
                let label = Label::of(WRITE.into(), descriptor as u32, &[buffers.len() as u64]);
                Ok(match tape.recall(label)? {
                    // It fails again, with its signal.
                    Recall::Recorded(record) if record.result == -i64::from(libc::EPIPE) => Step::PASS,
                    Recall::Recorded(record) => Step::done(record.result),
                    _ => Step::Blocking((*call).into(), Then::Answer(label, Fill::Nothing)),
                })
            }
            _ => self.descriptors.pass_foreign(tape, descriptor, true),
        }
    }

    /// `sendfile` and its like.
    pub fn copy(&mut self, tape: &mut Tape, call: &Call, kind: Kind) -> Result<Step> {
        let Kind::Copy { from: (from, from_at), to: (to, to_at), len } = kind else { return Ok(Step::PASS) };
        let offsets = [call.get::<u64>(from_at), to_at.and_then(|at| call.get(at))];
        let (source, sink) =
            (self.descriptors.file_at(call.int(from)), self.descriptors.file_at(call.int(to)));
        let result = match (source, sink) {
            (None, None) => return self.descriptors.pass_foreign(tape, call.int(to), true),
            (Some(source), Some(sink)) => {
                let (file, wanted) = (&self.descriptors[sink], call.args[len]);
                let label = Label::of(call.number, file.key, &[self.descriptors[source].key.into(), wanted]);
                let recall = tape.recall_change(label)?;
                let is_skipped =
                    matches!(recall, Recall::Recorded(_)) && !self.restored.awaits_checkpoint(tape);
                let result = match recall {
                    Recall::Recorded(record) => record.result,
                    Recall::Extra if !tape.makes_extra("copy to", &file.path, !file.is_new)? => {
                        let opened = &self.descriptors[source].opened;
                        wanted.min(opened.len.saturating_sub(offsets[0].unwrap_or(opened.offset))) as i64
                    }
                    _ => {
                        self.descriptors.real(source, tape)?;
                        self.descriptors.real(sink, tape)?;
                        tape.secure();
                        let result = tape.undo.make(call);
                        tape.note(label, result, Detail::changed_unless_failed(result))
                    }
                };
                self.descriptors[source].note_read(offsets[0], result);
                if is_skipped {
                    self.descriptors[sink].note_skipped(offsets[1], result, None);
                } else {
                    self.descriptors[sink].note_written(offsets[1], result);
                }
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
            let descriptor = self.descriptors.real(id, tape)?;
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
            && let skipped @ 1.. = self.restored.skip_written(file, buffers, tape)?
        {
            self.descriptors[id].note_skipped(placed, skipped as i64, Some(buffers.digest(skipped)));
            if tape.is_live() {
                let descriptor = self.descriptors.real(id, tape)?;
                self.descriptors[id].put_offset(descriptor);
                self.descriptors.check_skipped(id)?;
            }
            return Ok(skipped as i64);
        }
        let at = if is_appended { 0 } else { placed.unwrap_or(file.opened.offset) };
        let label = Label { call: WRITE, file: file.key, arguments: (at ^ at >> 32) as u32 };
        let result = match tape.recall_change(label)? {
            Recall::Recorded(Record { result: result @ 0.., detail, .. }) => {
                let is_same =
                    result as usize <= len && Some(buffers.digest(result as usize)) == detail.written();
                if !is_same && !tape.settings.ignores_payloads && !self.restored.awaits_checkpoint(tape) {
                    let start = if let Detail::Appended(_, start) = detail { start } else { at };
                    let written = (start, result as usize, detail.written());
                    let words =
                        format!("it wrote other bytes to {} than it had written there", file.path.display());
                    return differed(
                        words,
                        difference(&file.path, written, &buffers.to_vec(len.min(MOST_COMPARED))),
                    );
                }
                if let Detail::Appended(_, start) = detail {
                    self.descriptors[id].opened.len = start;
                }
                if self.restored.awaits_checkpoint(tape) {
                    self.descriptors[id].note_written(placed, result);
                } else {
                    self.descriptors[id].note_skipped(placed, result, detail.written());
                }
                return Ok(if is_same { result } else { len as i64 });
            }
            Recall::Recorded(record) => record.result,
            Recall::Extra if file.follows_checkpoint && placed.is_none() && !tape.settings.is_read_only => {
                self.restored.add_surplus(file.key, buffers.to_vec(len));
                return Ok(len as i64);
            }
            Recall::Extra if !tape.makes_extra("write to", &file.path, !file.is_new)? => len as i64,
            _ => {
                let descriptor = self.descriptors.real(id, tape)?;
                let appends = is_appended
                    && len > 0
                    && tape.is_live()
                    && self.descriptors[id].opened.class == Class::File;
                let result = if appends {
                    self.appends.make(tape, (&mut self.descriptors[id], descriptor), label, call, transfer)?
                } else {
                    tape.secure();
                    let is_certain = !is_appended
                        && !self.descriptors.has_children
                        && !self.descriptors[id].has_other_user;
                    tape.undo.write(call, transfer, is_certain.then_some(at), &mut self.descriptors[id].undo)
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
                pipes::finish_reading(&mut self.descriptors, tape, call, transfer, label, result);
                result
            }
            Step::Blocking(_, Then::Answer(label, _)) => tape.note(label, call.make(), Detail::nothing()),
            _ => tape.undo.make(call),
        })
    }
}
