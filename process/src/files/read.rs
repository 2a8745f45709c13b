//! Reading, listing and seeking.

use rustix::io::Errno;

use super::description::Description;
use super::descriptors::Entry;
use super::restored::Horizon;
use super::{Files, pipes};
use crate::call::{Call, failure};
use crate::hiding;
use crate::record::{Class, Detail, Label};
use crate::step::Step;
use crate::table::{Fill, Transfer};
use crate::tape::{Recall, Result, Tape, unrepeatable};

/// Reads from a file up to this length are always kept.
const TINY: u64 = 64 << 10;
/// Up to this they are kept while the budget lasts, and up to the next if the job may change the file.
const SMALL: u64 = 1 << 20;
const MEDIUM: u64 = 16 << 20;

impl Transfer {
    pub fn offset(self, call: &Call) -> Option<u64> {
        Some(call.args[3]).filter(|&offset| self.has_offset && offset != u64::MAX)
    }
}

impl Files {
    pub fn read(&mut self, tape: &mut Tape, call: &Call, transfer: Transfer) -> Result<Step> {
        let id = match self.descriptors.get(call.int(0)) {
            Some(Entry::File(id)) => id,
            Some(Entry::Pipe { .. }) => return pipes::read(&mut self.descriptors, tape, call, transfer),
            _ => return self.descriptors.pass_foreign(tape, call.int(0), false),
        };
        let (buffers, placed, file) =
            (call.buffers(transfer.is_vector), transfer.offset(call), &self.descriptors[id]);
        let at = placed.unwrap_or(file.opened.offset);
        // Another process may have appended in between, so the offset after an append is not certain.
        let certain = if file.is_appended() { placed.unwrap_or(0) } else { at };
        let label = Label::of(call.number, file.key, &[certain, buffers.len() as u64]);
        let result = match tape.recall(label)? {
            Recall::Recorded(record) => {
                match record.detail {
                    Detail::Read(digest) => {
                        self.read_again(tape, id, call, transfer, (at, record.result as usize, digest))?
                    }
                    _ => buffers.fill(record.filled()),
                }
                record.result
            }
            _ => {
                let call = match self.restored.horizon(tape, file.key) {
                    Horizon::Open => *call,
                    Horizon::At(len) if !transfer.is_vector => {
                        call.with(2, call.args[2].min(len.saturating_sub(at)))
                    }
                    _ => {
                        return unrepeatable(format!(
                            "it read {}, which it has changed since that point",
                            file.path.display()
                        ));
                    }
                };
                self.descriptors.real(id, tape)?;
                let result = call.make();
                let count = result.max(0) as usize;
                let detail = if self.keeps_read(id, at, count) {
                    Detail::Filled(buffers.to_vec(count).into())
                } else {
                    Detail::Read(buffers.digest(count))
                };
                tape.note(label, result, detail)
            }
        };
        self.descriptors[id].note_read(placed, result);
        Ok(Step::done(result))
    }

    pub fn list(&mut self, tape: &mut Tape, call: &Call) -> Result<Step> {
        let Some(id) = self.descriptors.file_at(call.int(0)) else { return Ok(Step::PASS) };
        let fill = Fill::Counted(1, 2);
        let label = fill.label(call, self.descriptors[id].key);
        let record = match tape.recall(label)? {
            Recall::Recorded(record) => {
                fill.replay(call, &record);
                record
            }
            _ => {
                self.descriptors.real(id, tape)?;
                let record = fill.record(call, label, hiding::list(call));
                tape.record(&record);
                record
            }
        };
        // Each entry has the offset of the next, and then its own length.
        let mut entries = record.filled();
        while let Some((&[.., a, b, c, d, e, f, g, h, low, high], _)) = entries.split_first_chunk::<18>() {
            self.descriptors[id].opened.offset = u64::from_ne_bytes([a, b, c, d, e, f, g, h]);
            entries = entries.get(usize::from(u16::from_ne_bytes([low, high])).max(18)..).unwrap_or_default();
        }
        Ok(Step::done(record.result))
    }

    pub fn seek(&mut self, tape: &mut Tape, call: &Call) -> Result<Step> {
        let Some(id) = self.descriptors.file_at(call.int(0)) else { return Ok(Step::PASS) };
        let (file, distance) = (&self.descriptors[id], call.args[1] as i64);
        let label = Label::of(call.number, file.key, &[distance as u64, call.int(2) as u64]);
        let is_known =
            file.opened.class == Class::File && !file.is_appended() && !self.descriptors.has_children;
        let at_checkpoint = match call.int(2) {
            libc::SEEK_END if file.follows_checkpoint => Some(file.opened.len),
            libc::SEEK_END if !tape.history.has(label) => self.restored.horizon(tape, file.key).length(),
            _ => None,
        };
        let base = match call.int(2) {
            libc::SEEK_SET if is_known => Some(0),
            libc::SEEK_CUR if is_known => Some(file.opened.offset),
            _ => at_checkpoint,
        };
        let result = match base.and_then(|base| (base as i64).checked_add(distance)).filter(|&to| to >= 0) {
            // It needs no record.
            Some(to) if tape.is_live() => {
                self.descriptors.real(id, tape)?;
                let from_start = call.with(1, to as u64).with(2, libc::SEEK_SET as u64);
                let result = at_checkpoint.map_or(*call, |_| from_start).make();
                if result != to {
                    let path = self.descriptors[id].path.display();
                    tape.give_up(|| format!("another thread or process moved its offset in {path}"));
                }
                result
            }
            Some(to) => to,
            None => {
                match tape.recall(label)? {
                    Recall::Recorded(record) => record.result,
                    // Moving it could hide whether the last append was made.
                    Recall::Extra if file.is_appended() => file.opened.len as i64,
                    _ => {
                        self.descriptors.real(id, tape)?;
                        tape.note(label, call.make(), Detail::nothing())
                    }
                }
            }
        };
        if result >= 0 {
            self.descriptors[id].opened.offset = result as u64;
        }
        Ok(Step::done(result))
    }

    /// Whether these bytes go into the journal, and not only their checksum.
    fn keeps_read(&mut self, id: usize, at: u64, count: usize) -> bool {
        let file @ Description { opened, .. } = &self.descriptors[id];
        let len = opened.len.max(at.saturating_add(count as u64));
        if count == 0 || len <= TINY || opened.class == Class::Kernel || file.is_appended() {
            return true;
        }
        let may_change = opened.is_recent || file.is_writable();
        let is_wanted = len <= SMALL || (may_change && len <= MEDIUM) || file.has_written;
        let left = self.reads_left.checked_sub(count as u64).filter(|_| is_wanted);
        left.inspect(|&left| self.reads_left = left).is_some()
    }

    /// Reads what the journal has only the offset, length and checksum of.
    fn read_again(
        &mut self,
        tape: &Tape,
        id: usize,
        call: &Call,
        transfer: Transfer,
        (at, count, digest): (u64, usize, u32),
    ) -> Result<()> {
        self.descriptors.real(id, tape)?;
        let (buffers, mut done) = (call.buffers(transfer.is_vector), 0);
        for part in buffers.parts(count) {
            let arguments = [call.args[0], part.as_ptr() as u64, part.len() as u64, at + done as u64];
            done += loop {
                match Call::new(libc::SYS_pread64, arguments).make() {
                    result if result == failure(Errno::INTR) => {}
                    result => break result.max(0) as usize,
                }
            };
        }
        if done == count && buffers.digest(count) == digest {
            return Ok(());
        }
        Err(self.descriptors[id].lost("has changed since the rank read it, and was too large to keep".into()))
    }
}
