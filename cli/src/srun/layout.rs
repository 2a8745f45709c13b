//! Which of the allocation's nodes a step takes, and how many ranks each gets.

use std::cmp::Reverse;
use std::collections::HashSet;

use dalsegno_launcher::failure::{Failure, Result};

use super::distribution::Distribution;
use super::memory::Memory;
use super::neighbours::{Portion, Taken};
use super::node_counts::NodeCounts;
use super::resources;
use super::step_gpus::{Assignment, StepGpus};
use super::words::Words;
use crate::options::{self, Host, scontrol, slurm};

/// Stands for a node's processors where Slurm does not say.
const ANY_CPUS: usize = 1 << 20;

/// What a step asks of its allocation.
pub struct Request<'a> {
    words: &'a Words,
    /// Those that it may take, in order.
    nodes: Vec<Node<'a>>,
    counts: NodeCounts,
    /// `None` if that follows from the nodes.
    ranks: Option<usize>,
    ranks_per_node: Option<usize>,
    cpus_per_rank: Option<usize>,
    /// Whether it leaves the rest of its nodes' processors to other steps.
    is_exact: bool,
    memory: Option<Memory>,
    gpus: StepGpus<'a>,
    /// What it has been asked for, and does otherwise.
    pub warning: Option<String>,
}

#[derive(Clone, Copy)]
struct Node<'a> {
    host: &'a Host,
    cpus: usize,
    /// The job's, in MiB, if that is known and matters.
    memory: Option<usize>,
    is_required: bool,
}

#[derive(Clone)]
pub struct Layout {
    /// Each with its ranks as its slots.
    pub hosts: Vec<Host>,
    pub takes: Taken,
    pub gpus: Assignment,
}

impl<'a> Request<'a> {
    /// `cpus` has the job's on each node, if they are known.
    pub fn new(
        words: &'a Words,
        working: &'a [Host],
        cpus: Option<Vec<usize>>,
        (cpus_per_rank, is_exact): (Option<usize>, bool),
        gpus: StepGpus<'a>,
    ) -> Result<Self> {
        let mut nodes = usable(words, working, &cpus.unwrap_or_default())?;
        let memory = Memory::read(words)?;
        if memory.is_some() {
            let shares = scontrol::shares()?;
            nodes
                .iter_mut()
                .for_each(|node| node.memory = shares.get(&node.host.name).and_then(|its| its.memory));
        }
        // srun takes the job's number for `--nodes`, whatever is excluded.
        let most = if words.has("exclude") { working.len() } else { nodes.len() };
        let all = slurm::number("SLURM_JOB_NUM_NODES")?.map_or(nodes.len(), |of_job| of_job.min(most));
        let counts = match words.text("nodes") {
            Some(text) => NodeCounts::parse(&text).map_err(|why| words.wrong("nodes", why))?,
            None => NodeCounts::exactly(all.max(nodes.iter().filter(|node| node.is_required).count()).max(1)),
        };
        let mut ranks_per_node = words.count("ntasks-per-node")?;
        let ranks = match words.count("ntasks")? {
            // The job's number of tasks was for all its nodes.
            None => slurm::tasks_in_all()?.filter(|_| !(words.has("nodes") && ranks_per_node.is_some())),
            given => given,
        };
        let ranks = if ranks.or(ranks_per_node).is_none() { gpus.implied_tasks()? } else { ranks };
        let counts = counts.for_ranks(ranks.unwrap_or(usize::MAX));
        let (most, mut warning) = (counts.most_within(nodes.len()).unwrap_or(0), None);
        if let Some((ranks, _)) =
            ranks.zip(ranks_per_node).filter(|(ranks, each)| most > 0 && *ranks > each * most)
        {
            let misfit =
                words.wrong("ntasks-per-node", format_args!("{ranks} tasks do not fit on {most} nodes"));
            if words.has("ntasks") && words.is_on_the_line("ntasks-per-node") {
                return Err(misfit);
            }
            (ranks_per_node, warning) = (None, Some(format!("{misfit}, so it is ignored, as by srun")));
        }
        if words.has("relative") && most > 0 {
            nodes.truncate(most);
        }
        Ok(Self {
            words,
            nodes,
            counts,
            ranks,
            ranks_per_node,
            cpus_per_rank,
            is_exact,
            memory,
            gpus,
            warning,
        })
    }

