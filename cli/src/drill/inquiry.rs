//! One run with kills, and as many undisturbed runs as it takes to say whose fault a difference is.

use std::collections::HashSet;
use std::time::Duration;

use dalsegno_launcher::console::{counted, duration, say};
use dalsegno_launcher::failure::{Failure, OWN_FAILURE, Result};
use dalsegno_launcher::job::{CutShort, Rollback};
use dalsegno_launcher::report::Report;
use dalsegno_launcher::signals::ending_signal;

use super::fault::fault;
use super::judge::{Finding, Judge};
use super::left_out::Likeness;
use super::plan::Plan;
use super::runner::{Run, Runner};
use super::verdict::Verdict;
use crate::output_file::JsonFile;

/// Recovery is blamed only after all of these. A race may well go the same way twice.
const CONTROLS: [Control; 4] = [Control::Second, Control::Paused, Control::Further, Control::Further];
/// Beyond what the kills have cost, so that a clock of whole seconds must move.
const PAUSE: Duration = Duration::from_millis(1100);
/// For starting processes, and for the leases that a resume waits out.
const SLACK: Duration = Duration::from_secs(5);
const DIFFERS: &str = "The program differs between two undisturbed runs, so this says nothing about recovery";
const INTERRUPTED: &str = "it was interrupted";
const UNSEEN: &str = "no result was compared, as the output has no number and the job's files are on other hosts\n\
    Name its results with --file, --compare or --check.";

/// An undisturbed run after the first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Control {
    Second,
    /// A kill takes time, so a coarse timing may differ with one and never without.
    Paused,
    Further,
}

pub enum Outcome {
    Passed(Verdict),
    Failed(Verdict, Failure),
}

pub struct Inquiry {
    pub runner: Runner,
    judge: Judge,
    report: JsonFile,
    /// The undisturbed run.
    pub first: Run,
    has_second: bool,
    shown: HashSet<Likeness>,
}

impl Inquiry {
    pub fn new(runner: Runner, judge: Judge, report: JsonFile, first: Run) -> Self {
        Self { runner, judge, report, first, has_second: false, shown: HashSet::new() }
    }

    /// Only the last run's output is shown, and only its folder is kept.
    pub fn try_plan(&mut self, plan: &Plan, is_last: bool) -> Result<Outcome> {
        let killed = self.runner.with_kills(plan, is_last)?;
        self.report.write(&Report::new(&killed.record))?;
        let collapse = self.collapse(plan, &killed)?;
        if collapse.is_some() && killed.record.is_stopped_by_divergence {
            let failure = Failure::with_code(killed.record.exit_code, "the job stopped at a divergence");
            return Ok(Outcome::Failed(Verdict::Diverged, failure));
        }
        if collapse.is_none() && killed.record.rollbacks.is_empty() {
            plan.check_landed(&killed).map_err(fault)?;
        }
        let find = |inquiry: &Self| match &collapse {
            Some(what) => Ok(Finding::Differ(what.clone())),
            None => inquiry.judge.compare(&inquiry.first, &killed, "with kills"),
        };
        let (mut finding, mut unsteady) = (find(self)?, None);
        for &control in &CONTROLS[usize::from(self.has_second)..] {
            if unsteady.is_some() || !matches!(finding, Finding::Differ(_)) {
                break;
            }
            unsteady = self.run_control(control, plan, &killed)?;
            finding = find(self)?;
        }
        Ok(self.conclude(plan, &killed, finding, unsteady))
    }

