//! A whole file's length and checksum, which are kept apart from it.

use std::io::{self, Write};

use dalsegno_core::checksum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDigest {
    pub len: u64,
    pub crc: u32,
}

/// Works out the digest of what is written through it.
pub struct DigestWriter<W> {
    pub out: W,
    pub digest: FileDigest,
}

impl<W> DigestWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, digest: FileDigest::default() }
    }
}

impl<W: Write> Write for DigestWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.digest = FileDigest {
            len: self.digest.len + written as u64,
            crc: checksum(self.digest.crc, &bytes[..written]),
        };
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
