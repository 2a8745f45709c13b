//! The journal from before the join, when there is no event log yet. It is a file in the agent's memory, in
//! which each record has its length before it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

pub struct EarlyJournal {
    file: File,
    /// Where the last whole record ends.
    len: u64,
}

impl EarlyJournal {
    /// Some gigabytes of input can be read before this is reached.
    pub const LIMIT: u64 = 256 << 20;

    /// Also returns its contents. A record that a death cut short is dropped.
    pub fn open(file: OwnedFd) -> io::Result<(Self, Vec<u8>)> {
        let mut journal = Self { len: rustix::fs::fstat(&file)?.st_size as u64, file: file.into() };
        let bytes = journal.contents()?;
        journal.truncate(&bytes, usize::MAX)?;
        Ok((journal, bytes))
    }

    /// Keeps only so many records.
    pub fn truncate(&mut self, bytes: &[u8], count: usize) -> io::Result<()> {
        self.len = records(bytes).take(count).map(|record| 4 + record.len() as u64).sum();
        Ok(rustix::fs::ftruncate(&self.file, self.len)?)
    }

    pub fn is_full(&self) -> bool {
        self.len >= Self::LIMIT
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let framed = [&(record.len() as u32).to_le_bytes(), record].concat();
        std::os::unix::fs::FileExt::write_all_at(&self.file, &framed, self.len)?;
        self.len += framed.len() as u64;
        Ok(())
    }

    pub fn contents(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len as usize];
        std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut bytes, 0).map(|()| bytes)
    }
}

pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = bytes.split_first_chunk()?;
        let record;
        (record, bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        Some(record)
    })
}
