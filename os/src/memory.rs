//! Anonymous shared memory, and mapped views of it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::aside::HUGE_PAGE;
use dalsegno_checksum::Stores;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use serde::{Deserialize, Serialize};

/// The alignment that direct I/O needs, and the smallest page size.
pub const PAGE: usize = 4096;
const LINE: usize = 64;
/// `MADV_COLLAPSE`, from Linux 6.1.
const COLLAPSE: libc::c_int = 25;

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

    /// An extent of `len` bytes that follows this one. A large one begins where a huge page can.
    pub fn then(self, len: usize) -> Self {
        Self { offset: self.end().next_multiple_of(if len < HUGE_PAGE { 1 } else { HUGE_PAGE as u64 }), len }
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
        let mapping =
            Mapping::reserve(if extent.len < HUGE_PAGE { extent.len } else { extent.len + HUGE_PAGE })?;
        let skip = if extent.len < HUGE_PAGE { 0 } else { mapping.base.align_offset(HUGE_PAGE) };
        // SAFETY: the range lies within the reservation, so no other memory is replaced.
        let base = unsafe {
            let (base, flags) = (mapping.base.add(skip), MapFlags::SHARED | MapFlags::FIXED);
            rustix::mm::mmap(base.as_ptr().cast(), extent.len, access, flags, &self.fd, extent.offset)?;
            base
        };
        // A core dump would otherwise fill in, and write out, the whole of every rank's log.
        // SAFETY: the range is the new mapping, and this advice leaves its contents alone.
        let _ = unsafe {
            rustix::mm::madvise(base.as_ptr().cast(), extent.len, rustix::mm::Advice::LinuxDontDump)
        };
        Ok(Region {
            mapping: Arc::new(mapping),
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

    #[inline(always)]
    pub fn holds(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    pub fn part(&self, offset: usize, len: usize) -> Self {
        let start = self.at(offset, len);
        Self { mapping: Arc::clone(&self.mapping), start, len, writable: self.writable }
    }

    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.at(offset, 8).cast::<AtomicU64>();
        assert!(word.is_aligned());
        // SAFETY: in bounds, aligned, mapped as long as `self`, and valid for any bit pattern.
        unsafe { word.as_ref() }
    }

    #[inline(always)]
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

    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(self.writable);
        let to = self.at(offset, bytes.len());
        // SAFETY: the target is in bounds and writable. A slice from `settled` cannot overlap
        // it, since that slice's owner promised that nobody writes there.
        unsafe {
            match bytes.len() {
                // A single number is common, and too short to be worth a call.
                8 => ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr(), 8),
                len => ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr(), len),
            }
        }
    }

    /// As [`Region::read`], and continues the checksum `before` over what was copied.
    pub fn read_summed(&self, offset: usize, into: &mut [u8], before: u32, stores: Stores) -> u32 {
        let from = self.at(offset, into.len()).as_ptr();
        // SAFETY: as in `read`.
        unsafe { dalsegno_checksum::copy(before, from, into.as_mut_ptr(), into.len(), stores) }
    }

    /// As [`Region::write`], and continues the checksum `before` over the bytes.
    #[inline(always)]
    pub fn write_summed(&self, offset: usize, bytes: &[u8], before: u32, stores: Stores) -> u32 {
        if bytes.len() <= LINE {
            self.write(offset, bytes);
            return dalsegno_checksum::checksum(before, bytes);
        }
        assert!(self.writable);
        let to = self.at(offset, bytes.len()).as_ptr();
        // SAFETY: as in `write`.
        unsafe { dalsegno_checksum::copy(before, bytes.as_ptr(), to, bytes.len(), stores) }
    }

    /// Asks for the cache lines from `offset` on, in order to write them soon. What lies outside the
    /// region is ignored.
    #[inline(always)]
    pub fn claim_lines(&self, offset: usize, len: usize) {
        let (mut line, end) = (offset, self.len.min(offset + len));
        while line < end {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch changes nothing, and a processor that lacks this one skips it.
            unsafe {
                let address = self.start.as_ptr().wrapping_add(line);
                std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
            };
            line += LINE;
        }
    }

    /// Gives these bytes their memory now, in huge pages if the kernel has any. That is many times
    /// faster than a fault for each page, and makes every later pass over them faster too.
    pub fn populate(&self, offset: usize, len: usize) {
        let start = self.at(offset, len).as_ptr();
        // SAFETY: the range is mapped, and neither advice changes what it holds. Without them it is
        // only slower.
        let advise =
            |at: usize, len, advice| unsafe { libc::madvise(start.add(at).cast(), len, advice) == 0 };
        for at in (0..len).step_by(HUGE_PAGE) {
            let len = HUGE_PAGE.min(len - at);
            // A range with no page at all is not collapsed.
            if !(len == HUGE_PAGE && advise(at, PAGE, libc::MADV_POPULATE_WRITE) && advise(at, len, COLLAPSE))
            {
                advise(at, len, libc::MADV_POPULATE_WRITE);
            }
        }
    }

    /// Maps a huge page that another process has populated by one entry, where each fault would map a few small ones.
    pub fn map_whole(&self, offset: usize) {
        if self.holds(offset, HUGE_PAGE) {
            // SAFETY: the range is mapped, and the advice does not change what it holds.
            unsafe { libc::madvise(self.at(offset, HUGE_PAGE).as_ptr().cast(), HUGE_PAGE, COLLAPSE) };
        }
    }

    /// Zeroes whole huge pages by dropping them. A socket that was lent them keeps the old ones.
    pub fn renew(&self, offset: usize, len: usize) -> bool {
        assert!(self.writable);
        let start = self.at(offset, len).as_ptr().cast();
        // SAFETY: the range is mapped, and this is as if it were written. A program may have locked all
        // its memory, and locked pages are not dropped.
        unsafe { libc::munlock(start, len) | libc::madvise(start, len, libc::MADV_REMOVE) == 0 }
    }

    /// Borrows bytes in place.
    ///
    /// # Safety
    /// No process may write these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn settled(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: in bounds and mapped as long as `self`; the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.at(offset, len).as_ptr(), len) }
    }

    /// One `pwritev` straight from the regions, whose bytes may be changing meanwhile.
    pub fn write_to(parts: &[Self], file: BorrowedFd<'_>, at: u64) -> io::Result<usize> {
        use std::os::fd::AsRawFd;
        let vector = |part: &Self| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len };
        let vectors: Vec<_> = parts.iter().take(libc::UIO_MAXIOV as usize).map(vector).collect();
        let at = libc::off_t::try_from(at).map_err(io::Error::other)?;
        // SAFETY: the regions are mapped, and only the kernel reads them.
        let written = unsafe { libc::pwritev(file.as_raw_fd(), vectors.as_ptr(), vectors.len() as _, at) };
        usize::try_from(written).map_err(|_| io::Error::last_os_error())
    }

    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(self.holds(offset, len), "access outside a shared region");
        // SAFETY: the assertion keeps the pointer inside the mapping.
        unsafe { self.start.add(offset) }
    }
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

impl Mapping {
    /// Addresses only.
    fn reserve(len: usize) -> io::Result<Self> {
        // SAFETY: the address is only a hint, so no existing memory is replaced.
        let base = unsafe {
            rustix::mm::mmap_anonymous(crate::aside::address(len), len, ProtFlags::empty(), MapFlags::PRIVATE)
        }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or_else(|| io::Error::other("mapped at null"))?, len })
    }
}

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
    fn a_large_extent_lies_on_huge_pages_and_keeps_its_bytes_when_populated() {
        let large = Extent::first(100).then(2 * HUGE_PAGE).nth(1);
        let region = SharedFile::create("test", large.end()).unwrap().map(large).unwrap();
        assert_eq!((large.offset as usize % HUGE_PAGE, region.as_ptr().addr() % HUGE_PAGE), (0, 0));
        let written = region.write_summed(HUGE_PAGE - 99, &[7; 5000], 0, Stores::Streamed);
        region.populate(0, large.len);
        let mut seen = [0; 5000];
        assert_eq!(region.read_summed(HUGE_PAGE - 99, &mut seen, 0, Stores::Cached), written);
        assert_eq!(seen, [7; 5000]);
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
