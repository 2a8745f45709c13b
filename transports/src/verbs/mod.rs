//! RDMA over libibverbs: reliable connections, opened on first use.
//!
//! Small frames go by send and receive, or on the fast path by a write into a ring that the receiver
//! polls; credits pace both. A large payload is read by its receiver, out of the sender's registered
//! log or out of a pinned piece of its buffer.
//!
//! The settings exist in every build. The transport needs the cargo feature `verbs`.

mod settings;

pub use settings::{Choice, Connect, Unavailable, Wishes, check_memlock, fast_path};

#[cfg(not(feature = "verbs"))]
mod absent;
#[cfg(not(feature = "verbs"))]
pub use absent::{open, probe};

#[cfg(feature = "verbs")]
mod ffi;
#[cfg(feature = "verbs")]
mod handshake;
#[cfg(feature = "verbs")]
mod link;
#[cfg(feature = "verbs")]
mod note;
#[cfg(feature = "verbs")]
mod peers;
#[cfg(feature = "verbs")]
mod probe;
#[cfg(feature = "verbs")]
mod transport;
#[cfg(feature = "verbs")]
pub use {
    ffi::Counts,
    probe::probe,
    transport::{VerbsTransport, open},
};
