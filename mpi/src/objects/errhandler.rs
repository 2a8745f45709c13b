//! Error handlers.

use std::cell::Cell;

use crate::abi::*;
use crate::handles::Table;
use crate::pointer::Callback;

pub static ERRHANDLERS: Table<Errhandler> = Table::new("error handler", MPI_ERRHANDLER_NULL, MPI_ERR_ARG);

/// MPICH's C++ library throws by itself when a call with this handler returns an error.
const THROW_EXCEPTIONS: ErrhandlerHandle = MPI_ERRORS_RETURN + 1;
/// MPI 4's `MPI_ERRORS_ABORT`, which programs built with MPICH's header may name.
pub const ABORT: ErrhandlerHandle = MPI_ERRORS_RETURN + 2;

#[derive(Default)]
pub struct Errhandler {
    /// `None` for a predefined one.
    pub function: Callback,
    /// Calls a C++ function for us.
    pub proxy: Cell<Callback>,
}

pub fn predefine() {
    for handle in [MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN, THROW_EXCEPTIONS, ABORT] {
        ERRHANDLERS.predefine(handle, Errhandler::default());
    }
}