    /// Shares so many processors for each of a node's GPUs among its ranks. Returns what every rank can have.
    pub fn take_cpus_per_gpu(&mut self, each: usize) -> Result<usize> {
        let hosts = self.lay_out(&Taken::new())?.hosts;
        // An exclusive job may have more GPUs than its variable was meant for.
        let is_the_jobs = !self.words.is_on_the_line("cpus-per-gpu");
        let share = |(host, gpus): (&Host, usize)| {
            let node = self.nodes.iter().find(|node| is_the_jobs && node.host.name == host.name);
            (gpus * each).min(node.map_or(usize::MAX, |node| node.cpus)) / host.slots.unwrap_or(1)
        };
        let cpus = hosts.iter().zip(self.gpus.on_each(&hosts)?).map(share).min().unwrap_or(1).max(1);
        (self.ranks, self.cpus_per_rank) = (hosts.iter().map(|host| host.slots).sum(), Some(cpus));
        Ok(cpus)
    }

    /// Fails if the step does not fit beside what is `taken`.
    pub fn lay_out(&self, taken: &Taken) -> Result<Layout> {
        let room = |node: &Node| self.room(node, taken);
        let is_open = |node: &&Node| !taken.contains_key(&node.host.name) || room(node) > 0;
        if self.nodes.iter().any(|node| node.is_required && !is_open(&node)) {
            return Err(self.words.wrong("nodelist", "another step has its nodes"));
        }
        let mut open: Vec<_> = self.nodes.iter().filter(is_open).copied().enumerate().collect();
        let count = self.counts.most_within(open.len()).ok_or_else(|| {
            self.words.wrong(
                "nodes",
                format_args!("{} are asked for, and {} can work", self.counts.least(), open.len()),
            )
        })?;
        let known = self.ranks.or(self.ranks_per_node.map(|each| each * count));
        let total = |nodes: &[(usize, Node)]| nodes.iter().map(|(_, node)| room(node)).sum::<usize>();
        let fit = |node: &Node| {
            let by_gpus = self.gpus.most_tasks(std::slice::from_ref(node.host));
            by_gpus.into_iter().flatten().fold(room(node), usize::min)
        };
        open.sort_by_key(|(_, node)| (!node.is_required, fit(node) == 0));
        if known > Some(open[..count].iter().map(|(_, node)| fit(node)).sum()) {
            open.sort_by_key(|(_, node)| (!node.is_required, Reverse((fit(node), room(node)))));
        }
        open.truncate(count);
        open.sort_by_key(|&(index, _)| index);
        let known = known.max(self.gpus.least_tasks(&hosts_of(&open))?);
        let ranks = known.map_or_else(|| self.default_ranks(count, total(&open)), Ok)?;
        if ranks > total(&open) && !self.words.has("overcommit") {
            return Err(Failure::usage(format!(
                "{ranks} tasks need more processors than the job has on {count} nodes; --overcommit allows that"
            )));
        }

        let mut hosts = self.deal(ranks, &open, taken)?;
        self.check_unused(&open, &hosts)?;
        open = open
            .into_iter()
            .zip(&hosts)
            .filter(|(_, host)| host.slots != Some(0))
            .map(|(node, _)| node)
            .collect();
        hosts.retain(|host| host.slots != Some(0));
        Distribution::read(self.words)?.check_over_nodes(hosts.len(), ranks)?;
        let (gpus, mut takes) = (self.gpus.assign(&hosts, taken)?, Taken::new());
        for (index, (host, (_, node))) in hosts.iter().zip(&open).enumerate() {
            let exactly = host.slots.unwrap_or(0) * self.cpus_per_rank.unwrap_or(1);
            let portion = Portion {
                cpus: if self.is_exact { exactly } else { node.cpus },
                memory: self.memory_on(node, exactly)?,
                gpus: gpus.places.get(index).cloned().unwrap_or_default(),
            };
            takes.insert(host.name.clone(), portion);
        }
        Ok(Layout { hosts, takes, gpus })
    }

