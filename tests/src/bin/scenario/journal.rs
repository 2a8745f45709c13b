//! Files, chance and children through Rust's standard library. The steps are those of
//! tests/programs/journal/case.h.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use dalsegno::Result;

use crate::Scenario;
use crate::stage::{A, B, Stage, append};

pub const ALL: &[(&str, Scenario)] = &[
    ("journal-files", files),
    ("journal-chance", chance),
    ("journal-children", children),
    ("journal-inline", inline),
];

/// A does `work` in each step, and tells the others what came of it.
fn each_step(stage: &Stage, mut work: impl FnMut(usize) -> u64) -> Result<()> {
    let is_set = |name| std::env::var_os(name).is_some();
    let (mut halo, mut told) = (vec![0u8; 1 << 18], 0u64);
    for step in 0..50 {
        let mut value = [if stage.rank == A { work(step) } else { 0 }];
        stage.world.broadcast(&mut value, A)?;
        told = told.rotate_left(7) ^ value[0];
        if step == 5 && is_set("TRAFFIC") {
            for _ in 0..48 {
                stage.world.broadcast(&mut halo, B)?;
                stage.world.barrier()?;
            }
        }
        stage.world.barrier()?;
        if step == 44 && stage.rank == A && is_set("DIE") && fs::create_dir("flags/died").is_ok() {
            dalsegno_os::process::kill_self();
        }
    }
    assert!(stage.world.allgather(&[told])?.iter().all(|&theirs| theirs == told));
    if stage.rank == A {
        println!("done");
    }
    Ok(())
}

fn files(stage: &mut Stage) -> Result<()> {
    each_step(stage, |step| {
        append("out", &format!("{step}\n"));
        fs::create_dir_all(format!("runs/{step}")).unwrap();
        fs::copy("out", format!("runs/{step}/out")).unwrap();
        writeln!(File::create_new("draft").unwrap(), "{}", fs::read("out").unwrap().len()).unwrap();
        fs::rename("draft", format!("runs/{step}/length")).unwrap();
        if step % 3 == 2 {
            fs::remove_dir_all(format!("runs/{}", step - 1)).unwrap();
        }
        println!("{} runs", fs::read_dir("runs").unwrap().count());
        fs::metadata("out").unwrap().len()
    })
}

/// These calls bypass the C library.
fn inline(stage: &mut Stage) -> Result<()> {
    use rustix::fs::{Mode, OFlags};
    each_step(stage, |step| {
        let out = rustix::fs::open("out", OFlags::WRONLY | OFlags::APPEND, Mode::empty()).unwrap();
        rustix::io::write(&out, format!("{step}\n").as_bytes()).unwrap();
        File::create_new("draft").unwrap();
        rustix::fs::link("draft", format!("part.{step}")).and_then(|()| rustix::fs::unlink("draft")).unwrap();
        rustix::fs::fstat(out).unwrap().st_size as u64
    })
}

fn chance(stage: &mut Stage) -> Result<()> {
    each_step(stage, |step| {
        let order = HashSet::<u64>::from_iter(0..16).into_iter().fold(0, |order, next| order << 4 | next);
        order ^ u64::from(std::process::id()) ^ (&raw const step) as u64
    })
}

fn children(stage: &mut Stage) -> Result<()> {
    each_step(stage, |step| {
        if step % 8 != 0 {
            return 0;
        }
        let child = Command::new("sh").args(["-c", "echo ran >>runs; wc -l <runs; exit 5"]).output().unwrap();
        println!("{} after {}", child.status, String::from_utf8_lossy(&child.stdout).trim());
        child.stdout.len() as u64
    })
}
