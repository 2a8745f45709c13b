//! A disk in memory. It moves as few bytes a call as it likes, and can flip a bit or fail a write.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use dalsegno_logging::Medium;
use dalsegno_os::{PAGE, Region};

use super::random::Random;

#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<Platter>>);

#[derive(Default)]
pub struct Platter {
    bytes: Vec<u8>,
    pub reads: u64,
    is_full: bool,
}

impl FakeDisk {
    pub const NAME: &str = "the simulated disk";

    /// Flips a bit, or fills a disk that has none yet.
    pub fn damage(&self, random: &mut Random) {
        let mut platter = self.platter();
        match platter.bytes.len() {
            0 => platter.is_full = true,
            len => platter.bytes[random.below(len)] ^= 1 << random.below(8),
        }
    }

    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }
}

impl Medium for FakeDisk {
    fn write_at(&self, parts: &[Region], offset: u64) -> io::Result<usize> {
        let (mut platter, offset, len) = (self.platter(), offset as usize, parts[0].size().min(PAGE));
        if platter.is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let end = platter.bytes.len().max(offset + len);
        platter.bytes.resize(end, 0);
        parts[0].read(0, &mut platter.bytes[offset..offset + len]);
        Ok(len)
    }

    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        let mut platter = self.platter();
        platter.reads += 1;
        let stored = platter.bytes.get(offset as usize..offset as usize + into.len());
        stored.map(|stored| into.copy_from_slice(stored)).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_direct(&self, _: bool) -> io::Result<()> {
        Ok(())
    }
}
