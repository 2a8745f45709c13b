//! What bindings for other languages need beside the Rust interface. None of it is stable.

use std::rc::Rc;

use crate::Job;
pub use crate::runtime::journal::{on_own_stack, this_thread};
pub use crate::runtime::{RankEngine, Runtime};

/// The way to the job's engine. One thread at a time may use it.
pub fn runtime(job: &Job) -> Rc<Runtime> {
    Rc::clone(&job.runtime)
}

/// Holds the number of a rank's part in `mpiexec A : B`.
pub const PART_VARIABLE: &str = "_DALSEGNO_PART";
