//! Which device is used, and how.

use std::fmt;

use dalsegno_core::{Header, Limits};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

/// Frames that a link may have on their way in one direction.
pub(super) const SLOTS: usize = 32;
/// Credits go back by themselves only when half of `SLOTS` are owed, so at most two such messages
/// are ever on their way, beside the one that opens a link.
pub(super) const CREDIT_SLOTS: usize = 4;
pub(super) const TRAILER: usize = 8;
pub(super) const MEMLOCK_CURE: &str =
    "raise it with `ulimit -l unlimited` (memlock in /etc/security/limits.conf), or lower --log-memory";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Connect {
    /// The ranks swap their queue pairs' numbers themselves.
    Verbs,
    /// Through librdmacm, which is the only way on iWARP.
    Cm,
}

/// What the user has set. `None` leaves the choice to [`probe`](super::probe).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wishes {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    pub connect: Option<Connect>,
    pub fast_path: Option<bool>,
}

/// A usable port, and what its device can do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub connect: Connect,
    pub fast_path: bool,
    pub iwarp: bool,
    pub max_message: usize,
    /// Of one queue.
    pub max_work_requests: usize,
}

/// Why verbs cannot be used, and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    /// Whether the node has an RDMA device at all. If not, nobody expects it to be used.
    pub has_device: bool,
    pub reason: String,
}

/// Whether small frames are written into a ring that the receiver polls. That is sound only if a
/// write's last byte lands last, which iWARP never promises.
pub fn fast_path(wish: Option<bool>, iwarp: bool, writes_in_order: bool) -> bool {
    match (wish, iwarp, writes_in_order) {
        (Some(wish), _, _) => wish,
        (None, true, _) => false,
        (None, false, in_order) => in_order,
    }
}

impl Choice {
    /// Lowers `limits` to the device's own.
    pub fn fit(&self, limits: Limits) -> Limits {
        // A read of the log takes two work requests.
        let most_reads = self.max_work_requests.saturating_sub(SLOTS + CREDIT_SLOTS) / 2;
        Limits {
            eager_limit: limits.eager_limit.min(self.max_message.saturating_sub(Header::SIZE + TRAILER)),
            max_payload: limits.max_payload.min(self.max_message),
            depth: limits.depth.min(most_reads).max(1),
            ..limits
        }
    }
}

pub(super) fn slot_size(limits: &Limits) -> usize {
    (Header::SIZE + limits.eager_limit + TRAILER).next_multiple_of(64)
}

/// Fails if a rank that talks to all others, with `log` bytes to register, could not pin enough.
pub fn check_memlock(limits: &Limits, ranks: usize, log: usize) -> Result<(), Unavailable> {
    let pieces = limits.depth * limits.max_payload * if limits.reads_program { 2 } else { 1 };
    let needed = (log + (ranks - 1) * ((2 * SLOTS + CREDIT_SLOTS + 1) * slot_size(limits) + pieces)) as u64;
    // The provider's queues and the rounding to pages come on top.
    let needed = needed + (256 << 10) * ranks as u64;
    // The kernel heeds the capability only outside a user namespace.
    let outermost = !dalsegno_os::process::is_in_user_namespace();
    let exempt =
        outermost && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    match getrlimit(Resource::Memlock).current {
        Some(limit) if limit < needed && !exempt => {
            let (needed, limit) = (needed.div_ceil(1 << 10), limit >> 10);
            let reason =
                format!("a rank may pin {needed} KiB and the memlock limit is {limit} KiB; {MEMLOCK_CURE}");
            Err(Unavailable { has_device: true, reason })
        }
        _ => Ok(()),
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connect = if self.connect == Connect::Cm { "cm" } else { "verbs" };
        let fast_path = if self.fast_path { "on" } else { "off" };
        write!(
            f,
            "{} port {} GID {}, connect {connect}, fast path {fast_path}",
            self.device, self.port, self.gid_index
        )
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FragmentSize, Kind, Tuning};

    #[test]
    fn only_an_ordered_device_that_is_not_iwarp_gets_the_fast_path_unasked() {
        for (iwarp, in_order) in [(false, false), (false, true), (true, false), (true, true)] {
            let chosen = [None, Some(true), Some(false)].map(|wish| fast_path(wish, iwarp, in_order));
            assert_eq!(chosen, [(iwarp, in_order) == (false, true), true, false]);
        }
    }

    #[test]
    fn limits_yield_to_the_device() {
        let choice = Choice {
            device: "test0".into(),
            port: 1,
            gid_index: 0,
            connect: Connect::Verbs,
            fast_path: false,
            iwarp: false,
            max_message: 8 << 20,
            max_work_requests: 100,
        };
        let (eager_limit, fragment_size) = (Some(8 << 20), Some(FragmentSize::Bytes(1 << 30)));
        let tuning = Tuning { eager_limit, fragment_size, depth: Some(1000), from_program: false };
        let fitted = choice.fit(Kind::Verbs.limits(tuning, true));
        assert_eq!((fitted.eager_limit, fitted.max_payload, fitted.depth), ((8 << 20) - 56, 8 << 20, 32));
    }
}
