//! Programs that try to outlive their job, hold it up, wear it out, or pass its limits.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dalsegno::Result;
use dalsegno_core::{MAX_MESSAGE, MAX_PENDING};
use dalsegno_tests::await_that;
use rustix::mm::{MapFlags, ProtFlags};

use crate::Scenario;
use crate::stage::{A, B, C, Stage, argument, await_flag, is_raised, life, note_outside, raise};

pub const ALL: &[(&str, Scenario)] =
    &[("family", family), ("stalls", stalls), ("dies-often", dies_often), ("exceeds", exceeds)];

static CAUGHT: AtomicU64 = AtomicU64::new(0);

extern "C" fn catch(signal: i32) {
    CAUGHT.fetch_or(1 << signal, Relaxed);
}

/// Each rank starts a process in a session of its own, and notes the signals that it gets but ends on
/// none. Once it may go on, B does what the argument says.
fn family(stage: &mut Stage) -> Result<()> {
    let (rank, deed): (_, String) = (stage.rank, argument(0));
    let signals = [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];
    for signal in signals {
        // SAFETY: the handler only changes an atomic.
        unsafe { libc::signal(signal, catch as extern "C" fn(i32) as usize) };
    }
    // It takes a while to die, and only then hands its children on.
    let _ballast = std::hint::black_box(vec![1u8; 64 << 20]);
    let script = "sleep 150 & echo $! >> strays; exec sleep 150";
    let child = Command::new("setsid").args(["sh", "-c", script]).stdin(Stdio::null()).spawn()?.id();
    note_outside("children", &format!("{child}\n"));
    stage.world.barrier()?;
    print!("last words of {rank};");
    std::io::Write::flush(&mut std::io::stdout())?;
    raise(&format!("paused-{rank}"));
    await_that("the job ends", || {
        let caught = CAUGHT.swap(0, Relaxed);
        for signal in signals.into_iter().filter(|signal| caught >> signal & 1 == 1) {
            raise(&format!("caught-{rank}-{signal}"));
        }
        is_raised("go") && (rank == B || deed == "finish")
    });
    match deed.as_str() {
        "finish" => Ok(()),
        "chatter" => loop {
            println!("more");
            std::thread::sleep(Duration::from_millis(1));
        },
        code => stage.job().abort(code.parse().unwrap()),
    }
}

/// A waits for B, and B for C, which in its first life stays away until it may go on.
fn stalls(stage: &mut Stage) -> Result<()> {
    stage.world.barrier()?;
    if stage.rank != C {
        stage.expect(1, 8, stage.rank + 1, 0)?;
    } else if life() == 0 {
        raise("stalling");
        await_flag("go");
    }
    if stage.rank == A { Ok(()) } else { stage.send(1, 8, stage.rank - 1, 0) }
}

/// B dies in each of so many rounds, and pauses after the twentieth death and the last.
fn dies_often(stage: &mut Stage) -> Result<()> {
    let (deaths, other): (u64, _) = (argument(0), 1 - stage.rank);
    for round in stage.phase()?..=deaths {
        stage.send(round, 20_000, other, 0)?;
        stage.expect(round, 20_000, other, 0)?;
        if stage.rank == B && life() as u64 == round {
            if round == 20 || round == deaths {
                raise(&format!("paused-{round}"));
                await_flag(&format!("go-{round}"));
            }
            if round < deaths {
                stage.die_in_life(life());
            }
        }
        stage.reach(round + 1)?;
    }
    Ok(())
}

/// Prints how each limit is refused.
fn exceeds(stage: &mut Stage) -> Result<()> {
    let (len, flags) = (MAX_MESSAGE as usize + 1, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: a new mapping of zeros, which is never written or unmapped.
    let huge = unsafe {
        let start = rustix::mm::mmap_anonymous(std::ptr::null_mut(), len, ProtFlags::READ, flags).unwrap();
        std::slice::from_raw_parts(start.cast::<u8>(), len)
    };
    for (data, to, tag) in [(huge, A, 0), (&[][..], 1, 0), (&[][..], A, -5)] {
        println!("{}", stage.world.send(data, to, tag).unwrap_err());
    }
    stage.send(1, 8, A, i32::MAX)?;
    stage.expect(1, 8, A, i32::MAX)?;
    dalsegno::scope(|scope| {
        for _ in 0..MAX_PENDING {
            std::mem::forget(stage.world.irecv::<u8>(scope, &mut [], A, 0)?);
        }
        println!("{}", stage.world.irecv::<u8>(scope, &mut [], A, 0).err().unwrap());
        stage.job().abort(3)
    })
}
