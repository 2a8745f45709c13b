//! A program with Rust's own threads, and no checkpoint calls.

use std::sync::mpsc;

use dalsegno::Result;
use dalsegno_examples::mix;

use crate::Scenario;
use crate::stage::{A, B, Stage};

pub const ALL: &[(&str, Scenario)] = &[("workers", workers)];

/// One thread serves the whole run, and another comes and goes in each step. B dies twice.
fn workers(stage: &mut Stage) -> Result<()> {
    let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
    let server = std::thread::spawn(move || {
        asked.iter().fold(0, |sum, step: u64| answer.send(mix(step)).map(|()| sum + step).unwrap())
    });
    for step in 0..400 {
        ask.send(step).unwrap();
        let seed = std::thread::scope(|scope| scope.spawn(|| mix(step)).join().unwrap());
        let peer = A + B - stage.rank;
        stage.send(answered.recv().unwrap(), 100_000, peer, 0)?;
        stage.expect(seed, 100_000, peer, 0)?;
        match (stage.rank, step) {
            (B, 200) => stage.die_in_life(0),
            (B, 380) => stage.die_in_life(1),
            _ => {}
        }
    }
    drop(ask);
    assert_eq!(server.join().unwrap(), (0..400).sum::<u64>());
    Ok(())
}
