//! The journal as a shared library, which starts before any other code of the process.

use dalsegno_process::{Constructor, Heap, INTERFACE, Interface};

#[global_allocator]
static HEAP: Heap = Heap;

#[used]
#[unsafe(link_section = ".init_array")]
static START: Constructor = dalsegno_process::start_preloaded;

/// How the copy of the journal's crate in the rank's library finds this one.
#[unsafe(no_mangle)]
static DALSEGNO_JOURNAL: &Interface = &INTERFACE;
