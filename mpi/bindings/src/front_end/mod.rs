//! The generated part of a front end, in C. The rest is in `mpi/front_ends/`.
//!
//! An entry point only adapts a calling convention. What the values mean is the library's business.

mod c;
mod fortran;
mod module_symbols;
mod objects;

use crate::abi::Abi;
use crate::calls::calls;

pub fn source(abi: Abi) -> String {
    let calls = calls();
    let mut source = "#include \"front_end.h\"\n".to_owned();
    source.extend(calls.iter().filter(|call| call.is_supported()).map(c::import));
    source.extend(calls.iter().map(c::entry_point));
    source.extend(abi.extensions().map(c::extension));
    if abi != Abi::Standard {
        source.extend(calls.iter().flat_map(|call| fortran::entry_points(abi, call)));
        source.extend(abi.extensions().map(|name| fortran::extension(abi, name)));
        source += &module_symbols::source(abi);
    }
    if abi == Abi::OpenMpi {
        source += &objects::source();
    }
    source
}

/// For the shim: each ABI's owner and sonames, as the rows of an array.
pub fn families() -> String {
    let row = |abi: Abi| {
        format!("{{{:?}, {{{}}}}},", abi.owner(), list(abi.sonames().iter().map(|its| format!("{its:?}"))))
    };
    Abi::ALL.map(row).concat()
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// More names for a function.
fn aliases(function: &str, names: impl IntoIterator<Item = String>) -> String {
    names.into_iter().map(|name| format!("ALIAS({name}, {function});\n")).collect()
}
