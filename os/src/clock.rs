//! Clocks, in nanoseconds. These readings go past the C library, and so past the journal.

use std::time::Duration;

use rustix::time::ClockId;

pub fn wall_time() -> u64 {
    read(ClockId::Realtime)
}

/// The clock by which files are dated. It lags by up to a tick.
pub fn file_time() -> u64 {
    read(ClockId::RealtimeCoarse)
}

pub fn read(id: ClockId) -> u64 {
    Duration::try_from(rustix::time::clock_gettime(id)).map_or(0, |time| time.as_nanos() as u64)
}

/// The processor's cycle counter, where a program can read one.
pub fn cycles() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}
