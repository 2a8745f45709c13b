//! What handles name.

pub mod attributes;
mod comm;
mod datatype;
mod errhandler;
pub mod errors;
pub mod external32;
pub mod generalized;
mod hints;
pub mod kernels;
pub mod number;
mod op;
pub mod partitioned;
pub mod predefined;
pub mod requests;
mod send_buffer;
mod session;
pub mod transfer;
pub mod work;

use std::cell::RefCell;

pub use comm::{COMMS, Comm, Edges, Root, Topology};
use dalsegno_core::Rank;
pub use datatype::{Recipe, TYPES, Type};
pub use errhandler::{ERRHANDLERS, Errhandler, Handler};
pub use hints::Hints;
pub use op::{OPS, Op, Operation};
pub use send_buffer::{ATTACHED, SendBuffer};
pub use session::{SESSIONS, Session};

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
