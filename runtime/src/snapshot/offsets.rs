//! The offsets of the open files that the journal does not record. A snapshot shares them with its rank, so
//! waking must put them back.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};

use dalsegno_os::fork::{self, Solitary};
use rustix::fs::{OFlags, SeekFrom};

pub(super) struct Offsets(BTreeMap<RawFd, u64>);

impl Offsets {
    pub fn note(solitary: &Solitary) -> Self {
        let mut offsets = BTreeMap::new();
        fork::each_descriptor(solitary, |descriptor| {
            offsets.extend(rustix::fs::tell(descriptor).map(|offset| (descriptor.as_raw_fd(), offset)));
        });
        Self(offsets)
    }

    /// By now the recorded ones are placeholders, which have no offset to move.
    pub fn restore(&self, solitary: &Solitary) {
        fork::each_descriptor(solitary, |descriptor| {
            let is_appended =
                rustix::fs::fcntl_getfl(descriptor).is_ok_and(|flags| flags.contains(OFlags::APPEND));
            if let Some(&offset) = self.0.get(&descriptor.as_raw_fd()).filter(|_| !is_appended) {
                let _ = rustix::fs::seek(descriptor, SeekFrom::Start(offset));
            }
        });
    }
}
