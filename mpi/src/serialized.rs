//! State that the whole process shares without a lock.

/// Process-wide state. One call runs at a time.
#[repr(transparent)]
pub struct Serialized<T>(pub T);

// SAFETY: under MPI_THREAD_MULTIPLE each call takes a turn, and otherwise the program promises that.
unsafe impl<T> Sync for Serialized<T> {}
