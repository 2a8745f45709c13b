//! Appending exactly once, though the rank may die in the middle and others may append too.

use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;

use super::description::Description;
use crate::call::{Call, borrowed};
use crate::drill::Moment;
use crate::record::{Detail, Intent, Label, Record};
use crate::table::Transfer;
use crate::tape::{Result, Tape};

/// So much is searched at a time.
const BLOCK: usize = 1 << 20;

#[derive(Default)]
pub struct Appends {
    /// Where the dead incarnation's descriptor stood, if it died in an append.
    pub offset_at_death: Option<u64>,
}

impl Appends {
    /// Sets the open file's length to what it was just before.
    pub fn make(
        &mut self,
        tape: &mut Tape,
        (file, descriptor): (&mut Description, RawFd),
        label: Label,
        call: &Call,
        transfer: Transfer,
    ) -> Result<i64> {
        // A write at an offset leaves the descriptor's alone.
        let (real, moves) = (borrowed(descriptor), transfer.offset(call).is_none());
        if let Some(Intent::Append(len)) = tape.take_doubt(label) {
            let buffers = call.buffers(transfer.is_vector);
            let (bytes, moved_to) =
                (buffers.to_vec(buffers.len()), self.offset_at_death.take().filter(|_| moves));
            let done =
                if moved_to == Some(len) { Ok(0) } else { appended_part(descriptor, &bytes, len, moved_to) };
            let done = done.map_err(|cause| file.lost(format!("may end with half of an append: {cause}")))?;
            if done > 0 {
                file.opened.len = moved_to.map_or(len, |end| end.saturating_sub(done as u64));
                let done = done as i64 + tape.undo.make(&plain_write(descriptor, &bytes[done..])).max(0);
                let offset = if moves { file.opened.len + done as u64 } else { file.opened.offset };
                let _ = rustix::fs::seek(real, SeekFrom::Start(offset));
                return Ok(done);
            }
        }
        file.opened.len = rustix::fs::seek(real, SeekFrom::End(0)).unwrap_or(file.opened.len);
        tape.intend(&Record::new(label, 0, Detail::Intent(Intent::Append(file.opened.len))), "append");
        let result = tape.undo.append(call, transfer, file.opened.len, &mut file.undo);
        tape.pass(Moment::After, "append");
        if result <= 0 || !moves {
            let _ = rustix::fs::seek(real, SeekFrom::Start(file.opened.offset));
        }
        Ok(result)
    }
}

pub(super) fn plain_write(descriptor: RawFd, bytes: &[u8]) -> Call {
    Call::new(libc::SYS_write, [descriptor as u64, bytes.as_ptr() as u64, bytes.len() as u64])
}

/// How many of `bytes` a dead incarnation appended to a file that was at least `len` long. If its descriptor has
/// outlived it, they end where that has `moved_to`. Another process may have appended since, so nothing is cut.
fn appended_part(descriptor: RawFd, bytes: &[u8], len: u64, moved_to: Option<u64>) -> std::io::Result<usize> {
    let flags = rustix::fs::OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(
        format!("/proc/self/fd/{descriptor}"),
        flags,
        rustix::fs::Mode::empty(),
    )?);
    let size = rustix::fs::fstat(&file)?.st_size as u64;
    let read = |from: u64, to: u64| {
        let mut found = vec![0; to.min(size).saturating_sub(from) as usize];
        file.read_exact_at(&mut found, from).map(|()| found)
    };
    let Some(end) = moved_to else {
        for from in (len..size).step_by(BLOCK) {
            if memchr::memmem::find(&read(from, from + (BLOCK + bytes.len()) as u64)?, bytes).is_some() {
                return Ok(bytes.len());
            }
        }
        let tail = read(len, len + bytes.len() as u64)?;
        return Ok(if bytes.starts_with(&tail) { tail.len() } else { 0 });
    };
    let tail = read(end.saturating_sub(bytes.len() as u64).max(len.min(end)), end)?;
    match (1..=tail.len()).rev().find(|&count| tail.ends_with(&bytes[..count])) {
        Some(count) if count == bytes.len() || end == size => Ok(count),
        Some(_) => Err(std::io::Error::other("another process has appended after it")),
        // A child or a wrapper that shares the descriptor has moved it.
        None => appended_part(descriptor, bytes, len, None),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    fn settle(contents: &str, len: u64, moved_to: Option<u64>) -> Option<usize> {
        let mut file =
            File::from(rustix::fs::memfd_create("appended", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        file.write_all(contents.as_bytes()).unwrap();
        appended_part(file.as_raw_fd(), b"mine\n", len, moved_to).ok()
    }

    #[test]
    fn an_append_in_doubt_is_found_whole_or_in_part_and_never_before_the_known_length() {
        assert_eq!(settle("old\nother\nmine\nother\n", 4, Some(15)), Some(5));
        assert_eq!(settle("old\nmi", 4, Some(6)), Some(2));
        assert_eq!(settle("old\nmiother\n", 4, Some(6)), None);
        assert_eq!(settle("mine\nother\nmine\n", 5, None), Some(5));
        assert_eq!(settle("mine\nother\n", 5, None), Some(0));
        assert_eq!(settle("mine\nmin", 5, None), Some(3));
    }
}
