//! Keeping all signals from a thread.

use crate::call::Call;

/// While this lives, no signal reaches the calling thread.
pub struct Blocked(u64);

impl Blocked {
    pub fn all() -> Self {
        Self(swap_mask(u64::MAX))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        swap_mask(self.0);
    }
}

fn swap_mask(mut new: u64) -> u64 {
    let (call, mut old) = (Call::new(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as u64, 0, 0, 8]), 0);
    call.with_address_of(1, &mut new).with_address_of(2, &mut old).make();
    old
}
