//! Which of the job's GPUs a step gets, and each of its tasks. A GPU is known by its place among the job's on its node.

use dalsegno_agent::GpuBinding;
use dalsegno_launcher::failure::{Failure, Result};

use super::gpu_count::GpuCount;
use super::neighbours::Taken;
use super::resources;
use super::words::Words;
use crate::options::scontrol::{self, Share, Shares};
use crate::options::{Host, parse_gpus, slurm};

pub struct StepGpus<'a> {
    asked: Option<GpuCount<'a>>,
    /// The same, unless it only repeats what the job has.
    count: Option<GpuCount<'a>>,
    per_task: Option<usize>,
    tasks_per_gpu: Option<usize>,
    /// Within the step's GPUs, and its value of `--bind-gpus`.
    binding: Option<(GpuBinding, String)>,
    /// Empty unless it matters.
    of_job: Shares,
}

#[derive(Clone, Default)]
pub struct Assignment {
    /// For each of the step's nodes, those that no other step may have.
    pub places: Vec<Vec<usize>>,
    /// The value of `--bind-gpus`.
    pub binding: Option<String>,
}

impl<'a> StepGpus<'a> {
    pub fn read(words: &'a Words, allocation: &[Host], is_exact: bool) -> Result<Self> {
        let text = resources::bind_gpus(words)?;
        let parsed =
            text.as_deref().map_or(Ok(None), parse_gpus).map_err(|why| words.wrong("gpu-bind", why))?;
        let (binding, per_task) = (parsed.zip(text), resources::gpus_per_task(words)?);
        let mut gpus =
            Self { asked: None, count: None, per_task, tasks_per_gpu: None, binding, of_job: Shares::new() };
        let is_by_task = gpus.per_task.is_some();
        gpus.asked = GpuCount::read(words, is_by_task)?;
        gpus.tasks_per_gpu = words.count("ntasks-per-gpu")?.filter(|_| !is_by_task);
        let decides_places = is_by_task && (is_exact || allocation.len() > 1);
        if gpus.asked.is_some() || gpus.tasks_per_gpu.is_some() || decides_places || words.has("cpus-per-gpu")
        {
            gpus.of_job = of_job(allocation)?;
        }
        gpus.count = gpus.asked.filter(|count| !count.is_needless(&gpus.of_job_on(allocation)));
        Ok(gpus)
    }

    /// Whether another step can run on its nodes without taking the same GPUs.
    pub fn leaves_room(&self) -> bool {
        self.binding.is_none() || self.count.is_some() || self.per_task.is_some()
    }

    /// How many of its tasks fit on one of so many nodes, where so many GPUs are taken.
    pub fn room(&self, node: &str, nodes: usize, taken: usize) -> usize {
        let free = self.of_job.get(node).map_or(0, |share| share.gpus).saturating_sub(taken);
        match (self.count, self.per_task) {
            (Some(count), _) if count.share(nodes) > free => 0,
            (None, Some(each)) => free / each,
            _ => usize::MAX,
        }
    }

    /// Those that `--gpus` and `--gpus-per-task` stand for together.
    pub fn implied_tasks(&self) -> Result<Option<usize>> {
        self.asked.zip(self.per_task).map_or(Ok(None), |(asked, each)| asked.tasks_with(each))
    }

    /// Those that `--ntasks-per-gpu` and a number of GPUs stand for on these nodes.
    pub fn least_tasks(&self, hosts: &[Host]) -> Result<Option<usize>> {
        let Some((asked, each)) = self.asked.zip(self.tasks_per_gpu) else { return Ok(None) };
        let gpus: usize = asked.on_each(&self.of_job_on(hosts))?.iter().sum();
        Ok((gpus > 0).then_some(gpus * each))
    }

    /// How many tasks can have GPUs of their own on each of these nodes. `None` if they need none.
    pub fn most_tasks(&self, hosts: &[Host]) -> Option<Vec<usize>> {
        let each = self.per_task.filter(|_| !self.asked.is_some_and(GpuCount::is_zero))?;
        let of_job = self.of_job_on(hosts);
        let own = self.count.and_then(|count| count.on_each(&of_job).ok());
        Some(own.unwrap_or(of_job).iter().map(|gpus| gpus / each).collect())
    }

    /// How many the step has on each of its nodes.
    pub fn on_each(&self, hosts: &[Host]) -> Result<Vec<usize>> {
        let ranks = hosts.iter().map(|host| host.slots.unwrap_or(0));
        Ok(match (self.asked, self.per_task, self.tasks_per_gpu) {
            (Some(asked), ..) => asked.on_each(&self.of_job_on(hosts))?,
            (_, Some(each), _) => ranks.map(|ranks| ranks * each).collect(),
            (.., Some(sharers)) => ranks.map(|ranks| ranks.div_ceil(sharers)).collect(),
            _ => self.of_job_on(hosts),
        })
    }

