//! `libmpi.so.12`: MPI 3.1 with MPICH's binary interface, as a skin over Dalsegno's engine.
//!
//! The entry points are made from `include/mpi_calls.h`, and each leads to the function of its name
//! in `calls`. No panic leaves one. The program makes one call at a time, from any thread, and no
//! table is borrowed while the engine or one of the program's callbacks runs.

// The standard fixes each call's parameters.
#![allow(clippy::too_many_arguments)]

mod abi;
mod calls;
mod checkpoints;
mod entry;
mod extensions;
mod failure;
mod handles;
mod languages;
mod objects;
mod pointer;
mod process;
mod serialized;

#[global_allocator]
static HEAP: dalsegno_process::Heap = dalsegno_process::Heap;
