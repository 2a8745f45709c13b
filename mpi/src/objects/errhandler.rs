//! Error handlers.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

use crate::abi::*;
use crate::failure::{Result, ensure};
use crate::handles::{Ref, table};

table!(ERRHANDLERS: Errhandler, ErrhandlerKind, "error handler", MPI_ERR_ARG);

#[derive(Default)]
pub struct Errhandler {
    /// `None` for a predefined one.
    pub function: Option<Function>,
    /// The index of the kind of object that the function takes.
    pub kind: Option<usize>,
    /// Calls a C++ function for us.
    pub proxy: Cell<Option<Function>>,
}

/// The handler of an object of this kind.
#[derive(Clone)]
pub struct Handler<K>(RefCell<Ref<Errhandler>>, PhantomData<K>);

impl<K: Kind> Handler<K> {
    pub fn new(handle: ErrhandlerHandle) -> Result<Self> {
        let handler = ERRHANDLERS.get(handle)?;
        ensure!(
            handler.kind.is_none_or(|kind| kind == K::INDEX),
            MPI_ERR_ARG,
            "the error handler is for another kind of object"
        );
        Ok(Self(handler.into(), PhantomData))
    }

    pub fn get(&self) -> Ref<Errhandler> {
        self.0.borrow().clone()
    }

    pub fn set(&self, handle: ErrhandlerHandle) -> Result<()> {
        Self::new(handle).map(|new| self.0.swap(&new.0))
    }
}

pub fn predefine() {
    Handle::predefined().for_each(|handle| ERRHANDLERS.predefine(handle, Errhandler::default()));
}
