//! The buffers of the standard streams.

use std::io;

/// Empties the output buffers of Rust's standard library and of the C library.
pub fn flush_output() -> io::Result<()> {
    // SAFETY: a null stream asks the C library to flush all of its own streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    io::Write::flush(&mut io::stdout())
}

/// How much the C library has taken from standard input, if that is one of these pipes, and the program has yet to use. `scanf` reads
/// one character beyond a number.
pub fn unused_input(pipes: &[u64]) -> u64 {
    /// The start of glibc's `FILE`, which programs have compiled in with `getc_unlocked`.
    #[repr(C)]
    struct Stream {
        flags: libc::c_int,
        next: usize,
        end: usize,
    }
    /// The characters are some that `ungetc` has made up.
    const IN_BACKUP: libc::c_int = 0x100;
    // SAFETY: the stream lives as long as the process, and begins so.
    let stream = piped_input(pipes).map(|stream| unsafe { stream.cast::<Stream>().read() });
    stream
        .filter(|stream| stream.flags & IN_BACKUP == 0)
        .map_or(0, |stream| stream.end.saturating_sub(stream.next) as u64)
}

/// The input is about to go on from another place.
pub fn drop_unused_input(pipes: &[u64]) {
    unsafe extern "C" {
        fn __fpurge(stream: *mut libc::FILE);
    }
    // SAFETY: it is one of the C library's streams.
    piped_input(pipes).into_iter().for_each(|stream| unsafe { __fpurge(stream) });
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
