//! Programs that recovery lines are sealed of, and that the whole job goes back in.

use std::time::Duration;

use dalsegno::{ANY_SOURCE, Result};
use dalsegno_examples::mix;
use dalsegno_tests::await_that;
use dalsegno_tests::running::LEDGER_STEPS;

use crate::Scenario;
use crate::stage::{A, B, LARGE, Stage, append, argument, await_flag, is_raised, life, raise};

pub const ALL: &[(&str, Scenario)] = &[
    ("ledger", ledger),
    ("orphan-in-line", orphan_in_line),
    ("always-diverges", always_diverges),
    ("staggered", staggered),
    ("medley", medley),
    ("fickle-start", fickle_start),
    ("probed-early", probed_early),
    ("hoard", hoard),
    ("diary", diary),
    ("frugal", frugal),
    ("half-line", half_line),
];

fn await_line(number: u64) {
    await_that("a line is sealed", || is_raised("go") || is_raised(&format!("job/lines/{number}/manifest")));
}

fn pause(stage: &Stage) {
    raise(&format!("paused-{}", stage.rank));
    await_flag("go");
}

/// A ring that notes each step in a protected file, seals so many clean lines, and pauses near its end.
/// With a second argument, one message of B's differs in each of its lives.
fn ledger(stage: &mut Stage) -> Result<()> {
    let (lines, fickle, rank, size): (u64, bool, _, _) =
        (argument(0), argument(1), stage.rank, stage.world.size());
    let (next, previous, file) = ((rank + 1) % size, (rank + size - 1) % size, format!("ledger-{rank}"));
    let len = |step: u64| [40, 5000, LARGE][(step as usize + step as usize / 3) % 3];
    stage.send(99, 3000, next, 5)?;
    stage.expect(99, 3000, previous, 5)?;
    stage.job().protect_file(&file)?;
    let mut coin = [0u64];
    for step in stage.phase()?..LEDGER_STEPS {
        // Tag 1 is consumed a step late, so it crosses each line behind a message that is consumed.
        stage.send(100 + step, len(step), next, 1)?;
        stage.send(step, 700, next, 2)?;
        if step > 0 {
            stage.expect(99 + step, len(step - 1), previous, 1)?;
        }
        stage.expect(step, 700, previous, 2)?;
        if rank == A && is_raised("stdin") {
            assert_eq!(std::io::stdin().lines().next().unwrap()?, step.to_string());
        }
        append(&file, &format!("rank {rank} step {step}\n"));
        println!("rank {rank} step {step}");
        if step % 3 == 2 && step / 3 < lines {
            stage.reach(step + 1)?;
            await_line(step / 3 + 1);
        }
        match (step, rank) {
            (7, B) => {
                coin[0] = if fickle { life() as u64 } else { 0 };
                stage.world.send(&coin, A, 9)?;
            }
            (7, A) => _ = stage.world.recv(&mut coin, B, 9)?,
            (8, _) => pause(stage),
            _ => {}
        }
    }
    stage.expect(99 + LEDGER_STEPS, len(LEDGER_STEPS - 1), previous, 1)?;
    stage.world.barrier()?;
    append(&format!("coin-{rank}"), &format!("{}\n", coin[0]));
    Ok(())
}

/// B's checkpoint holds a message that A sent after its own, and A sends another after its death.
fn orphan_in_line(stage: &mut Stage) -> Result<()> {
    let restored: Option<u64> = stage.job().restore()?;
    let (mut word, mut last) = ([life() as u64], [0u64]);
    if stage.rank == A {
        if restored.is_none() {
            stage.reach(0)?;
        }
        stage.world.send(&word, B, 0)?;
        if life() == 0 {
            pause(stage);
        }
        return stage.world.send(&word, B, 1);
    }
    match restored {
        Some(saved) => word[0] = saved,
        None => {
            stage.world.recv(&mut word, A, 0)?;
            stage.reach(word[0])?;
        }
    }
    stage.world.recv(&mut last, A, 1)?;
    println!("first {} last {}", word[0], last[0]);
    Ok(())
}

fn always_diverges(stage: &mut Stage) -> Result<()> {
    if stage.rank == A {
        stage.world.ssend(&[life() as u64], B, 0)?;
        stage.die_in_life(life());
    }
    stage.world.recv(&mut [0u64], A, 0).map(drop)
}

/// A answers whoever asks first, so every answer depends on all earlier matches. The ranks take their
/// checkpoints far apart: once, or with an argument again and again.
fn staggered(stage: &mut Stage) -> Result<()> {
    const EACH: u64 = 1500;
    let (again, rank, workers): (bool, _, _) = (argument(0), stage.rank, stage.world.size() - 1);
    let file = format!("answers-{rank}");
    stage.job().protect_file(&file)?;
    let (first, mut word): (u64, [u64; 1]) = stage.job().restore()?.unwrap_or_default();
    for round in first..if rank == A { EACH * workers as u64 } else { EACH } {
        let asker = if rank == A {
            let mut question = [0u64];
            let source = stage.world.recv(&mut question, ANY_SOURCE, 0)?.source;
            word[0] = mix(word[0] ^ question[0] ^ source as u64);
            stage.world.send(&word, source, 0)?;
            source
        } else {
            std::thread::sleep(Duration::from_micros(mix(round + rank as u64) % 800));
            stage.world.send(&word, A, 0)?;
            stage.world.recv(&mut word, A, 0)?;
            rank
        };
        append(&file, &format!("{asker} {}\n", word[0]));
        let period = 17 + 30 * rank as u64;
        if round == period || (again && round % period == 0) {
            stage.job().checkpoint(&(round + 1, word))?;
        }
    }
    pause(stage);
    Ok(())
}

