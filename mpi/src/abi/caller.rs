//! Who makes a call: a program of one ABI, in C or in Fortran.

use std::sync::atomic::{
    AtomicU8,
    Ordering::{Acquire, Release},
};

/// Part of a front end.
pub type Caller = &'static Description;

/// As `Caller` in `front_ends/front_end.h`. The addresses are those that stand for `MPI_IN_PLACE` and its like.
#[repr(C)]
pub struct Description {
    pub abi: Abi,
    pub is_fortran: bool,
    pub(super) in_place: usize,
    pub(super) bottom: usize,
    pub(super) status_ignore: usize,
    pub(super) statuses_ignore: usize,
    pub(super) unweighted: usize,
    pub(super) weights_empty: usize,
    /// Where handles are addresses: the predefined ones, by kind and slot.
    pub(super) objects: *const *const usize,
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    OpenMpi,
    Standard,
}

const NONE: u8 = u8::MAX;
static CHOSEN: AtomicU8 = AtomicU8::new(NONE);

impl Abi {
    const ALL: [Self; 3] = [Self::Mpich, Self::OpenMpi, Self::Standard];

    /// That of the process's first call.
    pub fn current() -> Self {
        Self::ALL.get(usize::from(CHOSEN.load(Acquire))).copied().unwrap_or(Self::Mpich)
    }

    #[inline(always)]
    pub fn is_chosen(self) -> bool {
        CHOSEN.load(Acquire) == self as u8
    }

    pub fn choose(self) {
        CHOSEN.store(self as u8, Release);
    }

    pub fn owner(self) -> &'static str {
        ["MPICH", "Open MPI", "the MPI 5 standard"][self as usize]
    }
}
