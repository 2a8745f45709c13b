//! The clocks, and the counters of `getrusage`. Once the rank has joined, the library decides what they show.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use dalsegno_core::{CLOCKS, ReadingPlace};
use dalsegno_os::clock::{read, wall_time};
use dalsegno_recovery::clock::{Activity, Clock, Readings, Recollection};
use rustix::time::ClockId;

use crate::call::Call;
use crate::dispatch;
use crate::interface::Host;
use crate::loader::Python;
use crate::record::{Detail, Record};
use crate::stack::this_thread;
use crate::tape::Tape;
use crate::trap::{self, STACK};

pub const SECOND: u64 = 1_000_000_000;
const TICK: u64 = SECOND / 100;

// The event log knows the clocks by these numbers.
const REAL_TIME: u8 = 0;
const MONOTONIC: u8 = 1;
const PROCESS_CPU: u8 = 2;
const THREAD_CPU: u8 = 3;
const USER_TIME: u8 = 4;
const SYSTEM_TIME: u8 = 5;
/// The words of a `rusage` that Linux fills beside the times: the peak memory, faults, blocks and switches.
const COUNTERS: [(usize, u8); 7] = [(4, 6), (8, 7), (9, 8), (11, 9), (12, 10), (16, 11), (17, 12)];

static HOST: AtomicPtr<Host> = AtomicPtr::new(std::ptr::null_mut());
pub static PYTHON: OnceLock<Python> = OnceLock::new();
/// The last readings before the join, below which no clock goes after it.
static FLOORS: [AtomicU64; CLOCKS] = [const { AtomicU64::new(0) }; CLOCKS];
/// A thread, and how far its last monotonic reading was ahead of the kernel's, as it is after a move to a
/// node that was started later.
static AHEAD: (AtomicUsize, AtomicU64) = (AtomicUsize::new(0), AtomicU64::new(0));

/// The readings before the join.
#[derive(Default)]
pub struct EarlyClocks {
    clocks: [Clock; CLOCKS],
    /// Each clock's changes that are yet to be met, the latest first.
    changes: [Vec<(u32, u64)>; CLOCKS],
    /// Each clock's last reading, if it showed no change and is not recorded yet.
    unchanged: [Option<(u32, u64)>; CLOCKS],
}

impl EarlyClocks {
    /// They must come in order.
    pub fn new(readings: impl IntoIterator<Item = (u8, u32, u64)>) -> Self {
        let mut early = Self::default();
        for (clock, index, value) in readings {
            early
                .changes
                .get_mut(usize::from(clock))
                .into_iter()
                .for_each(|changes| changes.push((index, value)));
        }
        early.changes.iter_mut().for_each(|changes| changes.reverse());
        early
    }

    pub fn read(&mut self, tape: &mut Tape, clock: u8, real: u64) -> u64 {
        let mut state = self.clocks[usize::from(clock)];
        let shown = state.read(clock, real, Activity { calls: 0, requests: 0 }, &mut Keeping(self, tape));
        self.clocks[usize::from(clock)] = state;
        FLOORS[usize::from(clock)].store(shown, Relaxed);
        shown
    }

    /// The program is about to do something that may depend on them.
    pub fn record_unchanged(&mut self, tape: &mut Tape) {
        for (clock, unchanged) in (0..).zip(&mut self.unchanged) {
            unchanged.take().into_iter().for_each(|(index, value)| tape.keep(&reading(clock, index, value)));
        }
    }
}

struct Keeping<'a>(&'a mut EarlyClocks, &'a mut Tape);

impl Readings for Keeping<'_> {
    fn has_history(&self) -> bool {
        self.1.has_more || !self.1.history.is_empty()
    }

    fn look_up(&mut self, clock: u8, place: ReadingPlace) -> Recollection {
        let changes = &mut self.0.changes[usize::from(clock)];
        let changed_to = std::iter::from_fn(|| changes.pop_if(|(index, _)| *index <= place.index))
            .last()
            .map(|(_, value)| value);
        Recollection { changed_to, upcoming: changes.last().map(|&(_, value)| value) }
    }

    fn keep_change(&mut self, clock: u8, place: ReadingPlace, value: u64) {
        self.0.unchanged[usize::from(clock)] = None;
        self.1.keep(&reading(clock, place.index, value));
    }

    fn keep_unchanged(&mut self, clock: u8, place: ReadingPlace, value: u64) {
        self.0.unchanged[usize::from(clock)] = Some((place.index, value));
    }
}

fn reading(clock: u8, index: u32, value: u64) -> Record {
    Record::unlabelled(Detail::Reading { clock, index, value })
}

/// `None` in a child.
pub fn set_host(host: Option<&'static Host>) {
    HOST.store(host.map_or(std::ptr::null_mut(), |host| std::ptr::from_ref(host).cast_mut()), Release);
}