/// As `staggered`, with every kind of determinant, in start-up too. B pauses after so many rounds, and then ends it.
fn medley(stage: &mut Stage) -> Result<()> {
    let (rank, size, file) = (stage.rank, stage.world.size(), format!("answers-{}", stage.rank));
    let mut start = [0u64];
    if rank == A {
        for _ in 1..size {
            let source = stage.world.recv(&mut [0u8], ANY_SOURCE, 7)?.source;
            start[0] = mix(start[0] ^ source as u64);
            stage.world.ssend(&start, source, 7)?;
        }
    } else {
        stage.world.ssend(&[0u8], A, 7)?;
        stage.world.recv(&mut start, A, 7)?;
    }
    stage.job().protect_file(&file)?;
    let (mut round, mut word, mut left): (u64, _, _) = stage.job().restore()?.unwrap_or((0, start, size - 1));
    while left > 0 {
        let (dice, world) = (mix(round << 8 | rank as u64), stage.world.clone());
        // A message to itself crosses each checkpoint.
        stage.send(round + 1, 30, rank, 3)?;
        if round > 0 {
            stage.expect(round, 30, rank, 3)?;
        }
        let asker = if rank == A {
            let (mut misses, mut question) = (0, vec![0u64; 40_000]);
            while dice % 3 == 0 && misses < 50 && world.iprobe(ANY_SOURCE, 0)?.is_none() {
                misses += 1;
            }
            let status = world.recv(&mut question, ANY_SOURCE, 0)?;
            assert!(question[..status.bytes / 8].iter().all(|&part| part == question[0]));
            let ending = world.iprobe(ANY_SOURCE, 4)?.is_some();
            word[0] = mix(word[0] ^ question[0] ^ misses) & !1 | u64::from(ending);
            world.send(&word, status.source, 0)?;
            left -= usize::from(ending);
            status.source
        } else {
            std::thread::sleep(Duration::from_micros(dice % 900));
            let question = vec![word[0]; [1, 1, 600, 40_000][dice as usize % 4]];
            if dice % 3 == 0 {
                world.ssend(&question, A, 0)?
            } else {
                world.send(&question, A, 0)?
            }
            world.recv(&mut word, A, 0)?;
            left *= usize::from(word[0] & 1 == 0);
            if (rank, round) == (B, argument(0)) {
                pause(stage);
                world.send(&[0u8], A, 4)?;
            }
            rank
        };
        append(&file, &format!("{asker} {}\n", word[0]));
        round += 1;
        if stage.job().checkpoint_due()? || dice % 61 == 0 {
            stage.job().checkpoint(&(round, word, left))?;
        }
    }
    Ok(())
}

/// B's start-up message differs in each of its lives, so no line can be gone back to.
fn fickle_start(stage: &mut Stage) -> Result<()> {
    let mut coin = [life() as u64];
    if stage.rank == B {
        stage.world.send(&coin, A, 0)?
    } else {
        _ = stage.world.recv(&mut coin, B, 0)?
    }
    if stage.phase()? == 0 {
        stage.reach(1)?;
    }
    await_line(1);
    pause(stage);
    stage.world.barrier()?;
    println!("coin {}", coin[0]);
    Ok(())
}

/// A's start-up probes a message, which it receives only between two lines.
fn probed_early(stage: &mut Stage) -> Result<()> {
    if stage.rank == B {
        stage.send(1, 80, A, 0)?
    } else {
        assert_eq!(stage.world.probe(B, 0)?.bytes, 80)
    }
    for phase in stage.phase()?..2 {
        if (stage.rank, phase) == (A, 1) {
            stage.expect(1, 80, B, 0)?;
        }
        stage.reach(phase + 1)?;
        await_line(phase + 1);
    }
    pause(stage);
    stage.world.barrier()
}

/// So many exchanges of this length with no checkpoint. Then a pause, if the last argument says so.
fn hoard(stage: &mut Stage) -> Result<()> {
    let (rounds, len, other): (u64, usize, _) = (argument(0), argument(1), 1 - stage.rank);
    for round in 0..rounds {
        stage.send(round, len, other, 0)?;
        if round % 50 == 49 {
            (round - 49..=round).try_for_each(|round| stage.expect(round, len, other, 0))?;
        }
    }
    if argument(2) {
        pause(stage);
    }
    stage.world.barrier()?;
    println!("rank {} is done", stage.rank);
    Ok(())
}

/// Writes so many lines to a file, each by its own call, and then pauses if told to.
fn diary(stage: &mut Stage) -> Result<()> {
    let mut file = std::fs::File::create(format!("diary-{}", stage.rank)).unwrap();
    (0..argument::<u64>(0)).for_each(|_| std::io::Write::write_all(&mut file, b"line\n").unwrap());
    if argument(1) {
        pause(stage);
    }
    stage.world.barrier()
}

/// After a pause, exchanges 15 MB with a checkpoint whenever one is due.
fn frugal(stage: &mut Stage) -> Result<()> {
    let (first, other) = (stage.phase()?, 1 - stage.rank);
    pause(stage);
    for round in first..300 {
        stage.send(round, 50_000, other, 0)?;
        stage.expect(round, 50_000, other, 0)?;
        if stage.job().checkpoint_due()? {
            stage.reach(round + 1)?;
        }
    }
    raise(&format!("done-{}", stage.rank));
    Ok(())
}

/// Its checkpoint is in the middle of a line of output.
fn half_line(stage: &mut Stage) -> Result<()> {
    if stage.phase()? == 0 {
        print!("first half, ");
        stage.reach(1)?;
    }
    pause(stage);
    println!("second half");
    Ok(())
}
