//! MPI programs in C, C++, Fortran and Python, under the real command.

mod checkpoints;
mod clocks;
mod compilers;
mod conformance;
mod divergences;
mod endings;
mod hard_cases;
mod loading;
mod one_sided;
mod threads;

use dalsegno_tests::mpi::{Builder, Program, source};

/// One case of a program in tests/programs/faults.
fn case(file: &str, name: &str) -> Program {
    Builder::Dalsegno.build(&source("faults").join(file)).with(name)
}
