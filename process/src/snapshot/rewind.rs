//! Making a thread repeat the system call that the stop signal has ended, so that it sees no `EINTR`.
//!
//! Such a call cannot say how long it had waited. So the first time it gets its whole time limit again, in a place of
//! ours, and from there on that is counted down.

use std::ffi::c_int;

use dalsegno_os::clock;
use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
use rustix::io::Errno;
use rustix::time::ClockId;

use crate::call::{Call, failure};
use crate::clocks;
use crate::identity::own_id;
use crate::signals::timers::SECOND;

const ARGUMENTS: [c_int; 6] = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9];
/// The kernel ignores the upper half of a limit in milliseconds. This marks one of ours.
const OURS: u64 = 0x6461_6c73 << 32;
const MOVE_TO_EAX: u8 = 0xb8;
const JUMP: u8 = 0xe9;

/// Its number, its arguments, the stack pointer and the next instruction, from just before the signal.
#[derive(Clone, Copy)]
pub struct BlockedCall([u64; 9]);

/// The time limit of a thread's repeated call, and when that began.
#[derive(Default)]
pub struct Limit {
    time: [u64; 2],
    since: u64,
}

pub struct Interruption {
    at: u64,
    shift: u64,
}

/// The index of a call's time limit.
enum Timed {
    Milliseconds(usize),
    /// With the argument in which the kernel has left the rest, if there is one.
    Relative(usize, Option<usize>),
    Monotonic(usize),
}

impl BlockedCall {
    pub fn of(thread: i32) -> Option<Self> {
        let text = std::fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
        let number = |word: &str| {
            word.strip_prefix("0x").map_or(word.parse(), |digits| u64::from_str_radix(digits, 16))
        };
        let words: Result<Vec<u64>, _> = text.split_whitespace().map(number).collect();
        words.ok()?.try_into().ok().map(Self)
    }
}

impl Interruption {
    pub fn now() -> Self {
        Self { at: clock::read(ClockId::Monotonic), shift: clocks::shift() }
    }

    /// A call that needs no help has been rewound by the kernel.
    pub fn rewind(self, frame: &mut libc::ucontext_t, blocked: Option<BlockedCall>, limit: &mut Limit) {
        // SAFETY: the kernel's mask is the first word.
        let mask = unsafe { (&raw const frame.uc_sigmask).cast::<u64>().read() };
        let registers = &mut frame.uc_mcontext.gregs;
        let register = |index: c_int| registers[index as usize] as u64;
        let (next, arguments, mut pending) = (register(REG_RIP), ARGUMENTS.map(register), 0u64);
        Call::new(libc::SYS_rt_sigpending, [0, 8]).with_address_of(0, &mut pending).make();
        // Another signal would have ended the call too.
        if register(REG_RAX) as i64 != failure(Errno::INTR)
            || register(REG_RCX) != next
            || pending & !mask != 0
        {
            return;
        }
        let is_this = |BlockedCall([number, rest @ ..]): &BlockedCall| {
            *number != libc::SYS_restart_syscall as u64
                && rest[..6] == arguments
                && rest[6..] == [register(REG_RSP), next]
        };
        let number = blocked.filter(is_this).map(|call| call.0[0]).or_else(|| number_before(next));
        // A descriptor is closed whatever the call returns.
        let Some(number) = number.filter(|&number| number != libc::SYS_close as u64) else { return };
        if let Some((at, value)) = self.shorten(&Call { number, args: arguments }, limit) {
            registers[ARGUMENTS[at] as usize] = value as i64;
        }
        (registers[REG_RAX as usize], registers[REG_RIP as usize]) = (number as i64, next as i64 - 2);
    }

    /// The argument that gives the time which is left.
    fn shorten(&self, call: &Call, limit: &mut Limit) -> Option<(usize, u64)> {
        let (waited, place) = (self.at.saturating_sub(limit.since), (&raw const limit.time) as u64);
        let time = |at| {
            call.get::<[u64; 2]>(at)
                .map(|[seconds, rest]| seconds.saturating_mul(SECOND).saturating_add(rest))
        };
        limit.since = clock::read(ClockId::Monotonic);
        let (at, left) = match Timed::of(call)? {
            Timed::Milliseconds(at) => {
                let given = u64::try_from(call.int(at)).ok()?;
                let passed = if call.args[at] == OURS | given { waited / 1_000_000 } else { 0 };
                return Some((at, OURS | given.saturating_sub(passed)));
            }
            Timed::Relative(at, rest) => {
                let passed = if call.args[at] == place { waited } else { 0 };
                (at, rest.and_then(time).or_else(|| Some(time(at)?.saturating_sub(passed)))?)
            }
            Timed::Monotonic(at) => {
                (at, time(at)?.saturating_add(self.shift).saturating_sub(clocks::shift()))
            }
        };
        limit.time = [left / SECOND, left % SECOND];
        Some((at, place))
    }
}

impl Timed {
    /// `None` for a call without a limit, and for one that keeps its own up to date, as `select` does.
    fn of(call: &Call) -> Option<Self> {
        let operation = call.int(1) & !libc::FUTEX_PRIVATE_FLAG;
        Some(match call.number as i64 {
            libc::SYS_poll => Self::Milliseconds(2),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => Self::Milliseconds(3),
            libc::SYS_nanosleep => Self::Relative(0, Some(1)),
            libc::SYS_clock_nanosleep if call.int(1) != libc::TIMER_ABSTIME => Self::Relative(2, Some(3)),
            libc::SYS_clock_nanosleep if call.int(0) == libc::CLOCK_MONOTONIC => Self::Monotonic(2),
            libc::SYS_futex if operation == libc::FUTEX_WAIT => Self::Relative(3, None),
            libc::SYS_futex if operation == libc::FUTEX_WAIT_BITSET => Self::Monotonic(3),
            libc::SYS_rt_sigtimedwait => Self::Relative(2, None),
            libc::SYS_semtimedop | libc::SYS_epoll_pwait2 => Self::Relative(3, None),
            _ => return None,
        })
    }
}

/// For a call that began just before the signal. Its number is set before the `syscall`, or in the journal's stub.
fn number_before(next: u64) -> Option<u64> {
    let instruction = |address: u64| {
        let mut bytes = [0u8; 5];
        let (mut local, mut remote) = ([bytes.as_mut_ptr() as u64, 5], [address, 5]);
        let read = Call::new(libc::SYS_process_vm_readv, [own_id() as u64, 0, 1, 0, 1]);
        let is_read = read.with_address_of(1, &mut local).with_address_of(3, &mut remote).make() == 5;
        let [operation, operand @ ..] = bytes;
        is_read.then_some((operation, i32::from_le_bytes(operand)))
    };
    let setting = match instruction(next - 7)? {
        (JUMP, distance) => instruction((next - 2).wrapping_add_signed(distance.into()))?,
        other => other,
    };
    if let (MOVE_TO_EAX, number @ 0..512) = setting { Some(number as u64) } else { None }
}
