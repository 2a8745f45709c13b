//! The predefined datatypes.

use dalsegno_core::{Block, Bound, Datatype};

use super::number::{Number, Precision};
use super::{Recipe, TYPES, Type};
use crate::abi::*;

/// The bytes of a `long double` that hold its value.
const EXTENDED_BYTES: usize = if cfg!(target_arch = "x86_64") { 10 } else { 16 };

/// MPICH's own, which mpi4py uses for NumPy's `float16`.
const MPIX_C_FLOAT16: TypeHandle = 0x4c00_0246;

macro_rules! named {
    ($($number:expr => $($handle:ident)+;)+) => {
        [$($((stringify!($handle), $handle, $number),)+)+]
    };
}

pub fn predefine() {
    use Number::*;
    use Precision::*;
    // The parts of a pair come before it.
    let all = named! {
        Signed => MPI_SIGNED_CHAR MPI_SHORT MPI_INT MPI_LONG MPI_LONG_LONG_INT MPI_INT8_T MPI_INT16_T MPI_INT32_T
            MPI_INT64_T MPI_AINT MPI_OFFSET MPI_COUNT MPI_INTEGER MPI_INTEGER1 MPI_INTEGER2 MPI_INTEGER4
            MPI_INTEGER8;
        Unsigned => MPI_UNSIGNED_CHAR MPI_UNSIGNED_SHORT MPI_UNSIGNED MPI_UNSIGNED_LONG MPI_UNSIGNED_LONG_LONG
            MPI_UINT8_T MPI_UINT16_T MPI_UINT32_T MPI_UINT64_T;
        if std::ffi::c_char::MIN == 0 { Unsigned } else { Signed } => MPI_CHAR MPI_CHARACTER;
        Real(Single) => MPI_FLOAT MPI_REAL MPI_REAL4;
        Real(Double) => MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8;
        Real(Extended) => MPI_LONG_DOUBLE;
        Real(Quad) => MPI_REAL16;
        Complex(Single) => MPI_C_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8;
        Complex(Double) => MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16;
        Complex(Extended) => MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX;
        Complex(Quad) => MPI_COMPLEX32;
        Logical => MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL;
        Byte => MPI_BYTE;
        Opaque => MPI_PACKED MPIX_C_FLOAT16 MPI_WCHAR MPI_LB MPI_UB;
        Located(MPI_SHORT, MPI_INT) => MPI_SHORT_INT;
        Located(MPI_INT, MPI_INT) => MPI_2INT MPI_2INTEGER;
        Located(MPI_LONG, MPI_INT) => MPI_LONG_INT;
        Located(MPI_FLOAT, MPI_INT) => MPI_FLOAT_INT;
        Located(MPI_DOUBLE, MPI_INT) => MPI_DOUBLE_INT;
        Located(MPI_LONG_DOUBLE, MPI_INT) => MPI_LONG_DOUBLE_INT;
        Located(MPI_FLOAT, MPI_FLOAT) => MPI_2REAL;
        Located(MPI_DOUBLE, MPI_DOUBLE) => MPI_2DOUBLE_PRECISION;
    };
    for (name, handle, number) in all {
        let made =
            Type::new(map_of(handle, number), Recipe { combiner: MPI_COMBINER_NAMED, ..Recipe::default() });
        TYPES
            .predefine(handle, Type { committed: true.into(), number, name: Vec::from(name).into(), ..made });
    }
}

/// The handle of a single value holds its size.
pub fn size_in(handle: TypeHandle) -> usize {
    (handle >> 8 & 0xff) as usize
}

/// A value's kind is its handle.
fn map_of(handle: TypeHandle, number: Number) -> Datatype {
    let (kind, size) = (handle as u32, size_in(handle));
    match number {
        _ if handle == MPI_LB => Datatype::marker(Bound::Lower),
        _ if handle == MPI_UB => Datatype::marker(Bound::Upper),
        Number::Real(Precision::Extended) => Datatype::padded(kind, 1, size, EXTENDED_BYTES),
        Number::Complex(Precision::Extended) => Datatype::padded(kind, 2, size / 2, EXTENDED_BYTES),
        Number::Complex(_) => Datatype::basic(kind, size, size / 2),
        Number::Located(value, index) => {
            let [value, index] =
                [value, index].map(|part| TYPES.peek(part, |its| its.map.clone()).ok().expect("a part"));
            let block = |offset, datatype| Block { offset, count: 1, datatype };
            let offset = value.size().next_multiple_of(index.size()) as isize;
            Datatype::structure(&[block(0, &value), block(offset, &index)]).expect("a small type")
        }
        _ => Datatype::basic(kind, size, size),
    }
}
