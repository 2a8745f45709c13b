//! The constants of `bindings/constants.txt`.

use super::caller::{Abi, Caller};
use super::handle::{Handle, Kind};
use super::value::{Form, INT, Value};

/// A limit or a flag that each ABI sets for itself.
#[derive(Clone, Copy)]
pub struct Size([i32; 3]);

impl Size {
    pub fn get(self) -> usize {
        self.0[Abi::current() as usize] as usize
    }

    pub fn is_in(self, flags: i32) -> bool {
        flags as usize & self.get() != 0
    }

    /// Whether `flags` has none but these.
    pub fn cover(allowed: &[Self], flags: i32) -> bool {
        flags as usize & !allowed.iter().map(|flag| flag.get()).sum::<usize>() == 0
    }
}

/// An `int` that is one of some named constants, or else a plain number.
macro_rules! enumeration {
    ($name:ident: $($constant:ident = $values:expr,)+) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($constant,)+
            Number(i32),
        }

        pub use $name::{$($constant),+};

        impl $name {
            #[inline(always)]
            pub fn from_number(number: i32, abi: Abi) -> Self {
                // No rank or tag needs more than this test.
                if number >= 0 && const { true $(&& $values[0] < 0 && $values[1] < 0 && $values[2] < 0)+ } {
                    return Self::Number(number);
                }
                $(if number == $values[abi as usize] {
                    return Self::$constant;
                })+
                Self::Number(number)
            }

            #[inline(always)]
            pub fn number(self, abi: Abi) -> i32 {
                match self {
                    $(Self::$constant => $values[abi as usize],)+
                    Self::Number(number) => number,
                }
            }
        }

        impl Value for $name {
            const FORMS: Form = INT;

            #[inline(always)]
            fn decode(number: i64, _: Form, caller: Caller) -> Self {
                Self::from_number(number as i32, caller.abi)
            }

            #[inline(always)]
            fn encode(self, _: Form, caller: Caller) -> i64 {
                self.number(caller.abi).into()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    Self::Number(number) => number.fmt(out),
                    named => write!(out, "{named:?}"),
                }
            }
        }
    };
}

#[allow(dead_code, unused_imports, reason = "the table has every constant of the ABIs")]
mod table {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub use table::*;
