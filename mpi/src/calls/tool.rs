//! The tool interface, which has no variables, events or categories.

use std::cell::{Cell, RefCell};

use dalsegno_runtime::Turn;
use slab::Slab;

use super::prelude::*;
use crate::serialized::Serialized;

pub use {
    t_cvar_get_num as t_pvar_get_num, t_cvar_get_num as t_category_get_num,
    t_cvar_get_num as t_event_get_num, t_cvar_get_num as t_source_get_num,
    t_cvar_get_num as t_category_changed, t_pvar_start as t_pvar_stop, t_pvar_start as t_pvar_reset,
};

/// How many times it has been initialized, and not finalized.
static DEPTH: Serialized<Cell<usize>> = Serialized(Cell::new(0));
/// A session's handle is one more than its key.
static SESSIONS: Serialized<RefCell<Slab<()>>> = Serialized(RefCell::new(Slab::new()));

pub fn t_init_thread(required: ThreadLevel, provided: Out<ThreadLevel>) -> Result<()> {
    let level = required.min(MPI_THREAD_MULTIPLE);
    let _turn = (level == MPI_THREAD_MULTIPLE).then(Turn::require);
    DEPTH.0.update(|depth| depth + 1);
    // MPICH lets this one be null.
    let _ = provided.set(level);
    Ok(())
}

pub fn t_finalize() -> Result<()> {
    check_initialized().map(|()| DEPTH.0.update(|depth| depth - 1))
}

pub fn t_cvar_get_num(count: Out<i32>) -> Result<()> {
    check_initialized().and_then(|()| answer(count, 0))
}

pub fn t_pvar_session_create(session: Out<ToolHandle>) -> Result<()> {
    check_initialized()
        .and_then(|()| answer(session, ToolHandle(SESSIONS.0.borrow_mut().insert(()) as i64 + 1)))
}

pub fn t_pvar_session_free(session: Out<ToolHandle>) -> Result<()> {
    let key = key_of(session.cell().map_or(ToolHandle(0), Place::get))?;
    SESSIONS.0.borrow_mut().remove(key);
    answer(session, ToolHandle(0))
}

/// The only handle that there is stands for all of a session's variables.
pub fn t_pvar_start(session: ToolHandle, handle: ToolHandle) -> Result<()> {
    key_of(session).and_then(|_| if handle.0 == 0 { t_refuse(MPI_T_ERR_INVALID_HANDLE) } else { Ok(()) })
}

/// For every call that names a variable, an event or a category.
pub fn t_refuse(code: Code) -> Result<()> {
    check_initialized().and(Err(failure!(code, "Dalsegno has no variables, events or categories")))
}

fn check_initialized() -> Result<()> {
    ensure!(DEPTH.0.get() > 0, MPI_T_ERR_NOT_INITIALIZED, "MPI_T_init_thread has not been called");
    Ok(())
}

fn key_of(session: ToolHandle) -> Result<usize> {
    check_initialized()?;
    let key = (session.0 as usize).wrapping_sub(1);
    ensure!(SESSIONS.0.borrow().contains(key), MPI_T_ERR_INVALID_SESSION, "the handle is no session");
    Ok(key)
}

fn answer<T: Value>(place: Out<T>, value: T) -> Result<()> {
    place.set(value).map_err(|_| failure!(MPI_T_ERR_INVALID, "a pointer that is needed is null"))
}
