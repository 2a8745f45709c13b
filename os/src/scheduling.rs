//! Asking the scheduler for a processor.

use std::time::Duration;

/// Below the usual slice, and long enough for the work between two writes: a thread that uses its slice
/// up must wait for a rank's.
const SHORT_SLICE: Duration = Duration::from_micros(500);

/// For a thread that works briefly and that others wait for. When it wakes it then takes a processor
/// from a running rank, instead of waiting milliseconds for the end of the rank's slice. Its share of
/// the processor stays the same. Kernels before 6.12 ignore the request.
pub fn run_promptly() {
    let Some(now) = attributes().filter(|now| now.sched_policy == libc::SCHED_OTHER as u32) else { return };
    let wanted = libc::sched_attr { sched_runtime: SHORT_SLICE.as_nanos() as u64, ..now };
    // SAFETY: the kernel only reads the structure, which holds its own size. A refusal is only slower.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0) };
}

fn attributes() -> Option<libc::sched_attr> {
    // SAFETY: zeros are valid attributes, and the kernel writes no more than the size given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let failed =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0);
        (failed == 0).then_some(attributes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_thread_keeps_its_priority() {
        let thread = std::thread::spawn(|| {
            let nice = rustix::process::nice(3).unwrap();
            let before = attributes().unwrap();
            run_promptly();
            let after = attributes().unwrap();
            assert_eq!((after.sched_nice, after.sched_policy), (nice, before.sched_policy));
            // A kernel that tells a thread's slice also lets it choose one.
            let slice = if before.sched_runtime == 0 { Duration::ZERO } else { SHORT_SLICE };
            assert_eq!(Duration::from_nanos(after.sched_runtime), slice);
        });
        thread.join().unwrap();
    }
}
