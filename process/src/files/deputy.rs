//! Making a call that gives or takes a name, so that its result outlives the rank.
//!
//! Processes claim work by `unlink`, `mkdir` or an exclusive create, and the file does not say who won. So a
//! *deputy* makes the call: a short-lived process in the rank's memory, which the rank's death leaves running.
//! It puts the result on a receipt in the agent's memory.

use std::time::Duration;

use dalsegno_recovery::{Notices, Receipt};
use rustix::process::{Pid, WaitOptions};

use crate::call::Call;
use crate::identity::own_id;
use crate::record::Label;
use crate::tape::{Result, unrepeatable};

/// How long a successor waits for a deputy that is still in its call.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_micros(200);
const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

pub struct Deputy {
    notices: Notices,
}

/// What became of the call in which the last incarnation died.
pub enum Fate {
    NotMade,
    Made(i64),
    /// The node was lost, or the deputy was killed too.
    Unknown,
}

struct Errand<'a> {
    notices: &'a Notices,
    call: &'a Call,
    rank: i32,
    result: Option<i64>,
}

impl Deputy {
    pub fn new(notices: Notices) -> Self {
        Self { notices }
    }

    /// Comes before the intent is recorded, so that a receipt is never taken for a later call's.
    pub fn prepare(&self, label: Label) {
        self.notices.open_receipt(subject(label), own_id());
    }

    pub fn make(&self, call: &Call) -> i64 {
        let mut errand = Errand { notices: &self.notices, call, rank: own_id(), result: None };
        // A handler must not run in the deputy, which shares this stack.
        let (mut all, mut before) = (u64::MAX, 0u64);
        let mask = Call::new(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as u64, 0, 0, 8]);
        mask.with_address_of(1, &mut all).with_address_of(2, &mut before).make();
        let ended = spawn(&mut errand)
            .and_then(|deputy| rustix::process::waitpid(Some(deputy), ALL_CHILDREN).ok()?);
        if ended.is_some_and(|(_, status)| status.signaled()) {
            // It has the rank's name, so the kill was meant for the rank.
            dalsegno_os::process::kill_self();
        }
        mask.with_address_of(1, &mut before).make();
        errand.result.unwrap_or_else(|| {
            self.notices.withdraw_receipt();
            call.make()
        })
    }

    pub fn fate(&self, label: Label, name: impl Fn() -> String) -> Result<Fate> {
        for _ in 0..PATIENCE.as_micros() / PAUSE.as_micros() {
            // It is asked first, since the deputy may finish and go between the two questions.
            let is_gone =
                matches!(self.notices.settle_receipt(subject(label)), Receipt::Running(id) if !exists(id));
            match self.notices.settle_receipt(subject(label)) {
                Receipt::Cancelled => return Ok(Fate::NotMade),
                Receipt::Done(result) => return Ok(Fate::Made(result.into())),
                Receipt::Running(_) if !is_gone => {
                    let _ = rustix::thread::nanosleep(&PAUSE.try_into().unwrap_or_default());
                }
                _ => return Ok(Fate::Unknown),
            }
        }
        unrepeatable(format!("it died as it changed {}, and that call has yet to return", name()))
    }
}

fn subject(label: Label) -> u64 {
    (u64::from(label.file) << 32 | u64::from(label.arguments)) ^ u64::from(label.call)
}

fn exists(id: i32) -> bool {
    Pid::from_raw(id).is_some_and(|process| rustix::process::test_kill_process(process).is_ok())
}

extern "C" fn run(errand: &mut Errand) -> ! {
    // The agent kills a dead rank's process group.
    let _ = rustix::process::setpgid(None, None);
    if errand.notices.begin_receipt(errand.rank, own_id()) {
        let result = errand.call.make();
        errand.notices.finish_receipt(errand.rank, result.min(0) as i32);
        errand.result = Some(result);
    }
    loop {
        Call::new(libc::SYS_exit, [0]).make();
    }
}

/// Returns once the deputy has ended. It sends no SIGCHLD, and neither `wait` nor a debugger sees it.
#[cfg(target_arch = "x86_64")]
fn spawn(errand: &mut Errand) -> Option<Pid> {
    const FLAGS: i32 =
        libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_FS | libc::CLONE_UNTRACED;
    if is_under_valgrind() {
        return None;
    }
    let id: i64;
    // SAFETY: this thread is suspended until the deputy exits. That runs on the stack beyond this frame,
    // with all signals blocked, and uses no thread-local variable.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r9",
            "call {run}",
            "2:",
            run = sym run,
            inlateout("rax") libc::SYS_clone => id,
            in("rdi") i64::from(FLAGS), in("rsi") 0u64, in("r9") std::ptr::from_mut(errand),
            out("rcx") _, out("r11") _,
        );
    }
    Pid::from_raw(id.max(0) as i32)
}

#[cfg(not(target_arch = "x86_64"))]
fn spawn(_: &mut Errand) -> Option<Pid> {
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