    /// A node without a rank is left out, unless the line asks for it.
    fn check_unused(&self, nodes: &[(usize, Node)], hosts: &[Host]) -> Result<()> {
        let unused = || nodes.iter().zip(hosts).filter(|(_, host)| host.slots == Some(0));
        let used = hosts.len() - unused().count();
        let are_too_few = self.words.is_on_the_line("nodes") && self.counts.most_within(used) != Some(used);
        unused().find(|((_, node), _)| node.is_required || are_too_few).map_or(Ok(()), |((_, node), host)| {
            let option = if node.is_required { "nodelist" } else { "nodes" };
            Err(self.words.wrong(option, format_args!("{} has no room for one task", host.name)))
        })
    }

    /// Gives each of the nodes its ranks as its slots.
    fn deal(&self, ranks: usize, nodes: &[(usize, Node)], taken: &Taken) -> Result<Vec<Host>> {
        let mut hosts = hosts_of(nodes);
        // The job's own tasks tell more than its processors, of which it may use only some threads.
        let jobs = hosts.iter().filter_map(|host| host.slots).sum::<usize>();
        let is_said = ["cpus-per-task", "tres-per-task"].iter().any(|name| self.words.is_on_the_line(name));
        let has_other_cpus = resources::cpus_per_task(self.words)?
            .is_some_and(|cpus| is_said && Some(cpus.to_string()) != slurm::variable("SLURM_CPUS_PER_TASK"));
        let is_its_own = self.words.is_on_the_line("ntasks-per-node") || has_other_cpus;
        let follows_the_job = jobs >= ranks && !is_its_own && !Distribution::read(self.words)?.is_spread();
        let wished = |host: &Host| if follows_the_job { host.slots } else { self.ranks_per_node };
        let holds_all = |slots: &Vec<usize>| slots.iter().sum::<usize>() >= ranks;
        // Too few GPUs in all are named where they are given out.
        let by_gpus = self.gpus.most_tasks(&hosts).filter(holds_all);
        let most = |index: usize| by_gpus.as_ref().map_or(ranks, |most| most[index].min(ranks));
        let room = nodes.iter().enumerate().map(|(index, (_, node))| self.room(node, taken).min(most(index)));
        let room: Vec<_> = room.collect();
        let within_wishes =
            hosts.iter().zip(&room).map(|(host, &room)| room.min(wished(host).unwrap_or(ranks)));
        let each = self
            .ranks_per_node
            .filter(|each| self.words.is_on_the_line("ntasks-per-node") && each * hosts.len() >= ranks);
        let slots = match (within_wishes.collect(), by_gpus.clone()) {
            (slots, _) if holds_all(&slots) => slots,
            _ if each.is_some() => {
                let slots = (0..hosts.len()).map(|index| most(index).min(each.unwrap_or(ranks))).collect();
                let refusal = |why| Err(self.words.wrong("ntasks-per-node", why));
                if !holds_all(&slots) {
                    return refusal("a node has too few GPUs for so many");
                } else if !self.words.has("overcommit") {
                    return refusal("a node has too few processors for so many; --overcommit allows that");
                }
                slots
            }
            (_, None) => room,
            _ if holds_all(&room) => room,
            (_, Some(by_gpus)) if self.words.has("overcommit") => by_gpus,
            _ => {
                return Err(Failure::usage(format!(
                    "{ranks} tasks need more processors than the job has beside its GPUs; --overcommit allows that"
                )));
            }
        };
        hosts.iter_mut().zip(slots).for_each(|(host, slots)| host.slots = Some(slots));
        slurm::deal(ranks, &mut hosts);
        Ok(hosts)
    }

