//! The tables that turn handles into objects.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::rc::{Rc, Weak};

use crate::abi::MPI_ERR_NO_MEM;
use crate::failure::{Failure, Result, ensure, failure};
use crate::process;
use crate::serialized::Serialized;

/// The bits of a handle that say what kind of object it names, and which of them.
const KIND: i32 = 0x3c00_0000;
pub const INDEX: i32 = 0x03ff_ffff;
/// Set in every handle that is not predefined.
pub const MADE: i32 = 0xc000_0000_u32 as i32;
/// Predefined handles differ in their lowest seven bits and their highest.
const PREDEFINED_SLOTS: usize = 256;

/// An object lives for as long as the program holds its handle, or another object needs it.
pub type Ref<T> = Rc<Object<T>>;

pub struct Object<T: 'static> {
    pub handle: i32,
    table: &'static Table<T>,
    value: T,
}

pub struct Table<T: 'static> {
    noun: &'static str,
    null: i32,
    /// The error class of a bad handle.
    class: i32,
    slots: Serialized<UnsafeCell<Slots<T>>>,
}

struct Slots<T: 'static> {
    all: Vec<Option<Slot<T>>>,
    vacant: Vec<usize>,
}

struct Slot<T: 'static> {
    handle: i32,
    object: Weak<Object<T>>,
    /// One for each time that the program must free the handle.
    held: Vec<Ref<T>>,
}

impl<T> Table<T> {
    pub const fn new(noun: &'static str, null: i32, class: i32) -> Self {
        let slots = Serialized(UnsafeCell::new(Slots { all: Vec::new(), vacant: Vec::new() }));
        Self { noun, null, class, slots }
    }

    #[inline(always)]
    pub fn get(&self, handle: i32) -> Result<Ref<T>> {
        self.slot(handle, |slot| slot.object.upgrade()).ok_or_else(|| self.invalid(handle))
    }

    /// Writes nothing, so that programs which ask for their rank on many threads at once do no harm.
    #[inline]
    pub fn peek<R>(&self, handle: i32, read: fn(&T) -> R) -> Result<R> {
        match self.glance(handle, |object| Some(read(object))) {
            Some(value) => Ok(value),
            None => self.get(handle).map(|object| read(&object)),
        }
    }

    /// `None` unless the program holds the handle. `read` must call neither the engine nor the program.
    #[inline(always)]
    pub fn glance<R>(&self, handle: i32, read: impl FnOnce(&Ref<T>) -> Option<R>) -> Option<R> {
        self.slot(
            handle,
            #[inline(always)]
            |slot| read(slot.held.first()?),
        )
    }

    pub fn predefine(&'static self, handle: i32, value: T) {
        self.enter(handle, value);
    }

    /// The program holds the new handle.
    pub fn insert(&'static self, value: T) -> Result<Ref<T>> {
        let slot = self.change(|slots| slots.vacant.pop().unwrap_or(slots.all.len().max(PREDEFINED_SLOTS)));
        let index = slot - PREDEFINED_SLOTS;
        ensure!(index <= INDEX as usize, MPI_ERR_NO_MEM, "there are too many {} handles", self.noun);
        Ok(self.enter(MADE | self.null & KIND | index as i32, value))
    }

    /// Gives the program the handle once more.
    pub fn share(&self, object: &Ref<T>) -> i32 {
        if !object.is_predefined() {
            self.change_held(object.handle, |held| held.push(Rc::clone(object)));
        }
        object.handle
    }

    /// How many times the program has yet to free the handle.
    pub fn holds(&self, object: &Ref<T>) -> usize {
        self.slot(object.handle, |slot| Some(slot.held.len())).unwrap_or(0)
    }

    /// As `get`, for a handle that the program may free.
    pub fn get_own(&self, handle: i32) -> Result<Ref<T>> {
        let object = self.get(handle)?;
        ensure!(!object.is_predefined(), self.class, "a predefined {} cannot be freed", self.noun);
        ensure!(self.holds(&object) > 0, self.class, "the {} has been freed already", self.noun);
        Ok(object)
    }

    /// Takes the handle back from the program, and returns the null handle.
    pub fn release(&self, object: &Ref<T>) -> i32 {
        drop(self.change_held(object.handle, Vec::pop));
        self.null
    }

    fn enter(&'static self, handle: i32, value: T) -> Ref<T> {
        let (object, at) = (Rc::new(Object { handle, table: self, value }), slot_of(handle));
        let slot = Slot { handle, object: Rc::downgrade(&object), held: vec![Rc::clone(&object)] };
        self.change(|slots| {
            slots.all.resize_with(slots.all.len().max(at + 1), || None);
            slots.all[at] = Some(slot);
        });
        object
    }

    #[inline(always)]
    fn slot<R>(&self, handle: i32, read: impl FnOnce(&Slot<T>) -> Option<R>) -> Option<R> {
        // SAFETY: calls are serialized, and no reader changes a table.
        let slots = unsafe { &*self.slots.0.get() };
        read(slots.all.get(slot_of(handle))?.as_ref().filter(|slot| slot.handle == handle)?)
    }

    fn change_held<R>(&self, handle: i32, change: impl FnOnce(&mut Vec<Ref<T>>) -> R) -> Option<R> {
        self.change(|slots| slots.all[slot_of(handle)].as_mut().map(|slot| change(&mut slot.held)))
    }

    /// `change` must drop no object, as that would come back here.
    fn change<R>(&self, change: impl FnOnce(&mut Slots<T>) -> R) -> R {
        // SAFETY: calls are serialized, and no borrow of the slots outlives a method of this type.
        change(unsafe { &mut *self.slots.0.get() })
    }

    #[cold]
    fn invalid(&self, handle: i32) -> Failure {
        let Self { noun, class, .. } = *self;
        match process::check_running() {
            Err(failure) => failure,
            Ok(()) if handle == self.null => failure!(class, "the {noun} is the null handle"),
            Ok(()) => failure!(class, "{handle:#x} is no {noun}, or it has been freed"),
        }
    }
}

impl<T> Object<T> {
    pub fn is_predefined(&self) -> bool {
        self.handle & MADE != MADE
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        let at = slot_of(self.handle);
        self.table.change(|slots| {
            slots.all[at] = None;
            slots.vacant.extend((at >= PREDEFINED_SLOTS).then_some(at));
        });
    }
}

#[inline]
fn slot_of(handle: i32) -> usize {
    if handle & MADE == MADE {
        PREDEFINED_SLOTS + (handle & INDEX) as usize
    } else {
        (handle & 0x7f) as usize | usize::from(handle < 0) << 7
    }
}
