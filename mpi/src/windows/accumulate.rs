//! The operations of accumulates, as an origin names them and a target applies them.

use crate::abi::*;
use crate::failure::{Result, ensure, failure};
use crate::objects::number::Number;
use crate::objects::predefined::number_of;
use crate::objects::{OPS, kernels};

/// The number for a predefined operation on a predefined datatype.
#[inline]
pub fn operation(op: OpHandle, element: Option<TypeHandle>) -> Result<u32> {
    ensure!(
        op.is_predefined() || OPS.get(op).is_err(),
        MPI_ERR_OP,
        "a one-sided call takes only predefined operations"
    );
    let element =
        element.ok_or_else(|| failure!(MPI_ERR_TYPE, "the datatype is not made of one predefined type"))?;
    let (number, size) = number_of(element);
    ensure!(
        op == MPI_REPLACE || kernels::find(op, number, size).is_some(),
        MPI_ERR_OP,
        "the operation is not defined on this datatype"
    );
    Ok((op.slot() << 8 | element.slot()) as u32)
}

/// It touches none of the library's tables, as the progress thread may call it.
pub fn update(operation: u32, origin: &[u8], target: &mut [u8]) {
    let (op, (number, size)) =
        (OpHandle::at(operation as usize >> 8), number_of(TypeHandle::at(operation as usize & 0xff)));
    let Some(kernel) = kernels::find(op, number, size) else { return target.copy_from_slice(origin) };
    // SAFETY: both hold so many of the kernel's values.
    let apply = |origin: &[u8], target: &mut [u8], count| unsafe {
        kernel(origin.as_ptr(), target.as_mut_ptr(), target.as_mut_ptr(), count)
    };
    let Number::Located(value, index) = number else {
        return apply(origin, target, origin.len().min(target.len()) / size);
    };
    // The kernel expects a pair as C lays it out, and these are packed.
    let (value, index) = (number_of(value).1, number_of(index).1);
    let index = value.next_multiple_of(index)..value.next_multiple_of(index) + index;
    let unpack = |packed: &[u8]| {
        let mut pair = [0; 32];
        pair[..value].copy_from_slice(&packed[..value]);
        pair[index.clone()].copy_from_slice(&packed[value..]);
        pair
    };
    for (origin, target) in origin.chunks_exact(size).zip(target.chunks_exact_mut(size)) {
        let mut pair = unpack(target);
        apply(&unpack(origin), &mut pair, 1);
        // The padding of a `long double` is left as the kernel has it, and is never unpacked.
        target[..value].copy_from_slice(&pair[..value]);
        target[value..].copy_from_slice(&pair[index.clone()]);
    }
}
