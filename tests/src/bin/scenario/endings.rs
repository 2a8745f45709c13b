//! The ways in which a rank can end.

use dalsegno::{ANY_SOURCE, Result};

use crate::Scenario;
use crate::stage::{Stage, argument, life, raise, real_id};

pub const ALL: &[(&str, Scenario)] =
    &[("exits", exits), ("crashes", crashes), ("waits", waits), ("prints-pid", prints_pid)];

fn wait_for_ever(stage: &Stage) -> Result<()> {
    stage.world.recv(&mut [0u8], ANY_SOURCE, 0).map(drop)
}

/// Rank 1 exits with the given status while the others wait.
fn exits(stage: &mut Stage) -> Result<()> {
    stage.world.barrier()?;
    if stage.rank == 1 {
        print!("last words");
        std::process::exit(argument(0));
    }
    wait_for_ever(stage)
}

fn crashes(stage: &mut Stage) -> Result<()> {
    stage.world.barrier()?;
    if stage.rank == 1 {
        println!("about to crash");
        stage.die_in_life(life());
    }
    wait_for_ever(stage)
}

fn waits(stage: &mut Stage) -> Result<()> {
    stage.world.barrier()?;
    raise(&format!("waiting-{}", stage.rank));
    wait_for_ever(stage)
}

/// Its second line differs in every run.
fn prints_pid(stage: &mut Stage) -> Result<()> {
    stage.world.barrier()?;
    println!("steady line\nprocess {}", real_id());
    Ok(())
}
