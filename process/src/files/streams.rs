//! Looking into the buffers of libstdc++'s file streams, which the shim lists.
//!
//! Another thread may be using one, and a listed one may be gone. So memory is read through the kernel, and
//! all that is found there is checked.

use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable};

use crate::loader;

/// In the upper half of a `FILE`'s first word.
const FILE_MAGIC: u32 = 0xfbad;
const DESCRIPTOR_IN_FILE: u64 = 112;
const WIDE: u64 = size_of::<libc::wchar_t>() as u64;

/// The start of a `std::basic_filebuf`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Filebuf {
    methods_and_get_area: [u64; 4],
    put_start: u64,
    put_next: u64,
    put_end: u64,
    locale_and_lock: [u64; 6],
    file: u64,
    mode_and_states: [u64; 5],
    buffer: u64,
    /// In characters. The last is not part of the put area.
    buffer_size: u64,
}

/// A stream that holds characters which it has yet to write.
pub struct Unflushed {
    pub descriptor: RawFd,
    address: u64,
    filebuf: Filebuf,
}

pub fn unflushed() -> Vec<Unflushed> {
    loader::file_streams().into_iter().filter_map(Unflushed::at).collect()
}

impl Unflushed {
    fn at(address: u64) -> Option<Self> {
        let filebuf: Filebuf = read(address)?;
        let Filebuf { put_start, put_next, put_end, buffer, file, .. } = filebuf;
        let is_sound = put_start == buffer && put_start < put_next && put_next <= put_end;
        let is_open = is_sound && read::<u32>(file)? >> 16 == FILE_MAGIC;
        let stream =
            Self { descriptor: is_open.then(|| read(file + DESCRIPTOR_IN_FILE))??, address, filebuf };
        stream.width().map(|_| stream)
    }

    /// Wide characters are taken to be written as UTF-8.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (self.filebuf.put_next - self.filebuf.put_start) as usize];
        read_into(self.filebuf.put_start, &mut bytes)?;
        if self.width()? == 1 {
            return Some(bytes);
        }
        let letters = bytes.as_chunks().0.iter().map(|&letter| char::from_u32(u32::from_ne_bytes(letter)));
        letters.collect::<Option<String>>().map(String::into_bytes)
    }

    pub fn discard(&self) {
        let place = self.address + std::mem::offset_of!(Filebuf, put_next) as u64;
        let _ = memory().and_then(|memory| memory.write_all_at(&self.filebuf.put_start.to_ne_bytes(), place));
    }

    fn width(&self) -> Option<u64> {
        let Filebuf { put_start, put_end, buffer_size, .. } = self.filebuf;
        [1, WIDE]
            .into_iter()
            .find(|width| buffer_size.wrapping_sub(1).checked_mul(*width) == Some(put_end - put_start))
    }
}

fn read<T: Pod>(address: u64) -> Option<T> {
    let mut value = T::zeroed();
    read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

fn read_into(address: u64, bytes: &mut [u8]) -> Option<()> {
    memory().and_then(|memory| memory.read_exact_at(bytes, address)).ok()
}

/// Containers forbid `process_vm_readv`.
fn memory() -> std::io::Result<File> {
    File::options().read(true).write(true).open("/proc/self/mem")
}
