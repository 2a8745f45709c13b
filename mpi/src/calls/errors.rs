//! Error handlers, classes and codes.

use super::prelude::*;
use crate::objects::errors::{self, ADDED};
use crate::objects::{ERRHANDLERS, Errhandler};

pub use {
    comm_create_errhandler as errhandler_create, comm_get_errhandler as errhandler_get,
    comm_set_errhandler as errhandler_set,
};

pub fn comm_create_errhandler(comm_errhandler_fn: Callback, errhandler: Out<ErrhandlerHandle>) -> Result<()> {
    ensure!(comm_errhandler_fn.is_some(), MPI_ERR_ARG, "the function is a null pointer");
    errhandler
        .set(ERRHANDLERS.insert(Errhandler { function: comm_errhandler_fn, ..Errhandler::default() })?.handle)
}

pub fn comm_set_errhandler(comm: CommHandle, errhandler: ErrhandlerHandle) -> Result<()> {
    COMMS.get(comm)?.errhandler.replace(ERRHANDLERS.get(errhandler)?);
    Ok(())
}

pub fn comm_get_errhandler(comm: CommHandle, errhandler: Out<ErrhandlerHandle>) -> Result<()> {
    errhandler.set(ERRHANDLERS.share(&COMMS.get(comm)?.errhandler.borrow()))
}

pub fn comm_call_errhandler(comm: CommHandle, errorcode: i32) -> Result<()> {
    COMMS.get(comm)?;
    errors::raise("MPI_Comm_call_errhandler", comm, failure!(errorcode, "the program raised this error"));
    Ok(())
}

pub fn errhandler_free(errhandler: Out<ErrhandlerHandle>) -> Result<()> {
    let handle = errhandler.cell()?.get();
    if !ERRHANDLERS.get(handle)?.is_predefined() {
        ERRHANDLERS.release(&ERRHANDLERS.get_own(handle)?);
    }
    errhandler.set(MPI_ERRHANDLER_NULL)
}

pub fn error_class(errorcode: i32, errorclass: Out<i32>) -> Result<()> {
    errorclass.set(errors::class_of(errorcode)?)
}

pub fn error_string(errorcode: i32, string: Out<u8>, resultlen: Out<i32>) -> Result<()> {
    resultlen.set(string.set_text(MPI_MAX_ERROR_STRING as usize, &errors::text_of(errorcode)?)?)
}

pub fn add_error_class(errorclass: Out<i32>) -> Result<()> {
    errorclass.set(add(None))
}

pub fn add_error_code(errorclass: i32, errorcode: Out<i32>) -> Result<()> {
    ensure!(errors::class_of(errorclass)? == errorclass, MPI_ERR_ARG, "{errorclass} is no error class");
    errorcode.set(add(Some(errorclass)))
}

pub fn add_error_string(errorcode: i32, string: In<u8>) -> Result<()> {
    let (index, text) = (errors::added(errorcode)?, string.text()?);
    ADDED.0.borrow_mut()[index].1 = text.into();
    Ok(())
}

fn add(class: Option<i32>) -> i32 {
    let mut added = ADDED.0.borrow_mut();
    let code = MPI_ERR_LASTCODE + 1 + added.len() as i32;
    added.push((class.unwrap_or(code), Vec::new()));
    if class.is_none() {
        super::attributes::LAST_USED_CODE.0.set(code);
    }
    code
}
