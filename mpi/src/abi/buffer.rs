//! The buffers that a program passes.

use std::ptr;

use dalsegno_core::{Array, Buffer, Datatype, Run, View};

use super::caller::Caller;
use super::constants::*;
use crate::failure::{Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(*mut u8);

impl Address {
    /// It is `MPI_BOTTOM` too.
    pub const NULL: Self = Self(ptr::null_mut());
    pub const IN_PLACE: Self = Self(ptr::without_provenance_mut(usize::MAX));

    /// # Safety
    /// The promise of [`super`].
    #[inline(always)]
    pub unsafe fn new(word: usize, caller: Caller) -> Self {
        match word {
            _ if word == caller.in_place => Self::IN_PLACE,
            _ if word == caller.bottom => Self::NULL,
            _ => Self(ptr::with_exposed_provenance_mut(word)),
        }
    }

    pub fn of<T>(value: *const T) -> Self {
        Self(value.cast_mut().cast())
    }

    pub fn value(self) -> i64 {
        self.0.expose_provenance() as i64
    }

    pub fn pointer(self) -> *mut u8 {
        self.0
    }

    #[inline]
    pub fn is_in_place(self) -> bool {
        self == Self::IN_PLACE
    }

    #[inline]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }

    #[inline(always)]
    pub fn array(self, count: usize, datatype: &Datatype) -> Result<Array<'_>> {
        if self.0.addr().wrapping_add(1) <= 1 && count > 0 && datatype.size() > 0 {
            ensure!(!self.is_in_place(), MPI_ERR_BUFFER, "MPI_IN_PLACE is not allowed here");
            // A datatype of absolute addresses goes with MPI_BOTTOM, which is null too.
            ensure!(datatype.true_bounds().0 != 0, MPI_ERR_BUFFER, "the buffer is a null pointer");
        }
        // SAFETY: the caller's promise, which for a request lasts until it completes.
        Ok(unsafe { Array::new(self.0, count, datatype) }?)
    }

    /// As `array`, if the elements are contiguous and nothing is wrong or unusual.
    #[inline(always)]
    pub fn run(self, count: usize, datatype: &Datatype) -> Option<Run> {
        if self.0.addr().wrapping_add(1) <= 1 && count > 0 {
            return None;
        }
        // SAFETY: as in `array`.
        unsafe { Array::new(self.0, count, datatype) }.ok()?.run()
    }

    pub fn bytes(self, len: usize) -> Result<View> {
        Ok(self.array(len, &Datatype::basic(0, 1, 1))?.view())
    }

    pub fn slice<'call>(self, len: usize) -> Result<&'call [u8]> {
        self.bytes(len)?;
        // SAFETY: the caller's promise, and it is not null.
        Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, len) } })
    }
}
