//! The predefined datatypes.

use std::sync::OnceLock;

use dalsegno_core::{Block, Bound, Datatype};

use super::number::{Number, Precision};
use super::{Recipe, TYPES, Type};
use crate::abi::*;

/// The bytes of a `long double` that hold its value.
const EXTENDED_BYTES: usize = if cfg!(target_arch = "x86_64") { 10 } else { 16 };

/// What each is taken for, and its size, by slot. Unlike the table of types, any thread may read it.
static NUMBERS: OnceLock<Vec<(Number, usize)>> = OnceLock::new();

macro_rules! named {
    ($($number:expr, $size:literal => $($handle:ident)+;)+) => {
        [$($((stringify!($handle), $handle, $number, $size),)+)+]
    };
}

pub fn predefine(abi: Abi) {
    use Number::*;
    use Precision::*;
    // By their bytes. The parts of a pair come before it, and give it its size.
    let all = named! {
        Signed, 1 => MPI_SIGNED_CHAR MPI_INT8_T MPI_INTEGER1;
        Signed, 2 => MPI_SHORT MPI_INT16_T MPI_INTEGER2;
        Signed, 4 => MPI_INT MPI_INT32_T MPI_INTEGER MPI_INTEGER4;
        Signed, 8 => MPI_LONG MPI_LONG_LONG_INT MPI_INT64_T MPI_AINT MPI_OFFSET MPI_COUNT MPI_INTEGER8;
        Signed, 16 => MPI_INTEGER16;
        Unsigned, 1 => MPI_UNSIGNED_CHAR MPI_UINT8_T;
        Unsigned, 2 => MPI_UNSIGNED_SHORT MPI_UINT16_T;
        Unsigned, 4 => MPI_UNSIGNED MPI_UINT32_T;
        Unsigned, 8 => MPI_UNSIGNED_LONG MPI_UNSIGNED_LONG_LONG MPI_UINT64_T;
        if std::ffi::c_char::MIN == 0 { Unsigned } else { Signed }, 1 => MPI_CHAR MPI_CHARACTER;
        Real(Single), 4 => MPI_FLOAT MPI_REAL MPI_REAL4;
        Real(Double), 8 => MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8;
        Real(Extended), 16 => MPI_LONG_DOUBLE;
        Real(Quad), 16 => MPI_REAL16;
        Complex(Single), 8 => MPI_C_FLOAT_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8;
        Complex(Double), 16 => MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16;
        Complex(Extended), 32 => MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX;
        Complex(Quad), 32 => MPI_COMPLEX32;
        Logical, 1 => MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL1;
        Logical, 2 => MPI_LOGICAL2;
        Logical, 4 => MPI_LOGICAL MPI_LOGICAL4;
        Logical, 8 => MPI_LOGICAL8;
        Logical, 16 => MPI_LOGICAL16;
        // Open MPI does arithmetic on bytes.
        if abi == Abi::OpenMpi { Unsigned } else { Byte }, 1 => MPI_BYTE;
        Opaque, 0 => MPI_LB MPI_UB;
        Opaque, 1 => MPI_PACKED;
        Opaque, 2 => MPI_REAL2 MPIX_C_FLOAT16 MPIX_BFLOAT16;
        Opaque, 4 => MPI_WCHAR MPI_COMPLEX4;
        Located(MPI_SHORT, MPI_INT), 0 => MPI_SHORT_INT;
        Located(MPI_INT, MPI_INT), 0 => MPI_2INT MPI_2INTEGER;
        Located(MPI_LONG, MPI_INT), 0 => MPI_LONG_INT;
        Located(MPI_FLOAT, MPI_INT), 0 => MPI_FLOAT_INT;
        Located(MPI_DOUBLE, MPI_INT), 0 => MPI_DOUBLE_INT;
        Located(MPI_LONG_DOUBLE, MPI_INT), 0 => MPI_LONG_DOUBLE_INT;
        Located(MPI_FLOAT, MPI_FLOAT), 0 => MPI_2REAL;
        Located(MPI_DOUBLE, MPI_DOUBLE), 0 => MPI_2DOUBLE_PRECISION;
        Located(MPI_COMPLEX, MPI_COMPLEX), 0 => MPI_2COMPLEX;
        Located(MPI_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX), 0 => MPI_2DOUBLE_COMPLEX;
    };
    let mut numbers = vec![(Opaque, 0); TypeHandle::FIRST_MADE];
    for (name, handle, number, size) in all {
        let made = Type::new(map_of(handle, number, size), Recipe::NAMED);
        let name = Vec::from(if handle == MPI_C_FLOAT_COMPLEX { "MPI_C_COMPLEX" } else { name });
        numbers[handle.slot()] = (number, made.map.size());
        TYPES.predefine(
            handle,
            Type { committed: true.into(), number, element: Some(handle), name: name.into(), ..made },
        );
    }
    NUMBERS.get_or_init(|| numbers);
}

pub fn number_of(handle: TypeHandle) -> (Number, usize) {
    NUMBERS.get().and_then(|numbers| numbers.get(handle.slot())).copied().unwrap_or((Number::Opaque, 0))
}

/// A value's kind is its handle's slot.
fn map_of(handle: TypeHandle, number: Number, size: usize) -> Datatype {
    let kind = handle.slot() as u32;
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
