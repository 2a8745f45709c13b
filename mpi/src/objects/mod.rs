//! What handles name.

pub mod attributes;
mod comm;
mod datatype;
mod errhandler;
pub mod errors;
pub mod generalized;
pub mod kernels;
pub mod number;
mod op;
pub mod predefined;
pub mod requests;

use std::cell::RefCell;

pub use comm::{COMMS, Comm, Edges, Topology};
use dalsegno_core::Rank;
pub use datatype::{Recipe, TYPES, Type};
pub use errhandler::{ERRHANDLERS, Errhandler};
pub use op::{OPS, Op, Operation};

use crate::abi::*;
use crate::handles::table;

// A group is ranks of the whole job.
table!(GROUPS: Vec<Rank>, GroupKind, "group", MPI_ERR_GROUP);
table!(INFOS: Info, InfoKind, "info object", MPI_ERR_INFO);

/// Keys and values, oldest first.
pub type Info = RefCell<Vec<(Vec<u8>, Vec<u8>)>>;

/// Makes the objects that need no job.
pub fn predefine(abi: Abi) {
    GROUPS.predefine(MPI_GROUP_EMPTY, Vec::new());
    INFOS.predefine(MPI_INFO_ENV, Info::default());
    errhandler::predefine();
    op::predefine();
    predefined::predefine(abi);
}
