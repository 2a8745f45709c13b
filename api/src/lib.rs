//! Fault-tolerant message passing.
//!
//! Under `dalsegno run`, a rank that dies restarts alone. Its logged messages are replayed to it,
//! what it repeats is dropped, and the job ends with the same output. Started on its own, a program
//! is a job of one rank.
//!
//! ```
//! # fn main() -> dalsegno::Result<()> {
//! let mut job = dalsegno::init()?;
//! let world = job.world();
//! // All before `restore` is start-up, which a restarted rank runs again.
//! let (mut step, mut total): (u32, u64) = job.restore()?.unwrap_or_default();
//! while step < 100 {
//!     let mut sum = [u64::from(step) + world.rank() as u64];
//!     world.allreduce(&mut sum, |a, b| a + b)?;
//!     (step, total) = (step + 1, total + sum[0]);
//!     if job.checkpoint_due()? {
//!         job.checkpoint(&(step, total))?;
//!     }
//! }
//! assert_eq!(total, 4950);
//! job.finalize()
//! # }
//! ```
//!
//! A restarted rank must make the same calls and send the same bytes as before. What the library
//! decides (wildcard matches, tests, probes) is replayed, and so are clocks, files, random seeds and
//! the order of a `HashMap`. Heap addresses and the timing of threads are not: a rank that departs from
//! its history because of them takes the whole job back.
//! The module [`drill`] tests a program for that, with real kills.

mod background;
mod collective;
mod communicator;
pub mod drill;
mod job;
mod message;
mod request;

pub use background::CollectiveRequest;
pub use bytemuck::{self, Pod};
pub use communicator::{ANY_SOURCE, ANY_TAG, Communicator, Status};
pub use dalsegno_core::{Error as MessagingError, Tag};
pub use dalsegno_runtime::{CheckpointError, Error, Result};
pub use job::{Job, init};
pub use message::Message;
pub use request::{
    Handle, ReceiveRequest, Request, Scope, SendRequest, scope, test_all, test_any, test_some, wait_any,
    wait_some,
};
