//! One function for each supported call, under its name in lower case and with its parameters.

mod attributes;
mod blocks;
mod buffers;
mod collectives;
mod communicators;
mod completion;
mod conversions;
mod environment;
mod errors;
mod file_access;
mod files;
mod graphs;
mod grids;
mod groups;
mod info;
mod intercommunicators;
mod neighbours;
mod packing;
mod partitioned;
mod point_to_point;
mod probes;
mod reductions;
mod requests;
mod routine;
mod sessions;
mod statuses;
mod tool;
mod type_makers;
mod type_queries;
mod window_epochs;
mod window_operations;
mod windows;

pub use attributes::*;
pub use blocks::Manner;
pub use buffers::*;
pub use collectives::*;
pub use communicators::*;
pub use completion::*;
pub use conversions::*;
pub use environment::*;
pub use errors::*;
pub use file_access::*;
pub use files::*;
pub use graphs::*;
pub use grids::*;
pub use groups::*;
pub use info::*;
pub use intercommunicators::*;
pub use neighbours::*;
pub use packing::*;
pub use partitioned::*;
pub use point_to_point::*;
pub use probes::*;
pub use reductions::*;
pub use requests::*;
pub use sessions::*;
pub use statuses::*;
pub use tool::*;
pub use type_makers::*;
pub use type_queries::*;
pub use window_epochs::*;
pub use window_operations::*;
pub use windows::*;

/// What nearly every call uses.
mod prelude {
    pub use crate::abi::*;
    pub use crate::failure::{Result, length, natural};
    pub(crate) use crate::failure::{ensure, failure};
    pub use crate::handles::Ref;
    pub use crate::objects::{COMMS, Comm, TYPES, Type};
    pub use crate::process::{engine, runtime, waiting};
}
