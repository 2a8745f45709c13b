//! A deterministic simulator: the real PML, logs, keeper, retention, output filter and supervisor, on
//! a fake network, disk and scheduler.
//!
//! A seed picks a program, the settings, the order of every step, and the faults. Each rank is a
//! coroutine that can be paused or killed at any call out of the PML.
//!
//! | fault | what must follow |
//! |---|---|
//! | a rank is killed, also several, also in replay | only it restarts, and the job ends right |
//! | a link breaks, and each end finds out in its own time | the job ends right |
//! | a payload is damaged in transit | the job ends right |
//! | a rank's newest checkpoint is damaged | it restarts from the one before |
//! | a bit on disk flips, or a write fails | the job ends right, or stops and names the file |

mod agent;
mod disk;
mod network;
mod oracle;
mod parts;
mod plan;
mod program;
mod random;
mod world;

pub use oracle::{Mark, Marks};

/// Runs one seed. The error says what went wrong.
pub fn simulate(seed: u64) -> Result<Marks, String> {
    world::run(seed)
}
