//! Anonymous shared memory, and mapped views of it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use serde::{Deserialize, Serialize};

/// The alignment that direct I/O needs, and the smallest page size.
pub const PAGE: usize = 4096;
const LINE: usize = 64;

/// A range of a [`SharedFile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub len: usize,
}

impl Extent {
    /// A multiple of every page size in use, so that any extent can be mapped.
    const ALIGN: u64 = 64 << 10;

    /// An extent at the start of the file.
    pub fn first(len: usize) -> Self {
        Self { offset: 0, len }
    }

    /// An extent of `len` bytes that follows this one.
    pub fn then(self, len: usize) -> Self {
        Self { offset: self.end(), len }
    }

    /// Element `index` of an array of extents whose first is this one.
    pub fn nth(self, index: usize) -> Self {
        let stride = (self.len as u64).next_multiple_of(Self::ALIGN);
        Self { offset: self.offset + stride * index as u64, len: self.len }
    }

    /// Where the next extent can start.
    pub fn end(self) -> u64 {
        self.nth(1).offset
    }
}

/// Zero-filled memory that lives as long as any process holds it. Untouched pages cost nothing.
#[derive(Clone, Debug)]
pub struct SharedFile {
    fd: Arc<OwnedFd>,
    len: u64,
}

impl SharedFile {
    pub fn create(name: &str, len: u64) -> io::Result<Self> {
        let fd = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&fd, len)?;
        // A file that shrank under a mapping would turn reads into SIGBUS.
        rustix::fs::fcntl_add_seals(&fd, SealFlags::SHRINK)?;
        Ok(Self { fd: Arc::new(fd), len })
    }

    /// Takes over a descriptor that another process sent.
    pub fn adopt(fd: OwnedFd) -> io::Result<Self> {
        let len = rustix::fs::fstat(&fd)?.st_size as u64;
        Ok(Self { fd: Arc::new(fd), len })
    }

    /// Fills a file that was created empty, for a process that adopts it afterwards.
    pub fn append(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(&self.fd, bytes))?..];
        }
        Ok(())
    }

    pub fn map(&self, extent: Extent) -> io::Result<Region> {
        self.map_with(extent, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Maps memory that belongs to another rank, so that a stray pointer here cannot damage it.
    pub fn map_read_only(&self, extent: Extent) -> io::Result<Region> {
        self.map_with(extent, ProtFlags::READ)
    }

    fn map_with(&self, extent: Extent, access: ProtFlags) -> io::Result<Region> {
        if extent.offset.checked_add(extent.len as u64).is_none_or(|end| end > self.len) {
            return Err(io::Error::other("a mapping reaches past the end of the shared memory"));
        }
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe {
            rustix::mm::mmap(ptr::null_mut(), extent.len, access, MapFlags::SHARED, &self.fd, extent.offset)
        }?;
        let base = NonNull::new(base.cast()).ok_or_else(|| io::Error::other("mapped at null"))?;
        Ok(Region {
            mapping: Arc::new(Mapping { base, len: extent.len }),
            start: base,
            len: extent.len,
            writable: access.contains(ProtFlags::WRITE),
        })
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Mapped bytes that other processes may change at any time.
///
/// An offset outside the region panics: callers check offsets that come from outside with
/// [`Region::holds`].
#[derive(Clone, Debug)]
pub struct Region {
    mapping: Arc<Mapping>,
    start: NonNull<u8>,
    len: usize,
    writable: bool,
}

// SAFETY: the memory is shared between processes anyway; all access is by atomics or raw copies.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub fn size(&self) -> usize {
        self.len
    }

    /// For a device that reads or writes the region.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn holds(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    pub fn part(&self, offset: usize, len: usize) -> Self {
        let start = self.at(offset, len);
        Self { mapping: Arc::clone(&self.mapping), start, len, writable: self.writable }
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.at(offset, 8).cast::<AtomicU64>();
        assert!(word.is_aligned());
        // SAFETY: in bounds, aligned, mapped as long as `self`, and valid for any bit pattern.
        unsafe { word.as_ref() }
    }

    #[inline]
    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        let word = self.at(offset, 4).cast::<AtomicU32>();
        assert!(word.is_aligned());
        // SAFETY: as in `word`.
        unsafe { word.as_ref() }
    }

    /// Copies bytes out. They may be torn if a writer is active, so check what was copied.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let from = self.at(offset, into.len());
        // SAFETY: the source is in bounds, and no `&mut` into a region is ever handed out.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(self.writable);
        let to = self.at(offset, bytes.len());
        // SAFETY: the target is in bounds and writable. A slice from `settled` cannot overlap
        // it, since that slice's owner promised that nobody writes there.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr(), bytes.len()) }
    }

    /// As [`Region::write`], but past the cache where the processor can. `between` sees the bytes a
    /// block at a time, while the stores of that block drain.
    pub fn write_uncached(&self, offset: usize, bytes: &[u8], mut between: impl FnMut(&[u8])) {
        const BLOCK: usize = 128 * LINE;
        let (head, rest) = bytes.split_at(bytes.len().min(self.at(offset, 0).align_offset(LINE)));
        let (lines, tail) = rest.split_at(rest.len() - rest.len() % LINE);
        self.write(offset, head);
        between(head);
        for (index, block) in lines.chunks(BLOCK).enumerate() {
            // SAFETY: the target is in bounds, writable as the head was, and whole aligned lines.
            unsafe { stream(block, self.at(offset + head.len() + index * BLOCK, block.len())) };
            between(block);
        }
        // Such stores are not ordered with others, and the caller is about to publish them.
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_sfence()
        };
        self.write(offset + bytes.len() - tail.len(), tail);
        between(tail);
    }

    /// Asks for these bytes to be brought into the cache. What lies outside the region is ignored.
    #[inline]
    pub fn prefetch(&self, offset: usize, len: usize) {
        for line in (offset..self.len.min(offset + len)).step_by(LINE).map(|line| self.at(line, 0)) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch changes no memory, and SSE is part of x86-64.
            unsafe {
                std::arch::x86_64::_mm_prefetch(line.as_ptr().cast(), std::arch::x86_64::_MM_HINT_T0)
            };
            #[cfg(not(target_arch = "x86_64"))]
            let _ = line;
        }
    }

    /// Borrows bytes in place.
    ///
    /// # Safety
    /// No process may write these bytes while the slice lives.
    #[inline]
    pub unsafe fn settled(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: in bounds and mapped as long as `self`; the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.at(offset, len).as_ptr(), len) }
    }

    /// One `pwrite` straight from the region, whose bytes may be changing meanwhile.
    pub fn write_to(&self, offset: usize, len: usize, file: BorrowedFd<'_>, at: u64) -> io::Result<usize> {
        use std::os::fd::AsRawFd;
        let from = self.at(offset, len);
        let at = libc::off_t::try_from(at).map_err(io::Error::other)?;
        // SAFETY: the range is mapped, and only the kernel reads it.
        let written = unsafe { libc::pwrite(file.as_raw_fd(), from.as_ptr().cast(), len, at) };
        usize::try_from(written).map_err(|_| io::Error::last_os_error())
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(self.holds(offset, len), "access outside a shared region");
        // SAFETY: the assertion keeps the pointer inside the mapping.
        unsafe { self.start.add(offset) }
    }
}

