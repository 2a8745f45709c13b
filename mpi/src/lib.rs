//! `libdalsegno_mpi.so`: what MPI's calls mean, as a skin over Dalsegno's engine.
//!
//! Programs reach it through the front end of their ABI. The entry points are made from `include/mpi_calls.h`,
//! and each leads to the function of its name in `calls`. Only `abi` knows how an ABI or a language holds a value.
//! No panic leaves an entry point. One call runs at a time, and no table is borrowed
//! while the engine or one of the program's callbacks runs.

// The standard fixes each call's parameters.
#![allow(clippy::too_many_arguments)]

mod abi;
mod calls;
mod checkpoints;
mod cxx;
mod entry;
mod failure;
mod files;
mod handles;
mod languages;
mod objects;
mod process;
mod saved;
mod sections;
mod serialized;
mod windows;

#[global_allocator]
static HEAP: dalsegno_process::Heap = dalsegno_process::Heap;
