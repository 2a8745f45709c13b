//! Requests whose work the program does itself.

use std::cell::Cell;

use crate::abi::*;
use crate::failure::{Result, check_callback};

pub struct Generalized {
    pub functions: RequestFunctions,
    pub is_complete: Cell<bool>,
    /// The program has freed the request before completing it.
    pub is_freed: Cell<bool>,
}

impl Generalized {
    pub fn query(&self) -> Result<Status> {
        let (code, status) = self.functions.query();
        check_callback(code, "request query").map(|()| status)
    }

    pub fn cancel(&self) -> Result<()> {
        check_callback(self.functions.cancel(self.is_complete.get()), "request cancel")
    }

    pub fn free(&self) -> Result<()> {
        check_callback(self.functions.free(), "request free")
    }
}
