//! The journal as a shared library, which starts before any other code of the process.

use std::ffi::{CStr, c_char, c_void};

use dalsegno_process::{Constructor, Heap, INTERFACE, Interface};

#[global_allocator]
static HEAP: Heap = Heap;

#[used]
#[unsafe(link_section = ".init_array")]
static START: Constructor = dalsegno_process::start_preloaded;

/// How the copy of the journal's crate in the rank's library finds this one.
#[unsafe(no_mangle)]
static DALSEGNO_JOURNAL: &Interface = &INTERFACE;

/// The shim tells of each object that is loaded.
///
/// # Safety
/// `path` is a C string, and `header` is where the start of its file is mapped.
#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_note_object(path: *const c_char, header: *const c_void, is_early: bool) {
    // SAFETY: as the caller promises.
    unsafe { dalsegno_process::note_object(CStr::from_ptr(path), header.cast(), is_early) };
}
