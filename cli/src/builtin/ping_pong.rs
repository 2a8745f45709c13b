//! The benchmark's program: an ordinary recoverable job of two ranks, on the public interface.
//!
//! Rank 0 reads lines of "BYTES ROUNDS" from its input. For each it runs that many round trips, and
//! prints what it checked and how long they and the checkpoints among them took. Each side sends on what it has just received.

use std::time::{Duration, Instant};

use dalsegno::{Communicator, Error, Job, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

/// Each rank checkpoints, inside the timed loop, after sending so much or so often.
const CHECKPOINT_BYTES: u64 = 32 << 20;
const CHECKPOINT_ROUNDS: u64 = 200_000;
pub const TIMING_PREFIX: &str = "seconds ";

/// The payload is a fixed pattern with the count of hops at each end, so it need not be saved.
#[derive(Default, Serialize, Deserialize)]
struct State {
    bytes: usize,
    rounds_left: u64,
    hops: u64,
    rounds_since_checkpoint: u64,
}

pub fn rounds_per_checkpoint(bytes: usize) -> u64 {
    CHECKPOINT_BYTES.div_ceil(bytes.max(1) as u64).min(CHECKPOINT_ROUNDS)
}

pub fn main() -> Result<()> {
    let mut job = dalsegno::init()?;
    let world = job.world();
    if world.size() != 2 {
        return Err(Error::Misuse("the ping-pong takes 2 ranks"));
    }
    pin(world.rank());
    let restored = job.restore()?;
    let mut in_batch = restored.is_some();
    let mut state: State = restored.unwrap_or_default();
    let mut payload = Vec::new();
    while in_batch || next_batch(&world, &mut state)? {
        if payload.len() != state.bytes {
            payload = (0..state.bytes).map(pattern).collect();
        }
        if !std::mem::take(&mut in_batch) {
            world.barrier()?;
        }
        let began = Instant::now();
        let saving = bounce(&mut job, &world, &mut state, &mut payload)?;
        let took = began.elapsed();
        // The last message is still on its way, and its sender must not be away.
        world.barrier()?;
        check_pattern(&payload)?;
        // Neither side's checking may run into the next mode's turn.
        world.barrier()?;
        if world.rank() == 0 {
            println!(
                "checked {} bytes after {} hops\n{TIMING_PREFIX}{} {}",
                state.bytes,
                state.hops,
                took.as_secs_f64(),
                saving.as_secs_f64()
            );
        }
    }
    job.finalize()
}

/// Returns false at the end of the input.
fn next_batch(world: &Communicator, state: &mut State) -> Result<bool> {
    let mut batch = [0u64; 2];
    let mut line = String::new();
    if world.rank() == 0 && std::io::stdin().read_line(&mut line)? > 0 {
        let numbers = line.split_whitespace().map(str::parse).collect::<std::result::Result<Vec<_>, _>>();
        batch = numbers
            .ok()
            .and_then(|numbers| numbers.try_into().ok())
            .ok_or(Error::Misuse("expected BYTES ROUNDS"))?;
    }
    world.broadcast(&mut batch, 0)?;
    (state.bytes, state.rounds_left) = (batch[0] as usize, batch[1]);
    Ok(state.rounds_left > 0)
}

/// Returns the time that its checkpoints took.
fn bounce(job: &mut Job, world: &Communicator, state: &mut State, payload: &mut [u8]) -> Result<Duration> {
    let mut saving = Duration::ZERO;
    let (peer, interval) = (1 - world.rank(), rounds_per_checkpoint(state.bytes));
    while state.rounds_left > 0 {
        for sender in 0..2 {
            state.hops += 1;
            let stamp = state.hops as u8;
            if sender == world.rank() {
                ends(payload).into_iter().flatten().for_each(|at| payload[at] = stamp);
                world.send(payload, peer, 0)?;
            } else {
                world.recv(payload, peer, 0)?;
                if ends(payload).into_iter().flatten().any(|at| payload[at] != stamp) {
                    return Err(Error::Misuse("the ping-pong received another round's payload"));
                }
            }
        }
        state.rounds_left -= 1;
        state.rounds_since_checkpoint += 1;
        if state.rounds_since_checkpoint >= interval {
            state.rounds_since_checkpoint = 0;
            // A message whose sender is away is pulled from the agent, and so would not cross the transport.
            world.barrier()?;
            let began = Instant::now();
            job.checkpoint(state)?;
            saving += began.elapsed();
        }
    }
    Ok(saving)
}

fn ends(payload: &[u8]) -> Option<[usize; 2]> {
    Some([0, payload.len().checked_sub(1)?])
}

fn pattern(at: usize) -> u8 {
    (at ^ at >> 8 ^ at >> 16) as u8
}

fn check_pattern(payload: &[u8]) -> Result<()> {
    let inner = payload.iter().enumerate().take(payload.len().saturating_sub(1)).skip(1);
    let wrong = inner.fold(0, |bits, (at, &byte)| bits | (byte ^ pattern(at)));
    if wrong == 0 { Ok(()) } else { Err(Error::Misuse("the ping-pong's payload has changed")) }
}

/// Each rank gets a processor of its own, the same in every mode. Unpinned, it merely runs noisier.
fn pin(rank: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    if let Some(processor) = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).nth(rank) {
        let mut only = CpuSet::new();
        only.set(processor);
        let _ = sched_setaffinity(None, &only);
    }
}
