//! The output buffers of Fortran and C++.

use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::mpsc;
use std::time::Duration;

/// The longest that a dying rank waits for Fortran's units.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// Empties the buffers of gfortran's units and of C++'s `cout`, if the program has them.
pub fn flush_output() {
    type Flush = Option<unsafe extern "C" fn(*mut c_void)>;
    // SAFETY: both take one pointer, and null becomes `None`.
    let find = |name| unsafe { transmute::<*mut c_void, Flush>(symbol(name)) };
    if let Some(flush) = find(c"_gfortran_flush_i4") {
        // SAFETY: no unit means all of them.
        unsafe { flush(ptr::null_mut()) };
    }
    let cout = symbol(c"_ZSt4cout");
    // SAFETY: the stream begins with the address of its virtual table, null until it is constructed.
    if unsafe { cout.cast::<usize>().as_ref() }.is_some_and(|&table| table != 0)
        && let Some(flush) = find(c"_ZNSo5flushEv")
    {
        // SAFETY: that is `std::ostream::flush`.
        unsafe { flush(cout) };
    }
}

/// A call that fails inside a Fortran `write` statement finds that unit locked by its own thread.
pub fn flush_output_unless_stuck() {
    let (done, awaited) = mpsc::channel::<()>();
    let flush = move || {
        flush_output();
        drop(done);
    };
    if std::thread::Builder::new().spawn(flush).is_ok() {
        let _ = awaited.recv_timeout(FLUSH_PATIENCE);
    }
}

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}
