//! What a user meets first: drills in their own tests, mpiexec's flags, their files, and an installation.

mod disruptions;
mod drills;
mod files;
mod installation;
mod manual;
mod mpiexec;
mod putting_back;
mod scripts;
mod srun;
mod topology;
mod verdicts;

use dalsegno_tests::mpi::{Builder, Program, source};
use dalsegno_tests::{Finished, Sandbox};

/// A program in tests/programs/users.
fn program(file: &str) -> Program {
    Builder::Dalsegno.build(&source("users").join(file))
}

/// Drills a shell script without kills. `$RUN` counts its runs, of which the second stands for the one with kills.
fn scripted(sandbox: Sandbox, options: &str, script: &str) -> Finished {
    let script = format!("read RUN <count/next; echo $((RUN + 1)) >count/next\n{script}");
    let sandbox = sandbox.with_file("count/next", "1\n").with_file("script", &script);
    sandbox.start(&format!("drill -n 1 --kills 0 --unrecorded count {options} sh script")).finish()
}