/// # Safety
/// `to` must be aligned to a line and writable for `lines`, whose length is a multiple of one.
#[inline]
unsafe fn stream(lines: &[u8], to: NonNull<u8>) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..lines.len()).step_by(16) {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
        // SAFETY: both addresses are in bounds, the target is aligned, and SSE2 is part of x86-64.
        unsafe {
            _mm_stream_si128(to.add(at).as_ptr().cast(), _mm_loadu_si128(lines.as_ptr().add(at).cast()))
        };
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for the target.
    unsafe {
        ptr::copy_nonoverlapping(lines.as_ptr(), to.as_ptr(), lines.len())
    };
}

#[derive(Debug)]
struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: it offers no access of its own.
unsafe impl Sync for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every region that points into the mapping holds it alive, so none is left.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uncached_write_stores_and_shows_exactly_its_bytes() {
        let bytes: Vec<u8> = (0..5000).map(|at| (at % 251) as u8 + 1).collect();
        for (offset, len) in
            [0, 1, 56, 64].into_iter().flat_map(|offset| [0, 7, 8, 64, 200, 5000].map(|len| (offset, len)))
        {
            let region = SharedFile::create("test", 8192).unwrap().map(Extent::first(8192)).unwrap();
            let (mut shown, mut stored, mut expected) = (Vec::new(), [0; 8192], [0; 8192]);
            region.write_uncached(offset, &bytes[..len], |block| shown.extend_from_slice(block));
            region.read(0, &mut stored);
            expected[offset..offset + len].copy_from_slice(&bytes[..len]);
            assert!(stored == expected && shown == bytes[..len]);
        }
    }

    #[test]
    fn two_mappings_share_bytes_and_neighbours_do_not() {
        let first = Extent::first(100);
        let file = SharedFile::create("test", first.nth(1).end()).unwrap();
        file.map(first.nth(1)).unwrap().write(3, b"abc");
        let mut seen = [9; 3];
        file.map_read_only(first.nth(1)).unwrap().read(3, &mut seen);
        assert_eq!(&seen, b"abc");
        file.map(first).unwrap().read(3, &mut seen);
        assert_eq!(seen, [0; 3]);
        assert!(file.map(first.nth(2)).is_err());
    }
}