/// Takes the place of glibc's, for its own calls too.
pub extern "C" fn clock_gettime(id: c_int, now: Option<&mut libc::timespec>, caller: usize) -> c_int {
    let error = STACK.run(|| {
        // How often Python waits for another thread differs from run to run.
        let is_waiting =
            id == libc::CLOCK_MONOTONIC && PYTHON.get().is_some_and(|python| python.is_waiting_at(caller));
        // Whole seconds, so that it is the same each time.
        let lead =
            |id, over| (real_time(id).unwrap_or(0).saturating_sub(over) + SECOND / 2) / SECOND * SECOND;
        // A clock's variants are served from the clock itself, so that their differences mean something.
        let value = match id {
            _ if is_waiting => {
                AHEAD.1.store(0, Relaxed);
                Ok(read(ClockId::Monotonic))
            }
            libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Ok(shown(REAL_TIME, wall_time())),
            libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE | libc::CLOCK_MONOTONIC_RAW => {
                Ok(steady_time())
            }
            libc::CLOCK_BOOTTIME => Ok(steady_time() + lead(id, read(ClockId::Monotonic))),
            libc::CLOCK_TAI => Ok(shown(REAL_TIME, wall_time()) + lead(id, wall_time())),
            libc::CLOCK_PROCESS_CPUTIME_ID => Ok(shown(PROCESS_CPU, read(ClockId::ProcessCPUTime))),
            libc::CLOCK_THREAD_CPUTIME_ID => Ok(shown(THREAD_CPU, read(ClockId::ThreadCPUTime))),
            ..0 => real_time(dispatch::real_clock(id)),
            _ => real_time(id),
        };
        match value.and_then(|value| now.map(|now| (now, value)).ok_or(libc::EFAULT)) {
            Ok((now, value)) => {
                (now.tv_sec, now.tv_nsec) = ((value / SECOND) as _, (value % SECOND) as _);
                0
            }
            Err(error) => error,
        }
    });
    if error != 0 {
        // SAFETY: each thread has this variable.
        unsafe { *libc::__errno_location() = error };
    }
    -c_int::from(error != 0)
}

/// For the process or the thread. `None` for their children.
pub fn usage(call: &Call) -> Option<i64> {
    let result = (call.int(0) != libc::RUSAGE_CHILDREN).then(|| call.make())?;
    if let Some(mut words) = call.get::<[u64; 18]>(1).filter(|_| result == 0) {
        for (time, clock) in words.as_chunks_mut().0.iter_mut().zip([USER_TIME, SYSTEM_TIME]) {
            let [seconds, microseconds] = *time;
            let value = shown(clock, seconds * SECOND + microseconds * 1000);
            *time = [value / SECOND, value % SECOND / 1000];
        }
        COUNTERS.into_iter().for_each(|(at, clock)| words[at] = shown(clock, words[at]));
        call.set(1, words);
    }
    Some(result)
}

pub fn times(call: &Call) -> i64 {
    call.make();
    if let Some([user, system, of_children @ ..]) = call.get::<[u64; 4]>(0) {
        let clocks = [(USER_TIME, user), (SYSTEM_TIME, system), (13, of_children[0]), (14, of_children[1])];
        call.set(0, clocks.map(|(clock, ticks)| shown(clock, ticks * TICK) / TICK));
    }
    (steady_time() / TICK) as i64
}

/// A wait until a time that was worked out from a reading, in the kernel's time. `None` if that is the same.
pub fn wait_until(call: &Call) -> Option<i64> {
    let ahead =
        Some(AHEAD.1.load(Relaxed)).filter(|&ahead| ahead > 0 && AHEAD.0.load(Relaxed) == this_thread())?;
    let at = match call.number as libc::c_long {
        libc::SYS_futex if call.int(1) & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAIT_BITSET => 3,
        libc::SYS_clock_nanosleep
            if call.int(0) == libc::CLOCK_MONOTONIC && call.int(1) == libc::TIMER_ABSTIME =>
        {
            2
        }
        _ => return None,
    };
    let [seconds, nanoseconds] = call.get::<[u64; 2]>(at)?;
    let deadline = seconds.checked_mul(SECOND)?.checked_add(nanoseconds)?.saturating_sub(ahead);
    Some(call.with_address_of(at, &mut [deadline / SECOND, deadline % SECOND]).make())
}

pub fn real_time(id: c_int) -> Result<u64, c_int> {
    let mut now = [0u64; 2];
    match Call::new(libc::SYS_clock_gettime, [id as u64]).with_address_of(1, &mut now).make() {
        0 => Ok(now[0] * SECOND + now[1]),
        error => Err(-error as c_int),
    }
}

fn steady_time() -> u64 {
    /// Less is only a reading that has been held.
    const WORTH_SHIFTING: u64 = SECOND / 100;
    let real = read(ClockId::Monotonic);
    let value = shown(MONOTONIC, real);
    if value > real + WORTH_SHIFTING {
        trap::want(libc::SYS_futex as u32);
        AHEAD.0.store(this_thread(), Relaxed);
        AHEAD.1.store(value - real, Relaxed);
    } else if AHEAD.0.load(Relaxed) == this_thread() {
        AHEAD.1.store(0, Relaxed);
    }
    value
}

fn shown(clock: u8, real: u64) -> u64 {
    // SAFETY: it is null, or comes from a reference that lives for ever.
    match unsafe { HOST.load(Acquire).as_ref() } {
        _ if dispatch::is_inside() => real,
        Some(host) => (host.read_clock)(clock, real, FLOORS[usize::from(clock)].load(Relaxed)),
        None => dispatch::read_early(clock, real),
    }
}
