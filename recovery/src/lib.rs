//! Checkpoints, replay, trimming, and the decisions about ranks that die.
//!
//! The decisions are state machines: they start no process, open no socket and read no clock. The
//! crate also holds all that a rank and its agent must agree on.

mod briefing;
pub mod checkpoint;
pub mod codec;
mod control;
mod journal;
mod keeper;
pub mod link;
mod output;
mod progress;
mod schedule;
mod supervisor;

pub use briefing::Briefing;
pub use control::Control;
pub use journal::{EventPosition, EventSink, Journal};
pub use keeper::{Keeper, Notice};
pub use output::{OutputFilter, OutputPlace};
pub use progress::{Counts, KillPoint};
pub use schedule::{Due, Interval, Schedule};
pub use supervisor::{Decision, End, Life, Outcome, Supervisor};
