//! `dalsegno clean`: listing what ended jobs have left, and removing it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};
use dalsegno_launcher::console::{self, bytes, say, shell_line};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{Leftover, Status};

use crate::inspect::{finding, table};

pub fn command() -> Command {
    let jobs = Arg::new("jobs").value_name("JOB_DIR").num_args(0..).value_parser(value_parser!(PathBuf));
    Command::new("clean")
        .about("List your stopped and failed jobs with their sizes, or remove those that are named")
        .arg(jobs.help("The folder of a job to remove"))
}

pub fn main(matches: &ArgMatches) -> Result<u8> {
    let Some(paths) = matches.get_many::<PathBuf>("jobs") else { return list() };
    // None is removed unless all can be.
    let jobs =
        paths.map(|path| removable(finding::job_in(path).map(Leftover::of)?)).collect::<Result<Vec<_>>>()?;
    for job in jobs {
        let (path, size, spared) = (job.dir().path.clone(), job.size(), job.spared.clone());
        // It may have gone with another folder of the same job.
        if finding::job_in(&path).is_ok() {
            job.remove()?;
            say(format_args!("removed the job in {}, which took {}", path.display(), bytes(size)));
            for place in spared {
                say(format_args!("{} stays, as another copy of the job may need it", place.display()));
            }
        }
    }
    Ok(0)
}

fn removable(job: Leftover) -> Result<Leftover> {
    let why = match job.dir() {
        dir if !finding::is_ours(dir) => "belongs to another user",
        _ if job.is_running() => "is still running",
        _ => return Ok(job),
    };
    Err(Failure::usage(format!("the job in {} {why}, so nothing is removed", job.dir().path.display())))
}

fn list() -> Result<u8> {
    let mut seen = BTreeSet::new();
    let dirs = finding::usual_places().flatten().filter(|dir| seen.insert(dir.path.canonicalize().ok()));
    let mut rows: Vec<_> =
        dirs.map(Leftover::of).filter(|job| !job.is_running()).map(|job| row(&job)).collect();
    if rows.is_empty() {
        say("no job of yours has left anything in $TMPDIR, /var/tmp, /tmp or this folder");
        return Ok(0);
    }
    rows.sort();
    let rows = table::titled(["folder", "size", "ended", "recovery line", "command"], rows.into_iter());
    console::print(table::columns(&rows, &[0, 2, 3, 4]))
}

fn row(job: &Leftover) -> [String; 5] {
    let ended = match Status::read(job.dir()).ok().and_then(|status| status.exit_code) {
        Some(code) => format!("with status {code}"),
        None => "abruptly".into(),
    };
    [
        shell_line(&[job.dir().path.clone().into()]),
        bytes(job.size()),
        ended,
        if job.has_lines() { "yes" } else { "no" }.into(),
        job.description.as_ref().map(|its| shell_line(&its.argv)).unwrap_or_default(),
    ]
}
