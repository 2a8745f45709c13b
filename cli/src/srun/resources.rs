//! What each task is to have: its number of processors, and its GPUs as a value of `--bind-gpus`.

use dalsegno_launcher::failure::{Failure, Result};

use super::lists;
use super::words::Words;
use crate::options::slurm;

/// The first two bind GPUs, and the others imply a binding.
const OF_GPUS: [&str; 5] = ["gpu-bind", "tres-bind", "gpus-per-task", "tres-per-task", "ntasks-per-gpu"];

pub fn cpus_per_task(words: &Words) -> Result<Option<usize>> {
    let (own, listed) = (words.count("cpus-per-task")?, per_task(words)?.0);
    if words.is_on_the_line("cpus-per-gpu") {
        let is_listed = listed.is_some() && words.is_on_the_line("tres-per-task");
        if is_listed || words.is_on_the_line("cpus-per-task") {
            return Err(words.wrong("cpus-per-gpu", "it does not go with --cpus-per-task"));
        }
        return Ok(None);
    }
    Ok(if words.is_on_the_line("tres-per-task") && !words.is_on_the_line("cpus-per-task") {
        listed.or(own)
    } else {
        own.or(listed)
    })
}

pub fn bind_gpus(words: &Words) -> Result<Option<String>> {
    let Some((name, kind)) = strongest(words, &OF_GPUS)? else { return Ok(None) };
    let unfit = || unfit(words, name);
    let kind = kind.strip_prefix("verbose,").unwrap_or(&kind);
    match kind.split_once(':').unwrap_or((kind, "")) {
        ("none", _) => unbound(words),
        ("per_task", "0") => Ok(None),
        ("per_task", gpus) => Ok(Some(format!("each:{}", count(gpus).ok_or_else(unfit)?))),
        ("single", tasks) => Ok(Some(format!("shared:{}", count(tasks).ok_or_else(unfit)?))),
        ("map" | "map_gpu", list) => lists::map(list).map(Some).map_err(|why| words.wrong(name, why)),
        ("mask" | "mask_gpu", list) => lists::masks(list).map(Some).map_err(|why| words.wrong(name, why)),
        _ => Err(unfit()),
    }
}

/// How many GPUs each task asks for, however it is bound.
pub fn gpus_per_task(words: &Words) -> Result<Option<usize>> {
    let asked = strongest(words, &OF_GPUS[2..])?;
    Ok(asked.and_then(|(_, kind)| count(kind.strip_prefix("per_task:")?)).filter(|&gpus| gpus > 0))
}

/// The value of `--tres-bind` that the options come to.
pub fn tres_bind(words: &Words) -> Result<Option<String>> {
    Ok(strongest(words, &OF_GPUS)?.map(|(_, kind)| format!("gres/gpu:{kind}")))
}

/// The value of `--tres-per-task`, with the step's `cpus` and `--gpus-per-task` in it.
pub fn tres_per_task(words: &Words, cpus: Option<usize>) -> Option<String> {
    let given = words.text("tres-per-task").unwrap_or_default();
    let mut items: Vec<String> = given.split(',').filter(|item| !item.is_empty()).map(Into::into).collect();
    let is_listed = given.contains("gpu") && !words.is_on_the_line("gpus-per-task");
    if let Some(gpus) = words.text("gpus-per-task").filter(|_| !is_listed) {
        let item = |typed: &str| match typed.rsplit_once(':') {
            Some((kind, count)) => format!("gres/gpu:{kind}={count}"),
            None => format!("gres/gpu={typed}"),
        };
        items.retain(|item| !item.contains("gpu"));
        items.splice(..0, gpus.split(',').map(item));
    }
    items.retain(|item| !item.starts_with("cpu"));
    items.splice(..0, cpus.map(|cpus| format!("cpu={cpus}")));
    (!items.is_empty()).then(|| items.join(","))
}

/// Tasks that are not bound still see only the step's GPUs.
fn unbound(words: &Words) -> Result<Option<String>> {
    let Some((name, kind)) = strongest(words, &OF_GPUS[2..])? else { return Ok(None) };
    match kind.strip_prefix("per_task:") {
        Some("0") => Ok(None),
        Some(gpus) => Ok(Some(format!("pooled:{gpus}"))),
        None => Err(words.wrong(name, "it cannot be honoured with --gpu-bind=none")),
    }
}

