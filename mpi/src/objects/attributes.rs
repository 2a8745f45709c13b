//! Values that a program caches on communicators, datatypes and windows.

use std::cell::RefCell;
use std::rc::Rc;

use crate::abi::*;
use crate::failure::{Result, check_callback, ensure};
use crate::handles::{Ref, table};

table!(KEYVALS: Keyval, KeyKind, "attribute key", MPI_ERR_KEYVAL);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Comm,
    Type,
    Win,
}

pub struct Keyval {
    pub holder: Holder,
    pub functions: AttributeFunctions,
}

/// Oldest first.
#[derive(Default)]
pub struct Attributes(RefCell<Vec<Rc<Attribute>>>);

struct Attribute {
    key: Ref<Keyval>,
    value: AttributeValue,
}

impl Keyval {
    pub fn get(key: KeyHandle, holder: Holder) -> Result<Ref<Self>> {
        let keyval = KEYVALS.get(key)?;
        ensure!(keyval.holder == holder, MPI_ERR_KEYVAL, "the key is for another kind of object");
        Ok(keyval)
    }
}

impl Attributes {
    pub fn get(&self, key: &Ref<Keyval>, width: Width) -> Option<i64> {
        self.find(key).map(|attribute| attribute.value.seen_as(width))
    }

    /// `owner` is the handle of the object that has these attributes.
    pub fn set(&self, owner: Handle<impl Kind>, key: Ref<Keyval>, value: AttributeValue) -> Result<()> {
        self.delete(owner, &key)?;
        self.0.borrow_mut().push(Rc::new(Attribute { key, value }));
        Ok(())
    }

    pub fn delete(&self, owner: Handle<impl Kind>, key: &Ref<Keyval>) -> Result<()> {
        let Some(attribute) = self.find(key) else { return Ok(()) };
        check_callback(key.functions.delete(owner, key.handle, &attribute.value), "attribute delete")?;
        self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, &attribute));
        Ok(())
    }

    /// Deletes all, newest first.
    pub fn clear(&self, owner: Handle<impl Kind>) -> Result<()> {
        let newest = || self.0.borrow().last().map(|attribute| attribute.key.clone());
        std::iter::from_fn(newest).try_for_each(|key| self.delete(owner, &key))
    }

    /// Gives `heir` what each key's copy function says.
    pub fn bequeath(&self, owner: Handle<impl Kind>, heir: &Self) -> Result<()> {
        let all = self.0.borrow().clone();
        for Attribute { key, value } in all.iter().map(Rc::as_ref) {
            let (code, copy) = key.functions.copy(owner, key.handle, value);
            check_callback(code, "attribute copy")?;
            heir.0.borrow_mut().extend(copy.map(|value| Rc::new(Attribute { key: key.clone(), value })));
        }
        Ok(())
    }

    fn find(&self, key: &Ref<Keyval>) -> Option<Rc<Attribute>> {
        self.0.borrow().iter().find(|attribute| Rc::ptr_eq(&attribute.key, key)).cloned()
    }
}
