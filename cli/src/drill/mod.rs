//! `dalsegno drill`: one run undisturbed, one with real kills for each seed, and a comparison.

mod capture;
mod compare;
mod fault;
mod files;
mod judge;
mod plan;
mod runner;
mod varying;
mod written;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use dalsegno_agent::Program;
use dalsegno_launcher::console::{counted, say, shell_line};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::CutShort;
use dalsegno_launcher::progress::Progress;
use dalsegno_launcher::report::Report;
use dalsegno_launcher::signals::ending_signal;
use fault::fault;
use judge::{Judge, Verdict};
use plan::Plan;
use runner::{Run, Runner};
use varying::Varying;

use crate::builtin;
use crate::options::{self, Given, Key, Kill, Options, Seeds};
use crate::output_file::JsonFile;
use crate::program::find_program;

/// So many of the paths that are left out are named.
const NAMED: usize = 8;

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
    if settings.log.is_none() {
        return Err(Failure::usage("a drill needs the log: with --log off, no rank can be restarted"));
    }
    let named = options.kill.concat();
    if named.iter().filter(|&&kill| kill == Kill::Job).count() > 1 {
        return Err(Failure::usage("--kill: a drill kills the whole job only once"));
    }
    let drawn = options.kills.unwrap_or(named.is_empty().into());
    let (seeds, judge, report) =
        (seeds(&options), Judge::new(&options), JsonFile::new(options.report.clone())?);
    let ranks = counted(settings.ranks as u64, "rank");
    let program = crate::program::with_only(settings.only_variables.as_deref(), program);
    let mut runner = Runner::new(&options, settings, program, judge.needs_texts())?;

    say(format_args!("drill: running {ranks} undisturbed"));
    let first = runner
        .undisturbed(false)
        .and_then(|first| is_sound(&first, drawn > 0 || !named.is_empty()).map(|()| first));
    let first = first.map_err(|failure| failed(failure, given, *seeds.start(), &asked))?;
    let mut drill = Drill { runner, judge, report, first, varying: Varying::default(), named, drawn };
    let more_seeds = seeds.end() - seeds.start();
    let mut progress = (more_seeds > 0).then(|| Progress::start("drilling", more_seeds.saturating_add(1)));
    for seed in seeds.clone() {
        drill.try_seed(seed, seed == *seeds.end()).map_err(|failure| failed(failure, given, seed, &asked))?;
        progress.iter_mut().for_each(|progress| progress.advance(1));
    }
    if progress.is_some() {
        say(format_args!("drill passed with every seed from {} to {}", seeds.start(), seeds.end()));
    }
    Ok(0)
}

struct Drill {
    runner: Runner,
    judge: Judge,
    report: JsonFile,
    /// The undisturbed run.
    first: Run,
    varying: Varying,
    named: Vec<Kill>,
    /// How many more kills each seed chooses.
    drawn: u64,
}

impl Drill {
    /// Only the last run's output is shown, and only its folder is kept.
    fn try_seed(&mut self, seed: u64, is_last: bool) -> Result<()> {
        let plan = Plan::new(seed, &self.named, self.drawn, &self.first.record).map_err(fault)?;
        let kills = counted(plan.count(), "kill");
        say(format_args!("drill: running again with {kills}, seed {seed}"));
        let second = self.runner.with_kills(&plan, is_last)?;
        self.report.write(&Report::new(&second.record))?;
        let mut again = None;
        let failure = match second.record.exit_code {
            code if second.record.cut_short == Some(CutShort::TimedOut) => {
                return Err(Failure::with_code(code, "the run with kills did not end within --timeout"));
            }
            code @ 1.. if ending_signal().is_some() => {
                return Err(Failure::with_code(code, "it was interrupted"));
            }
            0 if second.record.rollbacks.is_empty() => {
                plan.check_deaths(&second.record).map_err(fault)?;
                let mut differing = self.judge.differing(&self.first, &second)?;
                if !differing.iter().all(|path| self.varying.covers(path, &self.first.written)) {
                    again = Some(self.run_again());
                }
                differing.retain(|path| self.varying.covers(path, &self.first.written));
                match self.judge.compare(&self.first, &second, "with kills", &differing)? {
                    Verdict::Agree(verdict) => {
                        tell_of_left_out(&differing);
                        say(format_args!(
                            "drill passed: {kills} landed, no other rank restarted, and {verdict}"
                        ));
                        return Ok(());
                    }
                    Verdict::Differ(difference) => fault(difference),
                }
            }
            0 => fault("the whole job went back, and not only the ranks that were killed"),
            code => Failure::with_code(code, "the job did not survive"),
        };
        let again = again.unwrap_or_else(|| self.run_again());
        Err(self.lay_blame(failure, again))
    }

