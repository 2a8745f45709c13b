//! The command line.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use dalsegno_launcher::failure::{Failure, Result};

use crate::mpi::Language;
use crate::options::{Given, Key, Subcommand, join_repeats, trace_filter};

pub const OPTION_SOURCES: &str = "Each option is also DALSEGNO_<NAME> in the environment, and a key in the file \
    that --config names. A flag beats the environment, which beats the file.";

pub enum Invocation {
    /// `argv` is the program and its arguments, and may be empty.
    Job {
        subcommand: Subcommand,
        given: Given,
        argv: Vec<OsString>,
    },
    Builtin(Vec<OsString>),
    Agent(Vec<OsString>),
    Check(Vec<OsString>),
    Clean(ArgMatches),
    Compile(Language, Vec<OsString>),
    Mpiexec(Vec<OsString>),
    Srun(Vec<OsString>),
    Completions(Shell),
    Inspect(String, ArgMatches),
    Manual,
    MpiFolder,
}

/// Exits after `--help`, and on a command line that cannot be parsed.
pub fn parse() -> Result<Invocation> {
    if let Some(stand_in) = as_mpi_tool() {
        return Ok(stand_in);
    }
    let matches = command().get_matches();
    let (subcommand, matches) = match matches.subcommand() {
        Some(("run", matches)) => (Subcommand::Run, matches),
        Some(("resume", matches)) => (Subcommand::Resume, matches),
        Some(("drill", matches)) => (Subcommand::Drill, matches),
        Some(("bench", bench)) => {
            (Subcommand::Bench, bench.subcommand().map_or(bench, |(_, overhead)| overhead))
        }
        Some(("builtin", matches)) => return Ok(Invocation::Builtin(program(matches))),
        Some(("agent", matches)) => return Ok(Invocation::Agent(program(matches))),
        Some(("check", matches)) => return Ok(Invocation::Check(program(matches))),
        Some(("clean", matches)) => return Ok(Invocation::Clean(matches.clone())),
        Some(("info", matches)) => (Subcommand::Info, matches),
        Some(("completions", matches)) => {
            return Ok(Invocation::Completions(*matches.get_one("shell").unwrap_or(&Shell::Bash)));
        }
        Some(("manual", _)) => return Ok(Invocation::Manual),
        Some(("mpi-folder", _)) => return Ok(Invocation::MpiFolder),
        Some((name, matches)) => return Ok(Invocation::Inspect(name.into(), matches.clone())),
        None => return Err(Failure::usage("no command was given; try dalsegno --help")),
    };
    let flags = Key::of(subcommand).filter_map(|key| {
        let text = match key.info().value {
            Some(_) => matches.get_many::<OsString>(key.name()).map(|texts| join_repeats(texts.cloned())),
            None => matches.get_flag(key.name()).then(|| "on".into()),
        };
        Some((key, text?))
    });
    let flags = flags.chain(trace_filter(matches.get_count("verbose")));
    let given = Given::gather(subcommand, flags, std::env::vars_os())?;
    let job_dir = matches.try_get_one::<OsString>("job").ok().flatten().cloned();
    Ok(Invocation::Job { subcommand, given, argv: job_dir.into_iter().chain(program(matches)).collect() })
}

/// The command stands in for MPI's own tools, by a subcommand or a link's name. Their arguments follow
/// other rules, even `--help` and `--`, so they are not parsed here.
fn as_mpi_tool() -> Option<Invocation> {
    let argv: Vec<_> = std::env::args_os().collect();
    // Also `mpicc.dalsegno`, as Debian names each MPI's own.
    let own_name = Path::new(argv.first()?).file_stem()?;
    let arguments = |links: &[&str], subcommand: &str| match links.iter().any(|name| own_name == *name) {
        true => Some(argv[1..].to_vec()),
        false => argv.get(1).filter(|word| *word == subcommand).map(|_| argv[2..].to_vec()),
    };
    let compile = |language: Language| {
        Some(Invocation::Compile(language, arguments(language.link_names(), language.subcommand())?))
    };
    arguments(&["mpiexec", "mpirun"], "mpiexec")
        .map(Invocation::Mpiexec)
        .or_else(|| arguments(&[], "srun").map(Invocation::Srun))
        .or_else(|| Language::ALL.into_iter().find_map(compile))
}

