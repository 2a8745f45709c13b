//! Robust mutexes that a restored thread holds as it ends. They name it by the id that glibc has kept, and the
//! kernel tells their waiters only of those with its present id. set_robust_list(2) describes the list.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::call::Call;

const OWNER: u32 = 0x3fff_ffff;
/// The kernel follows no more links than this.
const LONGEST: usize = 2048;

/// glibc runs the destructors of a thread's keys so many times. It sets the first keys without allocating.
const ROUNDS: usize = 4;
const FIRST_KEYS: libc::pthread_key_t = 32;

static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

pub fn prepare() {
    let mut key = 0;
    // SAFETY: it fills in the key.
    if KEY.get().is_none() && unsafe { libc::pthread_key_create(&mut key, Some(count_down)) } == 0 {
        let _ = KEY.set(key);
    }
}

/// For a thread that has just been restored, which may be in a signal's handler.
pub fn watch_this_thread() {
    set_rounds_left(ROUNDS);
}

fn set_rounds_left(rounds: usize) {
    if let Some(&key) = KEY.get().filter(|&&key| key < FIRST_KEYS) {
        // SAFETY: the key exists, and its value is only a number.
        unsafe { libc::pthread_setspecific(key, std::ptr::without_provenance(rounds)) };
    }
}

/// The program's own destructors may still unlock a mutex, by the id that glibc has.
extern "C" fn count_down(rounds: *mut c_void) {
    if rounds.addr() > 1 { set_rounds_left(rounds.addr() - 1) } else { hand_to_the_kernel() }
}

fn hand_to_the_kernel() {
    let (mut head, mut len, mut id_address) = (0u64, 0u64, 0u64);
    Call::new(libc::SYS_get_robust_list, [0])
        .with_address_of(1, &mut head)
        .with_address_of(2, &mut len)
        .make();
    Call::new(libc::SYS_prctl, [libc::PR_GET_TID_ADDRESS as u64]).with_address_of(1, &mut id_address).make();
    if head == 0 || id_address == 0 {
        return;
    }
    // SAFETY: the thread has given both addresses to the kernel, which reads them next. Only it changes its list.
    let (kept, [first, to_word]) = unsafe { (*(id_address as *const u32), *(head as *const [u64; 2])) };
    let real = rustix::thread::gettid().as_raw_pid() as u32;
    // The lowest bit of a link marks a mutex that inherits priority.
    let mut link = first & !1;
    for _ in 0..LONGEST {
        if link == head || link == 0 {
            break;
        }
        // SAFETY: each link is in a mutex that the thread holds, at that distance from its word.
        let (word, next) =
            unsafe { (&*(link.wrapping_add(to_word) as *const AtomicU32), *(link as *const u64)) };
        let _ =
            word.fetch_update(SeqCst, SeqCst, |bits| (bits & OWNER == kept).then_some(bits & !OWNER | real));
        link = next & !1;
    }
}
