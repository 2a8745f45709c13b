//! Fortran's array sections as buffers. A call works on a contiguous copy, which lives as long as its request.

use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;

use dalsegno_runtime::{Turn, on_own_stack};

use crate::abi::*;
use crate::objects::requests;

/// gfortran's, since version 8. The dimensions follow it.
#[repr(C)]
struct Descriptor {
    base: *mut u8,
    offset: isize,
    element_len: usize,
    version: i32,
    rank: i8,
    kind: i8,
    attributes: i16,
    /// The bytes that a stride counts in.
    span: isize,
}

#[repr(C)]
struct Dimension {
    stride: isize,
    first: isize,
    last: isize,
}

/// The sections of one call.
#[derive(Default)]
pub struct Sections(RefCell<Vec<Section>>);

struct Section {
    base: *mut u8,
    element_len: usize,
    /// The length of each dimension, and its step in bytes.
    axes: Vec<(usize, isize)>,
    copy: Vec<u8>,
    /// What the copy held at the start, if the call may write it. Only what has changed goes back, since the
    /// program may meanwhile use the elements that the call does not.
    before: Option<Vec<u8>>,
}

/// Returns the address that the call is to use. A copy is added to `staged`, which starts as null.
#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_mpi_stage(
    descriptor: *const Descriptor,
    is_written: bool,
    staged: &mut Option<Box<Sections>>,
) -> *mut u8 {
    // SAFETY: the compiler passes a descriptor with as many dimensions as it says.
    let (&Descriptor { base, element_len, span, .. }, dimensions) = unsafe {
        (
            &*descriptor,
            std::slice::from_raw_parts(descriptor.add(1).cast::<Dimension>(), (*descriptor).rank as usize),
        )
    };
    let axes = dimensions.iter().map(|its| (its.last - its.first + 1, its.stride.wrapping_mul(span)));
    let is_dense = |run: isize, (len, step)| (len == 1 || step == run).then(|| run.wrapping_mul(len));
    // An assumed-size array has a negative length, and is contiguous.
    if axes.clone().any(|(len, _)| len <= 0)
        || axes.clone().try_fold(element_len as isize, is_dense).is_some()
    {
        return base;
    }
    on_own_stack(|| {
        let _turn = Turn::take();
        let axes = axes.map(|(len, step)| (len as usize, step)).collect();
        let mut section =
            Section { base, element_len, axes, copy: Vec::new(), before: is_written.then(Vec::new) };
        let len = section.places().len() * element_len;
        section.copy.resize(len, 0);
        section.read();
        let address = section.copy.as_mut_ptr();
        SECTION_COPIES.0.borrow_mut().push([address.addr(), address.addr() + len]);
        staged.get_or_insert_default().0.get_mut().push(section);
        address
    })
}

/// The call is over. `request` is null unless it has made one.
#[unsafe(no_mangle)]
unsafe extern "C" fn dalsegno_mpi_unstage(staged: Box<Sections>, request: usize, caller: Caller) {
    on_own_stack(|| {
        let _turn = Turn::take();
        let is_its = |start| staged.0.borrow().iter().any(|section| section.copy.as_ptr().addr() == start);
        SECTION_COPIES.0.borrow_mut().retain(|&[start, _]| !is_its(start));
        // SAFETY: the call has just written it.
        match unsafe { Out::new::<HANDLE>(request, caller) }.cell() {
            Ok(request) => {
                _ = requests::with(request.get(), |request| request.sections = Some(Rc::from(staged)))
            }
            Err(_) => staged.write_back(),
        }
    })
}

impl Sections {
    /// For a persistent request that starts again.
    pub fn read(&self) {
        self.0.borrow_mut().iter_mut().for_each(Section::read);
    }

    pub fn write_back(&self) {
        self.0.borrow_mut().iter_mut().for_each(Section::write_back);
    }

    /// The memory that a send reads.
    pub fn take_copy(&self) -> Vec<u8> {
        self.0.borrow_mut().pop().map(|section| section.copy).unwrap_or_default()
    }
}

impl Section {
    /// The elements, in Fortran's order.
    fn places(&self) -> impl ExactSizeIterator<Item = *mut u8> + '_ {
        (0..self.axes.iter().map(|&(len, _)| len).product()).map(|index: usize| {
            let along = |(place, rest): (*mut u8, usize), &(len, step): &(usize, isize)| {
                (place.wrapping_offset((rest % len) as isize * step), rest / len)
            };
            self.axes.iter().fold((self.base, index), along).0
        })
    }

    fn read(&mut self) {
        let (copy, len) = (self.copy.as_mut_ptr(), self.element_len);
        for (index, place) in self.places().enumerate() {
            // SAFETY: the program promises the section until its request is complete, and the copy is as long.
            unsafe { ptr::copy_nonoverlapping(place, copy.add(index * len), len) };
        }
        self.before.iter_mut().for_each(|before| before.clone_from(&self.copy));
    }

    fn write_back(&mut self) {
        let Some(before) = self.before.as_ref().filter(|_| self.element_len > 0) else { return };
        let elements = self.copy.chunks(self.element_len).zip(before.chunks(self.element_len));
        for (place, (now, _)) in self.places().zip(elements).filter(|(_, (now, before))| now != before) {
            // SAFETY: as in `read`.
            unsafe { ptr::copy_nonoverlapping(now.as_ptr(), place, now.len()) };
        }
        self.before.iter_mut().for_each(|before| before.clone_from(&self.copy));
    }
}
