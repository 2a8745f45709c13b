//! Packing into the program's own buffers, as messages are packed or in the portable `external32`.

use dalsegno_core::View;

use super::prelude::*;
use crate::objects::external32::{self, convert, len_of as external_len};

pub fn pack(
    inbuf: Address,
    incount: i64,
    datatype: TypeHandle,
    outbuf: Address,
    outsize: i64,
    position: Out<i64>,
    comm: CommHandle,
) -> Result<()> {
    COMMS.get(comm)?;
    let (values, position) = (Type::view(inbuf, incount, datatype)?, position.cell()?);
    window(outbuf, outsize, position.get(), values.len())?.copy_from(&values);
    position.set(position.get() + values.len() as i64);
    Ok(())
}

pub fn unpack(
    inbuf: Address,
    insize: i64,
    position: Out<i64>,
    outbuf: Address,
    outcount: i64,
    datatype: TypeHandle,
    comm: CommHandle,
) -> Result<()> {
    COMMS.get(comm)?;
    let (values, position) = (Type::view(outbuf, outcount, datatype)?, position.cell()?);
    values.copy_from(&window(inbuf, insize, position.get(), values.len())?);
    position.set(position.get() + values.len() as i64);
    Ok(())
}

pub fn pack_size(incount: i64, datatype: TypeHandle, comm: CommHandle, size: Out<i64>) -> Result<()> {
    COMMS.get(comm)?;
    size.set(or_undefined(natural(incount)?.checked_mul(TYPES.get(datatype)?.map.size())))
}

pub fn pack_external(
    datarep: Text,
    inbuf: Address,
    incount: i64,
    datatype: TypeHandle,
    outbuf: Address,
    outsize: i64,
    position: Out<i64>,
) -> Result<()> {
    let (values, position) = (Type::view(inbuf, incount, datatype)?, position.cell()?);
    let packed = convert(&runs(datarep, incount, datatype)?, &values.to_vec(), true);
    window(outbuf, outsize, position.get(), packed.len())?.write(0, &packed);
    position.set(position.get() + packed.len() as i64);
    Ok(())
}

pub fn unpack_external(
    datarep: Text,
    inbuf: Address,
    insize: i64,
    position: Out<i64>,
    outbuf: Address,
    outcount: i64,
    datatype: TypeHandle,
) -> Result<()> {
    let (values, position) = (Type::view(outbuf, outcount, datatype)?, position.cell()?);
    let runs = runs(datarep, outcount, datatype)?;
    let packed = window(inbuf, insize, position.get(), external_len(&runs))?.to_vec();
    values.write(0, &convert(&runs, &packed, false));
    position.set(position.get() + packed.len() as i64);
    Ok(())
}

pub fn pack_external_size(datarep: Text, incount: i64, datatype: TypeHandle, size: Out<i64>) -> Result<()> {
    size.set((external_len(&runs(datarep, 1, datatype)?) as i64).saturating_mul(natural(incount)? as i64))
}

/// The next `len` bytes of a packed buffer.
fn window(buffer: Address, size: i64, position: i64, len: usize) -> Result<View> {
    ensure!(size >= 0 && position >= 0, MPI_ERR_ARG, "the size or the position is negative");
    let end = position as usize + len;
    ensure!(
        end <= size as usize,
        MPI_ERR_TRUNCATE,
        "the packed buffer has {size} bytes, and {end} are needed"
    );
    Ok(buffer.bytes(end)?.part(position as usize..end))
}

fn runs(datarep: Text, count: i64, datatype: TypeHandle) -> Result<Vec<(TypeHandle, usize)>> {
    ensure!(
        datarep.bytes()? == external32::NAME,
        MPI_ERR_UNSUPPORTED_DATAREP,
        "the only representation is external32"
    );
    Ok(external32::values_of(&TYPES.get(datatype)?.map, natural(count)?))
}
