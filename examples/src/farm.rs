//! A task farm. Rank 0 hands out ranges of numbers, and the workers send back the primes in them.
//!
//! Which worker gets which task depends on timing, and the master takes results with wildcard
//! receives. The output is the same in every run all the same. At the end the master checks its
//! record of who did what against each worker's own, which a wrong replay would break.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::Command;
use dalsegno::{ANY_SOURCE, ANY_TAG, Communicator, Error, Job, Result};
use serde::{Deserialize, Serialize};

use crate::{count, mix, parse};

const MASTER: usize = 0;
const TASK: i32 = 0;
const STOP: i32 = 1;
const PRIMES: i32 = 2;
const TASKS_PER_CHECKPOINT: usize = 16;
/// Tasks take these lengths in turn, so that results run from a few bytes to several fragments.
const LENGTHS: [u64; 6] = [100, 20_000, 3_000, 1_000_000, 10, 150_000];

#[derive(Default, Serialize, Deserialize)]
struct Master {
    dealt: usize,
    collected: usize,
    printed: usize,
    /// Results that wait for those before them.
    unprinted: BTreeMap<usize, String>,
    /// For each rank, the task that it has now and a digest of all that it was given.
    assigned: Vec<usize>,
    ledger: Vec<u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Worker {
    done: usize,
    ledger: u64,
}

pub fn main(argv: impl IntoIterator<Item = OsString>) -> Result<()> {
    let command =
        Command::new("farm").about("A task farm that finds primes").arg(count("tasks", "150", "Tasks"));
    let tasks = parse(command, argv).1("tasks");
    let mut job = dalsegno::init()?;
    let world = job.world();
    if world.size() == 1 {
        (0..tasks).for_each(|task| println!("{}", describe(task, &primes(task))));
    } else if world.rank() == MASTER {
        let ledger = lead(&mut job, &world, tasks)?;
        if world.gather(&[0], MASTER)? != Some(ledger) {
            return Err(Error::Misuse("the master and the workers disagree about who did what"));
        }
    } else {
        let ledger = work(&mut job, &world)?;
        world.gather(&[ledger], MASTER)?;
    }
    job.finalize()
}

fn lead(job: &mut Job, world: &Communicator, tasks: usize) -> Result<Vec<u64>> {
    let mut master = match job.restore()? {
        Some(master) => master,
        None => {
            let mut master = Master {
                assigned: vec![0; world.size()],
                ledger: vec![0; world.size()],
                ..Master::default()
            };
            (1..world.size()).try_for_each(|worker| master.deal(world, worker, tasks))?;
            master
        }
    };
    let mut buffer = vec![0u64; LENGTHS.into_iter().max().unwrap_or(0) as usize / 4];
    while master.collected < tasks {
        let status = world.recv(&mut buffer, ANY_SOURCE, PRIMES)?;
        let task = master.assigned[status.source];
        master.unprinted.insert(task, describe(task, &buffer[..status.count::<u64>()?]));
        master.collected += 1;
        master.deal(world, status.source, tasks)?;
        while let Some(line) = master.unprinted.remove(&master.printed) {
            println!("{line}");
            master.printed += 1;
        }
        if job.checkpoint_due()? || master.collected % TASKS_PER_CHECKPOINT == 0 {
            job.checkpoint(&master)?;
        }
    }
    Ok(master.ledger)
}

impl Master {
    fn deal(&mut self, world: &Communicator, worker: usize, tasks: usize) -> Result<()> {
        if self.dealt == tasks {
            return world.send::<usize>(&[], worker, STOP);
        }
        self.assigned[worker] = self.dealt;
        self.ledger[worker] = enter(self.ledger[worker], self.dealt);
        self.dealt += 1;
        world.send(&[self.assigned[worker]], worker, TASK)
    }
}

fn work(job: &mut Job, world: &Communicator) -> Result<u64> {
    let mut worker: Worker = job.restore()?.unwrap_or_default();
    let mut task = [0];
    while world.recv(&mut task, MASTER, ANY_TAG)?.tag == TASK {
        world.send(&primes(task[0]), MASTER, PRIMES)?;
        worker = Worker { done: worker.done + 1, ledger: enter(worker.ledger, task[0]) };
        if job.checkpoint_due()? || worker.done.is_multiple_of(TASKS_PER_CHECKPOINT) {
            job.checkpoint(&worker)?;
        }
    }
    Ok(worker.ledger)
}

fn enter(ledger: u64, task: usize) -> u64 {
    mix(ledger ^ (task as u64 + 1))
}

/// The primes in a task's range, by a sieve.
fn primes(task: usize) -> Vec<u64> {
    let start = 2 + (0..task).map(|earlier| LENGTHS[earlier % LENGTHS.len()]).sum::<u64>();
    let end = start + LENGTHS[task % LENGTHS.len()];
    let mut composite = vec![false; (end - start) as usize];
    for factor in (2..=end.isqrt()).filter(|&factor| factor == 2 || factor % 2 == 1) {
        let first = start.next_multiple_of(factor).max(factor * factor);
        (first..end)
            .step_by(factor as usize)
            .for_each(|multiple| composite[(multiple - start) as usize] = true);
    }
    (start..end).zip(composite).filter_map(|(number, composite)| (!composite).then_some(number)).collect()
}

fn describe(task: usize, primes: &[u64]) -> String {
    format!("task {task:4}: {:6} primes, with sum {}", primes.len(), primes.iter().sum::<u64>())
}
