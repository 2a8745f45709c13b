//! Error handlers.

use std::cell::Cell;

use crate::abi::*;
use crate::handles::table;

table!(ERRHANDLERS: Errhandler, ErrhandlerKind, "error handler", MPI_ERR_ARG);

#[derive(Default)]
pub struct Errhandler {
    /// `None` for a predefined one.
    pub function: Option<Function>,
    /// Calls a C++ function for us.
    pub proxy: Cell<Option<Function>>,
}

pub fn predefine() {
    Handle::predefined().for_each(|handle| ERRHANDLERS.predefine(handle, Errhandler::default()));
}
