//! What a user meets first: drills in their own tests, mpiexec's flags, their files, and an installation.

mod disruptions;
mod drills;
mod files;
mod installation;
mod manual;
mod mpiexec;
mod scripts;
mod srun;
mod topology;
mod verdicts;

use dalsegno_tests::mpi::{Builder, Program, source};

/// A program in tests/programs/users.
fn program(file: &str) -> Program {
    Builder::Dalsegno.build(&source("users").join(file))
}
