//! Which nodes a job takes, and how its ranks are spread over them.

use dalsegno_launcher::cluster::slurm::{is_on_the_submit_host, own_node};
use dalsegno_launcher::cluster::{Cluster, Launcher, Remote, is_this_machine};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_recovery::protocol::Blocks;

use super::choices::Starter;
use super::hosts::{self, Host};
use super::kills::Kill;
use super::table::Options;
use super::{agent_steps, slurm};

/// Each rank takes two threads and about ten descriptors of its agent.
const MAX_RANKS_ON_A_NODE: usize = 4096;
const MAX_LOCAL_NODES: usize = 250;

pub fn arrange(options: &Options, ranks: usize) -> Result<Cluster> {
    if options.launcher == Starter::Slurm && !slurm::is_allocated() {
        return Err(Failure::usage("--launcher slurm needs an allocation; run this inside sbatch or salloc"));
    }
    let slurm = slurm::is_allocated() && options.launcher != Starter::Ssh;
    let mut hosts = match listed_hosts(options)? {
        Some(hosts) => hosts,
        None if options.launcher != Starter::Auto => {
            return Err(Failure::usage("--launcher ssh needs --hosts or --hostfile"));
        }
        None => vec![Host { name: "localhost".into(), slots: None }],
    };
    let is_here = |name: &str| is_this_machine(name) || (slurm && own_node().as_deref() == Some(name));
    let is_only_here = hosts.len() == 1 && is_here(&hosts[0].name) && !(slurm && is_on_the_submit_host());
    if is_only_here && options.kill.iter().flatten().any(|kill| matches!(kill, Kill::Node(_))) {
        return on_this_machine(options, ranks);
    }
    let spares = options.spares as usize;
    let working = hosts.len().checked_sub(spares).filter(|&working| working > 0);
    let working = working.ok_or_else(|| {
        Failure::usage(format!("--spares {spares} leaves none of the job's {} nodes to work", hosts.len()))
    })?;
    if options.hosts.is_none() && options.hostfile.is_none() && slurm::is_allocated() {
        slurm::deal(ranks, &mut hosts[..working]);
    }
    let sizes = block_sizes(ranks, &hosts[..working], options.ppn)?;
    if sizes.iter().any(|&size| size > MAX_RANKS_ON_A_NODE) {
        return Err(Failure::usage(format!(
            "{ranks} ranks are too many: a node takes at most {MAX_RANKS_ON_A_NODE}"
        )));
    }
    if is_only_here {
        hosts.clear();
    }
    let command = Some(options.ssh_command.clone());
    let most = sizes.iter().copied().max().unwrap_or(1);
    let resources =
        if slurm && !hosts.is_empty() { agent_steps::resources(options, most)? } else { Default::default() };
    let remote = Remote {
        resources,
        hosts: hosts.into_iter().map(|host| host.name).collect(),
        launcher: if slurm {
            Launcher::Slurm
        } else {
            Launcher::Ssh(command.filter(|words| !words.is_empty()))
        },
        interface: options.interface.clone(),
        lease: options.lease,
    };
    Ok(Cluster {
        blocks: Blocks::of_sizes(sizes),
        remote: Some(remote).filter(|remote| !remote.hosts.is_empty()),
    })
}

/// A drill that loses a node makes several of one machine, each named by a loopback address.
fn on_this_machine(options: &Options, ranks: usize) -> Result<Cluster> {
    let working = options.ppn.map_or(2, |ppn| ranks.div_ceil(ppn as usize));
    let count = working + options.spares as usize;
    if count > MAX_LOCAL_NODES || ranks > MAX_RANKS_ON_A_NODE {
        return Err(Failure::usage(format!(
            "--kill node: one machine stands for at most {MAX_LOCAL_NODES} nodes and {MAX_RANKS_ON_A_NODE} ranks"
        )));
    }
    let hosts = (0..count).map(|node| Host { name: format!("127.0.0.{}", node + 2), slots: None });
    let hosts = Vec::from_iter(hosts);
    let blocks = Blocks::of_sizes(block_sizes(ranks, &hosts[..working], options.ppn)?);
    let remote = Remote {
        resources: Default::default(),
        hosts: hosts.into_iter().map(|host| host.name).collect(),
        launcher: Launcher::Local,
        interface: options.interface.clone(),
        lease: options.lease,
    };
    Ok(Cluster { blocks, remote: Some(remote) })
}

/// How many ranks fill the working nodes. `None` if no nodes are named.
pub fn slots(options: &Options) -> Result<Option<usize>> {
    let (ppn, spares) = (options.ppn.map(|ppn| ppn as usize), options.spares as usize);
    let slots = |host: &Host| ppn.or(host.slots).unwrap_or(1);
    Ok(listed_hosts(options)?.map(|hosts| hosts.iter().rev().skip(spares).map(slots).sum::<usize>().max(1)))
}

fn listed_hosts(options: &Options) -> Result<Option<Vec<Host>>> {
    match (&options.hosts, &options.hostfile) {
        (Some(_), Some(_)) => Err(Failure::usage("give --hosts or --hostfile, not both")),
        (Some(hosts), None) => Ok(Some(hosts.clone())),
        (None, Some(path)) => hosts::read_file(path).map(Some),
        (None, None) => slurm::nodes(),
    }
}

/// Ranks fill the nodes in order. Without `ppn` or enough slots they are spread evenly.
fn block_sizes(ranks: usize, hosts: &[Host], ppn: Option<u32>) -> Result<Vec<usize>> {
    let slots = |host: &Host| ppn.map_or(host.slots.unwrap_or(0), |ppn| ppn as usize);
    let surplus = ranks.saturating_sub(hosts.iter().map(slots).sum());
    if let Some(ppn) = ppn.filter(|_| surplus > 0) {
        return Err(Failure::usage(format!(
            "{ranks} ranks do not fit on {} working nodes with --ppn {ppn}",
            hosts.len()
        )));
    }
    // Nodes that name no slots take what the others leave.
    let all_named = hosts.iter().all(|host| host.slots.is_some());
    let (mut takers, mut surplus, mut left) =
        (hosts.iter().filter(|host| all_named || host.slots.is_none()).count(), surplus, ranks);
    let size = |host: &Host| {
        let mut extra = 0;
        if all_named || host.slots.is_none() {
            extra = surplus.div_ceil(takers);
            (surplus, takers) = (surplus - extra, takers - 1);
        }
        let size = left.min((slots(host) + extra).max(1));
        left -= size;
        size
    };
    Ok(hosts.iter().map(size).take_while(|&size| size > 0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_fill_the_nodes_in_order() {
        let sizes = |ranks, list, ppn| block_sizes(ranks, &hosts::parse_list(list).unwrap(), ppn).ok();
        assert_eq!(sizes(5, "a,b,c", Some(2)), Some(vec![2, 2, 1]));
        assert_eq!(sizes(3, "a:9,b,c", Some(2)), Some(vec![2, 1]));
        assert_eq!(sizes(7, "a,b,c", Some(2)), None);
        assert_eq!(sizes(4, "a,b,c", None), Some(vec![2, 1, 1]));
        assert_eq!(sizes(2, "a,b,c", None), Some(vec![1, 1]));
        assert_eq!(sizes(5, "a:4,b:2,c:2", None), Some(vec![4, 1]));
        assert_eq!(sizes(8, "a:4,b:2", None), Some(vec![5, 3]));
        assert_eq!(sizes(8, "a:2,b,c", None), Some(vec![2, 3, 3]));
    }
}
