//! The tables that turn handles into objects.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::rc::{Rc, Weak};

use crate::abi::{Code, Handle, Kind, MPI_ERR_NO_MEM};
use crate::failure::{Failure, Result, ensure, failure};
use crate::process;
use crate::serialized::Serialized;

/// What handles of one kind name.
pub trait Named: 'static {
    type Kind: Kind;
    const NOUN: &str;
    /// The error class of a bad handle.
    const CLASS: Code;
}

type HandleOf<T> = Handle<<T as Named>::Kind>;

/// An object lives for as long as the program holds its handle, or another object needs it.
pub type Ref<T> = Rc<Object<T>>;

pub struct Object<T: Named> {
    pub handle: HandleOf<T>,
    table: &'static Table<T>,
    value: T,
}

pub struct Table<T: Named> {
    slots: Serialized<UnsafeCell<Slots<T>>>,
}

struct Slots<T: Named> {
    all: Vec<Option<Slot<T>>>,
    vacant: Vec<usize>,
}

struct Slot<T: Named> {
    object: Weak<Object<T>>,
    /// One for each time that the program must free the handle.
    held: Vec<Ref<T>>,
}

impl<T: Named> Table<T> {
    pub const fn new() -> Self {
        Self { slots: Serialized(UnsafeCell::new(Slots { all: Vec::new(), vacant: Vec::new() })) }
    }

    #[inline(always)]
    pub fn get(&self, handle: HandleOf<T>) -> Result<Ref<T>> {
        self.slot(handle, |slot| slot.object.upgrade()).ok_or_else(|| Self::invalid(handle))
    }

    /// Writes nothing, so that programs which ask for their rank on many threads at once do no harm.
    #[inline]
    pub fn peek<R>(&self, handle: HandleOf<T>, read: fn(&T) -> R) -> Result<R> {
        match self.glance(handle, |object| Some(read(object))) {
            Some(value) => Ok(value),
            None => self.get(handle).map(|object| read(&object)),
        }
    }

    /// `None` unless the program holds the handle. `read` must call neither the engine nor the program.
    #[inline(always)]
    pub fn glance<R>(&self, handle: HandleOf<T>, read: impl FnOnce(&Ref<T>) -> Option<R>) -> Option<R> {
        self.slot(
            handle,
            #[inline(always)]
            |slot| read(slot.held.first()?),
        )
    }

    pub fn predefine(&'static self, handle: HandleOf<T>, value: T) {
        self.enter(handle, value);
    }

    /// The program holds the new handle.
    pub fn insert(&'static self, value: T) -> Result<Ref<T>> {
        let first = HandleOf::<T>::FIRST_MADE;
        let slot = self.change(|slots| slots.vacant.pop().unwrap_or(slots.all.len().max(first)));
        ensure!(
            slot - first < HandleOf::<T>::MOST_MADE,
            MPI_ERR_NO_MEM,
            "there are too many {} handles",
            T::NOUN
        );
        Ok(self.enter(Handle::at(slot), value))
    }

    /// Gives the program the handle once more.
    pub fn share(&self, object: &Ref<T>) -> HandleOf<T> {
        if !object.is_predefined() {
            self.change_held(object.handle, |held| held.push(Rc::clone(object)));
        }
        object.handle
    }

    /// Those that the program holds.
    pub fn all(&self) -> Vec<Ref<T>> {
        self.change(|slots| {
            slots.all.iter().flatten().filter_map(|slot| slot.held.first().cloned()).collect()
        })
    }

    /// How many times the program has yet to free the handle.
    pub fn holds(&self, object: &Ref<T>) -> usize {
        self.slot(object.handle, |slot| Some(slot.held.len())).unwrap_or(0)
    }

    /// As `get`, for a handle that the program may free.
    pub fn get_own(&self, handle: HandleOf<T>) -> Result<Ref<T>> {
        let object = self.get(handle)?;
        ensure!(!object.is_predefined(), T::CLASS, "a predefined {} cannot be freed", T::NOUN);
        ensure!(self.holds(&object) > 0, T::CLASS, "the {} has been freed already", T::NOUN);
        Ok(object)
    }

    /// Takes the handle back from the program, and returns the null handle.
    pub fn release(&self, object: &Ref<T>) -> HandleOf<T> {
        drop(self.change_held(object.handle, Vec::pop));
        Handle::NULL
    }

    fn enter(&'static self, handle: HandleOf<T>, value: T) -> Ref<T> {
        let (object, at) = (Rc::new(Object { handle, table: self, value }), handle.slot());
        let slot = Slot { object: Rc::downgrade(&object), held: vec![Rc::clone(&object)] };
        self.change(|slots| {
            slots.all.resize_with(slots.all.len().max(at + 1), || None);
            slots.all[at] = Some(slot);
        });
        object
    }

    #[inline(always)]
    fn slot<R>(&self, handle: HandleOf<T>, read: impl FnOnce(&Slot<T>) -> Option<R>) -> Option<R> {
        // SAFETY: calls are serialized, and no reader changes a table.
        let slots = unsafe { &*self.slots.0.get() };
        read(slots.all.get(handle.slot())?.as_ref()?)
    }

    fn change_held<R>(&self, handle: HandleOf<T>, change: impl FnOnce(&mut Vec<Ref<T>>) -> R) -> Option<R> {
        self.change(|slots| slots.all[handle.slot()].as_mut().map(|slot| change(&mut slot.held)))
    }

    /// `change` must drop no object, as that would come back here.
    fn change<R>(&self, change: impl FnOnce(&mut Slots<T>) -> R) -> R {
        // SAFETY: calls are serialized, and no borrow of the slots outlives a method of this type.
        change(unsafe { &mut *self.slots.0.get() })
    }

    #[cold]
    fn invalid(handle: HandleOf<T>) -> Failure {
        match process::check_running() {
            Err(failure) => failure,
            Ok(()) if handle == Handle::NULL => failure!(T::CLASS, "the {} is the null handle", T::NOUN),
            Ok(()) => failure!(T::CLASS, "the handle is no {}, or it has been freed", T::NOUN),
        }
    }
}

impl<T: Named> Object<T> {
    pub fn is_predefined(&self) -> bool {
        self.handle.is_predefined()
    }
}

impl<T: Named> Deref for Object<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Named> Drop for Object<T> {
    fn drop(&mut self) {
        let at = self.handle.slot();
        self.table.change(|slots| {
            slots.all[at] = None;
            slots.vacant.extend((!self.is_predefined()).then_some(at));
        });
    }
}

/// Declares the table of a kind.
macro_rules! table {
    ($table:ident: $type:ty, $kind:ty, $noun:literal, $class:expr) => {
        pub static $table: $crate::handles::Table<$type> = $crate::handles::Table::new();

        impl $crate::handles::Named for $type {
            type Kind = $kind;
            const NOUN: &str = $noun;
            const CLASS: $crate::abi::Code = $class;
        }
    };
}

pub(crate) use table;
