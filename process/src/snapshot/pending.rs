//! Signals that the program has blocked, and that wait for it.

use crate::call::Call;
use crate::identity::own_id;

/// Each set with its thread's id in the kernel, or with `None` for the process's.
#[derive(Default)]
pub struct Pending(Vec<(Option<i32>, u64)>);

impl Pending {
    /// The threads' masks must be the program's.
    pub fn note() -> Self {
        let (mut sets, mut shared) = (Vec::new(), u64::MAX);
        for thread in dalsegno_os::numbers_in(c"/proc/self/task") {
            let Some([own, of_process, blocked]) = sets_of(thread) else { continue };
            sets.push((Some(thread), own & blocked));
            shared &= of_process & blocked;
        }
        sets.extend((!sets.is_empty()).then_some((None, shared)));
        sets.retain(|&(_, set)| set != 0);
        Self(sets)
    }

    /// The threads stand now, and may have taken some before.
    pub fn review(&mut self) {
        for (thread, set) in &mut self.0 {
            let [own, of_process, _] = sets_of(thread.unwrap_or_else(own_id)).unwrap_or_default();
            *set &= if thread.is_some() { own } else { of_process };
        }
    }

    /// `ids` are the threads' former and present ones.
    pub fn follow_threads(&mut self, ids: &[(i32, i32)]) {
        for (thread, _) in &mut self.0 {
            *thread = thread.map(|id| ids.iter().find(|its| its.0 == id).map_or(0, |its| its.1));
        }
    }

    pub fn raise(self, is_wanted: impl Fn(i32) -> bool) {
        for (thread, set) in self.0 {
            for signal in (1..=64).filter(|&signal| set >> (signal - 1) & 1 == 1 && is_wanted(signal)) {
                let (process, signal) = (own_id() as u64, signal as u64);
                match thread {
                    Some(thread) => Call::new(libc::SYS_tgkill, [process, thread as u64, signal]).make(),
                    None => Call::new(libc::SYS_kill, [process, signal]).make(),
                };
            }
        }
    }
}

/// The calling thread has it blocked.
pub fn discard(signal: i32) {
    Call::new(libc::SYS_rt_sigtimedwait, [0, 0, 0, 8])
        .with_address_of(0, &mut (1u64 << (signal - 1)))
        .with_address_of(2, &mut [0u64; 2])
        .make();
}

fn sets_of(thread: i32) -> Option<[u64; 3]> {
    let status = std::fs::read(format!("/proc/self/task/{thread}/status")).ok()?;
    let set = |name: &[u8]| {
        let digits = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(str::from_utf8(digits).ok()?.trim(), 16).ok()
    };
    Some([set(b"SigPnd:")?, set(b"ShdPnd:")?, set(b"SigBlk:")?])
}
