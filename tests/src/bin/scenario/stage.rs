//! What scenarios share: the job, and ways to order events and die that bypass the library.

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Mutex;

use dalsegno::{Communicator, Job, Result};
use dalsegno_examples::mix;

pub use crate::outside::{is_raised, note_outside, read_outside};

/// Several fragments on every transport.
pub const LARGE: usize = 1_500_000;

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

pub struct Stage {
    job: Option<Job>,
    pub world: Communicator,
    pub rank: usize,
}

/// How many processes of its rank came before this one, which is noted in the working folder. One from a snapshot is
/// counted when it first asks.
pub fn life() -> usize {
    static COUNTED: Mutex<(i32, usize)> = Mutex::new((0, 0));
    let mut counted = COUNTED.lock().unwrap();
    if counted.0 != real_id() {
        let path = format!("starts-{}", std::env::var("DALSEGNO_RANK").unwrap_or("0".into()));
        *counted = (real_id(), read_outside(&path).lines().count());
        note_outside(&path, &format!("{}\n", real_id()));
    }
    counted.1
}

impl Stage {
    pub fn new() -> Result<Self> {
        let job = dalsegno::init()?;
        let world = job.world();
        Ok(Self { job: Some(job), rank: world.rank(), world })
    }

    pub fn job(&mut self) -> &mut Job {
        self.job.as_mut().expect("a job that is not finalized")
    }

    /// Finalizes, unless that has been done.
    pub fn finish(&mut self) -> Result<()> {
        self.job.take().map_or(Ok(()), Job::finalize)
    }

    /// Ends start-up, and returns the phase that the checkpoint holds, or zero.
    pub fn phase(&mut self) -> Result<u64> {
        Ok(self.job().restore()?.unwrap_or(0))
    }

    pub fn reach(&mut self, phase: u64) -> Result<()> {
        self.job().checkpoint(&phase)
    }

    /// A real SIGKILL, if this is that life of the rank.
    pub fn die_in_life(&self, life: usize) {
        if self::life() == life {
            dalsegno_os::process::kill_self();
        }
    }

    pub fn send(&self, seed: u64, len: usize, to: usize, tag: i32) -> Result<()> {
        self.world.send(&payload(seed, len), to, tag)
    }

    /// Receives a message, which must be the one that [`Stage::send`] makes of this seed and length.
    pub fn expect(&self, seed: u64, len: usize, from: usize, tag: i32) -> Result<()> {
        let mut buffer = vec![0u8; len];
        assert_eq!(self.world.recv(&mut buffer, from, tag)?.bytes, len);
        assert!(buffer == payload(seed, len), "message {seed} of {len} bytes has other bytes");
        Ok(())
    }
}

pub fn payload(seed: u64, len: usize) -> Vec<u8> {
    let words: Vec<u64> = (0..len.div_ceil(8) as u64).map(|at| mix(at ^ mix(seed + 1))).collect();
    dalsegno::bytemuck::cast_slice(&words)[..len].to_vec()
}

/// Makes a send of `bytes` die of SIGSEGV within their last MiB.
pub fn unreadable_tail(bytes: &[u8]) {
    let late = bytes[bytes.len() - (1 << 20)..].as_ptr();
    let page = late.wrapping_add(late.align_offset(1 << 16)).cast_mut().cast();
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    // SAFETY: the page lies inside the payload, and the fault on it is the purpose.
    unsafe { rustix::mm::mprotect(page, 1 << 16, rustix::mm::MprotectFlags::empty()) }.unwrap();
}

/// Argument `index` after the scenario's name.
pub fn argument<T: std::str::FromStr>(index: usize) -> T {
    std::env::args().nth(2 + index).and_then(|word| word.parse().ok()).expect("an argument")
}

pub fn append(path: &str, text: &str) {
    OpenOptions::new().append(true).create(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

pub fn real_id() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

pub fn raise(flag: &str) {
    note_outside(flag, "");
}

/// Waits outside the library.
pub fn await_flag(flag: &str) {
    dalsegno_tests::await_that(flag, || is_raised(flag));
}
