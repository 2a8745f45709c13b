//! Which calls the stubs hand to the journal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::table::NUMBERS;

/// Reported in place of a call's number once a `Verdict::Spawn` has returned in the parent. The upper half
/// is the result.
pub const SPAWNED: u32 = NUMBERS as u32;

/// The calls that leave the stubs at all, by number.
pub static WANTED: [AtomicBool; NUMBERS + 1] = [const { AtomicBool::new(false) }; NUMBERS + 1];

pub fn want(number: u32) {
    WANTED[number as usize].store(true, Relaxed);
}