    /// Returns the run, and the paths in which it differs from the first. Those vary by themselves.
    fn run_again(&mut self) -> Result<(Run, Vec<PathBuf>)> {
        say("drill: running undisturbed once more, to see if the program repeats itself");
        let again = self.runner.undisturbed(true)?;
        is_sound(&again, false)?;
        let differing = self.judge.differing(&self.first, &again)?;
        self.varying.learn(&self.first.written, &again.written, differing.iter().cloned());
        Ok((again, differing))
    }

    /// One more undisturbed run tells a program that does not repeat itself from a failed recovery.
    fn lay_blame(&mut self, failure: Failure, again: Result<(Run, Vec<PathBuf>)>) -> Failure {
        let again =
            again.and_then(|(again, varying)| self.judge.compare(&self.first, &again, "once more", &varying));
        let blame = match again {
            Ok(Verdict::Agree(_)) => "Two undisturbed runs agree, so it is the recovery that failed.".into(),
            Ok(Verdict::Differ(difference)) => format!(
                "The program differs between two undisturbed runs, so this says nothing about recovery: \
                 {difference}\nLeave out what varies with --compare, or use --tolerance or --check."
            ),
            Err(why) => format!("A second undisturbed run failed, so the program itself is unsteady: {why}"),
        };
        let kept = self.runner.keep_results().display();
        Failure::with_code(
            failure.exit_code(),
            format!("{failure}\n{blame}\nEach run's results are in {kept}."),
        )
    }
}

fn tell_of_left_out(paths: &[PathBuf]) {
    if !paths.is_empty() {
        let names: Vec<_> = paths.iter().take(NAMED).map(|path| path.display().to_string()).collect();
        let more =
            if paths.len() > NAMED { format!(" and {} more", paths.len() - NAMED) } else { String::new() };
        say(format_args!(
            "drill: left out, as they differ between undisturbed runs too: {}{more}",
            names.join(", ")
        ));
    }
}

fn is_sound(undisturbed: &Run, has_kills: bool) -> Result<()> {
    match undisturbed.record.exit_code {
        0 if has_kills && !undisturbed.record.joined => {
            Err(fault("the program does not use Dalsegno, so no kill can land"))
        }
        0 => Ok(()),
        code if undisturbed.record.cut_short.is_some() => {
            Err(Failure::with_code(code, "the undisturbed run did not end within --timeout"))
        }
        code => Err(Failure::with_code(code, "the job fails even undisturbed")),
    }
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

/// Adds the command that repeats this seed, from any folder and without the environment's options.
fn failed(failure: Failure, given: &Given, seed: u64, (subcommand, rest): &Asked) -> Failure {
    let own = std::env::current_exe().map_or("dalsegno".into(), OsString::from);
    let flags = given.clone().without(Key::Seeds).without(Key::Seed).to_flags();
    let words =
        [&[own, subcommand.into(), "--seed".into(), seed.to_string().into()], &flags[..], rest].concat();
    let folder = shell_line(&[std::env::current_dir().unwrap_or(".".into()).into()]);
    let message = format!(
        "drill FAILED with --seed {seed}: {failure}\nTo repeat it: cd {folder} && {}",
        shell_line(&words)
    );
    Failure::with_code(failure.exit_code(), message)
}
