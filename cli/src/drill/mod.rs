//! `dalsegno drill`: one run undisturbed, one with real kills for each seed, a comparison, and a verdict.

mod capture;
mod check;
mod compare;
mod difference;
mod fault;
mod files;
mod inquiry;
mod judge;
mod left_out;
mod plan;
mod runner;
mod spared;
mod text;
mod varying;
mod verdict;
mod written;

use std::ffi::OsString;
use std::ops::RangeInclusive;

use dalsegno_agent::Program;
use dalsegno_launcher::console::{counted, say, shell_line};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::progress::Progress;
use dalsegno_launcher::settings::Settings;
use fault::fault;
use inquiry::{Inquiry, Outcome};
use judge::Judge;
use plan::Plan;
use runner::Runner;
use verdict::Verdict;

use crate::builtin;
use crate::options::{self, Given, Key, Kill, Options, Seeds};
use crate::output_file::JsonFile;
use crate::program::find_program;

/// The subcommand, and the words that followed its options.
type Asked = (&'static str, Vec<OsString>);

pub fn main(given: Given, argv: Vec<OsString>) -> Result<u8> {
    let words = argv.first().map(|_| "--".into()).into_iter().chain(argv.clone()).collect();
    let program = if argv.is_empty() { builtin::program(builtin::HEAT)? } else { find_program(argv)? };
    start(&given.or_default(Key::Ranks, "4"), program, ("drill", words))
}

pub fn start(given: &Given, program: Program, asked: Asked) -> Result<u8> {
    let options = given.parse()?;
    let settings = options::settings(&options)?;
    let named = options.kill.concat();
    check_usage(&named, &settings)?;
    let drawn = options.kills.unwrap_or(named.is_empty().into());
    let (seeds, judge, report) =
        (seeds(&options), Judge::new(&options, &settings), JsonFile::new(options.report.clone())?);
    let (ranks, blocks) = (counted(settings.ranks as u64, "rank"), settings.cluster.blocks.clone());
    if !settings.cluster.is_on_this_machine() {
        say("drill: on other hosts, only the files that --file names are put back and compared");
    }
    let program = crate::program::with_only(settings.only_variables.as_deref(), program);
    let mut runner = Runner::new(&options, settings, program, judge.needs_texts())?;
    let unfinished = |failure, seed| failed(failure, &Verdict::Open.to_string(), given, seed, &asked);

    say(format_args!("drill: running {ranks} undisturbed"));
    let first =
        runner.first(drawn > 0 || !named.is_empty()).map_err(|why| unfinished(why, *seeds.start()))?;
    let mut inquiry = Inquiry::new(runner, judge, report, first);
    let more_seeds = seeds.end() - seeds.start();
    let mut progress = (more_seeds > 0).then(|| Progress::start("drilling", more_seeds.saturating_add(1)));
    let mut last = Verdict::Open;
    for seed in seeds.clone() {
        let plan = Plan::new(seed, &named, drawn, &blocks, &inquiry.first.record);
        let plan = plan.map_err(|why| unfinished(fault(why), seed))?;
        say(format_args!("drill: running again with {}, seed {seed}", counted(plan.count(), "kill")));
        match inquiry.try_plan(&plan, seed == *seeds.end()).map_err(|why| unfinished(why, seed))? {
            Outcome::Passed(verdict) => last = verdict,
            Outcome::Failed(verdict, failure) => {
                let kept = inquiry.runner.keep_results().display();
                let ending = format!("{verdict}\nEach run's results are in {kept}.");
                return Err(failed(failure, &ending, given, seed, &asked));
            }
        }
        progress.iter_mut().for_each(|progress| progress.advance(1));
    }
    if progress.is_some() {
        say(format_args!("drill passed with every seed from {} to {}", seeds.start(), seeds.end()));
    }
    say(last);
    Ok(0)
}

fn check_usage(named: &[Kill], settings: &Settings) -> Result<()> {
    let wide: Vec<_> = named.iter().filter(|kill| !matches!(kill, Kill::Rank(..))).collect();
    let nodes = settings.cluster.blocks.count();
    let why = match wide[..] {
        _ if settings.log.is_none() => {
            "a drill needs the log: with --log off, no rank can be restarted".into()
        }
        [_, _, ..] => "--kill: a drill takes one of node, job and stop, and that only once".into(),
        [Kill::Node(_)] if nodes < 2 => "--kill node: the job needs ranks on at least two nodes".into(),
        [Kill::Node(Some(node))] if *node >= nodes => {
            format!("--kill node:{node}: the nodes with ranks are numbered from 0 to {}", nodes - 1)
        }
        _ => return Ok(()),
    };
    Err(Failure::usage(why))
}

/// A count of seeds begins with `--seed`. A range gives way to it.
fn seeds(options: &Options) -> RangeInclusive<u64> {
    match (&options.seeds, options.seed) {
        (Some(Seeds::Count(count)), seed) => {
            let first = seed.unwrap_or(1);
            first..=first.saturating_add(count - 1)
        }
        (Some(Seeds::Range(range)), None) => range.clone(),
        (_, seed) => {
            let only = seed.unwrap_or_else(plan::random_seed);
            only..=only
        }
    }
}

/// Adds the verdict, and the command that repeats this seed, from any folder and without the environment's options.
fn failed(failure: Failure, verdict: &str, given: &Given, seed: u64, (subcommand, rest): &Asked) -> Failure {
    let own = std::env::current_exe().map_or("dalsegno".into(), OsString::from);
    let flags = given.clone().without(Key::Seeds).without(Key::Seed).to_flags();
    let words =
        [&[own, subcommand.into(), "--seed".into(), seed.to_string().into()], &flags[..], rest].concat();
    let folder = shell_line(&[std::env::current_dir().unwrap_or(".".into()).into()]);
    let message = format!(
        "drill FAILED with --seed {seed}: {failure}\n{verdict}\nTo repeat it: cd {folder} && {}",
        shell_line(&words)
    );
    Failure::with_code(failure.exit_code(), message)
}
