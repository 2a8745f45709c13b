//! Datatypes, with what MPI keeps beside their layout.

use std::cell::{Cell, RefCell};

use dalsegno_core::{Datatype, View};

use super::attributes::Attributes;
use super::number::Number;
use crate::abi::*;
use crate::failure::{Result, ensure, natural};
use crate::handles::{Ref, table};

table!(TYPES: Type, TypeKind, "datatype", MPI_ERR_TYPE);

pub struct Type {
    pub map: Datatype,
    pub committed: Cell<bool>,
    /// What the predefined operations take it for.
    pub number: Number,
    /// The predefined type that all its data is of, if there is one.
    pub element: Option<TypeHandle>,
    pub recipe: Recipe,
    pub attributes: Attributes,
    pub name: RefCell<Vec<u8>>,
}

/// The call that made a type.
pub struct Recipe {
    pub combiner: Combiner,
    pub numbers: Vec<Noted>,
    pub types: Vec<Ref<Type>>,
}

impl Recipe {
    pub const NAMED: Self = Self { combiner: MPI_COMBINER_NAMED, numbers: Vec::new(), types: Vec::new() };

    /// The arguments that came in one form.
    pub fn numbers_in(&self, form: Form) -> impl Iterator<Item = i64> {
        self.numbers.iter().filter(move |its| its.form == form).map(|its| its.value)
    }
}

impl Type {
    pub fn new(map: Datatype, recipe: Recipe) -> Self {
        let (committed, attributes, name) = Default::default();
        let elements = recipe.types.iter().filter(|part| part.map.size() > 0).map(|part| part.element);
        let element = elements.reduce(|one, other| one.filter(|_| one == other)).flatten();
        Self { map, committed, number: Number::Opaque, element, recipe, attributes, name }
    }

    /// One that may be communicated.
    #[inline(always)]
    pub fn ready(handle: TypeHandle) -> Result<Ref<Self>> {
        let datatype = TYPES.get(handle)?;
        ensure!(datatype.committed.get(), MPI_ERR_TYPE, "the datatype has not been committed");
        Ok(datatype)
    }

    /// A buffer as most calls name it.
    #[inline(always)]
    pub fn view(buffer: Address, count: i64, handle: TypeHandle) -> Result<View> {
        let count = natural(count)?;
        // MPICH does not look at the datatype of no elements, and programs have come to rely on that.
        if count == 0 && handle == MPI_DATATYPE_NULL {
            return Ok(View::EMPTY);
        }
        Ok(buffer.array(count, &Self::ready(handle)?.map)?.view())
    }
}
