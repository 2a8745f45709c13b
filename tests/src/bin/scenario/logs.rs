//! Filling, spilling, trimming and damaging the logs.

use dalsegno::{ANY_SOURCE, Result};

use crate::Scenario;
use crate::stage::{Stage, argument, await_flag, life, note_outside, payload, raise, read_outside};

pub const ALL: &[(&str, Scenario)] = &[
    ("stream", stream),
    ("rounds", rounds),
    ("one-way", one_way),
    ("many-events", many_events),
    ("damaged-checkpoint", damaged_checkpoint),
    ("reads-input", reads_input),
];

/// A figure of this process's memory, in bytes.
pub fn memory(field: &str) -> usize {
    let status = read_outside("/proc/self/status");
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// Rank 0 sends so many bytes, and prints how much shared memory it has touched. Rank 1 dies once
/// it has them all. With a second argument, the log's file is damaged first.
fn stream(stage: &mut Stage) -> Result<()> {
    let lengths = [300_000, 50, 4000, 70_000];
    for (seed, len) in (0..).zip(lengths.repeat(argument::<usize>(0).div_ceil(lengths.iter().sum()))) {
        if stage.rank == 0 { stage.send(seed, len, 1, 0)? } else { stage.expect(seed, len, 0, 0)? }
    }
    if stage.rank == 0 {
        println!("{}", memory("RssShmem"));
    } else if life() == 0 && argument(1) {
        use std::os::unix::fs::FileExt;
        let file = std::fs::OpenOptions::new().read(true).write(true).open("job/rank-0/payloads")?;
        let mut byte = [0];
        file.read_exact_at(&mut byte, 100_000)?;
        file.write_all_at(&[byte[0] ^ 4], 100_000)?;
    }
    if stage.rank == 1 {
        stage.die_in_life(0);
    }
    Ok(())
}

/// So many exchanges, with a checkpoint after every tenth, or else whenever one is due.
fn rounds(stage: &mut Stage) -> Result<()> {
    let (rounds, by_count, other): (u64, bool, _) = (argument(0), argument(1), 1 - stage.rank);
    for round in stage.phase()?..rounds {
        stage.send(round, 100_000, other, 0)?;
        stage.expect(round, 100_000, other, 0)?;
        if if by_count { round % 10 == 9 } else { stage.job().checkpoint_due()? } {
            stage.reach(round + 1)?;
        }
    }
    Ok(())
}

/// Rank 0 only sends large messages, and rank 1 only receives them.
fn one_way(stage: &mut Stage) -> Result<()> {
    for round in stage.phase()?..6 {
        if stage.rank == 0 {
            stage.world.ssend(&payload(round, 600_000), 1, 0)?;
        } else {
            stage.expect(round, 600_000, 0, 0)?;
        }
        println!("rank {} finished round {round}", stage.rank);
        stage.reach(round + 1)?;
    }
    Ok(())
}

/// Far more wildcard matches than the event ring holds, each of which decides the next reply.
fn many_events(stage: &mut Stage) -> Result<()> {
    const EACH: u64 = 3000;
    let world = &stage.world;
    let mut word = [0u64];
    if stage.rank != 0 {
        return (0..EACH).try_for_each(|_| world.sendrecv(&[0u8], 0, &mut word, 0, 0).map(drop));
    }
    for count in 0..EACH * (world.size() as u64 - 1) {
        let source = world.recv(&mut word, ANY_SOURCE, 0)?.source;
        world.send(&[count], source, 0)?;
    }
    stage.die_in_life(0);
    Ok(())
}

/// Rank 1 takes three checkpoints, damages so many of the newest, and dies.
fn damaged_checkpoint(stage: &mut Stage) -> Result<()> {
    let first = stage.phase()?;
    for phase in first..3 {
        if stage.rank == 0 {
            stage.send(phase, 100_000, 1, 0)?;
        } else {
            stage.expect(phase, 100_000, 0, 0)?;
            println!("phase {phase}");
            stage.reach(phase + 1)?;
        }
    }
    if stage.rank == 0 {
        await_flag("done");
    } else if life() == 0 {
        (3 - argument::<u64>(0)..3)
            .for_each(|number| note_outside(&format!("job/rank-1/checkpoint-{number}"), "x"));
        stage.die_in_life(0);
    } else {
        println!("restored phase {first}");
        raise("done");
    }
    Ok(())
}

/// Echoes a header that it reads in start-up, then lines, with checkpoints and deaths among them.
fn reads_input(stage: &mut Stage) -> Result<()> {
    let mut lines = std::io::stdin().lines();
    let header = lines.next().transpose()?.unwrap_or("nothing".into());
    let mut count = stage.phase()?;
    for line in lines {
        count += 1;
        println!("{header} {count}: {}", line?);
        if count % 4 == 0 {
            stage.reach(count)?;
        }
        if count == [2, 6, 13][life().min(2)] {
            stage.die_in_life(life().min(2));
        }
    }
    println!("rank {} read {header}", stage.rank);
    Ok(())
}
