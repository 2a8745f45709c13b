//! A file of records that one process writes. It is mapped, so that carrying a record on takes no system call,
//! and a store outlives the process.

use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};

use dalsegno_core::checksum;
use dalsegno_os::{Extent, Region, SharedFile};
use dalsegno_recovery::codec;

use crate::entry::{Entry, Progress};
use crate::error::{Error, OnFile, Result};
use crate::file::{self, FileId};
use crate::outage;

pub const MAGIC: [u8; 8] = *b"dsundo\0\x01";
/// One that has had no record for so many nanoseconds gets no more, though it is not closed.
pub const ABANDONED_AFTER: u64 = 600_000_000_000;
/// The magic word, and one that is set when no more is written.
const HEADER: usize = 16;
/// The length and the checksum of the body, and the progress.
const FRAME: usize = 8 + size_of::<Progress>();
/// A disk writes at least this much whole.
const SECTOR: usize = 512;

pub struct Segment {
    pub path: PathBuf,
    memory: Region,
    used: usize,
}

/// A record's [`Progress`], in its segment. The stores are seen in the order of the calls.
#[derive(Clone)]
pub struct Slot(Region);

macro_rules! setters {
    ($($setter:ident: $field:ident),*) => {$(
        #[inline]
        pub fn $setter(&self, value: u64) {
            self.0.word(offset_of!(Progress, $field)).store(value, Release);
        }
    )*};
}

impl Slot {
    setters!(set_doubt: doubt, set_failed: failed, set_last: last, set_start: start, set_end: end);
    setters!(set_digest_from: digest_from, set_digest: digest);

    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ptr() == other.0.as_ptr()
    }

    /// It never goes back, though the clock may.
    #[inline]
    pub fn touch(&self, time: u64) {
        let word = self.0.word(offset_of!(Progress, touched));
        word.store(word.load(Relaxed).max(time), Release);
    }

    pub fn touched(&self) -> u64 {
        self.0.word(offset_of!(Progress, touched)).load(Relaxed)
    }

    pub fn set_after(&self, file: FileId) {
        self.0.write(offset_of!(Progress, after), bytemuck::bytes_of(&file));
    }

    /// See [`Entry::own_digest`].
    pub fn set_seed(&self, seed: Option<(u64, u32)>) {
        let [from, sum] = [0, 8].map(|at| self.0.word(offset_of!(Progress, after) + at));
        sum.store(seed.map_or(sum.load(Relaxed), |(_, sum)| sum.into()), Release);
        from.store(seed.map_or(0, |(from, _)| from + 1), Release);
    }

    pub fn has_seed(&self) -> bool {
        self.0.word(offset_of!(Progress, after)).load(Relaxed) != 0
    }

    pub fn set_intended(&self, file: FileId) {
        self.0.write(offset_of!(Progress, intended), bytemuck::bytes_of(&file));
    }
}

impl Segment {
    pub fn create(path: PathBuf, len: usize) -> Result<Self> {
        let file = file::create(&path).on_file("create", &path)?;
        // With its blocks written now, a full disk is an error here and no SIGBUS later.
        let mut empty = vec![0; len];
        empty[..MAGIC.len()].copy_from_slice(&MAGIC);
        file::write_at(&file, 0, &empty).on_file("write", &path)?;
        let memory =
            SharedFile::adopt(file).and_then(|file| file.map(Extent::first(len))).on_file("map", &path)?;
        Ok(Self { path, memory, used: HEADER })
    }

    pub fn size(&self) -> usize {
        self.memory.size()
    }

    pub fn room(&self) -> usize {
        self.size() - self.used
    }

    /// `None` if it has no room for it.
    pub fn append(&mut self, entry: &Entry) -> Option<Slot> {
        let body =
            codec::encode(&(entry.rank, entry.generation, entry.at, &entry.path, &entry.change)).ok()?;
        let (at, len) = (self.used, (FRAME + body.len()).next_multiple_of(8));
        self.memory.holds(at, len).then(|| {
            self.memory.write(at + 8, bytemuck::bytes_of(&entry.progress));
            self.memory.write(at + FRAME, &body);
            self.memory.word(at).store((body.len() as u64) << 32 | u64::from(checksum(0, &body)), Release);
            self.used += len;
            Slot(self.memory.part(at + 8, size_of::<Progress>()))
        })
    }

    /// None of its slots may be used any more.
    pub fn close(self) {
        self.memory.word(8).store(1, Release);
    }
}

/// Also returns whether it is closed. Changes that have failed are left out.
pub fn read(path: &Path) -> Result<(Vec<Entry>, bool)> {
    let (bytes, damaged) = (std::fs::read(path).on_file("read", path)?, || Error::Damaged(path.into()));
    // Its writer has died while creating it.
    let Some((header, mut rest)) = bytes.split_first_chunk::<HEADER>() else {
        return Ok((Vec::new(), false));
    };
    if header[..8] != MAGIC {
        let is_unwritten = header == &[0; HEADER] && outage::has_struck(path);
        return if is_unwritten { Ok((Vec::new(), false)) } else { Err(damaged()) };
    }
    let mut entries = Vec::new();
    while let Some((frame, after)) =
        rest.split_first_chunk::<FRAME>().filter(|(frame, _)| frame[..8] != [0; 8])
    {
        let word: u64 = bytemuck::pod_read_unaligned(&frame[..8]);
        let body = after.get(..(word >> 32) as usize).ok_or_else(damaged)?;
        if checksum(0, body) != word as u32 {
            let start = bytes.len() - after.len();
            let sectors = bytes[..start + body.len()].chunks(SECTOR);
            let is_torn = sectors.skip(start / SECTOR).any(|sector| sector.iter().all(|&byte| byte == 0));
            if is_torn && outage::has_struck(path) {
                break;
            }
            return Err(damaged());
        }
        let (rank, generation, at, path, change) = codec::decode(body).map_err(|_| damaged())?;
        let progress: Progress = bytemuck::pod_read_unaligned(&frame[8..]);
        entries.extend((progress.failed == 0).then_some(Entry {
            rank,
            generation,
            at,
            path,
            change,
            progress,
        }));
        rest = after.get(body.len().next_multiple_of(8)..).unwrap_or_default();
    }
    Ok((entries, header[8] != 0))
}