pub fn command() -> Command {
    let run = job_command("run", Subcommand::Run).about("Run a job, and restart the ranks that die");
    let job =
        Arg::new("job").value_name("JOB_DIR").help("The job's folder, or its --shared-dir").required(true);
    let resume = job_command("resume", Subcommand::Resume)
        .about("Go on with a stopped job, from its newest recovery line")
        .arg(job.value_parser(value_parser!(OsString)).index(1))
        .mut_arg("program", |program| {
            program
                .index(2)
                .trailing_var_arg(false)
                .last(true)
                .help("Another program and its arguments [default: the job's own]")
        });
    let drill = job_command("drill", Subcommand::Drill)
        .about("Run a job undisturbed, then with kills, and say whether it recovered")
        .mut_arg("program", |program| {
            program.help("The program and its arguments [default: a heat simulation]")
        });
    let overhead = job_command("overhead", Subcommand::Bench)
        .about("Measure logging on and off, by pipeline on and off; a list as a value sweeps it")
        .mut_arg("program", |program| program.help("The program and its arguments [default: a ping-pong]"));
    let bench = Command::new("bench")
        .about("Measure what logging costs")
        .subcommand_required(true)
        .subcommand(overhead);
    let builtin =
        Command::new("builtin").about("Be one rank of a built-in program").hide(true).arg(program_arg());
    let agent = Command::new("agent").about("Be a node's agent").hide(true).arg(program_arg());
    Command::new("dalsegno")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Fault-tolerant message passing: a rank that dies restarts alone")
        .arg_required_else_help(true)
        .subcommands([run, resume, drill, bench, builtin, agent])
        .subcommands(crate::inspect::commands())
        .subcommand(crate::clean::command())
        .subcommand(
            Command::new("mpiexec")
                .about("Run a job with mpiexec's flags; a link named mpiexec or mpirun does too"),
        )
        .subcommand(
            Command::new("srun").about("Run a job with the options of Slurm's srun, within an allocation"),
        )
        .subcommands(Language::ALL.map(|language| {
            let about =
                format!("Compile and link an MPI program in {}; -show prints the command", language.name());
            Command::new(language.subcommand()).about(about)
        }))
        .subcommand(
            Command::new("check")
                .about(
                    "Say whether a binary will load, its MPI ABI, and the unsupported calls that it imports",
                )
                .arg(program_arg().required(true)),
        )
        .subcommand(Command::new("mpi-folder").about("Print the folder of the MPI library and its headers"))
        .subcommand(
            job_command("info", Subcommand::Info)
                .about("Show the transports, the devices, and each setting with where it came from")
                .mut_arg("program", |program| program.hide(true)),
        )
        .subcommand(
            Command::new("completions")
                .about("Print a shell's completions")
                .arg(Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell))),
        )
        .subcommand(Command::new("manual").about("Print the manual page, for `man -l -`"))
}

fn job_command(name: &'static str, subcommand: Subcommand) -> Command {
    Command::new(name)
        .args(option_args(subcommand))
        .args_override_self(true)
        .arg(program_arg())
        .after_help(OPTION_SOURCES)
}

pub fn option_args(subcommand: Subcommand) -> impl Iterator<Item = Arg> {
    let args = Key::of(subcommand).map(Key::info).map(|option| {
        let arg = Arg::new(option.name).long(option.name).short(option.short).help(option.help);
        match option.value {
            Some(value) => {
                let arg = arg.action(if option.repeats { ArgAction::Append } else { ArgAction::Set });
                arg.value_name(value).value_parser(value_parser!(OsString)).allow_negative_numbers(true)
            }
            None => arg.action(ArgAction::SetTrue),
        }
    });
    let verbose = Arg::new("verbose").short('v').long("verbose").action(ArgAction::Count);
    let verbose = verbose.help("Short for --trace debug, or twice for --trace trace");
    args.chain([verbose])
}

fn program_arg() -> Arg {
    let arg = Arg::new("program").value_name("PROGRAM").help("The program and its arguments");
    arg.num_args(1..).trailing_var_arg(true).value_parser(value_parser!(OsString))
}

fn program(matches: &ArgMatches) -> Vec<OsString> {
    matches.get_many("program").into_iter().flatten().cloned().collect()
}
