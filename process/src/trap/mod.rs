//! Catching the system calls that glibc makes, also those inside stdio, which no preloaded symbol sees.
//!
//! An instruction beside each `syscall` is replaced by a jump to a stub. A call that the journal lets pass
//! goes back to that `syscall`, so threads, cancellation and debuggers find glibc's own frame there.

#[cfg(target_arch = "x86_64")]
mod entry;
#[cfg(target_arch = "x86_64")]
mod patch;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[cfg(target_arch = "x86_64")]
pub use patch::install;

use crate::stack::Stack;
use crate::table::NUMBERS;

/// Reported in place of a call's number once a [`Verdict::Spawn`] has returned in the parent. The upper half
/// is the result.
pub const SPAWNED: u32 = NUMBERS as u32;

pub static STACK: Stack = Stack::new();
/// The calls that leave the stubs at all, by number.
static WANTED: [AtomicBool; NUMBERS + 1] = [const { AtomicBool::new(false) }; NUMBERS + 1];

pub enum Verdict {
    /// The call returns this.
    Done(i64),
    /// glibc makes it.
    Pass,
    /// It is made on the caller's own stack, since the child shares or leaves that.
    Spawn,
}

pub fn want(number: u32) {
    WANTED[number as usize].store(true, Relaxed);
}

#[cfg(not(target_arch = "x86_64"))]
pub fn install() -> Result<(), crate::StartError> {
    Err(crate::StartError::Processor)
}
