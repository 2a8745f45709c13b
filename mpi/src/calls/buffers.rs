//! The buffers for buffered sends. No message is ever in one, so there is nothing to wait for.

use super::prelude::*;
use crate::objects::work::Work;
use crate::objects::{ATTACHED, SESSIONS, requests};

pub fn buffer_attach(buffer: Address, size: i64) -> Result<()> {
    ATTACHED.0.attach(buffer, size)
}

pub fn buffer_detach(buffer_addr: Opaque, size: Out<i64>) -> Result<()> {
    ATTACHED.0.detach(buffer_addr, size)
}

pub fn buffer_flush() -> Result<()> {
    crate::process::check_running()
}

pub fn buffer_iflush(request: Out<RequestHandle>) -> Result<()> {
    request.set(requests::track_alone(Work::Done(Status::EMPTY))?)
}

pub fn comm_attach_buffer(comm: CommHandle, buffer: Address, size: i64) -> Result<()> {
    COMMS.get(comm)?.buffer.attach(buffer, size)
}

pub fn comm_detach_buffer(comm: CommHandle, buffer_addr: Opaque, size: Out<i64>) -> Result<()> {
    COMMS.get(comm)?.buffer.detach(buffer_addr, size)
}

pub fn comm_flush_buffer(comm: CommHandle) -> Result<()> {
    COMMS.get(comm).map(drop)
}

pub fn comm_iflush_buffer(comm: CommHandle, request: Out<RequestHandle>) -> Result<()> {
    COMMS.get(comm).and_then(|_| buffer_iflush(request))
}

pub fn session_attach_buffer(session: SessionHandle, buffer: Address, size: i64) -> Result<()> {
    SESSIONS.get(session)?.buffer.attach(buffer, size)
}

pub fn session_detach_buffer(session: SessionHandle, buffer_addr: Opaque, size: Out<i64>) -> Result<()> {
    SESSIONS.get(session)?.buffer.detach(buffer_addr, size)
}

pub fn session_flush_buffer(session: SessionHandle) -> Result<()> {
    SESSIONS.get(session).map(drop)
}

pub fn session_iflush_buffer(session: SessionHandle, request: Out<RequestHandle>) -> Result<()> {
    SESSIONS.get(session).and_then(|_| buffer_iflush(request))
}
