//! What a status holds.

use super::prelude::*;

pub use {get_elements as get_elements_x, status_set_elements as status_set_elements_x};

pub fn test_cancelled(status: Statuses, flag: Out<i32>) -> Result<()> {
    flag.set(status.get()?.is_cancelled.into())
}

pub fn get_count(status: Statuses, datatype: TypeHandle, count: Out<i64>) -> Result<()> {
    let (bytes, size) = (status.get()?.bytes, TYPES.peek(datatype, |datatype| datatype.map.size())?);
    count.set(or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))))
}

pub fn get_elements(status: Statuses, datatype: TypeHandle, count: Out<i64>) -> Result<()> {
    count.set(or_undefined(TYPES.get(datatype)?.map.values_in(status.get()?.bytes)))
}

pub fn status_get_source(status: Statuses, source: Out<Peer>) -> Result<()> {
    source.set(status.get()?.source)
}

pub fn status_get_tag(status: Statuses, tag: Out<Tag>) -> Result<()> {
    tag.set(status.get()?.tag)
}

pub fn status_get_error(status: Statuses, error: Out<Code>) -> Result<()> {
    error.set(status.error()?)
}

pub fn status_set_source(status: Statuses, source: Peer) -> Result<()> {
    status.change(|status| status.source = source)
}

pub fn status_set_tag(status: Statuses, tag: Tag) -> Result<()> {
    status.change(|status| status.tag = tag)
}

pub fn status_set_error(status: Statuses, error: Code) -> Result<()> {
    status.get().map(|found| status.report_with(found, error))
}

pub fn status_set_cancelled(status: Statuses, flag: i32) -> Result<()> {
    status.change(|status| status.is_cancelled = flag != 0)
}

pub fn status_set_elements(status: Statuses, datatype: TypeHandle, count: i64) -> Result<()> {
    let datatype = TYPES.get(datatype)?;
    let bytes = usize::try_from(count).ok().and_then(|values| datatype.map.bytes_of(values));
    let bytes = bytes.ok_or_else(|| failure!(MPI_ERR_COUNT, "the count {count} is negative or too large"))?;
    status.change(|status| status.bytes = bytes)
}
