//! What the C and C++ libraries have taken from standard input, and the program has yet to use.

use std::ffi::{CStr, c_void};

/// The characters that a stream has read, and the program has yet to use. glibc's `FILE` and libstdc++'s `streambuf` have this.
#[derive(Clone, Copy)]
#[repr(C)]
struct GetArea {
    next: *const u8,
    end: *const u8,
}

/// The start of glibc's `FILE`, which programs have compiled in with `getc_unlocked`.
#[repr(C)]
struct Stream {
    flags: libc::c_int,
    narrow: GetArea,
    others: [usize; 17],
    wide: *mut GetArea,
    more: [usize; 3],
    /// Above zero for a wide stream.
    orientation: libc::c_int,
}

/// In bytes, if standard input is one of these pipes. `scanf` reads one character beyond a number. Wide characters are taken to have come as UTF-8.
pub fn unused_input(pipes: &[u64]) -> u64 {
    /// The characters are some that `ungetc` has made up.
    const IN_BACKUP: libc::c_int = 0x100;
    let Some(stream) = piped_input(pipes) else { return 0 };
    // SAFETY: the stream lives as long as the process, and begins so.
    let Stream { flags, narrow, wide, orientation, .. } = unsafe { stream.cast::<Stream>().read() };
    // SAFETY: a wide stream has that part too.
    let wide = (orientation > 0).then(|| unsafe { (wide.read(), true) });
    let in_c = wide.into_iter().chain([(narrow, false)]).filter(|_| flags & IN_BACKUP == 0);
    // SAFETY: they are those of standard streams, which are never freed.
    let in_cpp = cpp_areas().map(|(area, is_wide)| unsafe { (area.read(), is_wide) });
    let len = |(GetArea { next, end }, is_wide): (GetArea, bool)| {
        let bytes = (end as usize).saturating_sub(next as usize);
        if !is_wide || bytes == 0 {
            return bytes;
        }
        // SAFETY: the area is part of its stream's buffer.
        let letters = unsafe { std::slice::from_raw_parts(next.cast::<u32>(), bytes / size_of::<u32>()) };
        letters.iter().map(|&letter| char::from_u32(letter).map_or(1, char::len_utf8)).sum()
    };
    in_c.chain(in_cpp).map(len).sum::<usize>() as u64
}

/// The input is about to go on from another place.
pub fn drop_unused_input(pipes: &[u64]) {
    unsafe extern "C" {
        fn __fpurge(stream: *mut libc::FILE);
    }
    let Some(stream) = piped_input(pipes) else { return };
    // SAFETY: it is one of the C library's streams.
    unsafe { __fpurge(stream) };
    // SAFETY: this is all that using the characters would do.
    cpp_areas().for_each(|(area, _)| unsafe { (*area).next = (*area).end });
}

/// Those of `cin` and `wcin`, each with whether it is wide. They are empty until `sync_with_stdio(false)`.
fn cpp_areas() -> impl Iterator<Item = (*mut GetArea, bool)> {
    /// In words: where a stream's table of methods has the offset of its `basic_ios`, and where a `streambuf` has the area.
    const BASE_OFFSET: usize = 3;
    const AREA: usize = 2;
    // SAFETY: the name is a C string.
    let symbol = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let area = move |stream: &CStr, rdbuf: &CStr| {
        type Rdbuf = Option<unsafe extern "C" fn(*mut c_void) -> *mut usize>;
        // SAFETY: these are libstdc++'s own stream and `basic_ios::rdbuf`, laid out as the Itanium ABI says. The table's
        // address is null until the stream is constructed.
        unsafe {
            let (stream, rdbuf) = (symbol(stream), std::mem::transmute::<*mut c_void, Rdbuf>(symbol(rdbuf))?);
            let table = stream.cast::<*const isize>().as_ref().filter(|table| !table.is_null())?;
            let buffer = rdbuf(stream.byte_offset(table.sub(BASE_OFFSET).read()));
            // A program may have given the stream a buffer of its own, which reads something else.
            (library_of(buffer.cast()) == library_of(rdbuf as _)).then(|| buffer.add(AREA).cast())
        }
    };
    [
        (c"_ZSt3cin", c"_ZNKSt9basic_iosIcSt11char_traitsIcEE5rdbufEv", false),
        (c"_ZSt4wcin", c"_ZNKSt9basic_iosIwSt11char_traitsIwEE5rdbufEv", true),
    ]
    .into_iter()
    .filter_map(move |(stream, rdbuf, is_wide)| Some((area(stream, rdbuf)?, is_wide)))
}

/// Null for an address in none.
fn library_of(address: *const c_void) -> *mut c_void {
    // SAFETY: the call only fills the structure, for which zeros are a value.
    unsafe {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        libc::dladdr(address, &raw mut found);
        found.dli_fbase
    }
}

fn piped_input(pipes: &[u64]) -> Option<*mut libc::FILE> {
    unsafe extern "C" {
        static stdin: *mut libc::FILE;
    }
    // SAFETY: the C library has set the variable, and its standard streams are never freed.
    let (stream, descriptor, mut status) =
        unsafe { (stdin, libc::fileno(stdin), std::mem::zeroed::<libc::stat>()) };
    // SAFETY: the call only fills the structure.
    let is_pipe = descriptor == 0
        && unsafe { libc::fstat(0, &raw mut status) } == 0
        && status.st_mode & libc::S_IFMT == libc::S_IFIFO
        && pipes.contains(&status.st_ino);
    is_pipe.then_some(stream)
}
