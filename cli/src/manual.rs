//! The manual page and the shells' completions, both made from the command line's own definition.

use std::io;

use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, italic, roman};
use dalsegno_launcher::console;
use dalsegno_launcher::failure::{Failure, Result};

use crate::cli::{self, OPTION_SOURCES};
use crate::mpiexec;
use crate::options::{Key, Subcommand};

const DESCRIPTION: &str = "Dalsegno runs MPI and Rust programs, and logs their messages. A rank that dies \
    restarts alone, its messages are replayed to it, and the job ends with the same output. Standard output \
    carries only the program's output; Dalsegno's own words go to standard error.";
const STATUSES: [(&str, &str); 7] = [
    ("the program's", "A rank exited with this status, or aborted with this code."),
    ("1", "A drill failed, or a rank exited without finalizing."),
    ("2", "Wrong usage; nothing was started."),
    ("75", "The job was stopped by --stop-signal, and can be resumed."),
    ("124", "A drill ran out of its --timeout."),
    ("125", "Dalsegno's own failure."),
    ("128 + signal", "A death that was not recovered from, or an interrupted job."),
];

pub fn print_completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut with_choices(cli::command()), "dalsegno", &mut script);
    console::print(script)
}

pub fn print_page() -> Result<u8> {
    console::print(page().map_err(Failure::own)?)
}

/// Offers the words of a value such as `auto|TIME|never`. The parser itself also takes lists, and any case.
fn with_choices(command: Command) -> Command {
    command.mut_subcommands(with_choices).mut_args(|arg| {
        let value = Key::named(arg.get_id().as_str()).and_then(|key| key.info().value);
        let words = value.map(|value| value.split('|')).into_iter().flatten();
        let words: Vec<_> = words.filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase())).collect();
        if words.len() < 2 { arg } else { arg.value_parser(words) }
    })
}

/// One page for all commands, with the options that they share listed once.
fn page() -> io::Result<Vec<u8>> {
    let command = cli::command().long_about(DESCRIPTION);
    let (whole, mut page) = (Man::new(command.clone()).title("DALSEGNO"), Vec::new());
    for render in [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_description_section,
    ] {
        render(&whole, &mut page)?;
    }
    Roff::new().control("SH", ["COMMANDS"]).to_writer(&mut page)?;
    describe_commands(&mut page, "dalsegno", &command)?;
    Man::new(shared_options()).render_options_section(&mut page)?;

    let mut rest = Roff::new();
    rest.control("SH", ["ENVIRONMENT"]).text([roman(OPTION_SOURCES)]);
    rest.control("SH", ["FLAGS OF MPIEXEC"]);
    for flag in mpiexec::FLAGS {
        rest.control("TP", [])
            .text([bold(flag.spellings()), italic(format!(" {}", flag.value))])
            .text([roman(flag.help)]);
    }
    rest.control("SH", ["EXIT STATUS"]);
    for (status, meaning) in STATUSES {
        rest.control("TP", []).text([bold(status)]).text([roman(meaning)]);
    }
    rest.control("SH", ["SEE ALSO"])
        .text([roman("The whole manual is in share/doc/dalsegno, under the installation's prefix.")]);
    rest.to_writer(&mut page)?;
    Ok(page)
}

fn shared_options() -> Command {
    let under_heading = |arg: Arg| {
        let only = Key::named(arg.get_id().as_str()).and_then(|key| key.info().only);
        only.into_iter().fold(arg, |arg, only| arg.help_heading(format!("Options of {only:?}")))
    };
    Command::new("dalsegno")
        .disable_help_flag(true)
        .args(cli::option_args(Subcommand::Info).map(under_heading))
}

/// A subsection for each, with the arguments that are its own.
fn describe_commands(page: &mut Vec<u8>, words: &str, parent: &Command) -> io::Result<()> {
    let shared: Vec<_> = cli::option_args(Subcommand::Info).collect();
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let words = format!("{words} {}", command.get_name());
        if command.has_subcommands() {
            describe_commands(page, &words, command)?;
            continue;
        }
        let is_shared = |arg: &Arg| shared.iter().any(|option| option.get_id() == arg.get_id());
        // `report` has a --json of its own, which is not the benchmark's.
        let takes_options = command.get_arguments().any(|arg| arg.get_id() == Key::Ranks.name());
        let is_own = |arg: &&Arg| !(arg.is_hide_set() || (takes_options && is_shared(arg)));
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let more = if takes_options { " It takes the OPTIONS below." } else { "" };
        let own = Command::new(&words).about(format!("{about}.{more}"));
        let own = Man::new(own.disable_help_flag(true).args(command.get_arguments().filter(is_own)));
        Roff::new().control("SS", [&*words]).to_writer(page)?;
        for render in
            [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section]
        {
            let mut section = Vec::new();
            render(&own, &mut section)?;
            // Its heading would end the subsection.
            for line in section.split_inclusive(|&byte| byte == b'\n') {
                page.extend(if line.starts_with(b".SH") { &b".PP\n"[..] } else { line });
            }
        }
    }
    Ok(())
}
