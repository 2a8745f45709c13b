//! Waking a sleeper in another process, with no system call while it is awake.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence, fence};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::thread::futex::{self, WakeOp, WakeOpCmp};

use crate::{Region, timespec};

/// How the owner is about to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Sleep {
    /// On the bell alone. Anyone who maps the bell can wake it.
    Futex = 1,
    /// On descriptors too. Only a holder of the bell's descriptor can wake it.
    Poll = 2,
    /// As `Futex`, but a tap does not wake it.
    Deep = 5,
}

const AWAKE: u32 = 0;
/// The offset of the word beside the state.
const LINGERS: usize = 4;

/// One owner sleeps; anyone rings.
///
/// The owner arms the bell, looks for work once more, and only then sleeps. A ringer publishes
/// its work first. So either the owner sees the work or the ringer sees the armed bell.
#[derive(Clone, Debug)]
pub struct Doorbell {
    memory: Region,
    descriptor: Option<Arc<OwnedFd>>,
}

impl Doorbell {
    /// Shared bytes for each bell: two cache lines, since neighbours are prefetched in pairs.
    pub const SIZE: usize = 128;
    /// Many times as long as a store takes to leave its processor.
    pub const LINGER: Duration = Duration::from_micros(20);

    /// Bell `index` of an array of bells.
    pub fn new(bells: &Region, index: usize) -> Self {
        Self { memory: bells.part(index * Self::SIZE, Self::SIZE), descriptor: None }
    }

    pub fn new_descriptor() -> io::Result<OwnedFd> {
        Ok(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
    }

    /// Enables [`Sleep::Poll`].
    pub fn with_descriptor(self, descriptor: OwnedFd) -> Self {
        Self { descriptor: Some(Arc::new(descriptor)), ..self }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor.as_deref().map(AsFd::as_fd)
    }

    #[inline]
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.state().load(Ordering::Relaxed) != AWAKE {
            self.wake();
        }
    }

    /// The owner promises to go on looking for work for [`Doorbell::LINGER`] after arming, and never to
    /// sleep without a limit. A ringer then need not wait for its stores to land.
    pub fn set_lingering(&self, lingers: bool) {
        self.memory.half_word(LINGERS).store(lingers.into(), Ordering::SeqCst);
    }

    /// Orders the caller's stores before its loads, unless the owner lingers.
    #[inline(always)]
    pub fn settle(&self) {
        if self.memory.half_word(LINGERS).load(Ordering::Relaxed) == 0 {
            fence(Ordering::SeqCst);
        }
        compiler_fence(Ordering::SeqCst);
    }

    /// As `ring`, for work that the owner lingers for.
    #[inline(always)]
    pub fn tap(&self) {
        self.settle();
        let state = self.state().load(Ordering::Relaxed);
        if state != AWAKE && state != Sleep::Deep as u32 {
            self.wake();
        }
    }

    pub fn arm(&self, sleep: Sleep) {
        self.state().store(sleep as u32, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn disarm(&self) {
        self.state().store(AWAKE, Ordering::Relaxed);
    }

    /// Sleeps on a bell armed with [`Sleep::Futex`] or [`Sleep::Deep`]. Returns false if the time ran out.
    pub fn sleep(&self, limit: Option<Duration>) -> bool {
        let limit = limit.map(timespec);
        // Only the owner arms it, so it is either as that left it or has been rung.
        let armed = self.state().load(Ordering::Relaxed) | Sleep::Futex as u32;
        let woken = futex::wait(self.state(), futex::Flags::empty(), armed, limit.as_ref());
        self.disarm();
        woken != Err(rustix::io::Errno::TIMEDOUT)
    }

    /// Sleeps on a bell armed with [`Sleep::Poll`], or until `other` is readable. Returns false
    /// if the time ran out.
    pub fn sleep_with(&self, other: BorrowedFd<'_>, limit: Duration) -> bool {
        let bell = self.descriptor().unwrap_or(other);
        let mut watched = [bell, other].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let ready = rustix::event::poll(&mut watched, Some(&timespec(limit)));
        self.disarm();
        if let Some(bell) = self.descriptor().filter(|_| !watched[0].revents().is_empty()) {
            let _ = rustix::io::read(bell, &mut [0; 8]);
        }
        ready != Ok(0)
    }

    /// A ringer may be killed at any instruction, so it never clears the state apart from waking:
    /// every later ring would then take the sleeper for awake.
    #[cold]
    fn wake(&self) {
        // Neither call can fail on a mapped word or an eventfd that is far from overflow.
        let state = self.state();
        if state.load(Ordering::Relaxed) & Sleep::Futex as u32 != 0 {
            let (flags, futex_bits) = (futex::Flags::empty(), Sleep::Deep as u16);
            let _ = futex::wake_op(state, flags, 1, 0, state, WakeOp::AndN, WakeOpCmp::Lt, futex_bits, 0);
        } else if let Some(descriptor) = self.descriptor() {
            let _ = rustix::io::write(descriptor, &1u64.to_ne_bytes());
        }
    }

    #[inline]
    fn state(&self) -> &AtomicU32 {
        self.memory.half_word(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Extent, SharedFile};

    #[test]
    fn a_ring_between_arming_and_sleeping_is_not_lost() {
        let memory = SharedFile::create("test", 4096).unwrap().map(Extent::first(4096)).unwrap();
        let bell = Doorbell::new(&memory, 1).with_descriptor(Doorbell::new_descriptor().unwrap());
        let silent = Doorbell::new_descriptor().unwrap();
        let (long, short) = (Duration::from_secs(20), Duration::from_millis(1));

        bell.arm(Sleep::Futex);
        bell.ring();
        assert!(bell.sleep(Some(long)));
        bell.arm(Sleep::Futex);
        assert!(!bell.sleep(Some(short)));

        bell.arm(Sleep::Deep);
        bell.tap();
        assert!(!bell.sleep(Some(short)));
        bell.arm(Sleep::Deep);
        bell.ring();
        assert!(bell.sleep(Some(long)));

        bell.arm(Sleep::Poll);
        bell.ring();
        assert!(bell.sleep_with(silent.as_fd(), long));
        bell.arm(Sleep::Poll);
        assert!(!bell.sleep_with(silent.as_fd(), short));
    }
}
