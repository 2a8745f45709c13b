//! Values that only the program understands.

use std::ptr;

use super::caller::Caller;
use super::pointer::check;
use crate::failure::Result;

/// An attribute's value or a callback's extra state, or the place for such a value or for an address.
#[derive(Clone, Copy)]
pub struct Opaque {
    pub(super) word: usize,
    caller: Caller,
}

/// How a language holds a value. The numbers are those of MPICH's C++ library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Pointer = 0,
    Address = 1,
    Integer = 3,
}

#[derive(Clone, Copy)]
pub struct AttributeValue {
    pub number: i64,
    pub width: Width,
}

impl Opaque {
    /// # Safety
    /// The promise of [`super`].
    pub unsafe fn new(word: usize, caller: Caller) -> Self {
        Self { word, caller }
    }

    /// That of the caller's language, given Fortran's for this call.
    pub fn width(self, in_fortran: Width) -> Width {
        if self.caller.is_fortran { in_fortran } else { Width::Pointer }
    }

    /// C passes the value, and Fortran its address.
    pub fn value(self, in_fortran: Width) -> Result<AttributeValue> {
        let (width, place) = (self.width(in_fortran), ptr::with_exposed_provenance::<u8>(self.word));
        // SAFETY: the caller's promise.
        let number = unsafe {
            match width {
                Width::Pointer => self.word as i64,
                Width::Address => check(place).map(|()| place.cast::<i64>().read_unaligned())?,
                Width::Integer => check(place).map(|()| place.cast::<i32>().read_unaligned())?.into(),
            }
        };
        Ok(AttributeValue { number, width })
    }

    pub fn set(self, number: i64, width: Width) -> Result<()> {
        let place = ptr::with_exposed_provenance_mut::<u8>(self.word);
        check(place)?;
        // SAFETY: the caller's promise.
        unsafe {
            match width {
                Width::Integer => place.cast::<i32>().write_unaligned(number as i32),
                _ => place.cast::<i64>().write_unaligned(number),
            }
        }
        Ok(())
    }
}

impl AttributeValue {
    /// C is given the address of an integer that Fortran has set, so the value must stay in place.
    pub fn seen_as(&self, width: Width) -> i64 {
        const { assert!(cfg!(target_endian = "little")) };
        match (width, self.width) {
            (Width::Pointer, Width::Address | Width::Integer) => {
                (&raw const self.number).expose_provenance() as i64
            }
            _ => self.number,
        }
    }
}
