//! Sending: into the log, and from there to the receiver.

mod carry;
mod fanout;
mod outgoing;
mod short;

pub(crate) use fanout::Fanout;
pub use outgoing::SendMode;
pub(crate) use outgoing::start_send;
pub(crate) use short::try_push;
