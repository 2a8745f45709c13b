//! The file that segments spill into. Its places are reused, as writing a new block is slower.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use dalsegno_os::{PAGE, Region};
use rustix::fs::OFlags;

use crate::{LogError, Result};

pub struct DiskFile {
    file: File,
    path: PathBuf,
    direct: bool,
    segment_size: usize,
    /// How many places the file has had.
    places: u64,
    free: BTreeSet<u64>,
    written: u64,
}

impl DiskFile {
    /// Creates the file, for direct I/O if its file system has that.
    pub fn create(path: &Path, segment_size: usize) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
        let file = file.map_err(|cause| LogError::Disk { action: "create", path: path.into(), cause })?;
        let direct = rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        Ok(Self {
            file,
            path: path.into(),
            direct,
            segment_size,
            places: 0,
            free: BTreeSet::new(),
            written: 0,
        })
    }

    /// False if writes go through the page cache, because the file system refused direct I/O.
    pub fn is_direct(&self) -> bool {
        self.direct
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn bytes_written(&self) -> u64 {
        self.written
    }

    pub(super) fn allocate(&mut self) -> u64 {
        self.free.pop_first().unwrap_or_else(|| {
            self.places += 1;
            self.places - 1
        })
    }

    pub(super) fn free(&mut self, place: u64) {
        self.free.insert(place);
    }

    /// Writes the pages of `segment` that `bytes` touches. With `sync`, they are on the device when
    /// this returns even without direct I/O.
    pub(super) fn write(
        &mut self,
        place: u64,
        segment: &Region,
        bytes: Range<usize>,
        sync: bool,
    ) -> Result<()> {
        let (mut at, end) = (bytes.start - bytes.start % PAGE, bytes.end.next_multiple_of(PAGE));
        while at < end {
            let offset = place * self.segment_size as u64 + at as u64;
            let written = self.attempt("write", |file| {
                match segment.write_to(at, end - at, file.as_fd(), offset)? {
                    0 => Err(io::ErrorKind::WriteZero.into()),
                    written => Ok(written),
                }
            })?;
            at += written;
            self.written += written as u64;
        }
        if sync && !self.direct {
            self.attempt("sync", File::sync_data)?;
        }
        Ok(())
    }

    /// Reads the first `len` bytes of a segment into `buffer`, and returns where they are in it.
    pub(super) fn read(&mut self, place: u64, len: usize, buffer: &mut Vec<u8>) -> Result<Range<usize>> {
        let len = len.min(self.segment_size);
        buffer.resize(self.segment_size + PAGE, 0);
        let start = buffer.as_ptr().align_offset(PAGE);
        let (pages, offset) =
            (&mut buffer[start..][..len.next_multiple_of(PAGE)], place * self.segment_size as u64);
        self.attempt("read", |file| file.read_exact_at(pages, offset))?;
        Ok(start..start + len)
    }

    /// Some file systems accept direct I/O at first, and refuse it only when it is used.
    fn attempt<T>(
        &mut self,
        action: &'static str,
        mut work: impl FnMut(&File) -> io::Result<T>,
    ) -> Result<T> {
        loop {
            match work(&self.file) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == io::ErrorKind::InvalidInput && self.direct => {
                    self.direct = false;
                    let _ = rustix::fs::fcntl_setfl(&self.file, OFlags::empty());
                }
                done => {
                    return done.map_err(|cause| LogError::Disk { action, path: self.path.clone(), cause });
                }
            }
        }
    }
}
