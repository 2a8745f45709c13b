//! `dalsegno replay`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::ArgMatches;
use dalsegno_agent::{INPUT_VARIABLE, JobDir, KeptLogs, KeptRank, Program, Solo, SoloEnd, SoloNews, Trimmed};
use dalsegno_core::{Milestone, Rank};
use dalsegno_launcher::console::{counted, say};
use dalsegno_launcher::failure::{Failure, OWN_FAILURE, Result, signalled};
use dalsegno_launcher::job::{self, Description, History, Waiting};
use dalsegno_logging::checkpoint_file;
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::{Counts, End, Life};

use super::finding;
use crate::options::Given;
use crate::program::{self, find_program};

const KEEP_ALL: &str = "run the job with --keep-all, which trims nothing";

pub fn main(dir: &JobDir, matches: &ArgMatches) -> Result<u8> {
    let logs = finding::logs(dir)?;
    let rank = finding::check_rank(&logs, "rank", matches.get_one("rank").copied().unwrap_or_default())?;
    let shortcomings = finding::shortcomings(&logs);
    let Some(kept) = logs.ranks.get(&rank).filter(|kept| kept.closing.is_some()) else {
        return Err(Failure::own(format!("rank {rank} cannot be replayed: {}", shortcomings.join("; "))));
    };
    shortcomings.into_iter().for_each(say);
    let from = choose_start(&logs, kept, matches.get_one::<String>("from").map(String::as_str))?;
    let options = Given::default().or_stored(&Description::read(dir)?.options)?.parse()?;
    let mut input = Vec::new();
    if options.input_to.include(rank) {
        let recorded = History::read(dir).map_err(Failure::own)?.input;
        job::read_input(dir, recorded, &mut input).map_err(Failure::own)?;
    }
    let wrapper: Vec<OsString> = matches.get_many("wrapper").into_iter().flatten().cloned().collect();
    let (program, working_dir) = program(dir, rank)?;
    let mut command = command(&program, &wrapper, !input.is_empty())?;
    command.current_dir(working_dir).envs(program.environment);
    for prefix in ["DALSEGNO", "OMPI_COMM_WORLD"] {
        command
            .env(format!("{prefix}_RANK"), rank.to_string())
            .env(format!("{prefix}_SIZE"), logs.job_size.to_string());
    }

    say(format_args!("replaying rank {rank} of {} from {}", logs.job_size, name(from)));
    let solo = Solo {
        logs: &logs,
        rank: kept,
        from,
        command,
        input,
        unrecorded: options.unrecorded,
        is_debugger: is_gdb(&wrapper),
        failure: OWN_FAILURE.into(),
    };
    let ended = solo.run(|news| tell(rank, news)).map_err(Failure::own)?;
    Ok(conclude(kept, &ended, wrapper.is_empty()))
}

/// A checkpoint or a snapshot, or `None` for the beginning.
fn choose_start<'a>(logs: &KeptLogs, kept: &'a KeptRank, asked: Option<&str>) -> Result<Option<&'a Record>> {
    let (rank, checkpoints) = (kept.rank, kept.checkpoints.iter().map(Some));
    let candidates: Vec<_> = match asked {
        None => [None].into_iter().chain(checkpoints).collect(),
        Some("beginning") => vec![None],
        Some("last") => vec![kept.checkpoints.last()],
        Some(word) => {
            let number = |record: &Record| record.summary.point().ordinal().unwrap_or(0).to_string();
            let named = kept.checkpoints.iter().rfind(|record| number(record) == word);
            vec![Some(named.ok_or_else(|| {
                let held = match &kept.checkpoints[..] {
                    [] => "no checkpoint".into(),
                    [only] => format!("only checkpoint {}", number(only)),
                    [first, .., last] => format!("checkpoints {} to {}", number(first), number(last)),
                };
                Failure::usage(format!(
                    "--from: '{word}' is not beginning, last or a checkpoint; rank {rank} has {held}"
                ))
            })?)]
        }
    };
    let mut first_obstacle = None;
    for &from in &candidates {
        let trimmed = logs.trimmed(kept, from.map(|record| &record.summary)).map_err(Failure::own)?;
        let damage = || {
            let summary = &from?.summary;
            checkpoint_file::check(
                &checkpoint_file::path(&logs.dir.rank(rank), summary.number),
                summary.digest,
            )
            .err()
        };
        let Some(obstacle) = trimmed.map(describe_trimmed).or_else(|| Some(damage()?.to_string())) else {
            first_obstacle.into_iter().for_each(say);
            return Ok(from);
        };
        first_obstacle
            .get_or_insert(format!("rank {rank} cannot be replayed from {}: {obstacle}", name(from)));
    }
    Err(Failure::own(first_obstacle.unwrap_or_default()))
}

