//! Refusing a program before it starts, if its file shows that it cannot get our library.
//!
//! This is only the earliest and plainest of the refusals. What is behind a wrapper or is loaded
//! later is left to the shim and the environment.

use std::fs::File;
use std::path::Path;

use dalsegno_launcher::failure::{Failure, Result};
use elf::ElfStream;
use elf::endian::AnyEndian;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

use super::folder::MpiFolder;

#[derive(PartialEq, Eq)]
pub(super) enum Linkage {
    Shared,
    LinkedIn,
}

pub fn check_linkage(program: &Path) -> Result<()> {
    let refuse =
        |why: &dyn std::fmt::Display| Failure::usage(format!("cannot run {}: {why}", program.display()));
    match linkage(program) {
        // Any program needs the journal, or its files would not be protected.
        None | Some(Linkage::Shared) => MpiFolder::find().map(drop).map_err(|why| refuse(&why)),
        Some(Linkage::LinkedIn) => Err(refuse(
            &"it has another MPI linked into it, under which each rank would run alone. Rebuild it with \
              `dalsegno cc`, `c++` or `fc`, or link it with the shared library of MPICH or Open MPI.",
        )),
    }
}

/// `None` for a script, and for a program that does not itself start MPI.
pub(super) fn linkage(program: &Path) -> Option<Linkage> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    // A program that defines MPI_Init and imports PMPI_Init only profiles itself.
    if file.dynamic_symbol_table().ok()?.is_some_and(|table| names_init(table, false)) {
        return Some(Linkage::Shared);
    }
    names_init(file.symbol_table().ok()??, true).then_some(Linkage::LinkedIn)
}

fn names_init((symbols, names): (SymbolTable<'_, AnyEndian>, StringTable<'_>), defined: bool) -> bool {
    const NAMES: [&[u8]; 4] = [b"MPI_Init", b"MPI_Init_thread", b"PMPI_Init", b"PMPI_Init_thread"];
    // Local symbols are most of a large program's, and their names are long.
    let wanted = symbols
        .iter()
        .filter(|symbol| symbol.is_undefined() != defined && symbol.st_bind() != elf::abi::STB_LOCAL);
    wanted.filter_map(|symbol| names.get_raw(symbol.st_name as usize).ok()).any(|name| NAMES.contains(&name))
}
