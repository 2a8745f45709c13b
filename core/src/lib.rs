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
//! transport; `send`, `probe`, `request_set`, `collective` and `server` do one kind of work each; `engine`
//! offers them as calls; and `slices` and `agreement` are made of several calls. None imports one above it.

mod agreement;
mod background;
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
mod replies;
mod request;
mod request_set;
mod send;
mod seq_set;
mod server;
mod setup;
mod slices;
mod tags;
mod topology;
mod view;
mod wire;

pub use agreement::Communicators;
pub use collective::{Algorithms, Combine, Elementwise, NoCombine, Persistent, Plan};
use communicator::Contexts;
pub use communicator::Group;
pub use dalsegno_checksum::{checksum, header_checksum};
pub use datatype::{Axis, Block, Bound, Datatype, Pattern};
pub use engine::{Access, Engine, Fetching, SavedChannel, SavedCounters};
pub use envelope::{
    Context, Envelope, Filter, Incarnation, MAX_MESSAGE, MAX_PENDING, Rank, Seq, Status, Tag,
};
pub use error::{Error, Result};
pub use event::{CLOCKS, Chunk, Event, Fate, ReadingPlace, SendCall};
pub use loan::{Loan, LoanMut};
pub use parts::{
    Awaited, Carried, Fetch, Fetched, Host, Inbox, Limits, Location, Log, LogPosition, Mail, Milestone,
    Parts, Patience, ReadOutcome, Replay, Transport, WaitKind, Written,
};
pub use pause::{Pause, Reattachment};
pub use receipt::{Receipt, Receipts};
pub use request::{Completion, RequestId};
pub use send::SendMode;
pub use seq_set::SeqSet;
pub use server::{Action, Synchronization, TargetState, Update};
pub use setup::Setup;
pub use slices::Collectives;
pub use tags::labelled;
pub use topology::{Dimension, Grid, Neighbours, balanced_factors};
pub use view::{Array, Buffer, Run, View};
pub use wire::{AckKind, Frame, Header, Piece};
