//! An agent's step: it has all of its node's share of the job, whatever the job's tasks were to have.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::process::Command;

use dalsegno_agent::STEP_GPUS;
use rustix::process::Pid;

use super::{Cluster, addresses};

/// One step for each node, so that a node's death ends no other's.
pub(super) const SRUN: [&str; 10] = [
    "srun",
    "--nodes=1",
    "--ntasks=1",
    "--no-kill",
    "--overlap",
    "--whole",
    "--mpi=none",
    "--cpu-bind=none",
    "--export=ALL",
    "--chdir=/",
];

const OOM_KILL_STEP: &str = "SLURM_OOM_KILL_STEP";

/// How the names begin of the variables that srun takes for options, and that would confine the agent, or disturb its
/// streams. The ranks get them back.
const OF_TASKS: [&str; 32] = [
    "SLURM_BCAST",
    "SLURM_CONSTRAINT",
    "SLURM_CPUS_PER_",
    "SLURM_CPU_BIND",
    "SLURM_DIST",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_EXTERNAL_LAUNCHER",
    "SLURM_GPUS_PER_",
    "SLURM_GPU_BIND",
    "SLURM_GRES",
    "SLURM_HINT",
    "SLURM_LABELIO",
    "SLURM_MEM_BIND",
    "SLURM_NCORES_PER_SOCKET",
    "SLURM_NSOCKETS_PER_NODE",
    "SLURM_NTASKS_PER_",
    OOM_KILL_STEP,
    "SLURM_SEND_LIBS",
    "SLURM_SRUN_MULTI",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STEP_GRES",
    "SLURM_THREADS_PER_CORE",
    "SLURM_TIMELIMIT",
    "SLURM_TRES_",
    "SLURM_UNBUFFEREDIO",
    "SRUN_CPUS_PER_TASK",
    "SRUN_ERROR",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
];

/// What is `None`, the step inherits from the job.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub gpus: Option<usize>,
    /// In MiB.
    pub memory: Option<usize>,
}

impl Resources {
    pub(super) fn words(self) -> impl Iterator<Item = OsString> {
        let word = |(name, value): (_, Option<usize>)| Some(format!("--{name}={}", value?).into());
        [("gpus", self.gpus), ("mem", self.memory)].into_iter().filter_map(word)
    }
}

/// Whether this process runs in an allocation.
pub fn is_allocated() -> bool {
    ["SLURM_JOB_NODELIST", "SLURM_JOB_ID"].iter().all(|name| std::env::var_os(name).is_some())
}

/// Slurm's name for this node, in a batch script or a step.
pub fn own_node() -> Option<String> {
    std::env::var("SLURMD_NODENAME").ok()
}

/// salloc's shell has none of the job's cores or GPUs, even on one of the job's nodes.
pub fn is_on_the_submit_host() -> bool {
    own_node().is_none() && std::env::var_os("SLURM_SUBMIT_HOST").is_some()
}

/// Whether srun has started this process, or an ancestor. A batch script and salloc's shell may have a step's number too, but
/// their variables describe the job.
pub fn is_in_a_step() -> bool {
    const OF_THE_JOB: [&str; 4] = ["-5", "4294967291", "-6", "4294967290"];
    std::env::var("SLURM_STEP_ID").is_ok_and(|step| !step.is_empty() && !OF_THE_JOB.contains(&&*step))
        && !is_in_a_batch_script()
}

/// A job that a step has submitted inherits that step's variables, but for the id of its own first process.
pub fn is_in_a_batch_script() -> bool {
    let first = std::env::var("SLURM_TASK_PID")
        .ok()
        .and_then(|id| Pid::from_raw(id.parse().ok().filter(|&id| id > 0)?));
    let is_named = |process: Option<Pid>, words: &str| {
        let line = process.and_then(|id| std::fs::read(format!("/proc/{}/cmdline", id.as_raw_pid())).ok());
        line.is_some_and(|line| String::from_utf8_lossy(&line).contains(words))
    };
    // The script may have become another program, and its slurmstepd may be hidden from users.
    is_named(first, "/slurm_script") || is_named(first.and_then(dalsegno_os::family::parent), ".batch]")
}

pub(super) fn keep_from(command: &mut Command) {
    of_tasks().for_each(|(name, _)| _ = command.env_remove(name));
    // Or a job's or a site's wish would end the agent with a rank that is out of memory. Older sruns lack the option.
    command.envs(is_allocated().then_some((OOM_KILL_STEP, "0")));
}

/// What the ranks would have had from srun, if they were its tasks. The agent adds what differs between them.
pub(crate) fn variables(cluster: &Cluster) -> Vec<(OsString, OsString)> {
    let (blocks, count) = (&cluster.blocks, cluster.blocks.count());
    let sizes: Vec<_> = (0..count).map(|block| blocks.range(block).len()).collect();
    let run = |run: &[usize]| {
        if run.len() > 1 { format!("{}(x{})", run[0], run.len()) } else { run[0].to_string() }
    };
    let layout = sizes.chunk_by(usize::eq).map(run).collect::<Vec<_>>().join(",");
    let here = || own_node().or_else(|| std::env::var("SLURM_JOB_NODELIST").ok());
    let nodes = cluster
        .remote
        .as_ref()
        .map_or_else(|| here().unwrap_or_default(), |remote| remote.hosts[..count].join(","));
    let own: [(&[&str], _); 4] = [
        (&["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"], blocks.job_size().to_string()),
        (&["SLURM_NNODES", "SLURM_STEP_NUM_NODES"], count.to_string()),
        (&["SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"], layout),
        (&["SLURM_STEP_NODELIST"], nodes),
    ];
    let own = own
        .into_iter()
        .flat_map(|(names, value)| names.iter().map(move |name| (name.into(), (&value).into())));
    of_tasks()
        .chain(std::env::vars_os().filter(|(name, _)| name == "SLURM_JOB_NUM_NODES"))
        .chain(own)
        .chain(if cluster.remote.is_none() && !is_in_a_step() {
            of_a_step_on(here().unwrap_or_default())
        } else {
            Vec::new()
        })
        .collect()
}

/// What an agent would inherit from its step. On the command's node alone it has none.
fn of_a_step_on(node: String) -> Vec<(OsString, OsString)> {
    let address = addresses::own_addresses(&[node]).first().copied().unwrap_or(Ipv4Addr::LOCALHOST.into());
    let addresses = ["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"]
        .map(|name| (name.into(), address.to_string().into()));
    let gpus = std::env::var_os("SLURM_JOB_GPUS").map(|gpus| (STEP_GPUS.into(), gpus));
    addresses.into_iter().chain(gpus).collect()
}

fn of_tasks() -> impl Iterator<Item = (OsString, OsString)> {
    let is_one = |name: &OsString| {
        name == "SLURM_GPUS"
            || OF_TASKS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    std::env::vars_os().filter(move |(name, _)| is_one(name))
}
