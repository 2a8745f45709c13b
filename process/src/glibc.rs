//! glibc's own libraries in this process. Before 2.34 `dlsym` allocates, so their tables are read directly.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use elf::abi::{DF_1_INITFIRST, DT_FLAGS_1, DT_INIT};

use crate::loader::{self, Object};

pub const LOADER: &str = "ld-linux-x86-64.so.2";
const THREADS: &str = "libpthread.so.0";
/// Before glibc 2.34 the last two have their own copies of some calls.
const LIBRARIES: [&str; 3] = ["libc.so.6", THREADS, "librt.so.1"];

static THREADS_CODE: OnceLock<Vec<Range<usize>>> = OnceLock::new();
static LOADER_PATH: OnceLock<Option<PathBuf>> = OnceLock::new();

pub fn code() -> Vec<Range<usize>> {
    libraries().flat_map(|library| library.code).collect()
}

/// Where each of the libraries that defines this function has it. A sanitizer's is not among them.
pub fn functions(name: &str) -> Vec<usize> {
    libraries().filter_map(|library| library.function(name)).collect()
}

pub fn is_own(object: &Object) -> bool {
    LIBRARIES.iter().any(|name| object.path.ends_with(name))
}

/// The loader starts only one library ahead of the others, and a separate libpthread expects to be that one. As the
/// journal has taken its place, this starts it. The loader's own call, later, only sets the same values again.
///
/// # Safety
/// The process has one thread, and holds no lock of glibc's but the loader's.
pub unsafe fn start_threads() {
    let asks_to_be_first = |library: &Object| {
        library.dynamic(DT_FLAGS_1).is_some_and(|flags| flags & DF_1_INITFIRST as usize != 0)
    };
    if let Some((base, start)) =
        threads().filter(asks_to_be_first).and_then(|library| Some((library.base, library.dynamic(DT_INIT)?)))
    {
        // SAFETY: that is the library's `_init`, which needs no other to have run, and reads no argument.
        unsafe { std::mem::transmute::<usize, extern "C" fn()>(base + start)() }
    }
}

/// Must come before [`is_in_threads`] and [`loader`], which may be asked where the loader's lock cannot be had.
pub fn note_places(objects: &[Object]) {
    let find = |name: &str| objects.iter().find(|object| object.path.ends_with(name));
    LOADER_PATH.get_or_init(|| find(LOADER).map(|loader| loader.path.clone()));
    THREADS_CODE.get_or_init(|| find(THREADS).map(|library| library.code.clone()).unwrap_or_default());
}

pub fn loader() -> Option<&'static Path> {
    LOADER_PATH.get()?.as_deref()
}

/// Whether this address is in a separate libpthread.
pub fn is_in_threads(address: usize) -> bool {
    THREADS_CODE.get().is_some_and(|code| code.iter().any(|part| part.contains(&address)))
}

fn threads() -> Option<Object> {
    libraries().find(|library| library.path.ends_with(THREADS))
}

fn libraries() -> impl Iterator<Item = Object> {
    loader::objects().into_iter().filter(is_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_where_the_loader_finds_it() {
        assert!(functions("__close").contains(&(loader::symbol(c"__close") as usize)));
        assert_eq!(functions("dalsegno_restore"), []);
    }
}
