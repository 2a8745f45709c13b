//! What the predefined operations take a datatype for.

use crate::abi::TypeHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Signed,
    Unsigned,
    Real(Precision),
    Complex(Precision),
    Logical,
    Byte,
    /// A value and where it was found, by their datatypes.
    Located(TypeHandle, TypeHandle),
    /// No operation is defined on it.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
    /// C's `long double`.
    Extended,
    Quad,
}
