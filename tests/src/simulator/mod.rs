//! A deterministic simulator: the real PML, logs, coordinator and agents, on a fake network, disk,
//! clock and scheduler.
//!
//! A seed picks a program, the settings, the nodes, the order of every step, and the faults. Each rank
//! is a coroutine that can be paused or killed at any call out of the PML. docs/simulator.md has the
//! fault model.

mod agent;
mod cluster;
mod disk;
mod faults;
mod launcher;
mod marks;
mod network;
mod oracle;
mod parts;
mod plan;
mod program;
mod random;
mod scheduler;
mod schedules;
mod site;
mod user_file;
mod verdict;
mod witness;
mod world;

use self::faults::Faults;
pub use self::marks::{Mark, Marks};
use self::plan::Plan;
use self::random::Random;
pub use self::schedules::Schedule;
use self::world::World;

/// As `--stop-signal USR1`.
const STOP_SIGNAL: i32 = dalsegno_recovery::signal::PASSED_ON[0];

/// Runs one seed. The error says what went wrong.
pub fn simulate(seed: u64) -> Result<Marks, String> {
    let mut random = Random::new(seed);
    let plan = Plan::new(&mut random);
    let faults = Faults::at_random(&plan, &mut random);
    scheduler::run(World::new(plan, faults, random))
}

/// The same, with the schedule's faults and no others.
pub fn simulate_schedule(schedule: Schedule, seed: u64) -> Result<Marks, String> {
    let mut random = Random::new(seed);
    let (plan, script) = schedule.prepare(&mut random);
    scheduler::run(World::new(plan, Faults::scripted(script), random))
}
