//! The predefined operations, on each kind of number.

use std::cmp::Ordering;

use dalsegno_core::{Combine, Elementwise};

use super::number::{Number, Precision};
use crate::abi::*;

/// With the parameters and the contract of [`Combine::combine`].
pub type Kernel = unsafe extern "C" fn(*const u8, *mut u8, *mut u8, usize);

/// The kernel of an expression in the lower value and the higher.
macro_rules! kernel {
    ($type:ty, |$lower:ident, $higher:ident| $result:expr) => {{
        unsafe extern "C" fn kernel(lower: *const u8, higher: *mut u8, out: *mut u8, count: usize) {
            let mut operation = Elementwise::new(|$lower: $type, $higher: $type| $result);
            // SAFETY: the caller's promise.
            unsafe { operation.combine(lower, higher, out, count) }
        }
        kernel as Kernel
    }};
}

macro_rules! integer {
    ($type:ty, $op:expr) => {
        match $op {
            MPI_MAX => kernel!($type, |a, b| a.max(b)),
            MPI_MIN => kernel!($type, |a, b| a.min(b)),
            MPI_SUM => kernel!($type, |a, b| a.wrapping_add(b)),
            MPI_PROD => kernel!($type, |a, b| a.wrapping_mul(b)),
            MPI_LAND => kernel!($type, |a, b| (a != 0 && b != 0).into()),
            MPI_LOR => kernel!($type, |a, b| (a != 0 || b != 0).into()),
            MPI_LXOR => kernel!($type, |a, b| ((a != 0) != (b != 0)).into()),
            MPI_BAND => kernel!($type, |a, b| a & b),
            MPI_BOR => kernel!($type, |a, b| a | b),
            MPI_BXOR => kernel!($type, |a, b| a ^ b),
            _ => return None,
        }
    };
}

macro_rules! float {
    ($type:ty) => {
        [
            kernel!($type, |a, b| if a > b { a } else { b }),
            kernel!($type, |a, b| if a < b { a } else { b }),
            kernel!($type, |a, b| a + b),
            kernel!($type, |a, b| a * b),
            kernel!([$type; 2], |a, b| [a[0] + b[0], a[1] + b[1]]),
            kernel!([$type; 2], |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]),
            kernel!($type, |a, b| u8::from(a != 0.0 && b != 0.0).into()),
            kernel!($type, |a, b| u8::from(a != 0.0 || b != 0.0).into()),
            kernel!($type, |a, b| u8::from((a != 0.0) != (b != 0.0)).into()),
        ]
    };
}

/// As `float`, from `wide.c`.
macro_rules! wide {
    ($($name:ident)+) => {{
        unsafe extern "C" {
            $(fn $name(lower: *const u8, higher: *mut u8, out: *mut u8, count: usize);)+
        }
        [$($name as Kernel),+]
    }};
}

/// `None` if the operation is not defined on such numbers of `size` bytes.
#[inline]
pub fn find(op: OpHandle, number: Number, size: usize) -> Option<Kernel> {
    Some(match (number, size, op) {
        (Number::Signed, 1, _) => integer!(i8, op),
        (Number::Signed, 2, _) => integer!(i16, op),
        (Number::Signed, 4, _) => integer!(i32, op),
        (Number::Signed, 8, _) => integer!(i64, op),
        (Number::Signed, 16, _) => integer!(i128, op),
        (Number::Unsigned, 1, _) => integer!(u8, op),
        (Number::Unsigned, 2, _) => integer!(u16, op),
        (Number::Unsigned, 4, _) => integer!(u32, op),
        (Number::Unsigned, 8, _) => integer!(u64, op),
        (Number::Logical, _, MPI_LAND | MPI_LOR | MPI_LXOR)
        | (Number::Byte, _, MPI_BAND | MPI_BOR | MPI_BXOR) => find(op, Number::Signed, size)?,
        (Number::Real(precision), _, MPI_MAX) => floats(precision)[0],
        (Number::Real(precision), _, MPI_MIN) => floats(precision)[1],
        (Number::Real(precision), _, MPI_SUM) => floats(precision)[2],
        (Number::Real(precision), _, MPI_PROD) => floats(precision)[3],
        // Beyond the standard, as in MPICH.
        (Number::Real(precision), _, MPI_LAND) => floats(precision)[6],
        (Number::Real(precision), _, MPI_LOR) => floats(precision)[7],
        (Number::Real(precision), _, MPI_LXOR) => floats(precision)[8],
        (Number::Complex(precision), _, MPI_SUM) => floats(precision)[4],
        (Number::Complex(precision), _, MPI_PROD) => floats(precision)[5],
        (Number::Located(value, index), _, MPI_MAXLOC) => locator::<true>(value, index)?,
        (Number::Located(value, index), _, MPI_MINLOC) => locator::<false>(value, index)?,
        _ => return None,
    })
}

