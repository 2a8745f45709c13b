//! Checkpoints, replay, trimming, and the decisions about ranks that die.
//!
//! The decisions are state machines: they start no process, open no socket and read no clock. The
//! crate also holds all that a rank and its agent must agree on.

mod board;
mod briefing;
pub mod checkpoint;
pub mod clock;
pub mod codec;
mod control;
pub mod enrolment;
mod fetches;
pub mod image;
mod journal;
mod keeper;
mod lease;
pub mod line;
pub mod link;
mod output;
mod peer;
mod placement;
mod progress;
pub mod replica;
mod restarts;
mod ring_sink;
pub mod rollback;
mod roster;
mod schedule;
mod seal;
mod supervisor;
mod watch;

pub use board::{Board, Notices, Receipt};
pub use briefing::Briefing;
pub use control::Control;
pub use fetches::Fetches;
pub use journal::{EventPosition, EventSink, Journal, read_clock};
pub use keeper::Keeper;
pub use lease::Lease;
pub use output::{OutputFilter, OutputMark, OutputPlace};
pub use peer::{Asker, Parcel, PeerMessage};
pub use placement::Placement;
pub use progress::{Counts, KillPoint};
pub use restarts::{Relaunch, Restarts};
pub use ring_sink::{AgentWait, RecordKind, RingSink};
pub use roster::{Pairing, Roster};
pub use schedule::{Due, Interval, Schedule};
pub use seal::{Seal, Sealing};
pub use supervisor::{Decision, End, Life, Outcome, Supervisor};
pub use watch::{Alarm, SAMPLE_PERIOD, Sample, Watch};
