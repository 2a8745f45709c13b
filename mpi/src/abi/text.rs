//! Strings. C's end with a zero, and Fortran's are padded with blanks.

use std::ffi::CStr;
use std::{ptr, slice};

use super::caller::Caller;
use super::pointer::check;
use crate::failure::Result;

#[derive(Clone, Copy)]
pub struct Text {
    start: *mut u8,
    /// Fortran's length.
    len: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct TextOut(Text);

impl Text {
    /// # Safety
    /// The promise of [`super`]. For Fortran, the front end passes the address of a start and a length.
    pub unsafe fn new(word: usize, caller: Caller) -> Self {
        if !caller.is_fortran {
            return Self { start: ptr::with_exposed_provenance_mut(word), len: None };
        }
        // SAFETY: the caller's promise.
        let [start, len] = unsafe { *ptr::with_exposed_provenance::<[usize; 2]>(word) };
        Self { start: ptr::with_exposed_provenance_mut(start), len: Some(len) }
    }

    pub fn bytes<'call>(self) -> Result<&'call [u8]> {
        check(self.start)?;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match self.len {
                Some(len) => slice::from_raw_parts(self.start, len).trim_ascii_end(),
                None => CStr::from_ptr(self.start.cast()).to_bytes(),
            }
        })
    }

    /// A key or value of an info object, which in Fortran loses its leading blanks too.
    pub fn stripped<'call>(self) -> Result<&'call [u8]> {
        self.bytes().map(|bytes| if self.len.is_some() { bytes.trim_ascii_start() } else { bytes })
    }
}

impl TextOut {
    /// # Safety
    /// As for [`Text::new`].
    pub unsafe fn new(word: usize, caller: Caller) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Text::new(word, caller) })
    }

    /// What the language adds to the length of a string.
    pub fn terminator(self) -> usize {
        self.0.len.is_none().into()
    }

    /// Writes what fits in `room` bytes with C's final zero, and returns its length.
    pub fn set(self, room: usize, text: &[u8]) -> Result<i32> {
        self.write(room, text, 0)
    }

    /// As `set`, and fills the rest of the room.
    pub fn set_whole(self, room: usize, text: &[u8]) -> Result<i32> {
        self.write(room, text, room)
    }

    fn write(self, room: usize, text: &[u8], at_least: usize) -> Result<i32> {
        let Text { start, len } = self.0;
        check(start)?;
        let text = &text[..text.len().min(room - 1).min(len.unwrap_or(usize::MAX))];
        // SAFETY: the caller's promise.
        let whole = unsafe { slice::from_raw_parts_mut(start, len.unwrap_or(at_least.max(text.len() + 1))) };
        let (written, rest) = whole.split_at_mut(text.len());
        written.copy_from_slice(text);
        rest.fill(if len.is_some() { b' ' } else { 0 });
        Ok(text.len() as i32)
    }
}