    /// `unsteady` says how an undisturbed run has departed from the first.
    fn conclude(&mut self, plan: &Plan, killed: &Run, finding: Finding, unsteady: Option<String>) -> Outcome {
        if let (Finding::Agree(_, left_out) | Finding::NothingLeft(left_out), None) = (&finding, &unsteady) {
            left_out.tell(&mut self.shown);
        }
        let rollback = killed.record.rollbacks.first();
        let (verdict, words) = match (finding, unsteady) {
            (Finding::Differ(what), Some(how)) => (Verdict::DoesNotRepeat, format!("{what}\n{how}")),
            (_, Some(how)) => (Verdict::DoesNotRepeat, format!("the results cannot be judged\n{how}")),
            (Finding::NothingLeft(_), None) => {
                (Verdict::DoesNotRepeat, format!("no result remains beside what is shown above\n{DIFFERS}."))
            }
            (Finding::NothingSeen, None) => (Verdict::Open, UNSEEN.into()),
            (Finding::Differ(what), None) => (
                Verdict::Ours,
                format!("{what}\nTwo undisturbed runs agree, so it is the recovery that failed."),
            ),
            (Finding::Agree(reason, _), None) if rollback.is_some() => (
                if killed.record.divergences > 0 { Verdict::WentBackForChange } else { Verdict::WentBack },
                reason,
            ),
            (Finding::Agree(reason, _), None) => {
                let kills = counted(plan.count(), "kill");
                say(format_args!("drill passed: {kills} landed, no other rank restarted, and {reason}"));
                return Outcome::Passed(if plan.resumes() { Verdict::Resumed } else { Verdict::Alone });
            }
        };
        let failure = match (killed.record.exit_code, rollback) {
            (0, Some(Rollback { cause, .. })) => fault(format!(
                "the whole job went back, and not only the ranks that were killed\nThe cause: {cause}\nIn the end, {words}"
            )),
            (0, None) => fault(words),
            (code, _) => Failure::with_code(code, words),
        };
        Outcome::Failed(verdict, failure)
    }

    /// The words for it, if the job did not get to its end. It is an error if that says nothing about recovery.
    fn collapse(&self, plan: &Plan, killed: &Run) -> Result<Option<String>> {
        let (code, undisturbed) = (killed.record.exit_code, self.first.record.elapsed);
        match killed.record.cut_short {
            Some(CutShort::TimedOut) => {
                let what = format!(
                    "the run with kills did not end within --timeout; undisturbed, it took {}",
                    duration(undisturbed)
                );
                match self.timeout_shows_a_hang(plan.count(), self.runner.waits(plan)) {
                    true => Ok(Some(what)),
                    false => Err(Failure::with_code(code, what)),
                }
            }
            _ if code == 0 => Ok(None),
            cut_short if ending_signal().is_some() || cut_short == Some(CutShort::Stopped) => {
                Err(Failure::with_code(code, INTERRUPTED))
            }
            _ => Ok(Some("the job did not survive".into())),
        }
    }

    /// Returns the words for it, if this run shows that the program does not repeat itself.
    fn run_control(&mut self, control: Control, plan: &Plan, killed: &Run) -> Result<Option<String>> {
        let (how, name, pauses) = match control {
            Control::Second => {
                ("undisturbed once more, to see if the program repeats itself", "once more", Vec::new())
            }
            Control::Paused => {
                let cost = killed.record.elapsed.saturating_sub(self.first.record.elapsed);
                // A run that has hung says nothing about what a kill costs.
                let length = PAUSE + if killed.record.exit_code == 0 { cost } else { Duration::ZERO };
                (
                    "with pauses in place of the kills, to see what depends on time",
                    "with pauses",
                    plan.pauses(length),
                )
            }
            Control::Further => ("undisturbed again, to rule out chance", "once again", Vec::new()),
        };
        say(format_args!("drill: running {how}"));
        self.has_second = true;
        let run = self.runner.control(&pauses)?;
        if let Err(why) = self.runner.check_sound(&run) {
            return self.blame_program(&run, why).map(Some);
        }
        self.judge.learn(&self.first, &run)?;
        let Finding::Differ(difference) = self.judge.compare(&self.first, &run, name)? else {
            return Ok(None);
        };
        Ok(Some(format!("{DIFFERS}: {difference}")))
    }

    /// For an undisturbed run that has failed. It is an error if the program need not be the cause.
    fn blame_program(&self, run: &Run, why: Failure) -> Result<String> {
        let code = run.record.exit_code;
        match run.record.cut_short {
            _ if ending_signal().is_some() => Err(Failure::with_code(why.exit_code(), INTERRUPTED)),
            Some(CutShort::Stopped) => Err(Failure::with_code(code, INTERRUPTED)),
            Some(CutShort::TimedOut) if !self.timeout_shows_a_hang(0, Duration::ZERO) => Err(why),
            _ if code == OWN_FAILURE => Err(Failure::own("Dalsegno could not complete an undisturbed run")),
            _ => Ok(format!("A second undisturbed run failed, so the program itself is unsteady: {why}")),
        }
    }

    /// Each kill may cost the whole run again.
    fn timeout_shows_a_hang(&self, kills: u64, waits: Duration) -> bool {
        let needed = self.first.record.elapsed.mul_f64(kills as f64 + 2.0) + SLACK + waits;
        self.runner.timeout().is_some_and(|limit| limit > needed)
    }
}
