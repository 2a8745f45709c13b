//! Threads that call the library at once take turns, in the order of their coming.
//!
//! One that waits for a message keeps the turn until another needs it: a newcomer, or one whose own wait may have ended.
//! So however many threads wait, only one polls or sleeps on the transport.

use std::num::NonZeroU32;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use dalsegno_os::Doorbell;
use dalsegno_process::this_thread;
use rustix::thread::futex;

static ARE_TAKEN: AtomicBool = AtomicBool::new(false);
/// Tickets.
static NEXT: AtomicU32 = AtomicU32::new(0);
static SERVING: AtomicU32 = AtomicU32::new(0);
/// Those below it have not looked since something last moved.
static STALE_BELOW: AtomicU32 = AtomicU32::new(0);
static HOLDER: AtomicUsize = AtomicUsize::new(0);
/// Those in the queue that have yet to begin their calls, and those that have given way in a wait.
static NEWCOMERS: AtomicU32 = AtomicU32::new(0);
static SUSPENDED: AtomicU32 = AtomicU32::new(0);
/// The rank's. One is leaked for each restored snapshot, as a newcomer may still be ringing the old one.
static BELL: AtomicPtr<Doorbell> = AtomicPtr::new(ptr::null_mut());

/// While this lives, no other thread is in the library, unless this one gives way.
pub struct Turn {
    is_outermost: bool,
}

impl Turn {
    #[inline(always)]
    pub fn take() -> Self {
        Self { is_outermost: are_taken() && enter() }
    }

    /// From now on, every call takes one.
    pub fn require() -> Self {
        ARE_TAKEN.store(true, SeqCst);
        Self::take()
    }

    /// Lets other threads in while the program's own code runs, which may wait for one of them.
    pub fn lend<T>(work: impl FnOnce() -> T) -> T {
        let is_held = HOLDER.load(Relaxed) == this_thread();
        is_held.then(leave);
        let result = work();
        is_held.then(enter);
        result
    }
}

impl Drop for Turn {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_outermost {
            leave();
        }
    }
}

#[inline(always)]
pub fn are_taken() -> bool {
    ARE_TAKEN.load(Relaxed)
}

pub(crate) fn set_bell(bell: &Doorbell) {
    BELL.store(Box::into_raw(Box::new(bell.clone())), Release);
}

/// Whether another thread is in the middle of a call.
#[inline(always)]
pub(crate) fn overlap() -> bool {
    SUSPENDED.load(Relaxed) > 0
}

/// For the holder.
#[inline]
pub(crate) fn is_wanted(moved: bool) -> bool {
    if moved {
        wake_all();
    }
    NEWCOMERS.load(SeqCst) > 0 || STALE_BELOW.load(Relaxed).wrapping_sub(SERVING.load(Relaxed)) as i32 > 1
}

/// Each thread in the queue is to have a look.
#[inline]
pub(crate) fn wake_all() {
    STALE_BELOW.store(NEXT.load(Relaxed), Relaxed);
}

pub(crate) fn give_way() {
    SUSPENDED.fetch_add(1, Relaxed);
    let ticket = NEXT.fetch_add(1, SeqCst);
    pass_on();
    await_turn(ticket);
    SUSPENDED.fetch_sub(1, Relaxed);
}

/// Returns false if this thread has the turn already.
#[inline(never)]
fn enter() -> bool {
    if HOLDER.load(Relaxed) == this_thread() {
        return false;
    }
    let ticket = NEXT.fetch_add(1, SeqCst);
    let must_wait = SERVING.load(SeqCst) != ticket;
    if must_wait {
        NEWCOMERS.fetch_add(1, SeqCst);
        // SAFETY: it is null, or comes from a box that is never freed.
        unsafe { BELL.load(Acquire).as_ref() }.inspect(|bell| bell.ring());
    }
    await_turn(ticket);
    if must_wait {
        NEWCOMERS.fetch_sub(1, SeqCst);
    }
    wake_all();
    true
}

/// An exception from the program's code unwinds without the turn.
#[inline(never)]
fn leave() {
    if HOLDER.load(Relaxed) == this_thread() {
        wake_all();
        pass_on();
    }
}

fn await_turn(ticket: u32) {
    while let Some(serving) = Some(SERVING.load(SeqCst)).filter(|&serving| serving != ticket) {
        let _ = futex::wait_bitset(&SERVING, futex::Flags::PRIVATE, serving, None, bit_of(ticket));
    }
    HOLDER.store(this_thread(), Relaxed);
}

fn pass_on() {
    HOLDER.store(0, Relaxed);
    let next = SERVING.fetch_add(1, SeqCst).wrapping_add(1);
    if NEXT.load(SeqCst) != next {
        let _ = futex::wake_bitset(&SERVING, futex::Flags::PRIVATE, i32::MAX as u32, bit_of(next));
    }
}

/// So that only the next thread is woken.
fn bit_of(ticket: u32) -> NonZeroU32 {
    NonZeroU32::new(1 << (ticket % u32::BITS)).unwrap_or(NonZeroU32::MAX)
}