/// Maximum, minimum, sum and product, then complex sum and product, then logical and, or and exclusive or.
#[inline]
fn floats(precision: Precision) -> &'static [Kernel; 9] {
    match precision {
        Precision::Single => &const { float!(f32) },
        Precision::Double => &const { float!(f64) },
        Precision::Extended => {
            &const {
                wide!(dalsegno_extended_max dalsegno_extended_min dalsegno_extended_sum dalsegno_extended_product
                dalsegno_extended_complex_sum dalsegno_extended_complex_product dalsegno_extended_and dalsegno_extended_or dalsegno_extended_xor)
            }
        }
        Precision::Quad => {
            &const {
                wide!(dalsegno_quad_max dalsegno_quad_min dalsegno_quad_sum dalsegno_quad_product
                dalsegno_quad_complex_sum dalsegno_quad_complex_product dalsegno_quad_and dalsegno_quad_or dalsegno_quad_xor)
            }
        }
    }
}

fn locator<const MAX: bool>(value: TypeHandle, index: TypeHandle) -> Option<Kernel> {
    Some(match (value, index) {
        (MPI_SHORT, MPI_INT) => locate::<i16, i32, MAX>,
        (MPI_INT, MPI_INT) => locate::<i32, i32, MAX>,
        (MPI_LONG, MPI_INT) => locate::<i64, i32, MAX>,
        (MPI_FLOAT, MPI_INT) => locate::<f32, i32, MAX>,
        (MPI_DOUBLE, MPI_INT) => locate::<f64, i32, MAX>,
        (MPI_LONG_DOUBLE, MPI_INT) => locate::<Extended, i32, MAX>,
        (MPI_FLOAT, MPI_FLOAT) => locate::<f32, f32, MAX>,
        (MPI_DOUBLE, MPI_DOUBLE) => locate::<f64, f64, MAX>,
        _ => return None,
    })
}

#[repr(C)]
struct Pair<V, I> {
    value: V,
    index: I,
}

/// Touches no padding, which need not be there after the last pair.
unsafe extern "C" fn locate<V: PartialOrd, I: PartialOrd, const MAX: bool>(
    lower: *const u8,
    higher: *mut u8,
    out: *mut u8,
    count: usize,
) {
    let index_at = std::mem::offset_of!(Pair<V, I>, index);
    for at in (0..count).map(|index| index * size_of::<Pair<V, I>>()) {
        // SAFETY: the caller's promise, and every bit pattern is a value of these types.
        let [a, b] = [lower, higher].map(|array| unsafe {
            (
                array.add(at).cast::<V>().read_unaligned(),
                array.add(at + index_at).cast::<I>().read_unaligned(),
            )
        });
        let lower_wins = if a.0 == b.0 {
            a.1 < b.1
        } else if MAX {
            a.0 > b.0
        } else {
            a.0 < b.0
        };
        let (value, index) = if lower_wins { a } else { b };
        // SAFETY: the caller's promise.
        unsafe {
            out.add(at).cast::<V>().write_unaligned(value);
            out.add(at + index_at).cast::<I>().write_unaligned(index);
        }
    }
}

/// C's `long double`.
#[repr(C, align(16))]
pub struct Extended(pub [u8; 16]);

unsafe extern "C" {
    safe fn dalsegno_extended_compare(one: &Extended, other: &Extended) -> i32;
    /// To or from IEEE's quadruple precision.
    pub safe fn dalsegno_extended_convert(value: &mut Extended, to_quad: i32);
}

impl PartialEq for Extended {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Extended {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(dalsegno_extended_compare(self, other)).filter(|&order| order != 2).map(|order| order.cmp(&0))
    }
}
