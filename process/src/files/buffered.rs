//! What C++ streams hold at a checkpoint. Flushing one could race with another thread, so the checkpoint keeps
//! a copy, and only a restored rank writes that.

use std::os::fd::AsRawFd;

use super::append::plain_write;
use super::paths::name_of;
use super::restored::{Buffered, Target};
use super::{Files, streams};
use crate::record::{to_bytes, to_path};
use crate::tape::{Result, Tape};

impl Files {
    /// With those of an earlier checkpoint whose files the program has yet to open again.
    pub fn copy_buffers(&self) -> Vec<Buffered> {
        let copy = |stream: streams::Unflushed| {
            let file = match self.descriptors.file_at(stream.descriptor).map(|id| &self.descriptors[id]) {
                Some(file) => Target::Recorded { key: file.key, offset: file.opened.offset },
                None => Target::Protected(to_bytes(
                    &Some(name_of(stream.descriptor)).filter(|path| self.restored.is_protected(path))?,
                )),
            };
            Some(Buffered { file, bytes: stream.bytes()?.into() })
        };
        self.buffered.iter().cloned().chain(streams::unflushed().into_iter().filter_map(copy)).collect()
    }

    /// What start-up has put into streams again is in the files by now, or in `buffered`. The protected files
    /// have been cut back.
    pub fn restore_buffers(&mut self, tape: &mut Tape, mut buffered: Vec<Buffered>) {
        let is_recorded = |stream: &streams::Unflushed| self.descriptors.file_at(stream.descriptor).is_some();
        streams::unflushed().into_iter().filter(is_recorded).for_each(|stream| stream.discard());
        buffered.retain(|Buffered { file, bytes }| {
            let Target::Protected(path) = file else { return true };
            // The program's own next write meets any error again.
            if let (false, Ok(file)) =
                (tape.settings.is_read_only, std::fs::File::options().append(true).open(to_path(path)))
            {
                let mut rest = &bytes[..];
                while let written @ 1.. = tape.undo.make(&plain_write(file.as_raw_fd(), rest)) {
                    rest = &rest[written as usize..];
                }
            }
            false
        });
        self.buffered = buffered;
    }

    /// Comes before the program's first call on a file that goes on from the checkpoint.
    pub fn write_buffers(&mut self, tape: &mut Tape) -> Result<()> {
        for buffered in std::mem::take(&mut self.buffered) {
            let rest = self.write_buffer(tape, buffered)?;
            self.buffered.extend(rest);
        }
        Ok(())
    }

    /// Returns what has to wait.
    fn write_buffer(&mut self, tape: &mut Tape, buffered: Buffered) -> Result<Option<Buffered>> {
        let Target::Recorded { key, offset } = buffered.file else { return Ok(None) };
        let Some(id) = self.descriptors.find(|file| file.key == key && file.follows_checkpoint) else {
            return Ok(Some(buffered));
        };
        let file = &mut self.descriptors[id];
        // A program that has opened it again may stand elsewhere.
        let own = Some(std::mem::replace(&mut file.opened.offset, offset))
            .filter(|&own| own != offset && !file.is_appended());
        let skipped =
            self.restored.skip_written(file, plain_write(0, &buffered.bytes).buffers(false), tape)?;
        file.note_written(None, skipped as i64);
        let (rest, mut waiting) = (&buffered.bytes[skipped..], None);
        if tape.is_live() {
            self.write_all(tape, id, rest)?;
        } else if own.is_none() {
            self.restored.add_surplus(key, rest.to_vec());
        } else if !rest.is_empty() {
            let file = Target::Recorded { key, offset: offset + skipped as u64 };
            waiting = Some(Buffered { file, bytes: rest.to_vec().into() });
        }
        own.into_iter().for_each(|own| self.descriptors[id].opened.offset = own);
        if tape.is_live() {
            let descriptor = self.descriptors.real(id, tape)?;
            self.descriptors[id].put_offset(descriptor);
        }
        Ok(waiting)
    }
}
