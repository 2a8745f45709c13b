//! Reading and writing, in every combination of a place, a manner and a way to finish.
//!
//! A non-blocking call does all its work at once. It must not wait for other ranks, so each does its own part.

use bytemuck::{bytes_of, bytes_of_mut, cast_slice_mut};
use dalsegno_core::Collectives;

use super::files::seekable;
use super::prelude::*;
use crate::files::{Direction, FILES};
use crate::objects::requests;
use crate::objects::work::Work;

pub use {
    end as file_read_all_end, end as file_read_at_all_end, end as file_read_ordered_end,
    end as file_write_all_end, end as file_write_at_all_end, end as file_write_ordered_end,
};

#[derive(Clone, Copy)]
enum At {
    Offset(i64),
    OwnPointer,
    SharedPointer,
    /// At the shared pointer, in the order of the ranks.
    Ordered,
}

enum Ending {
    Status(Statuses),
    Request(Out<RequestHandle>),
    /// A split collective's own call.
    Later,
}

/// Each row has a read and a write, any offset, their last parameter, and the rest of the arguments of `access`.
macro_rules! calls {
    ($($read:ident $write:ident ($($offset:ident)?; $($last:ident: $type:ty)?) => $at:expr, $is_collective:literal, $ending:expr;)+) => {$(
        pub fn $read(fh: FileHandle, $($offset: i64,)? buf: Address, count: i64, datatype: TypeHandle $(, $last: $type)?) -> Result<()> {
            access(fh, Direction::Read, (buf, count, datatype), $at, $is_collective, $ending)
        }

        pub fn $write(fh: FileHandle, $($offset: i64,)? buf: Address, count: i64, datatype: TypeHandle $(, $last: $type)?) -> Result<()> {
            access(fh, Direction::Write, (buf, count, datatype), $at, $is_collective, $ending)
        }
    )+};
}

calls! {
    file_read file_write (; status: Statuses) => At::OwnPointer, false, Ending::Status(status);
    file_read_all file_write_all (; status: Statuses) => At::OwnPointer, true, Ending::Status(status);
    file_read_at file_write_at (at; status: Statuses) => At::Offset(at), false, Ending::Status(status);
    file_read_at_all file_write_at_all (at; status: Statuses) => At::Offset(at), true, Ending::Status(status);
    file_read_shared file_write_shared (; status: Statuses) => At::SharedPointer, false, Ending::Status(status);
    file_read_ordered file_write_ordered (; status: Statuses) => At::Ordered, true, Ending::Status(status);
    file_iread file_iwrite (; to: Out<RequestHandle>) => At::OwnPointer, false, Ending::Request(to);
    file_iread_all file_iwrite_all (; to: Out<RequestHandle>) => At::OwnPointer, false, Ending::Request(to);
    file_iread_at file_iwrite_at (at; to: Out<RequestHandle>) => At::Offset(at), false, Ending::Request(to);
    file_iread_at_all file_iwrite_at_all (at; to: Out<RequestHandle>) => At::Offset(at), false, Ending::Request(to);
    file_iread_shared file_iwrite_shared (; to: Out<RequestHandle>) => At::SharedPointer, false, Ending::Request(to);
    file_read_all_begin file_write_all_begin (;) => At::OwnPointer, true, Ending::Later;
    file_read_at_all_begin file_write_at_all_begin (at;) => At::Offset(at), true, Ending::Later;
    file_read_ordered_begin file_write_ordered_begin (;) => At::Ordered, true, Ending::Later;
}

pub fn end(fh: FileHandle, _buf: Address, status: Statuses) -> Result<()> {
    let found =
        FILES.get(fh)?.begun.take().ok_or_else(|| failure!(MPI_ERR_IO, "no split collective has begun"))?;
    status.report(found);
    Ok(())
}

fn access(
    fh: FileHandle,
    direction: Direction,
    (buffer, count, datatype): (Address, i64, TypeHandle),
    at: At,
    is_collective: bool,
    ending: Ending,
) -> Result<()> {
    let file = if matches!(at, At::SharedPointer | At::Ordered) { FILES.get(fh)? } else { seekable(fh)? };
    let transfer = file.prepare(direction, buffer, count, datatype)?;
    match ending {
        Ending::Request(request) => request.set(MPI_REQUEST_NULL)?,
        Ending::Later => {
            ensure!(file.begun.get().is_none(), MPI_ERR_IO, "a split collective has begun already")
        }
        Ending::Status(_) => {}
    }
    let offset = match at {
        At::Offset(offset) => offset,
        At::OwnPointer => file.position.replace(file.position.get().saturating_add(transfer.span)),
        At::SharedPointer => file.shared.advance(transfer.span)?,
        At::Ordered => {
            let (group, mut spans) = (&file.group, vec![0i64; file.group.size()]);
            runtime()?.allgather(group, bytes_of(&transfer.span), cast_slice_mut(&mut spans))?;
            let mut start = if group.me() == 0 { file.shared.advance(spans.iter().sum())? } else { 0 };
            runtime()?.broadcast(group, bytes_of_mut(&mut start), 0)?;
            start + spans[..group.me()].iter().sum::<i64>()
        }
    };
    let found = file.transfer(&transfer, offset, is_collective)?;
    match ending {
        Ending::Status(status) => status.report(found),
        Ending::Request(request) => request.set(requests::track_alone(Work::Done(found))?)?,
        Ending::Later => file.begun.set(Some(found)),
    }
    Ok(())
}
