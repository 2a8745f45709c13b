//! The variables by which srun tells a task of its options. Without them it would see those of the batch script.

use dalsegno_launcher::failure::Result;
use rustix::fs::Mode;

use super::environment::Variables;
use super::words::Words;
use super::{binding, resources};
use crate::options::slurm;

const VERBATIM: [(&str, &str); 9] = [
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("job-name", "SLURM_JOB_NAME"),
    ("ntasks-per-core", "SLURM_NTASKS_PER_CORE"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_TRES"),
    ("ntasks-per-node", "SLURM_NTASKS_PER_NODE"),
    ("ntasks-per-socket", "SLURM_NTASKS_PER_SOCKET"),
    ("threads-per-core", "SLURM_THREADS_PER_CORE"),
];

const SWITCHES: [(&str, &str); 2] = [("label", "SLURM_LABELIO"), ("overcommit", "SLURM_OVERCOMMIT")];

/// srun's, without `-v` or `-Q`.
const USUAL_LOG_LEVEL: usize = 3;

/// `cpus` are those that each task has asked for.
pub fn all(words: &Words, cpus: Option<usize>, distribution: String, is_bound: bool) -> Result<Variables> {
    let has_one_thread = binding::hint(words).is_some_and(|hint| hint != "multithread");
    let inherited: u8 = slurm::variable("SLURM_DEBUG").and_then(|level| level.parse().ok()).unwrap_or(0);
    let verbosity = if words.verbosity > 0 { words.verbosity } else { inherited.into() };
    let level = USUAL_LOG_LEVEL + verbosity - usize::from(words.has("quiet"));
    let derived = [
        ("SLURM_CPUS_PER_TASK", cpus.map(|cpus| cpus.to_string())),
        ("SLURM_DISTRIBUTION", Some(distribution)),
        ("SLURM_THREADS_PER_CORE", has_one_thread.then(|| "1".into())),
        ("SLURM_TRES_BIND", resources::tres_bind(words)?),
        ("SLURM_TRES_PER_TASK", resources::tres_per_task(words, cpus)),
        ("SLURM_UMASK", slurm::variable("SLURM_UMASK").or_else(|| Some(umask()))),
        ("SRUN_DEBUG", slurm::variable("SRUN_DEBUG").or_else(|| Some(level.to_string()))),
    ];
    let verbatim = VERBATIM.map(|(name, variable)| (variable, words.text(name)));
    let switches = SWITCHES.map(|(name, variable)| (variable, words.has(name).then(|| "1".into())));
    let single = verbatim.into_iter().chain(switches).chain(derived);
    let mut all: Variables = single.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();

    // The agent adds the list, which depends on its node.
    let is_a_map = binding::hint(words).is_none() && binding::kind(words).starts_with("map_cpu");
    let kind = if is_a_map { "map_cpu:" } else { "mask_cpu:" };
    let manner = if binding::is_verbose(words) { "verbose" } else { "quiet" };
    all.extend(of_binding("SLURM_CPU_BIND", manner, if is_bound { kind } else { "none" }));
    if words.text("mem-bind").is_some_and(|text| text.contains("no")) {
        all.extend(of_binding("SLURM_MEM_BIND", "quiet", "none"));
    }
    Ok(all)
}

fn of_binding(name: &str, manner: &str, kind: &str) -> Variables {
    let values =
        [("", &format!("{manner},{kind}")[..]), ("_VERBOSE", manner), ("_TYPE", kind), ("_LIST", "")]
            .map(|(end, value)| (format!("{name}{end}").into(), value.into()));
    values.into()
}

/// It is read by setting it, so no other thread may be making files.
fn umask() -> String {
    let mask = rustix::process::umask(Mode::empty());
    rustix::process::umask(mask);
    format!("{:04o}", mask.bits())
}
