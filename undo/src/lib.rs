//! The undo log: what it takes to put a job's files back as they were at a recovery line.
//!
//! Each of the job's processes has a [`Writer`], which records a change before it is made. Once they have all ended,
//! a [`Volume`]'s records are read together. A [`Plan`] works out every step first, so that a file which cannot be put
//! back is found before any has been changed.
//!
//! A writer runs inside the program's system calls. It goes past the C library, and may be killed at any instruction.

mod aside;
mod attribute;
mod compact;
mod entry;
mod error;
mod file;
mod folder;
mod foreign;
mod misdirected;
mod outage;
mod plan;
mod ranges;
mod reader;
mod remade;
mod rollbacks;
mod segment;
mod settle;
mod stash;
mod steps;
mod stranded;
#[cfg(test)]
mod tests;
mod unsynced;
mod volume;
mod words;
mod writer;

pub use error::{Conflict, Error, Result};
pub use file::{FileId, digest};
pub use folder::{Folder, HIDDEN};
pub use misdirected::{Directions, FirstNames, Given};
pub use plan::Plan;
pub use rollbacks::Rollbacks;
pub use settle::Settler;
pub use stranded::find as find_stranded;
pub use volume::Volume;
pub use words::Words;
pub use writer::{Handle, MOST_DIGESTED, NameChange, Pending, Reach, Stage, Writer};
