//! Putting Dalsegno's MPI library under programs: when they are built, and when they are run.

mod cache;
mod carried;
mod check;
mod command;
mod compiler;
mod environment;
mod folder;
mod fortran;
mod linkage;
mod loader;

pub use carried::unpack_on_this_node;
pub use check::{advise_on_loading, check};
pub use compiler::{Language, compile};
pub use environment::{environment, environment_of_only};
pub use folder::{MpiFolder, release};
pub use linkage::check_linkage;