    /// How many ranks fit into what the other steps leave.
    fn room(&self, node: &Node, taken: &Taken) -> usize {
        let each = self.cpus_per_rank.unwrap_or(1);
        let Some(taken) = taken.get(&node.host.name) else {
            return (node.cpus / each).max(self.words.has("overcommit").into());
        };
        let cpus = if self.is_exact { node.cpus.saturating_sub(taken.cpus) } else { 0 };
        let by_memory = self
            .memory
            .zip(node.memory)
            .map_or(cpus, |(wish, all)| wish.cpus_within(all.saturating_sub(taken.memory)));
        (cpus.min(by_memory) / each).min(self.gpus.room(
            &node.host.name,
            self.counts.least(),
            taken.gpus.len(),
        ))
    }

    /// In MiB, where its ranks need so many processors.
    fn memory_on(&self, node: &Node, cpus: usize) -> Result<usize> {
        let Some(wish) = self.memory else { return Ok(0) };
        let is_whole = !self.is_exact && node.cpus < ANY_CPUS;
        let memory = wish.with(if is_whole { node.cpus } else { cpus });
        match node.memory.filter(|&all| all < memory) {
            None => Ok(memory),
            // Slurm tells of all threads, and counts only those that the job may use.
            Some(all) if is_whole && wish.with(cpus) <= all => Ok(all),
            Some(all) => {
                let why = format!("that is {memory} MiB on {}, where the job has {all}", node.host.name);
                Err(self.words.wrong(wish.option(), why))
            }
        }
    }

    /// One on each node, or with `--cpus-per-task` as many as `fit`.
    fn default_ranks(&self, nodes: usize, fit: usize) -> Result<usize> {
        let counts_all_threads = !self.words.has("threads-per-core") && !self.words.has("hint");
        match self.cpus_per_rank {
            _ if self.words.has("ntasks-per-gpu") => {
                Err(self.words.wrong("ntasks-per-gpu", "give --ntasks or a number of GPUs too"))
            }
            None => Ok(nodes),
            Some(_) if counts_all_threads && self.nodes.iter().all(|node| node.cpus < ANY_CPUS) => {
                Ok(fit.max(1))
            }
            Some(_) => Err(self
                .words
                .wrong("cpus-per-task", "it is not known how many tasks fit; give --ntasks too")),
        }
    }
}

fn hosts_of(nodes: &[(usize, Node)]) -> Vec<Host> {
    nodes.iter().map(|(_, node)| node.host.clone()).collect()
}

fn usable<'a>(words: &Words, working: &'a [Host], cpus: &[usize]) -> Result<Vec<Node<'a>>> {
    let (excluded, mut required) = (listed(words, "exclude")?, listed(words, "nodelist")?);
    required.extend(listed(words, "nodefile")?);
    let names: HashSet<_> = working.iter().map(|host| &host.name).collect();
    if let Some(stranger) = required.iter().filter(|name| !names.contains(name)).min() {
        return Err(words.wrong("nodelist", format_args!("{stranger} is not among the job's working nodes")));
    }
    if let Some(both) = required.intersection(&excluded).min() {
        return Err(words.wrong("exclude", format_args!("{both} is asked for too")));
    }
    let first = words
        .text("relative")
        .map_or(Ok(0), |text| text.parse().map_err(|why| words.wrong("relative", why)))?;
    if words.has("relative") && !(required.is_empty() && excluded.is_empty()) {
        return Err(words.wrong("relative", "it does not go with --nodelist or --exclude"));
    }
    let node = |(index, host): (usize, &'a Host)| Node {
        host,
        cpus: cpus.get(index).copied().unwrap_or(ANY_CPUS),
        memory: None,
        is_required: required.contains(&host.name),
    };
    Ok(working
        .iter()
        .enumerate()
        .skip(first)
        .filter(|(_, host)| !excluded.contains(&host.name))
        .map(node)
        .collect())
}

/// A value with a slash names a file.
pub fn listed(words: &Words, name: &str) -> Result<HashSet<String>> {
    let hosts = match words.text(name) {
        None => Vec::new(),
        Some(text) if name == "exclude" && text.is_empty() => Vec::new(),
        Some(text) if name == "nodefile" || text.contains('/') => options::read_hosts(text.as_ref())?,
        Some(text) => options::parse_hosts(&text).map_err(|why| words.wrong(name, why))?,
    };
    Ok(hosts.into_iter().map(|host| host.name).collect())
}
