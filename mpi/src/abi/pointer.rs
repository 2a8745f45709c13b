//! Pointers to numbers and handles, which convert each value as it is read or written.

use std::marker::PhantomData;
use std::ptr;

use super::caller::Caller;
use super::constants::*;
use super::value::{Form, Value};
use crate::failure::{Result, ensure};

#[derive(Clone, Copy)]
pub struct In<T>(Place<T>);

#[derive(Clone, Copy)]
pub struct Out<T>(Place<T>);

/// Outside this module it is never null. A program may pass one place twice, or reach it from a callback.
#[derive(Clone, Copy)]
pub struct Place<T> {
    address: *mut u8,
    form: Form,
    is_wide: bool,
    caller: Caller,
    value: PhantomData<T>,
}

#[derive(Clone, Copy)]
pub struct List<T> {
    first: Place<T>,
    len: usize,
}

impl<T: Value> In<T> {
    /// # Safety
    /// The promise of [`super`].
    #[inline(always)]
    pub unsafe fn new<const FORM: Form>(word: usize, caller: Caller) -> Self {
        Self(Place::new::<FORM>(word, caller))
    }

    #[inline]
    pub fn list(self, len: usize) -> Result<List<T>> {
        self.0.list(len)
    }

    /// For the addresses that MPI-1's calls take as default integers in Fortran.
    pub fn narrow_in_fortran(self) -> Self {
        Self(self.0.narrow_in_fortran())
    }
}

impl In<i32> {
    #[inline]
    pub fn slice<'call>(self, len: usize) -> Result<&'call [i32]> {
        if self.list(len)?.len == 0 {
            return Ok(&[]);
        }
        // SAFETY: the caller's promise, and the only form of an `i32` is an `int`.
        Ok(unsafe { std::slice::from_raw_parts(self.0.address.cast(), len) })
    }

    pub fn is_unweighted(self) -> bool {
        self.0.address.addr() == self.0.caller.unweighted
    }

    pub fn is_weights_empty(self) -> bool {
        self.0.address.addr() == self.0.caller.weights_empty
    }

    pub(super) fn parts(self) -> (usize, Caller) {
        (self.0.address.expose_provenance(), self.0.caller)
    }
}

impl<T: Value> Out<T> {
    /// # Safety
    /// The promise of [`super`].
    #[inline(always)]
    pub unsafe fn new<const FORM: Form>(word: usize, caller: Caller) -> Self {
        Self(Place::new::<FORM>(word, caller))
    }

    #[inline(always)]
    pub fn list(self, len: usize) -> Result<List<T>> {
        self.0.list(len)
    }

    #[inline(always)]
    pub fn cell(self) -> Result<Place<T>> {
        check(self.0.address).map(|()| self.0)
    }

    #[inline(always)]
    pub fn set(self, value: T) -> Result<()> {
        self.cell().map(|place| place.set(value))
    }

    /// Writes as many values as there are, and as `room` allows.
    pub fn fill(self, room: usize, values: impl IntoIterator<Item = T>) -> Result<()> {
        let mut places = values.into_iter().take(room).enumerate();
        places.try_for_each(|(index, value)| self.list(index + 1).map(|list| list.place(index).set(value)))
    }

    pub fn as_in(self) -> In<T> {
        In(self.0)
    }

    /// As [`In::narrow_in_fortran`].
    pub fn narrow_in_fortran(self) -> Self {
        Self(self.0.narrow_in_fortran())
    }
}

impl<T: Value> Place<T> {
    #[inline(always)]
    fn new<const FORM: Form>(word: usize, caller: Caller) -> Self {
        const { assert!(T::FORMS & FORM != 0) };
        let (address, is_wide) = (ptr::with_exposed_provenance_mut(word), T::is_wide(FORM, caller));
        Self { address, form: FORM, is_wide, caller, value: PhantomData }
    }

    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: the caller's promise.
        let number = unsafe {
            match self.is_wide {
                true => self.address.cast::<i64>().read_unaligned(),
                false => self.address.cast::<i32>().read_unaligned().into(),
            }
        };
        T::decode(number, self.form, self.caller)
    }

    #[inline(always)]
    pub fn set(self, value: T) {
        let number = value.encode(self.form, self.caller);
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_wide {
                true => self.address.cast::<i64>().write_unaligned(number),
                false => self.address.cast::<i32>().write_unaligned(number as i32),
            }
        }
    }

    #[inline(always)]
    fn list(self, len: usize) -> Result<List<T>> {
        if len > 0 {
            check(self.address)?;
        }
        Ok(List { first: self, len })
    }

    fn narrow_in_fortran(self) -> Self {
        Self { is_wide: self.is_wide && !self.caller.is_fortran, ..self }
    }
}

impl<T: Value> List<T> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn place(self, index: usize) -> Place<T> {
        assert!(index < self.len);
        let step = if self.first.is_wide { 8 } else { 4 };
        Place { address: self.first.address.wrapping_add(index * step), ..self.first }
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> T {
        self.place(index).get()
    }

    #[inline(always)]
    pub fn places(self) -> impl ExactSizeIterator<Item = Place<T>> {
        (0..self.len).map(move |index| self.place(index))
    }

    #[inline(always)]
    pub fn values(self) -> impl ExactSizeIterator<Item = T> {
        self.places().map(Place::get)
    }
}

#[inline(always)]
pub(super) fn check<T>(pointer: *const T) -> Result<()> {
    ensure!(pointer.addr() > 1, MPI_ERR_ARG, "a pointer that is needed is null or MPI_STATUS_IGNORE");
    Ok(())
}
