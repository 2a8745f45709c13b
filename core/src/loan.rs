//! A program's buffers, lent to the library for as long as a request is pending.

use std::ops::Range;
use std::ptr::NonNull;

/// A send's payload.
#[derive(Clone, Copy, Debug)]
pub struct Loan(NonNull<[u8]>);

impl Loan {
    /// # Safety
    /// `bytes` must stay valid and unchanged until the request that gets the loan has completed or
    /// been abandoned, or its engine is unusable or dropped.
    #[inline]
    pub unsafe fn new(bytes: &[u8]) -> Self {
        Self(NonNull::from(bytes))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the creator keeps the bytes valid and unchanged while the engine holds the loan.
        unsafe { self.0.as_ref() }
    }

    /// A part, under the same promise as the whole.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self(NonNull::from(&self.bytes()[range]))
    }
}

/// A receive's buffer.
#[derive(Debug)]
pub struct LoanMut(NonNull<[u8]>);

impl LoanMut {
    /// # Safety
    /// `bytes` must stay valid and be left alone until the request that gets the loan has completed
    /// or been abandoned, or its engine is unusable or dropped.
    #[inline]
    pub unsafe fn new(bytes: &mut [u8]) -> Self {
        Self(NonNull::from(bytes))
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the creator leaves the bytes to this loan, and `&mut self` makes the borrow unique.
        unsafe { self.0.as_mut() }
    }

    /// Lends a part onward, to a transport.
    ///
    /// # Safety
    /// The part must end before this loan does, and those bytes must not be reached through this
    /// loan meanwhile.
    pub(crate) unsafe fn lend(&mut self, range: Range<usize>) -> Self {
        Self(self.narrow(range))
    }

    /// Borrows a part, and no byte beside it, which may be lent onward.
    pub(crate) fn part(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `bytes`; whoever lent a part onward does not ask for it here.
        unsafe { self.narrow(range).as_mut() }
    }

    fn narrow(&self, range: Range<usize>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.capacity());
        // SAFETY: the assertion keeps the pointer inside the buffer.
        let start = unsafe { self.0.cast::<u8>().add(range.start) };
        NonNull::slice_from_raw_parts(start, range.len())
    }
}
