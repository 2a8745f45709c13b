//! Small messages under a counting allocator, and a filter that makes any system call fatal.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use dalsegno::{Communicator, Result};

use crate::Scenario;
use crate::stage::{Stage, argument};

pub const ALL: &[(&str, Scenario)] = &[("fast-path", fast_path)];

/// With system calls forbidden, the exit status is the only way to report.
const CLEAN: i32 = 40;
const ALLOCATED: i32 = 41;
const ROUNDS: usize = 20;
const BURST: usize = 100;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// The argument names a fault to commit on purpose, which shows that the check can fail.
fn fast_path(stage: &mut Stage) -> Result<()> {
    let (world, fault): (_, String) = (&stage.world, argument(0));
    if stage.rank == 1 {
        loop {
            receive_burst(world, 0)?;
            send_burst(world, 0)?;
        }
    }
    let round = |_| send_burst(world, 1).and_then(|()| receive_burst(world, 1));
    (0..ROUNDS).try_for_each(round)?;

    forbid_system_calls();
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    (0..ROUNDS).try_for_each(round)?;
    match fault.as_str() {
        "allocate" => drop(std::hint::black_box(Box::new(1u8))),
        "call" => std::thread::yield_now(),
        _ => {}
    }
    let status = if ALLOCATIONS.load(Ordering::Relaxed) == before { CLEAN } else { ALLOCATED };
    // SAFETY: this ends the process.
    unsafe { libc::_exit(status) }
}

fn send_burst(world: &Communicator, to: usize) -> Result<()> {
    (0..BURST).try_for_each(|count| world.send(&[count], to, i32::from(count == BURST - 1)))
}

/// It polls for the last message, so it never sleeps, and its peer never has to wake it.
fn receive_burst(world: &Communicator, from: usize) -> Result<()> {
    while world.iprobe(from, 1)?.is_none() {}
    for count in 0..BURST {
        let mut value = [0usize];
        world.recv(&mut value, from, dalsegno::ANY_TAG)?;
        assert_eq!(value, [count]);
    }
    Ok(())
}

/// From here on, every system call but `exit_group` kills the process with SIGSYS.
fn forbid_system_calls() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_exit_group as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_KILL_PROCESS),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the filter outlives the call, and the kernel copies it.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter) }, 0);
}
