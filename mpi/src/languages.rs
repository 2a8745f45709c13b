//! The variables that MPICH's Fortran libraries share with the C library, and the output buffers of
//! Fortran and C++.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::mpsc;
use std::time::Duration;

use crate::serialized::Serialized;

/// The longest that a dying rank waits for Fortran's units.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// Only their addresses matter.
static WEIGHT_MARKS: [i32; 2] = [0; 2];
pub static UNWEIGHTED: &i32 = &WEIGHT_MARKS[0];
pub static WEIGHTS_EMPTY: &i32 = &WEIGHT_MARKS[1];

/// A variable that other libraries write.
type Variable<T> = Serialized<UnsafeCell<T>>;

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: &i32 = UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: &i32 = WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: &i32 = &0;
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: Variable<usize> = Serialized(UnsafeCell::new(0));
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: Variable<usize> = Serialized(UnsafeCell::new(0));
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: Variable<usize> = Serialized(UnsafeCell::new(0));
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: Variable<usize> = Serialized(UnsafeCell::new(0));

/// Ties the `mpi_f08` module's special arguments to C's, if that module is loaded.
pub fn introduce() {
    let pairs = [
        (c"MPIR_C_MPI_UNWEIGHTED", ptr::from_ref(UNWEIGHTED).cast_mut().cast()),
        (c"MPIR_C_MPI_WEIGHTS_EMPTY", ptr::from_ref(WEIGHTS_EMPTY).cast_mut().cast()),
        (c"MPI_F08_STATUS_IGNORE", symbol(c"MPIR_F08_MPI_STATUS_IGNORE_OBJ")),
        (c"MPI_F08_STATUSES_IGNORE", symbol(c"MPIR_F08_MPI_STATUSES_IGNORE_OBJ")),
    ];
    for (name, value) in pairs {
        // SAFETY: each is a writable pointer variable, if it exists.
        if let Some(variable) = unsafe { symbol(name).cast::<*mut c_void>().as_mut() } {
            *variable = value;
        }
    }
}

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
