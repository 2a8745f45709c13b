//! What only Slurm's controller knows: the job's share of each node, and the cluster's configuration.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use dalsegno_launcher::failure::{Failure, Result};
use regex::Regex;

use super::{hosts, slurm};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub gpus: usize,
    /// In MiB. `None` where Slurm does not count it.
    pub memory: Option<usize>,
}

/// By the node's name.
pub type Shares = BTreeMap<String, Share>;

pub fn shares() -> Result<Shares> {
    let job = slurm::variable("SLURM_JOB_ID").unwrap_or_default();
    let shown = ask(&["--details", "show", "job", &job])
        .map_err(|why| Failure::own(format!("cannot ask scontrol for the job's GPUs and memory: {why}")))?;
    Ok(parse(&shown, &job))
}

/// A number in slurm.conf. `None` if it cannot be had.
pub fn configured(name: &str) -> Option<u64> {
    setting(name).ok()??.parse().ok()
}

/// Whether a list in slurm.conf is known to have this word.
pub fn lists(name: &str, word: &str) -> bool {
    setting(name).ok().flatten().is_some_and(|list| list.split(',').any(|its| its.eq_ignore_ascii_case(word)))
}

/// The first word of a value in slurm.conf.
pub fn setting(name: &str) -> Result<Option<&'static str>> {
    static SHOWN: LazyLock<std::result::Result<String, String>> = LazyLock::new(|| ask(&["show", "config"]));
    let shown =
        SHOWN.as_ref().map_err(|why| Failure::own(format!("cannot ask scontrol for {name}: {why}")))?;
    let value = shown.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix('='));
    Ok(value.and_then(|value| value.split_whitespace().next()))
}

fn ask(words: &[&str]) -> std::result::Result<String, String> {
    let mut command = Command::new("scontrol");
    // It may list the clusters that the job could have gone to, and scontrol takes only one.
    if slurm::variable("SLURM_CLUSTERS") != slurm::variable("SLURM_CLUSTER_NAME") {
        command.env_remove("SLURM_CLUSTERS");
    }
    let shown = command.args(words).output().map_err(|cause| cause.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if shown.status.success() { Ok(text(&shown.stdout)) } else { Err(text(&shown.stderr)) }
}

/// The number of an array's own job shows all of its jobs.
fn parse(shown: &str, job: &str) -> Shares {
    let count = Regex::new(r"(?:GRES=|,)gpu:(?:[^:,]+:)?(\d+)\(IDX").expect("a valid pattern");
    let head = format!("JobId={job} ");
    let own = shown.lines().skip_while(|line| !line.starts_with(&head)).skip(1);
    let mut shares = Shares::new();
    for line in own.take_while(|line| !line.starts_with("JobId=")) {
        let Some((nodes, rest)) = line.trim().strip_prefix("Nodes=").and_then(|line| line.split_once(' '))
        else {
            continue;
        };
        let gpus = count.captures_iter(rest).filter_map(|found| found[1].parse::<usize>().ok()).sum();
        let memory = rest.split(' ').find_map(|word| word.strip_prefix("Mem=")?.parse().ok());
        let share = Share { gpus, memory: memory.filter(|&memory| memory > 0) };
        shares.extend(hosts::parse_list(nodes).into_iter().flatten().map(|host| (host.name, share)));
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_of_every_type_count_and_only_the_jobs_own() {
        let shown = "JobId=71 ArrayJobId=7\n  Nodes=other CPU_IDs=0 GRES=gpu:1(IDX:0)\n\n\
            JobId=7 ArrayJobId=7\n NumNodes=4\n  Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0,3)\n\
            Nodes=n3 CPU_IDs=0 Mem=900 GRES=nic:1(IDX:0),gpu:a100:3(IDX:0-2),gpu:4090:1(IDX:3)\n Nodes=n4 CPU_IDs=0 GRES=\n\
            JobId=72 ArrayJobId=7\n  Nodes=n1 CPU_IDs=4 GRES=gpu:1(IDX:1)\n";
        let expected = [("n1", 2, None), ("n2", 2, None), ("n3", 4, Some(900)), ("n4", 0, None)];
        let expected = expected.map(|(node, gpus, memory)| (node.to_owned(), Share { gpus, memory }));
        assert_eq!(parse(shown, "7"), expected.into());
    }
}
