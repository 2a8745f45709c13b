//! What a step may ask for with a variable, one value of an option or a pair of options, and cannot have.

use dalsegno_launcher::failure::{Failure, Result};

use super::table::REFUSED_VARIABLES;
use super::words::Words;
use crate::options::slurm;

/// srun refuses a line with both of a pair. A variable gives way to its rival on the line.
pub const RIVALS: [(&str, &str); 7] = [
    ("exact", "whole"),
    ("exclusive", "overlap"),
    ("exclusive", "oversubscribe"),
    ("quiet", "verbose"),
    ("ntasks-per-gpu", "gpus-per-task"),
    ("ntasks-per-gpu", "tres-per-task"),
    ("ntasks-per-gpu", "ntasks-per-node"),
];

/// Or with one of these and a list that has its resource.
const LISTED: [(&str, &str, &str); 3] = [
    ("cpus-per-task", "tres-per-task", "cpu"),
    ("gpus-per-task", "tres-per-task", "gpu"),
    ("gpus-per-node", "gres", "gpu"),
];

pub fn check(words: &Words) -> Result<()> {
    check_rivals(words)?;
    if let Some((variable, name)) =
        REFUSED_VARIABLES.iter().find(|(variable, _)| slurm::variable(variable).is_some())
    {
        return Err(Failure::usage(format!(
            "{variable} stands for --{name}, which cannot be honoured; unset it"
        )));
    }
    let is_zero = |text: &str| text.parse() == Ok(0);
    let refuse =
        |name, is_refused: &dyn Fn(&str) -> bool, why| match words.text(name).filter(|text| is_refused(text))
        {
            Some(text) => Err(words.wrong(name, format_args!("{text} cannot be honoured, as {why}"))),
            None => Ok(()),
        };
    let binds = |text: &str| text.split(',').any(|word| !["", "no", "none", "q", "quiet"].contains(&word));
    let is_off = |text: &str| ["off", "no"].contains(&&*text.to_lowercase());
    let is_no_sharing = |text: &str| {
        !["", "allocation", "exclusive", "mcs", "oversubscribe", "topo", "user"]
            .contains(&&*text.to_lowercase())
    };
    refuse("no-kill", &is_off, "a job goes on after the loss of a node")?;
    refuse("wait", &|text| !is_zero(text), "a job waits for all of its ranks")?;
    refuse("exclusive", &is_no_sharing, "srun does not know it")?;
    refuse("mpi", &|text| text == "list", "the ranks need no plugin of Slurm's")?;
    refuse("mem-bind", &binds, "only processors are bound")
}

fn check_rivals(words: &Words) -> Result<()> {
    let listed =
        LISTED.into_iter().filter(|(_, list, part)| words.text(list).is_some_and(|text| text.contains(part)));
    let by_value = [
        (words.has("whole") && super::is_exclusive(words)).then_some(("exclusive", "whole")),
        words.text("nodes").filter(|nodes| nodes.contains('-')).map(|_| ("ntasks-per-gpu", "nodes")),
    ];
    let mut pairs = RIVALS
        .into_iter()
        .chain(listed.map(|(one, list, _)| (one, list)))
        .chain(by_value.into_iter().flatten());
    match pairs.find(|(one, other)| words.is_on_the_line(one) && words.is_on_the_line(other)) {
        Some((one, other)) => Err(words.wrong(one, format_args!("it does not go with --{other}"))),
        None => Ok(()),
    }
}

/// Each component of such a job has variables of its own.
pub fn check_allocation() -> Result<()> {
    match slurm::variable("SLURM_HET_SIZE") {
        Some(_) => Err(Failure::usage("SLURM_HET_SIZE: a heterogeneous job cannot be honoured")),
        None => Ok(()),
    }
}
