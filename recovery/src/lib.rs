//! Every decision of the control plane, and all that a rank, its agent and the coordinator must agree on.
//!
//! The decisions are state machines: the [`coordinator`], an [`agent`]'s threads, and each rank's
//! [`supervisor`]. They take an input and return actions. Nothing here opens a file or a socket, starts a
//! process or a thread, or reads a clock, so the simulator runs the same code as a real job.

pub mod agent;
mod board;
pub mod causal;
pub mod checkpoint;
pub mod clock;
pub mod codec;
mod control;
pub mod coordinator;
pub mod divergence;
pub mod enrolment;
pub mod image;
mod journal;
mod lease;
mod life;
pub mod line;
pub mod link;
mod logs;
mod meeting;
pub mod output;
mod peer;
mod progress;
pub mod protocol;
mod receipt_book;
pub mod replica;
mod ring_sink;
pub mod signal;
pub mod supervisor;
pub mod undo;

pub use board::{Board, Notices, Receipt};
pub use control::Control;
pub use journal::{EventPosition, EventSink, Journal, read_clock};
pub use lease::Lease;
pub use life::{End, Life, RestartPoint};
pub use logs::RankLogs;
pub use meeting::{Meeting, Meetings};
pub use peer::{Asker, Parcel, PeerMessage, Shipment};
pub use progress::{Counts, KillPoint};
pub use receipt_book::ReceiptBook;
pub use ring_sink::{AgentWait, RecordKind, RingSink};
