//! The decisions about copying a rank to another node, its *buddy*.
//!
//! A rank's replica is a *base* (a checkpoint with the untrimmed messages sent before it, or the
//! beginning) and the events since. Each choice of a buddy has a *generation*, and what belongs to an
//! earlier one is ignored.

mod base;
mod increments;
mod mirror;
mod pledges;
mod shipped_events;

pub use base::{Absent, Base};
pub use increments::{Increments, Spared};
pub use mirror::{Mirror, Ticket};
pub use pledges::{Pledge, Pledges};
pub use shipped_events::{Rest, ShippedEvents};