/// Which of these options stands, and its binding as `--gpu-bind` spells it. One that is asked for beats one that is
/// implied, then the line beats a variable, and then the earlier stands.
fn strongest(words: &Words, names: &[&'static str]) -> Result<Option<(&'static str, String)>> {
    let mut given: Vec<_> = names.iter().filter_map(|&name| Some((name, words.text(name)?))).collect();
    given.sort_by_key(|(name, text)| {
        let is_implied = match *name {
            "gpu-bind" => false,
            "tres-bind" => !words.is_on_the_line(name) && is_implied_by_the_job(text),
            _ => true,
        };
        (is_implied, !words.is_on_the_line(name))
    });
    for (name, text) in given {
        let unfit = || unfit(words, name);
        let kind = match name {
            "gpu-bind" => text,
            "tres-bind" => {
                text.strip_prefix("gres/gpu:").filter(|kind| !kind.contains('+')).ok_or_else(unfit)?.into()
            }
            "gpus-per-task" => format!("per_task:{}", sum_of_types(&text).ok_or_else(unfit)?),
            "tres-per-task" => match per_task(words)?.1 {
                0 => continue,
                gpus => format!("per_task:{gpus}"),
            },
            _ => format!("single:{text}"),
        };
        return Ok(Some((name, kind)));
    }
    Ok(None)
}

/// sbatch exports the binding that the job's own request implies just as one that was asked for.
fn is_implied_by_the_job(binding: &str) -> bool {
    let asks_by_task = slurm::variable("SLURM_GPUS_PER_TASK").is_some()
        || slurm::variable("SLURM_TRES_PER_TASK").is_some_and(|list| list.contains("gpu"));
    binding.contains("per_task:") && asks_by_task
        || binding.contains("single:") && slurm::variable("SLURM_NTASKS_PER_GPU").is_some()
}

fn unfit(words: &Words, name: &str) -> Failure {
    words.wrong(name, format_args!("{} cannot be honoured", words.text(name).unwrap_or_default()))
}

/// The GPUs in a list such as `volta:3,kepler:1`.
pub fn sum_of_types(list: &str) -> Option<usize> {
    list.split(',').map(|typed| count(typed.rsplit(':').next()?)).sum()
}

/// The processors and the GPUs in a list such as `cpu=4,gres/gpu:a100=2`. Older versions of Slurm write only colons.
fn per_task(words: &Words) -> Result<(Option<usize>, usize)> {
    let (mut cpus, mut gpus) = (None, 0);
    for item in words.text("tres-per-task").iter().flat_map(|list| list.split(',')) {
        let (name, number) = item.rsplit_once(['=', ':']).unwrap_or((item, ""));
        match (&name.split(['/', ':']).collect::<Vec<_>>()[..], count(number)) {
            (["cpu"], Some(number @ 1..)) => cpus = Some(number),
            (["gres", "gpu", ..], Some(number)) => gpus += number,
            // The job has those, and no task is confined by them.
            (["license", ..], _) => {}
            _ => return Err(words.wrong("tres-per-task", format_args!("{item} cannot be honoured"))),
        }
    }
    Ok((cpus, gpus))
}

fn count(text: &str) -> Option<usize> {
    text.parse::<u16>().ok().map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::super::words::of_line;
    use super::*;

    #[test]
    fn each_spelling_has_its_gpus() {
        let cases = [
            ("--tres-per-task=cpu=2", None),
            ("--gpus-per-task=volta:3,kepler:1", Some("each:4")),
            ("--gpus-per-task=1 --gpu-bind=none", Some("pooled:1")),
            ("--gpu-bind=none", None),
            ("--tres-per-task=cpu=2,gres/gpu:a100=2", Some("each:2")),
            ("--tres-per-task=gres:gpu:1", Some("each:1")),
            ("--ntasks-per-gpu=2", Some("shared:2")),
            ("--gpu-bind=verbose,map_gpu:1*2,0", Some("user:1,1,0")),
            ("--tres-bind=gres/gpu:mask:0x3,4", Some("user:0+1,2")),
        ];
        for (line, gpus) in cases {
            assert_eq!(bind_gpus(&of_line(line)).unwrap().as_deref(), gpus, "{line}");
        }
    }
}
