//! One function for each supported call, under its name in lower case and with its parameters.

mod attributes;
mod blocks;
mod collectives;
mod communicators;
mod completion;
mod conversions;
mod environment;
mod errors;
mod graphs;
mod grids;
mod groups;
mod info;
mod neighbours;
mod packing;
mod point_to_point;
mod probes;
mod reductions;
mod requests;
mod routine;
mod statuses;
mod type_makers;
mod type_queries;

pub use attributes::*;
pub use collectives::*;
pub use communicators::*;
pub use completion::*;
pub use conversions::*;
pub use environment::*;
pub use errors::*;
pub use graphs::*;
pub use grids::*;
pub use groups::*;
pub use info::*;
pub use neighbours::*;
pub use packing::*;
pub use point_to_point::*;
pub use probes::*;
pub use reductions::*;
pub use requests::*;
pub use statuses::*;
pub use type_makers::*;
pub use type_queries::*;

/// What nearly every call uses.
mod prelude {
    pub use crate::abi::*;
    pub use crate::failure::{Result, length, natural};
    pub(crate) use crate::failure::{ensure, failure};
    pub use crate::handles::Ref;
    pub use crate::objects::{COMMS, Comm, TYPES, Type};
    pub use crate::process::engine;
}
