//! MPI's portable representation of data.

use dalsegno_core::Datatype;

use super::kernels::{Extended, dalsegno_extended_convert};
use super::number::{Number, Precision};
use super::predefined::number_of;
use crate::abi::*;

pub const NAME: &[u8] = b"external32";

/// The bytes of one basic value.
pub fn size_of(kind: TypeHandle) -> usize {
    match kind {
        MPI_LONG | MPI_UNSIGNED_LONG => 4,
        MPI_WCHAR => 2,
        _ => number_of(kind).1,
    }
}

/// The kinds of the basic values in so many elements, each with how many come in a row.
pub fn values_of(datatype: &Datatype, count: usize) -> Vec<(TypeHandle, usize)> {
    let mut values = Vec::new();
    datatype.visit_values(count, |kind, count| values.push((TypeHandle::at(kind as usize), count)));
    values
}

pub fn len_of(values: &[(TypeHandle, usize)]) -> usize {
    values.iter().map(|&(kind, count)| count * size_of(kind)).sum()
}

/// `external32` is big-endian, and this machine is not.
pub fn convert(values: &[(TypeHandle, usize)], mut bytes: &[u8], outwards: bool) -> Vec<u8> {
    const { assert!(cfg!(target_endian = "little")) };
    let mut converted = Vec::new();
    for &(kind, count) in values {
        let (number, parts) = match number_of(kind).0 {
            Number::Complex(precision) => (Number::Real(precision), 2),
            number => (number, 1),
        };
        let (native, external) = (number_of(kind).1 / parts, size_of(kind) / parts);
        let (from, to) = if outwards { (native, external) } else { (external, native) };
        for _ in 0..count * parts {
            let negative = !outwards && number == Number::Signed && bytes[0] >= 0x80;
            let mut value = Extended([if negative { 0xff } else { 0 }; 16]);
            value.0[..from].copy_from_slice(&bytes[..from]);
            bytes = &bytes[from..];
            if !outwards {
                value.0[..from].reverse();
            }
            if number == Number::Real(Precision::Extended) {
                dalsegno_extended_convert(&mut value, outwards.into());
            }
            if outwards {
                value.0[..to].reverse();
            }
            converted.extend_from_slice(&value.0[..to]);
        }
    }
    converted
}
