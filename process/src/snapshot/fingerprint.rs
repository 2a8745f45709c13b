//! What an image relies on and does not hold: mapped files, the processor and the kernel's code.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use dalsegno_core::checksum;
use rustix::fs::{Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::error::Misfit;
use crate::files::nanoseconds;
use crate::record::{to_bytes, to_path};

/// Reading a larger file whole would delay every job's start. So it must keep its time of modification.
const MOST_READ: u64 = 16 << 20;
/// It has an ELF file's build id.
const HEAD: u64 = 4096;
/// CPUID's leaf, subleaf and register, with the bits that stand for instructions which a program may have chosen.
const FEATURES: [(u32, u32, Register, u32); 6] = [
    (1, 0, |found| found.ecx, 0x76d8_3203),
    (7, 0, |found| found.ebx, 0xf1af_0128),
    (7, 0, |found| found.ecx, 0x0040_5f42),
    (7, 0, |found| found.edx, 0x03c0_0100),
    (7, 1, |found| found.eax, 0x00a0_0030),
    (0x8000_0001, 0, |found| found.ecx, 0x0021_0961),
];

type Register = fn(CpuidResult) -> u32;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    len: u64,
    modified: u64,
    head: u32,
    whole: Option<u32>,
}

/// By inode, so that each file is read once.
#[derive(Default)]
pub struct Fingerprints(BTreeMap<u64, Fingerprint>);

#[derive(Serialize, Deserialize)]
pub struct MappedFile {
    /// One of Dalsegno's own has only its name.
    path: ByteBuf,
    /// `None` for one that the job itself changes.
    fingerprint: Option<Fingerprint>,
    pub is_code: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Processor {
    features: [u32; FEATURES.len()],
    /// Of the registers in a signal frame.
    state_size: u32,
}

impl Fingerprints {
    /// Whether an earlier snapshot has found this file to be from before the job.
    pub fn knows(&self, inode: u64) -> bool {
        self.0.contains_key(&inode)
    }

    pub fn of(&mut self, path: &Path, status: &Stat) -> rustix::io::Result<Fingerprint> {
        let (len, modified) = (status.st_size as u64, modified_at(status));
        if let Some(&known) =
            self.0.get(&status.st_ino).filter(|known| (known.len, known.modified) == (len, modified))
        {
            return Ok(known);
        }
        let file = open(path)?;
        let whole = (len <= MOST_READ).then(|| digest(&file, len)).transpose()?;
        let fingerprint = Fingerprint { len, modified, head: digest(&file, HEAD)?, whole };
        self.0.insert(status.st_ino, fingerprint);
        Ok(fingerprint)
    }
}

impl MappedFile {
    pub fn new(path: &Path, fingerprint: Option<Fingerprint>, is_code: bool) -> Self {
        Self { path: to_bytes(path), fingerprint, is_code }
    }

    pub fn path(&self) -> &Path {
        to_path(&self.path)
    }

    /// `None` for one of Dalsegno's own, if their folder is not known.
    pub fn find(&self, own_folder: Option<&Path>) -> Option<PathBuf> {
        if self.path().is_absolute() { Some(self.path().into()) } else { Some(own_folder?.join(self.path())) }
    }

    pub fn check(&self, own_folder: Option<&Path>) -> Result<(), Misfit> {
        let Some(path) = self.find(own_folder) else { return Ok(()) };
        let is_same = || {
            let file = open(&path)?;
            let (status, Some(then)) = (rustix::fs::fstat(&file)?, self.fingerprint) else { return Ok(true) };
            Ok(status.st_size as u64 == then.len
                && digest(&file, HEAD)? == then.head
                && (modified_at(&status) == then.modified || then.whole == Some(digest(&file, MOST_READ)?)))
        };
        match is_same() {
            Ok(true) => Ok(()),
            Ok(false) => Err(Misfit::Changed(path)),
            Err(_) if self.fingerprint.is_none() => Err(Misfit::Gone(path)),
            Err(cause) => Err(Misfit::Missing(path, cause)),
        }
    }
}

impl Processor {
    pub fn this() -> Self {
        const STATE: u32 = 0xd;
        #[allow(unused_unsafe, reason = "it is safe only in later versions of Rust")]
        // SAFETY: every x86-64 has the instruction.
        let ask = |leaf, subleaf| unsafe { __cpuid_count(leaf, subleaf) };
        let has = |leaf: u32| ask(leaf & 0x8000_0000, 0).eax >= leaf;
        let bits = |(leaf, subleaf, register, mask): (_, _, Register, u32)| {
            if has(leaf) { register(ask(leaf, subleaf)) & mask } else { 0 }
        };
        Self { features: FEATURES.map(bits), state_size: if has(STATE) { ask(STATE, 0).ebx } else { 0 } }
    }

    /// Whether what has run on this one can go on on the `other`.
    pub fn fits(self, other: Self) -> bool {
        self.state_size == other.state_size
            && self.features.into_iter().zip(other.features).all(|(needed, had)| needed & !had == 0)
    }
}

/// The checksum of the vDSO, whose functions glibc has looked up.
pub fn kernel_code() -> u32 {
    let mut all = dalsegno_os::mappings::all().into_iter();
    let code = all.find(|mapping| mapping.name == Path::new("[vdso]")).map(|mapping| mapping.addresses);
    code.map_or(0, |code| {
        // SAFETY: it is mapped for as long as the process lives, and does not change.
        checksum(0, unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) })
    })
}

pub fn modified_at(status: &Stat) -> u64 {
    nanoseconds(status.st_mtime, status.st_mtime_nsec as u32)
}

fn open(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty())
}

/// Of so much of the file's start.
fn digest(file: &OwnedFd, most: u64) -> rustix::io::Result<u32> {
    let (mut buffer, mut at, mut sum) = (vec![0; most.min(64 << 10) as usize], 0, 0);
    while at < most {
        match rustix::io::pread(file, &mut buffer[..], at)? {
            0 => break,
            count => (sum, at) = (checksum(sum, &buffer[..count]), at + count as u64),
        }
    }
    Ok(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_fits_if_it_lacks_nothing_and_has_the_same_registers() {
        let this = Processor::this();
        let older = Processor { features: this.features.map(|bits| bits & bits.wrapping_sub(1)), ..this };
        assert!(this.fits(this) && older.fits(this) && !this.fits(older));
        assert!(!this.fits(Processor { state_size: this.state_size + 64, ..this }));
    }
}
