//! The library's own heap. What it allocates depends on timing, and must not move the program's blocks
//! or be found in them.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dalsegno_os::{PAGE, aside};
use dlmalloc::{Allocator, Dlmalloc};
use rustix::mm::{MapFlags, ProtFlags};

/// Less is kept: scratch space that one collective frees is wanted again in the next.
const WORTH_RETURNING: usize = 64 << 20;

pub struct Heap;

struct Arena {
    is_locked: AtomicBool,
    is_in_use: AtomicBool,
    blocks: UnsafeCell<Dlmalloc<Pages>>,
}

struct Pages;

// SAFETY: the blocks are used only under the lock.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena {
    is_locked: AtomicBool::new(false),
    is_in_use: AtomicBool::new(false),
    blocks: UnsafeCell::new(Dlmalloc::new_with_allocator(Pages)),
};

impl Heap {
    /// False in a Rust program, whose allocator is its own choice.
    pub(crate) fn is_in_use() -> bool {
        ARENA.is_in_use.load(Relaxed)
    }

    #[inline]
    fn with<T>(work: impl FnOnce(&mut Dlmalloc<Pages>) -> T) -> T {
        while ARENA.is_locked.swap(true, Acquire) {
            std::thread::yield_now();
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *ARENA.blocks.get() });
        ARENA.is_locked.store(false, Release);
        result
    }
}

// SAFETY: each method passes its caller's promises on to the same method of dlmalloc.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        Self::with(|blocks| unsafe { blocks.malloc(layout.size(), layout.align()) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        Self::with(|blocks| unsafe { blocks.calloc(layout.size(), layout.align()) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        Self::with(|blocks| unsafe { blocks.free(block, layout.size(), layout.align()) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        Self::with(|blocks| unsafe { blocks.realloc(block, layout.size(), layout.align(), size) })
    }
}

// SAFETY: it hands out fresh mappings, and unmaps only what dlmalloc gives back.
unsafe impl Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        ARENA.is_in_use.store(true, Relaxed);
        let size = size.next_multiple_of(dalsegno_os::HUGE_PAGE);
        map(size).map_or((ptr::null_mut(), 0, 0), |start| (start, size, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, size: usize, kept: usize) -> bool {
        self.free(start.wrapping_add(kept), size - kept)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc has no block left in these pages.
        size >= WORTH_RETURNING && unsafe { rustix::mm::munmap(start.cast(), size) }.is_ok()
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

/// Private memory, away from the program's.
pub(crate) fn map(len: usize) -> Option<*mut u8> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the address is only a hint, so no existing memory is replaced.
    unsafe { rustix::mm::mmap_anonymous(aside::address(len), len, access, flags) }.ok().map(<*mut _>::cast)
}
