//! The operating-system calls that need `unsafe` or care, behind small types.
//!
//! Every access to shared memory is bounds-checked, and only [`originals`] leaves files behind.

pub mod aside;
pub mod buffers;
pub mod clock;
mod deadline;
mod doorbell;
pub mod family;
mod gate;
mod handle;
mod lifeline;
pub mod limits;
pub mod machine;
pub mod mappings;
mod memory;
pub mod originals;
pub mod own_id;
pub mod peeked;
mod proc_file;
pub mod process;
pub mod rare_signals;
pub mod remote;
mod scheduling;
mod secret;
pub mod socket;
pub mod topology;

pub use aside::HUGE_PAGE;
pub use dalsegno_checksum::Stores;
pub use deadline::Deadline;
pub use doorbell::{Doorbell, Sleep};
pub use gate::{Gate, Knock};
pub use handle::ProcessHandle;
pub use lifeline::Lifeline;
pub use memory::{Extent, PAGE, Region, SharedFile};
pub use proc_file::numbers_in;
pub use scheduling::run_promptly;
pub use secret::{Proof, Secret, random};

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A time limit in the form that `poll` and `futex` take.
pub fn timespec(duration: Duration) -> rustix::event::Timespec {
    rustix::event::Timespec {
        tv_sec: i64::try_from(duration.as_secs()).unwrap_or(i64::MAX),
        tv_nsec: duration.subsec_nanos().into(),
    }
}

/// A panic elsewhere has been reported, and must not spread.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
