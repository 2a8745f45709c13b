//! Numbers and handles, between the forms that programs hold them in and the library's own types.

use super::caller::Caller;
use super::constants::MPI_UNDEFINED;

/// What the table of calls declares a parameter as. One bit each.
pub type Form = u8;
pub const INT: Form = 1;
pub const ADDRESS: Form = 2;
pub const COUNT: Form = 4;
pub const HANDLE: Form = 8;

pub trait Value: Copy {
    /// An entry point that would make it from another form does not compile.
    const FORMS: Form;

    /// Of an `int`, only the low half of `number` counts.
    fn decode(number: i64, form: Form, caller: Caller) -> Self;

    fn encode(self, form: Form, caller: Caller) -> i64;

    /// Whether it takes eight bytes, and not four.
    #[inline(always)]
    fn is_wide(form: Form, _: Caller) -> bool {
        form != INT
    }
}

/// A place in an array of requests, which Fortran counts from one.
#[derive(Clone, Copy)]
pub struct Index(pub Option<usize>);

/// An argument of a datatype's constructor, which must later be reported in the form that it came in.
#[derive(Clone, Copy)]
pub struct Noted {
    pub value: i64,
    pub form: Form,
}

/// Any handle of the tool interface. Zero is the null handle in every ABI.
#[derive(Clone, Copy)]
pub struct ToolHandle(pub i64);

#[inline(always)]
pub fn argument<const FORM: Form, T: Value>(word: usize, caller: Caller) -> T {
    const { assert!(T::FORMS & FORM != 0) };
    T::decode(word as i64, FORM, caller)
}

#[inline(always)]
pub fn result<const FORM: Form, T: Value>(value: T, caller: Caller) -> i64 {
    const { assert!(T::FORMS & FORM != 0) };
    value.encode(FORM, caller)
}

/// A count or rank, or undefined if there is none.
pub fn or_undefined(value: Option<usize>) -> i64 {
    value.and_then(|value| value.try_into().ok()).unwrap_or(MPI_UNDEFINED.into())
}

impl Value for i32 {
    const FORMS: Form = INT;

    #[inline(always)]
    fn decode(number: i64, _: Form, _: Caller) -> Self {
        number as i32
    }

    #[inline(always)]
    fn encode(self, _: Form, _: Caller) -> i64 {
        self.into()
    }
}

/// A count or a displacement. One that does not fit the program's `int` is undefined.
impl Value for i64 {
    const FORMS: Form = INT | ADDRESS | COUNT;

    #[inline(always)]
    fn decode(number: i64, form: Form, _: Caller) -> Self {
        if form == INT { (number as i32).into() } else { number }
    }

    #[inline(always)]
    fn encode(self, form: Form, _: Caller) -> i64 {
        if form == INT && i32::try_from(self).is_err() { MPI_UNDEFINED.into() } else { self }
    }
}

impl Value for Noted {
    const FORMS: Form = i64::FORMS;

    fn decode(number: i64, form: Form, caller: Caller) -> Self {
        Self { value: i64::decode(number, form, caller), form }
    }

    fn encode(self, form: Form, caller: Caller) -> i64 {
        self.value.encode(form, caller)
    }
}

impl Value for ToolHandle {
    const FORMS: Form = HANDLE;

    fn decode(number: i64, _: Form, _: Caller) -> Self {
        Self(number)
    }

    fn encode(self, _: Form, _: Caller) -> i64 {
        self.0
    }
}

impl Value for Index {
    const FORMS: Form = INT;

    fn decode(number: i64, _: Form, caller: Caller) -> Self {
        Self(usize::try_from(i64::from(number as i32) - i64::from(caller.is_fortran)).ok())
    }

    fn encode(self, _: Form, caller: Caller) -> i64 {
        or_undefined(self.0.map(|index| index + usize::from(caller.is_fortran)))
    }
}

impl From<Noted> for i64 {
    fn from(noted: Noted) -> Self {
        noted.value
    }
}

impl From<i32> for Noted {
    fn from(value: i32) -> Self {
        Self { value: value.into(), form: INT }
    }
}
