//! What a checkpoint keeps of the open files, and going on from that.

use std::path::PathBuf;

use rustix::fs::SeekFrom;

use super::Files;
use super::description::modified_at;
use super::restored::{Carried, Restored, closing};
use super::version::Version;
use crate::call::borrowed;
use crate::record::{Class, Record, to_bytes};
use crate::tape::{Result, Tape};

impl Files {
    pub fn awaits_checkpoint(&self, tape: &Tape) -> bool {
        self.restored.awaits_checkpoint(tape)
    }

    pub fn has_writes_to_repeat(&self) -> bool {
        self.restored.has_any_to_repeat()
    }

    /// The replay has passed this record without meeting it.
    pub fn note_missed(&mut self, record: &Record) {
        if record.label == closing(record.label.file) {
            self.restored.drop_carried(record.label.file);
        }
    }

    pub fn protected_versions(&self) -> Vec<Option<Version>> {
        let protected = self.restored.protected.iter().flatten();
        protected
            .map(|path| {
                rustix::fs::stat(path).ok().map(|status| [status.st_size as u64, modified_at(&status)])
            })
            .collect()
    }

    /// Of those that exist. Each path has a zero after it.
    pub fn protected_lengths(&self) -> Vec<(Vec<u8>, u64)> {
        let measure = |path: &PathBuf| {
            Some(([&to_bytes(path)[..], b"\0"].concat(), rustix::fs::stat(path).ok()?.st_size as u64))
        };
        self.restored.protected.iter().flatten().filter_map(measure).collect()
    }

    pub fn carry(&mut self, tape: &Tape) -> Result<Vec<Carried>> {
        if tape.is_live() {
            self.descriptors.measure();
        }
        let mut carried = std::mem::take(&mut self.restored.carried);
        for id in self.descriptors.ids() {
            let file = &self.descriptors[id];
            self.restored.check_closing(file, tape)?;
            if file.is_writable() && file.opened.class == Class::File {
                carried.push(Carried {
                    key: file.key,
                    path: to_bytes(self.paths.shorten(&file.path)),
                    flags: file.flags,
                    opened: file.opened.clone(),
                });
            }
        }
        Ok(carried)
    }

    /// Start-up is over, and the protected files have been cut back. With a checkpoint, the history that
    /// follows it has been loaded.
    pub fn restore(
        &mut self,
        tape: &mut Tape,
        protected: Vec<PathBuf>,
        carried: Option<Vec<Carried>>,
    ) -> Result<()> {
        let is_from_checkpoint = carried.is_some();
        self.restored = Restored::load(tape, protected, carried.unwrap_or_default());
        for id in self.descriptors.ids() {
            let (file, carried) = (&self.descriptors[id], &mut self.restored.carried);
            if let Some(at) = carried.iter().position(|carried| carried.key == file.key && file.is_writable())
            {
                let (file, Carried { path, opened, .. }) = (&mut self.descriptors[id], carried.remove(at));
                (file.path, file.opened, file.follows_checkpoint) = (self.paths.expand(&path), opened, true);
            } else if self.restored.is_protected(&file.path) {
                let descriptor = self.descriptors.real(id, tape)?;
                self.descriptors[id].resume(descriptor, false)?;
                if is_from_checkpoint && self.descriptors[id].is_writable() {
                    let _ = rustix::fs::seek(borrowed(descriptor), SeekFrom::End(0));
                }
                self.descriptors.forget(id);
            }
        }
        if tape.is_live() {
            self.descriptors.store();
        }
        Ok(())
    }
}
