//! Short-lived processes that run in this one's memory.

use rustix::process::{Pid, WaitOptions, WaitStatus};

use crate::call::Call;
use crate::signals::Blocked;

const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// Does the work in such a process, and reaps that. `shared` has the flags for what else it shares.
pub fn run(shared: i32, work: &mut dyn FnMut()) -> Option<WaitStatus> {
    // A handler must not run in that process, which shares this stack.
    let _blocked = Blocked::all();
    let ended = rustix::process::waitpid(Some(spawn(shared, work)?), ALL_CHILDREN).ok()?;
    ended.map(|(_, status)| status)
}

/// Returns once the process has ended or has become another program. Until then it sends no SIGCHLD, and neither
/// `wait` nor a debugger sees it. All signals must be blocked.
#[cfg(target_arch = "x86_64")]
pub fn spawn(shared: i32, mut work: &mut dyn FnMut()) -> Option<Pid> {
    extern "C" fn begin(work: &mut &mut dyn FnMut()) -> ! {
        work();
        loop {
            Call::new(libc::SYS_exit, [0]).make();
        }
    }
    if is_under_valgrind() {
        return None;
    }
    let id: i64;
    // SAFETY: this thread is suspended until the child leaves its memory. That runs on the stack beyond this frame.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r9",
            "call {begin}",
            "2:",
            begin = sym begin,
            inlateout("rax") libc::SYS_clone => id,
            in("rdi") i64::from(libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_UNTRACED | shared),
            in("rsi") 0u64, in("r9") &raw mut work,
            out("rcx") _, out("r11") _,
        );
    }
    Pid::from_raw(id.max(0) as i32)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn spawn(_: i32, _: &mut dyn FnMut()) -> Option<Pid> {
    None
}

/// Valgrind ends a program that makes such a `clone`.
#[cfg(target_arch = "x86_64")]
pub fn is_under_valgrind() -> bool {
    const RUNNING_ON_VALGRIND: [u64; 6] = [0x1001, 0, 0, 0, 0, 0];
    let depth: u64;
    // SAFETY: on a processor these instructions change nothing but flags. Valgrind takes them for a request.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") RUNNING_ON_VALGRIND.as_ptr(), inout("rdx") 0u64 => depth,
            options(nostack),
        );
    }
    depth != 0
}
