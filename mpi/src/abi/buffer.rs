//! The buffers that a program passes.

use std::cell::RefCell;
use std::ptr;

use dalsegno_core::{Array, Buffer, Datatype, Run, View};

use super::caller::Caller;
use super::constants::*;
use crate::failure::{Result, ensure};
use crate::serialized::Serialized;

/// The copies of array sections that the present call has been given: where each begins and ends.
pub static SECTION_COPIES: Serialized<RefCell<Vec<[usize; 2]>>> = Serialized(RefCell::new(Vec::new()));

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pointer: *mut u8,
    /// If it is the copy of a section. Beyond that lies the library's own memory.
    bounds: Option<[usize; 2]>,
}

impl Address {
    /// It is `MPI_BOTTOM` too.
    pub const NULL: Self = Self::of::<u8>(ptr::null());
    pub const IN_PLACE: Self = Self::of::<u8>(ptr::without_provenance(usize::MAX));

    /// # Safety
    /// The promise of [`super`].
    #[inline(always)]
    pub unsafe fn new(word: usize, caller: Caller) -> Self {
        match word {
            _ if word == caller.in_place => Self::IN_PLACE,
            _ if word == caller.bottom => Self::NULL,
            _ => Self {
                pointer: ptr::with_exposed_provenance_mut(word),
                bounds: if caller.is_fortran { copy_at(word) } else { None },
            },
        }
    }

    pub const fn of<T>(value: *const T) -> Self {
        Self { pointer: value.cast_mut().cast(), bounds: None }
    }

    pub fn value(self) -> i64 {
        self.pointer.expose_provenance() as i64
    }

    pub fn pointer(self) -> *mut u8 {
        self.pointer
    }

    #[inline]
    pub fn is_in_place(self) -> bool {
        self.pointer == Self::IN_PLACE.pointer
    }

    /// Whether it is a copy that is gone once the call, or its request, is over.
    pub fn is_section(self) -> bool {
        self.bounds.is_some()
    }

    #[inline]
    pub fn offset(self, bytes: isize) -> Self {
        Self { pointer: self.pointer.wrapping_offset(bytes), ..self }
    }

    #[inline(always)]
    pub fn array(self, count: usize, datatype: &Datatype) -> Result<Array<'_>> {
        if self.pointer.addr().wrapping_add(1) <= 1 && count > 0 && datatype.size() > 0 {
            ensure!(!self.is_in_place(), MPI_ERR_BUFFER, "MPI_IN_PLACE is not allowed here");
            // A datatype of absolute addresses goes with MPI_BOTTOM, which is null too.
            ensure!(datatype.true_bounds().0 != 0, MPI_ERR_BUFFER, "the buffer is a null pointer");
        }
        self.check_bounds(count, datatype)?;
        // SAFETY: the caller's promise, which for a request lasts until it completes.
        Ok(unsafe { Array::new(self.pointer, count, datatype) }?)
    }

    /// Fails if the elements would leave a section.
    #[inline(always)]
    pub fn check_bounds(self, count: usize, datatype: &Datatype) -> Result<()> {
        let Some([start, end]) = self.bounds.filter(|_| count > 0 && datatype.size() > 0) else {
            return Ok(());
        };
        let ((low, span), last) = (datatype.true_bounds(), (count - 1) as i128 * datatype.extent() as i128);
        let first = self.pointer.addr() as i128 + low as i128;
        let is_within =
            start as i128 <= first + last.min(0) && first + last.max(0) + span as i128 <= end as i128;
        ensure!(
            is_within,
            MPI_ERR_COUNT,
            "the count and datatype reach beyond the array section, of {} bytes",
            end - start
        );
        Ok(())
    }

    /// As `array`, if the elements are contiguous and nothing is wrong or unusual.
    #[inline(always)]
    pub fn run(self, count: usize, datatype: &Datatype) -> Option<Run> {
        if self.pointer.addr().wrapping_add(1) <= 1 && count > 0 || self.bounds.is_some() {
            return None;
        }
        // SAFETY: as in `array`.
        unsafe { Array::new(self.pointer, count, datatype) }.ok()?.run()
    }

    pub fn bytes(self, len: usize) -> Result<View> {
        Ok(self.array(len, &Datatype::basic(0, 1, 1))?.view())
    }

    pub fn slice<'call>(self, len: usize) -> Result<&'call [u8]> {
        self.bytes(len)?;
        // SAFETY: the caller's promise, and it is not null.
        Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.pointer, len) } })
    }
}

fn copy_at(address: usize) -> Option<[usize; 2]> {
    SECTION_COPIES.0.borrow().iter().copied().find(|&[start, _]| start == address)
}
