//! The Slurm allocation that this process runs in, as its variables describe it.

use dalsegno_launcher::cluster::slurm::is_in_a_batch_script;
pub use dalsegno_launcher::cluster::slurm::{is_allocated, is_in_a_step};
use dalsegno_launcher::failure::{Failure, Result};

use super::hosts::{self, Host};

/// Each node's slots are the tasks that it has been given.
pub fn nodes() -> Result<Option<Vec<Host>>> {
    let Some(list) = variable("SLURM_JOB_NODELIST").filter(|_| is_allocated()) else { return Ok(None) };
    let mut hosts =
        hosts::parse_list(&list).map_err(|why| Failure::usage(format!("SLURM_JOB_NODELIST: {why}")))?;
    // Within a step they are that step's, which may have fewer nodes.
    let mut tasks =
        variable("SLURM_TASKS_PER_NODE").and_then(|text| counts(&text, hosts.len())).unwrap_or_default();
    // Where the site packs nodes, that variable takes no heed of this one.
    let most = variable("SLURM_NTASKS_PER_NODE").and_then(|most| most.parse().ok());
    if let Some(most) = most.filter(|most| tasks.iter().any(|tasks| tasks > most)) {
        tasks.fill(most);
    }
    hosts.iter_mut().zip(tasks).for_each(|(host, tasks)| host.slots = Some(tasks));
    Ok(Some(hosts))
}

/// The job's processors on each of its nodes.
pub fn cpus(nodes: usize) -> Option<Vec<usize>> {
    counts(&variable("SLURM_JOB_CPUS_PER_NODE")?, nodes)
}

/// How many the job has asked for, in all or on each node.
pub fn tasks() -> Result<Option<usize>> {
    let on_all = number("SLURM_NTASKS_PER_NODE")?.zip(nodes()?).map(|(each, nodes)| each * nodes.len());
    Ok(tasks_in_all()?.or(on_all))
}

pub fn tasks_in_all() -> Result<Option<usize>> {
    // Only one task of an interactive step has the terminal.
    if number("SLURM_STEP_NUM_TASKS")? > Some(1)
        && variable("SLURM_PTY_PORT").is_none()
        && !is_in_a_batch_script()
    {
        return Err(Failure::usage(
            "srun has started several of this command, and each would run the whole job; type `dalsegno srun` in place of srun",
        ));
    }
    Ok(number("SLURM_NTASKS")?.or(number("SLURM_NPROCS")?))
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

pub fn number(name: &str) -> Result<Option<usize>> {
    let parse =
        |text: String| super::rank_count(&text).map_err(|why| Failure::usage(format!("{name}: {why}")));
    Ok(variable(name).map(parse).transpose()?.map(|number| number as usize))
}

/// Gives the ranks out one at a time, to the nodes that have a slot left, and then to all. The slots become the result.
pub fn deal(ranks: usize, hosts: &mut [Host]) {
    let slots: Vec<_> = hosts.iter().map(|host| host.slots.unwrap_or(0)).collect();
    let within = (0..slots.iter().copied().max().unwrap_or(0)).flat_map(|round| {
        slots.iter().enumerate().filter(move |&(_, &slots)| slots > round).map(|(node, _)| node)
    });
    let mut dealt = vec![0; hosts.len()];
    within.chain((0..hosts.len()).cycle()).take(ranks).for_each(|node| dealt[node] += 1);
    hosts.iter_mut().zip(dealt).for_each(|(host, dealt)| host.slots = Some(dealt));
}

/// `2(x3),1`, if it is of so many nodes.
fn counts(text: &str, nodes: usize) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (count, times) = run.strip_suffix(')').map_or(Some((run, "1")), |run| run.split_once("(x"))?;
        let (count, times) = (count.parse::<u16>().ok()?, times.parse::<usize>().ok()?);
        counts.extend(std::iter::repeat_n(usize::from(count), times.min(nodes + 1)));
    }
    Some(counts).filter(|counts| counts.len() == nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allocations_own_tasks_get_its_layout_and_fewer_are_spread() {
        let layout = |ranks| {
            let slots = counts("4(x2),1", 3).unwrap().into_iter().map(Some);
            let mut hosts: Vec<_> = slots.map(|slots| Host { name: String::new(), slots }).collect();
            deal(ranks, &mut hosts);
            hosts.iter().map(|host| host.slots.unwrap()).collect::<Vec<_>>()
        };
        assert_eq!([9, 6, 2, 11].map(layout), [[4, 4, 1], [3, 2, 1], [1, 1, 0], [5, 5, 1]]);
        assert_eq!([counts("1", 3), counts("1(x", 1)], [None, None]);
    }
}
