//! Reduction operations.

use std::cell::Cell;

use dalsegno_core::{Array, Combine};

use super::Type;
use super::kernels::{self, Kernel};
use crate::abi::*;
use crate::failure::{Result, failure};
use crate::handles::{Ref, table};

table!(OPS: Op, OpKind, "operation", MPI_ERR_OP);

pub struct Op {
    /// `None` for a predefined one.
    pub function: Option<Function>,
    /// The most elements that the function takes at once.
    pub most: usize,
    pub commutes: bool,
    /// Calls a C++ function for us.
    pub proxy: Cell<Option<Function>>,
}

/// An operation on one datatype.
pub enum Operation {
    Predefined(Kernel),
    Own(Ref<Op>, Ref<Type>),
}

pub fn predefine() {
    for handle in Handle::predefined() {
        let commutes = ![MPI_REPLACE, MPI_NO_OP].contains(&handle);
        OPS.predefine(handle, Op { function: None, most: 0, commutes, proxy: Cell::default() });
    }
}

impl Operation {
    #[inline]
    pub fn new(op: OpHandle, datatype: &Ref<Type>) -> Result<Self> {
        if !op.is_predefined() || op == MPI_OP_NULL {
            return Ok(Self::Own(OPS.get(op)?, datatype.clone()));
        }
        let kernel = kernels::find(op, datatype.number, datatype.map.size());
        kernel
            .map(Self::Predefined)
            .ok_or_else(|| failure!(MPI_ERR_OP, "the operation is not defined on this datatype"))
    }
}

impl Combine for Operation {
    #[inline]
    unsafe fn combine(&mut self, lower: *const u8, higher: *mut u8, out: *mut u8, count: usize) {
        let (op, datatype) = match self {
            // SAFETY: the caller's promise, and the kernel is the datatype's.
            Self::Predefined(kernel) => return unsafe { kernel(lower, higher, out, count) },
            Self::Own(op, datatype) => (op, datatype),
        };
        // SAFETY: the caller's promise.
        let array =
            |base: *mut u8| unsafe { Array::new(base, count, &datatype.map) }.expect("a planned array");
        // The program's function leaves its result in place of the higher operand.
        let result = array(if out.cast_const() == lower { higher } else { out });
        if result.base() != higher {
            result.view().copy_from(&array(higher).view());
        }
        for start in (0..count).step_by(op.most) {
            let part = start..count.min(start + op.most);
            let arrays = [array(lower.cast_mut()), result].map(|array| array.part(part.clone()).base());
            if let Some(function) = op.function {
                // SAFETY: the arrays are lent, and the part is short enough.
                unsafe { function.reduce(op.proxy.get(), arrays, part.len(), datatype.handle) };
            }
        }
        if result.base() != out {
            array(out).view().copy_from(&result.view());
        }
    }
}