    /// The first that are free on all its nodes, since one binding serves them all.
    pub fn assign(&self, hosts: &[Host], taken: &Taken) -> Result<Assignment> {
        let (of_job, ranks) = (self.of_job_on(hosts), hosts.iter().map(|host| host.slots.unwrap_or(0)));
        let as_asked = self.binding.as_ref().map(|(_, text)| text.clone());
        let counts: Vec<_> = match (self.count, self.per_task) {
            (Some(count), _) => count.on_each(&of_job)?,
            (None, Some(each)) => ranks.clone().map(|ranks| ranks * each).collect(),
            (None, None) => {
                let mut needs = self.on_each(hosts)?.into_iter().zip(&of_job);
                return match needs.find(|&(needed, &all)| needed > all && self.tasks_per_gpu.is_some()) {
                    Some((needed, all)) => Err(Failure::usage(format!(
                        "--ntasks-per-gpu: a node's tasks need {needed} GPUs, and the job has {all} there"
                    ))),
                    None => Ok(Assignment { places: Vec::new(), binding: as_asked }),
                };
            }
        };
        let neighbours: Vec<_> = hosts.iter().filter_map(|host| taken.get(&host.name)).collect();
        let is_free = |place: &usize| !neighbours.iter().any(|its| its.gpus.contains(place));
        let places: Vec<Vec<_>> =
            counts.iter().map(|&count| (0..).filter(is_free).take(count).collect()).collect();
        let most = places.iter().max_by_key(|places| places.len()).cloned().unwrap_or_default();
        let is_shifted = most.last().is_some_and(|&last| last >= most.len());
        if is_shifted && places.iter().zip(&of_job).any(|(its, all)| its.last() >= Some(all)) {
            return Err(Failure::usage("other steps have its GPUs"));
        }
        if self.count.is_none() {
            // A binding must not reach beyond what the tasks of its node have asked for.
            places
                .iter()
                .zip(ranks.clone())
                .try_for_each(|(places, ranks)| self.bind(places, ranks).map(drop))?;
        }
        // Where the counts differ, the step has all that the job has.
        let is_narrowed = self.count.is_some() && counts.iter().all(|&count| count == most.len());
        let binding = if is_shifted || is_narrowed {
            Some(self.bind(&most, ranks.max().unwrap_or(1))?)
        } else {
            as_asked
        };
        Ok(Assignment { places, binding })
    }

    /// For a node with at most so many ranks.
    fn bind(&self, places: &[usize], ranks: usize) -> Result<String> {
        if places.is_empty() {
            return Ok("hidden".into());
        }
        let sets: Vec<Vec<usize>> = match self.binding.as_ref().map(|(binding, _)| binding) {
            None => vec![(0..places.len()).collect()],
            Some(GpuBinding::Pooled(each)) => vec![(0..each * ranks).collect()],
            Some(GpuBinding::Each(each)) => {
                (0..ranks).map(|rank| (rank * each..).take(*each).collect()).collect()
            }
            Some(GpuBinding::Shared(sharers)) => {
                (0..ranks).map(|rank| vec![rank / sharers % places.len()]).collect()
            }
            Some(GpuBinding::Listed(sets)) => sets.iter().take(ranks).cloned().collect(),
        };
        let needed = sets.iter().flatten().max().map_or(0, |last| last + 1);
        if needed > places.len() {
            let why = format!("a node's tasks need {needed} GPUs, and get {}", places.len());
            return Err(match self.count {
                Some(count) => count.wrong(why),
                None => Failure::usage(format!("--gpu-bind: {why}")),
            });
        }
        let spell =
            |set: &Vec<usize>| set.iter().map(|&at| places[at].to_string()).collect::<Vec<_>>().join("+");
        Ok(format!("user:{}", sets.iter().map(spell).collect::<Vec<_>>().join(",")))
    }

    fn of_job_on(&self, hosts: &[Host]) -> Vec<usize> {
        hosts.iter().map(|host| self.of_job.get(&host.name).map_or(0, |share| share.gpus)).collect()
    }
}

fn of_job(allocation: &[Host]) -> Result<Shares> {
    match (allocation, slurm::variable("SLURM_GPUS_ON_NODE").and_then(|count| count.parse().ok())) {
        ([only], Some(gpus)) => Ok([(only.name.clone(), Share { gpus, memory: None })].into()),
        _ => scontrol::shares(),
    }
}
