//! MPI's calls and constants as tables, and the code that is made from them at build time: the library's
//! entry points, a front end for each ABI, and the Fortran modules.
//!
//! The tables are part of the source, so a row that cannot be read is a panic.

mod abi;
mod calls;
mod constants;
pub mod fortran_modules;
pub mod front_end;
mod header;
pub mod rust;

pub use abi::{Abi, LIBRARY};
pub use calls::{Call, Form, Parameter, Role, Support, calls};
pub use constants::{Class, Constant, Sort, classes};
