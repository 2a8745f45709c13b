//! A snapshot's file: a head, and then batches of pages. Each batch begins with a page that lists its runs, as pairs of
//! an address and a length. A list without runs ends the file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use dalsegno_os::PAGE;
use dalsegno_recovery::codec;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::error::Misfit;
use super::fingerprint::{self, MappedFile, Processor};
use super::layout::Region;
use super::restorer::Entrance;

/// The magic word and the format. The length of the encoded [`Header`] follows, in four bytes.
const MAGIC: &[u8; 12] = b"dalssnap\x01\0\0\0";
pub const RUNS_PER_BATCH: usize = PAGE / size_of::<Run>();

pub type Run = [u64; 2];

#[derive(Serialize, Deserialize)]
pub struct Header {
    processor: Processor,
    kernel_code: u32,
    pub entrance: Entrance,
    pub files: Vec<MappedFile>,
    pub regions: Vec<Region>,
}

impl Header {
    pub fn new(regions: Vec<Region>, files: Vec<MappedFile>, entrance: Entrance) -> Self {
        Self {
            processor: Processor::this(),
            kernel_code: fingerprint::kernel_code(),
            entrance,
            files,
            regions,
        }
    }

    /// Whole pages.
    pub fn encode(&self) -> Vec<u8> {
        let body = codec::encode(self).unwrap_or_default();
        let mut head = [MAGIC, &(body.len() as u32).to_le_bytes()[..], &body].concat();
        head.resize(head.len().next_multiple_of(PAGE), 0);
        head
    }

    /// Also returns where the first batch is.
    pub fn read(file: &File) -> Result<(Self, u64), Misfit> {
        let start = read(file, 0, MAGIC.len() + 4)?;
        let len = start.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).ok_or(Misfit::Format)?;
        let body = read(file, start.len() as u64, u32::from_le_bytes(*len) as usize)?;
        let header = codec::decode(&body).map_err(|_| Misfit::Garbled)?;
        Ok((header, (start.len() + body.len()).next_multiple_of(PAGE) as u64))
    }

    /// Without their folder, Dalsegno's own files are left out.
    /// All but the mapped data, which the job may have changed, and may be about to put back.
    pub fn check(&self, own_folder: Option<&Path>) -> Result<(), Misfit> {
        if !self.processor.fits(Processor::this()) {
            Err(Misfit::Processor)
        } else if self.kernel_code != fingerprint::kernel_code() {
            Err(Misfit::Kernel)
        } else {
            self.files.iter().filter(|file| file.is_code).try_for_each(|file| file.check(own_folder))
        }
    }

    pub fn check_data(&self) -> Result<(), Misfit> {
        self.files.iter().filter(|file| !file.is_code).try_for_each(|file| file.check(None))
    }
}

pub fn open(path: &Path) -> Result<File, Misfit> {
    let opened = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty());
    opened.map(File::from).map_err(|cause| Misfit::Missing(path.into(), cause))
}

/// Each run's addresses, and where its bytes are.
pub fn runs(file: &File, mut at: u64) -> Result<Vec<(Range<u64>, u64)>, Misfit> {
    let mut runs = Vec::new();
    loop {
        let (list, before) = (bytemuck::pod_collect_to_vec::<u8, Run>(&read(file, at, PAGE)?), runs.len());
        at += PAGE as u64;
        for [address, len] in list.into_iter().take_while(|&[_, len]| len > 0) {
            runs.push((address..address + len, at));
            at += len;
        }
        if runs.len() == before {
            return Ok(runs);
        }
    }
}

fn read(file: &File, at: u64, len: usize) -> Result<Vec<u8>, Misfit> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, at).map(|()| bytes).map_err(|_| Misfit::Garbled)
}
