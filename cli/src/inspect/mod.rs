//! The commands that look into a job's folder. None of them changes it.

pub mod finding;
mod log;
mod replay;
mod report;
mod status;
pub mod table;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use dalsegno_launcher::failure::Result;

pub fn commands() -> [Command; 4] {
    let job = || {
        Arg::new("job").value_name("JOB_DIR").help("The job's folder").value_parser(value_parser!(PathBuf))
    };
    let of_job =
        |name: &'static str, about: &'static str| Command::new(name).about(about).arg(job().required(true));
    let flag = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
    };
    let option = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let rank = |name, help| option(name, "RANK", help).value_parser(value_parser!(u32));
    let status = Command::new("status")
        .about("Show what each rank of a job is doing, and what it waits for")
        .arg(job().help("The job's folder [default: that of the job which is running]"))
        .arg(flag("watch", "Show it anew each second, until the job ends"))
        .arg(flag("json", "Print JSON; with --watch, one line each time"));
    let report = of_job("report", "Show what happened in a job that has ended")
        .arg(option("html", "FILE", "Also write a web page with plots").value_parser(value_parser!(PathBuf)))
        .arg(flag("json", "Print the JSON of run's --report"));
    let show = of_job("show", "Print the logged messages, or the ranks' events")
        .arg(rank("rank", "Only what this rank sent or was sent"))
        .arg(rank("peer", "Only what has this rank at the other end"))
        .arg(
            option("tag", "TAG", "Only the program's own messages with this tag")
                .value_parser(value_parser!(i32)),
        )
        .arg(flag("events", "Print events instead: sends, wildcard matches, polls and clock readings"));
    let log = Command::new("log")
        .about("Read the logs of a job that has ended")
        .subcommand_required(true)
        .subcommands([
            of_job("list", "Show how much each rank's logs hold, and the recovery lines"),
            show,
            of_job("verify", "Check every checksum, and name what is damaged"),
        ]);
    let wrapper =
        Arg::new("wrapper").value_name("WRAPPER").help("A command to run it under, such as gdb or valgrind");
    let replay = of_job("replay", "Run one rank alone, from the logs of a job that has ended")
        .arg(rank("rank", "The rank to run").required(true))
        .arg(option(
            "from",
            "beginning|last|N",
            "Start from there, or from checkpoint N [default: the earliest that can be]",
        ))
        .arg(wrapper.num_args(1..).last(true).value_parser(value_parser!(OsString)));
    [status, report, log, replay]
}

/// `name` is that of one of the [`commands`].
pub fn main(name: &str, matches: &ArgMatches) -> Result<u8> {
    let (name, matches) = matches.subcommand().unwrap_or((name, matches));
    let Some(path) = matches.get_one::<PathBuf>("job") else {
        return status::main(&finding::running_job()?, matches);
    };
    let dir = finding::job_in(path)?;
    if name == "status" {
        return status::main(&dir, matches);
    }
    finding::check_ended(&dir)?;
    match name {
        "report" => report::main(&dir, matches),
        "list" => log::list(&dir),
        "show" => log::show(&dir, matches),
        "verify" => log::verify(&dir),
        _ => replay::main(&dir, matches),
    }
}
