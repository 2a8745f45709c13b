//! The `dalsegno` command.
//!
//! Standard output carries only the program's output, or a benchmark's table. The command's own
//! words go to standard error.

mod bench;
mod builtin;
mod cli;
mod drill;
mod info;
mod inspect;
mod labels;
mod manual;
mod mpi;
mod mpiexec;
mod options;
mod output_file;
mod page;
mod program;
mod resume;
mod run;

use std::process::ExitCode;

use dalsegno_launcher::{cluster, console};
use options::Subcommand;

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let ended = match cli::parse() {
        Ok(cli::Invocation::Builtin(argv)) => builtin::main(argv),
        Ok(cli::Invocation::Agent(argv)) => cluster::serve_as_agent(&argv),
        Ok(cli::Invocation::Compile(language, arguments)) => mpi::compile(language, arguments),
        Ok(cli::Invocation::Mpiexec(arguments)) => mpiexec::main(arguments),
        Ok(cli::Invocation::Completions(shell)) => manual::print_completions(shell),
        Ok(cli::Invocation::Inspect(name, matches)) => inspect::main(&name, &matches),
        Ok(cli::Invocation::Manual) => manual::print_page(),
        Ok(cli::Invocation::MpiFolder) => mpi::MpiFolder::print(),
        Ok(cli::Invocation::Job { subcommand, values, argv }) => match subcommand {
            Subcommand::Run => program::find_program(argv).and_then(|program| run::main(&values, program)),
            Subcommand::Info => info::main(&values),
            Subcommand::Drill => drill::main(&values, argv),
            Subcommand::Bench => bench::main(&values, argv),
            Subcommand::Resume => resume::main(&values, argv),
        },
        Err(failure) => Err(failure),
    };
    ExitCode::from(ended.unwrap_or_else(|failure| {
        console::say(&failure);
        failure.exit_code()
    }))
}
