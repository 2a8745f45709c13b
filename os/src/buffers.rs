//! The output buffers of the standard streams.

use std::io;

/// Empties the output buffers of Rust's standard library and of the C library.
pub fn flush_output() -> io::Result<()> {
    // SAFETY: a null stream asks the C library to flush all of its own streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    io::Write::flush(&mut io::stdout())
}