fn describe_trimmed(trimmed: Trimmed) -> String {
    let what = match trimmed {
        Trimmed::Events(events) => format!("its events {} to {}", events.start, events.end - 1),
        Trimmed::Messages(sender, run) => {
            format!("its messages {} to {} from rank {sender}", run.start, run.end - 1)
        }
    };
    format!("{what} were trimmed; {KEEP_ALL}")
}

fn name(from: Option<&Record>) -> String {
    from.map(|record| record.summary.point()).unwrap_or_default().to_string()
}

/// What the rank ran, and where.
fn program(dir: &JobDir, rank: Rank) -> Result<(Program, PathBuf)> {
    let description = Description::read(dir)?;
    let stored_dir = Some(PathBuf::from(&description.working_dir)).filter(|dir| dir.is_dir());
    let working_dir = stored_dir.map_or_else(std::env::current_dir, Ok).map_err(Failure::usage)?;
    let program = Program {
        argv: description.argv.clone(),
        parts: description.parts.clone(),
        ..find_program(vec![description.path.clone()])?
    };
    if let Some(path) = description.changed_file(&program, &working_dir) {
        say(format_args!(
            "{} has changed since the job ran; it must still make the same calls",
            path.display()
        ));
    }
    Ok(program.of_rank(rank, &working_dir))
}

fn command(program: &Program, wrapper: &[OsString], has_input: bool) -> Result<Command> {
    let arguments = program.argv.iter().skip(1);
    let Some((tool, options)) = wrapper.split_first() else {
        let mut command = Command::new(&program.path);
        program.argv.first().inspect(|name| _ = command.arg0(name));
        command.args(arguments).stdin(Stdio::null());
        return Ok(command);
    };
    let mut command = Command::new(program::locate(std::slice::from_ref(tool), Path::new(""))?);
    if is_gdb(wrapper) && has_input {
        // gdb's own standard input stays the user's.
        command.args(["-iex", &format!(r#"set exec-wrapper sh -c 'exec "$@" <"${INPUT_VARIABLE}"' sh"#)]);
    }
    command.args(options);
    if is_gdb(wrapper) && !options.iter().any(|option| option == "--args" || option == "-args") {
        command.arg("--args");
    }
    command.arg(&program.path).args(arguments);
    Ok(command)
}

fn is_gdb(wrapper: &[OsString]) -> bool {
    wrapper
        .first()
        .and_then(|tool| Path::new(tool).file_name()?.to_str())
        .is_some_and(|name| name.contains("gdb"))
}

fn tell(rank: Rank, news: SoloNews) {
    match news {
        SoloNews::LogsEnded(awaited) => {
            let what = awaited
                .map_or("another rank".into(), |awaited| Waiting::new(awaited, Duration::ZERO).description);
            say(format_args!(
                "the logs end here: rank {rank} waits for {what}, and the job ended before that came"
            ));
        }
        SoloNews::PayloadDiffered(what) => {
            say(format_args!("{what}\n  The replay is going on, as only the bytes differ."))
        }
        SoloNews::Failed(why) => say(format_args!("the replay cannot go on: {why}")),
    }
}

/// Compares the rank's end with that in the job, and returns the exit status.
fn conclude(kept: &KeptRank, &SoloEnd { end, reached, cut_short }: &SoloEnd, is_bare: bool) -> u8 {
    let describe = |end: End, counts: Counts| {
        let how = match end {
            End::Exited(code) => format!("exited with status {code}"),
            End::Killed(signal) => format!("died of signal {signal}"),
        };
        let (sends, receives) = (counts[Milestone::Send], counts[Milestone::Receive]);
        format!("{how} after {} and {}", counted(sends, "send"), counted(receives, "receive"))
    };
    // A wrapper's exit status may be its own.
    if !cut_short && (is_bare || matches!(end, End::Killed(_))) {
        let reached = reached.unwrap_or_default();
        let is_alike =
            |life: &Life| status(life.end) == status(end) && life.reached.messages() == reached.messages();
        let comparison = match kept.lives.last() {
            _ if kept.lives.iter().any(is_alike) => ", as it did in the job".into(),
            Some(last) => format!("; in the job it {}", describe(last.end, last.reached)),
            None => String::new(),
        };
        say(format_args!("rank {} {}{comparison}", kept.rank, describe(end, reached)));
    }
    if cut_short { OWN_FAILURE } else { status(end) }
}

/// As a shell reports it, so it is the same for a rank behind a script.
fn status(end: End) -> u8 {
    match end {
        End::Exited(code) => code as u8,
        End::Killed(signal) => signalled(signal),
    }
}
