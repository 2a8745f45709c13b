//! What an agent's threads share of one rank.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use dalsegno_os::Doorbell;
use dalsegno_recovery::Control;

use crate::mailbox::Mailbox;

/// The ways to reach one rank, whichever incarnation is running.
pub(crate) struct RankHandle {
    pub mailbox: Mailbox,
    pub control: Control,
    pub bell: Doorbell,
    pub listener: Option<TcpListener>,
    pub gauges: Gauges,
}

/// What one thread knows of a rank, and others may look at.
#[derive(Default)]
pub(crate) struct Gauges {
    /// Zero while none runs.
    pub process: AtomicI32,
    pub log_full: AtomicBool,
    pub log_bytes: AtomicU64,
    pub log_budget: AtomicU64,
    pub replicated_bytes: AtomicU64,
    pub peak_snapshot_bytes: AtomicU64,
}
