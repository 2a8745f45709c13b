//! The `dalsegno` command.
//!
//! Standard output carries only the program's output, or a benchmark's table. The command's own
//! words go to standard error.

mod bench;
mod builtin;
mod clean;
mod cli;
mod drill;
mod info;
mod inspect;
mod manual;
mod mpi;
mod mpiexec;
mod options;
mod output;
mod output_file;
mod page;
mod program;
mod resume;
mod run;
mod srun;

use std::process::ExitCode;

use dalsegno_launcher::{cluster, console};
use options::Subcommand;

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    dalsegno_os::process::keep_event_descriptors_from_children();
    let ended = match cli::parse() {
        Ok(cli::Invocation::Builtin(argv)) => builtin::main(argv),
        Ok(cli::Invocation::Agent(argv)) => {
            mpi::unpack_on_this_node();
            cluster::serve_as_agent(&argv)
        }
        Ok(cli::Invocation::Check(argv)) => mpi::check(&argv),
        Ok(cli::Invocation::Clean(matches)) => clean::main(&matches),
        Ok(cli::Invocation::Compile(language, arguments)) => mpi::compile(language, arguments),
        Ok(cli::Invocation::Mpiexec(arguments)) => mpiexec::main(arguments),
        Ok(cli::Invocation::Srun(arguments)) => srun::main(&arguments),
        Ok(cli::Invocation::Completions(shell)) => manual::print_completions(shell),
        Ok(cli::Invocation::Inspect(name, matches)) => inspect::main(&name, &matches),
        Ok(cli::Invocation::Manual) => manual::print_page(),
        Ok(cli::Invocation::MpiFolder) => mpi::MpiFolder::print(),
        Ok(cli::Invocation::Job { subcommand, given, argv }) => match subcommand {
            Subcommand::Run => program::find_program(argv).and_then(|program| run::main(given, program)),
            Subcommand::Info => info::main(&given),
            Subcommand::Drill => drill::main(given, argv),
            Subcommand::Bench => bench::main(given, argv),
            Subcommand::Resume => resume::main(&given, argv),
        },
        Err(failure) => Err(failure),
    };
    ExitCode::from(ended.unwrap_or_else(|failure| {
        console::say(&failure);
        failure.exit_code()
    }))
}
