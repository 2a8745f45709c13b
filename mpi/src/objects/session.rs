//! Sessions. All of them, and the world, share the one membership of the job.

use super::{Handler, Hints, SendBuffer};
use crate::abi::*;
use crate::handles::table;

table!(SESSIONS: Session, SessionKind, "session", MPI_ERR_SESSION);

pub struct Session {
    pub errhandler: Handler<SessionKind>,
    pub hints: Hints,
    pub buffer: SendBuffer,
}
