//! What a request reports, and the layouts that programs hold it in.

use std::ptr;

use super::caller::{Abi, Caller};
use super::constants::*;
use super::pointer::{In, check};
use crate::failure::{Result, ensure};

/// The program's also has an error code, which most calls must leave alone.
#[derive(Clone, Copy)]
pub struct Status {
    pub source: Peer,
    pub tag: Tag,
    pub bytes: usize,
    pub is_cancelled: bool,
}

/// One status or an array of them, which the program may ignore. C and Fortran have the same layout.
#[derive(Clone, Copy)]
pub struct Statuses {
    words: *mut i32,
    caller: Caller,
}

/// The words of a status in each ABI.
pub(super) const WORDS: [usize; 3] = [5, 6, 8];

impl Status {
    pub const EMPTY: Self = Self { source: MPI_ANY_SOURCE, tag: MPI_ANY_TAG, bytes: 0, is_cancelled: false };
    pub const FROM_NOBODY: Self = Self { source: MPI_PROC_NULL, ..Self::EMPTY };
}

impl Statuses {
    /// # Safety
    /// The promise of [`super`].
    #[inline(always)]
    pub unsafe fn new(word: usize, caller: Caller) -> Self {
        let is_ignored = word == caller.status_ignore || word == caller.statuses_ignore;
        Self { words: ptr::with_exposed_provenance_mut(if is_ignored { 0 } else { word }), caller }
    }

    /// Fortran's array of integers.
    pub fn in_integers(integers: In<i32>) -> Self {
        let (word, caller) = integers.parts();
        // SAFETY: the same promise was given for the integers.
        unsafe { Self::new(word, caller) }
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        let step = if self.words.is_null() { 0 } else { WORDS[self.caller.abi as usize] };
        Self { words: self.words.wrapping_add(index * step), ..self }
    }

    /// Leaves the error code alone, as a call that completes one request must.
    #[inline(always)]
    pub fn report(self, status: Status) {
        if self.words.is_null() {
            return;
        }
        let abi = self.caller.abi;
        let (low, high, cancelled) =
            (status.bytes as i32, (status.bytes >> 32) as i32, status.is_cancelled.into());
        let (source, tag) = (status.source.number(abi), status.tag.number(abi));
        if abi == Abi::Mpich {
            return self.write(0, [low, high << 1 | cancelled, source, tag]);
        }
        self.write(0, [source, tag]);
        self.write(3, [cancelled, low, high]);
        if abi == Abi::Standard {
            self.write(6, [0, 0]);
        }
    }

    #[inline(always)]
    pub fn report_with(self, status: Status, error: Code) {
        self.report(status);
        if !self.words.is_null() {
            self.write(self.error_at(), [error.number(self.caller.abi)]);
        }
    }

    pub fn get(self) -> Result<Status> {
        let abi = self.caller.abi;
        let [source, tag, cancelled, low, high] = match abi {
            Abi::Mpich => self
                .read(0)
                .map(|[low, high, source, tag]| [source, tag, high & 1, low, high >> 1 & i32::MAX])?,
            _ => self
                .read(0)
                .map(|[source, tag, _, cancelled, low, high]| [source, tag, cancelled, low, high])?,
        };
        Ok(Status {
            source: Peer::from_number(source, abi),
            tag: Tag::from_number(tag, abi),
            bytes: (high as u32 as usize) << 32 | low as u32 as usize,
            is_cancelled: cancelled != 0,
        })
    }

    pub fn error(self) -> Result<Code> {
        self.read(self.error_at()).map(|[code]| Code::from_number(code, self.caller.abi))
    }

    pub fn change(self, change: impl FnOnce(&mut Status)) -> Result<()> {
        let mut status = self.get()?;
        change(&mut status);
        self.report(status);
        Ok(())
    }

    pub fn copy_to(self, other: Self) -> Result<()> {
        ensure!(!other.words.is_null(), MPI_ERR_ARG, "the new status is null or MPI_STATUS_IGNORE");
        other.report_with(self.get()?, self.error()?);
        Ok(())
    }

    #[inline(always)]
    fn error_at(self) -> usize {
        if self.caller.abi == Abi::Mpich { 4 } else { 2 }
    }

    fn read<const N: usize>(self, at: usize) -> Result<[i32; N]> {
        check(self.words)?;
        // SAFETY: the caller's promise, and the words are within the ABI's status.
        Ok(unsafe { self.words.add(at).cast::<[i32; N]>().read() })
    }

    #[inline(always)]
    fn write<const N: usize>(self, at: usize, words: [i32; N]) {
        // SAFETY: as in `read`, and it is not null.
        unsafe { self.words.add(at).cast::<[i32; N]>().write(words) }
    }
}
