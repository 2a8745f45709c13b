//! The manual page and the shells' completions, both made from the command line's own definition.

use clap::Command;
use clap_complete::Shell;
use dalsegno_launcher::console;
use dalsegno_launcher::failure::Result;
use roff::{Roff, bold, italic, roman};

use crate::cli::{self, OPTION_SOURCES};
use crate::mpiexec;
use crate::options::Key;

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
    let (command, mut page) = (cli::command(), Roff::new());
    page.control("TH", ["DALSEGNO", "1", "\"\"", concat!("Dalsegno ", env!("CARGO_PKG_VERSION"))]);
    page.control("SH", ["NAME"]).text([roman(format!("dalsegno - {}", about(&command)))]);
    page.control("SH", ["SYNOPSIS"]).text([
        bold("dalsegno "),
        italic("COMMAND "),
        roman("[options] [--] [PROGRAM [ARGS]]"),
    ]);
    page.control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]);
    page.control("SH", ["COMMANDS"]);
    describe_commands(&mut page, "dalsegno", &command);
    page.control("SH", ["OPTIONS"]).text([roman(OPTION_SOURCES)]);
    for option in Key::ALL.iter().map(|key| key.info()) {
        let short = option.short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
        let only = option.only.map(|only| format!(" ({only:?} only)").to_lowercase()).unwrap_or_default();
        entry(
            &mut page,
            &format!("{short}--{}", option.name),
            option.value,
            &format!("{}{only}", option.help),
        );
    }
    page.control("SH", ["FLAGS OF MPIEXEC"]);
    mpiexec::FLAGS.iter().for_each(|flag| entry(&mut page, &flag.spellings(), Some(flag.value), flag.help));
    page.control("SH", ["EXIT STATUS"]);
    STATUSES.iter().for_each(|(status, meaning)| entry(&mut page, status, None, meaning));
    page.control("SH", ["SEE ALSO"])
        .text([roman("The whole manual is in share/doc/dalsegno, under the installation's prefix.")]);
    console::print(page.render())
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

/// With each, its arguments and the flags that are not among the options.
fn describe_commands(page: &mut Roff, words: &str, parent: &Command) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let words = format!("{words} {}", command.get_name());
        if command.has_subcommands() {
            describe_commands(page, &words, command);
            continue;
        }
        let is_own = |arg: &&clap::Arg| !arg.is_hide_set() && Key::named(arg.get_id().as_str()).is_none();
        let spell = |arg: &clap::Arg| {
            let flag = arg.get_long().map(|long| format!("--{long}"));
            let value = arg.get_value_names().into_iter().flatten().map(ToString::to_string);
            let spelled = flag.into_iter().chain(value).collect::<Vec<_>>().join(" ");
            if arg.is_required_set() { spelled } else { format!("[{spelled}]") }
        };
        let mut own: Vec<_> = command.get_arguments().filter(is_own).collect();
        own.sort_by_key(|arg| (arg.is_last_set(), arg.is_positional()));
        entry(page, &words, Some(&own.into_iter().map(spell).collect::<Vec<_>>().join(" ")), &about(command));
    }
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn entry(page: &mut Roff, name: &str, value: Option<&str>, meaning: &str) {
    let value = value.filter(|value| !value.is_empty()).map(|value| italic(format!(" {value}")));
    page.control("TP", [])
        .text([bold(name)].into_iter().chain(value).collect::<Vec<_>>())
        .text([roman(meaning)]);
}
