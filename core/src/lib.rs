//! The point-to-point messaging layer (PML), and the collectives built on it.
//!
//! It guarantees that messages between two ranks match in the order they were sent, that a
//! logged send completes only once its payload is in the log, and that a restarted rank repeats
//! its history or is told that it did not.
//!
//! The log is the truth and a transport is only a short cut. A sender may drop what it has not yet
//! pushed at any time, provided that the receiver hears of it; the receiver then pulls those
//! messages from the sender's agent. Restarts, broken links and absent senders all end there.
//!
//! This crate has no I/O, clock or thread. It reaches the world through [`Parts`].
//!
//! From the bottom up: `pml` holds the protocol's state and never waits; `progress` drives it over the
//! transport; `send`, `probe`, `request_set` and `collective` do one kind of work each; and `engine`
//! offers them as calls. None imports one above it.

mod collective;
mod communicator;
mod datatype;
mod engine;
mod envelope;
mod error;
mod event;
mod loan;
mod matching;
mod parts;
mod pause;
mod pml;
mod probe;
mod progress;
mod receipt;
mod released;
mod request;
mod request_set;
mod send;
mod seq_set;
mod setup;
mod topology;
mod view;
mod wire;

pub use collective::{Combine, Elementwise, NoCombine, Plan};
use communicator::Contexts;
pub use communicator::Group;
pub use dalsegno_checksum::{checksum, header_checksum};
pub use datatype::{Axis, Block, Bound, Datatype};
pub use engine::{Engine, SavedChannel, SavedCounters};
pub use envelope::{
    Context, Envelope, Filter, Incarnation, MAX_MESSAGE, MAX_PENDING, Rank, Seq, Status, Tag,
};
pub use error::{Error, Result};
pub use event::{CLOCKS, Chunk, Event, Fate, ReadingPlace, SendCall};
pub use loan::{Loan, LoanMut};
pub use parts::{
    Awaited, Fetch, Fetched, Host, Inbox, Limits, Location, Log, LogPosition, Mail, Milestone, Parts,
    Patience, ReadOutcome, Replay, Transport, WaitKind, Written,
};
pub use pause::{Pause, Reattachment};
pub use receipt::{Receipt, Receipts};
pub use request::{Completion, RequestId};
pub use send::SendMode;
pub use seq_set::SeqSet;
pub use setup::Setup;
pub use topology::{Dimension, Grid, Neighbours, balanced_factors};
pub use view::{Array, Buffer, Run, View};
pub use wire::{AckKind, Frame, Header, Piece};
