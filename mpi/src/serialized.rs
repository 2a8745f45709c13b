//! State that the whole process shares without a lock.

/// Process-wide state. The program promises to make one call at a time.
#[repr(transparent)]
pub struct Serialized<T>(pub T);

// SAFETY: the library provides no more than MPI_THREAD_SERIALIZED.
unsafe impl<T> Sync for Serialized<T> {}
