//! Finding where a repeated write differs from the first.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use dalsegno_core::checksum;
use dalsegno_recovery::divergence::{Difference, Medium};
use rustix::fs::{Mode, OFlags};

/// A longer write is not compared, as both versions are held in memory.
pub const MOST_COMPARED: usize = 64 << 20;

/// The journal has only the first write's place, length and digest. `None` if the file no longer has its bytes.
pub fn difference(
    path: &Path,
    (start, len, digest): (u64, usize, Option<u32>),
    now: &[u8],
) -> Option<Difference> {
    // By now the path may name a pipe.
    let file = File::from(rustix::fs::open(path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()).ok()?);
    let mut before = (len <= MOST_COMPARED).then(|| vec![0; len])?;
    file.read_exact_at(&mut before, start).ok().filter(|()| Some(checksum(0, &before)) == digest)?;
    Difference::find(Medium::File, start, &before, now)
}
