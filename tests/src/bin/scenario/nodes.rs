//! Programs whose waits for the buddy, and whose connections and memory, are counted.

use dalsegno::{ANY_SOURCE, Result};

use crate::Scenario;
use crate::stage::{A, B, Stage, argument, await_flag, note_outside, raise};

pub const ALL: &[(&str, Scenario)] = &[("answers-batches", answers_batches), ("pairs", pairs)];

/// In each round, A takes a batch of B's messages with wildcards, and answers once.
fn answers_batches(stage: &mut Stage) -> Result<()> {
    let (rounds, batch): (u64, u64) = (argument(0), argument(1));
    for round in 0..rounds {
        if stage.rank == A {
            (0..batch).try_for_each(|_| stage.world.recv(&mut [0u8; 8], ANY_SOURCE, 0).map(drop))?;
            stage.send(round, 8, B, 1)?;
        } else {
            (0..batch).try_for_each(|seed| stage.send(seed, 8, A, 0))?;
            stage.expect(round, 8, A, 1)?;
        }
    }
    Ok(())
}

/// Each rank of the first half talks to one of the second, and then all pause.
fn pairs(stage: &mut Stage) -> Result<()> {
    let half = stage.world.size() / 2;
    if stage.rank < half {
        stage.world.ssend(&[0u8], stage.rank + half, 0)?;
        stage.world.send(&[0u8], stage.rank + half, 0)?;
    } else {
        // A message that is fetched from its sender's log is acknowledged only in a later call.
        stage.world.recv(&mut [0u8], stage.rank - half, 0)?;
        stage.world.recv(&mut [0u8], stage.rank - half, 0)?;
    }
    // SAFETY: the call only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    note_outside(&format!("heap-{}", stage.rank), &(heap.uordblks + heap.hblkhd).to_string());
    raise(&format!("paused-{}", stage.rank));
    await_flag("go");
    Ok(())
}
