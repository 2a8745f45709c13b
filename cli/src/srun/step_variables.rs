//! The variables that tell a rank of its step, and that the batch script or an agent's step would have otherwise.

use dalsegno_agent::{Part, Program};

use super::allocation::Allocation;
use super::layout::Layout;
use super::neighbours::Turn;
use crate::options::{Host, slurm};

/// Those that the step may take. Without the steps' folder they begin at this process's id, which other steps lack.
pub fn numbers() -> impl Iterator<Item = u32> {
    let job = slurm::variable("SLURM_JOB_ID").unwrap_or_default();
    (std::process::id()..).map(move |spare| Turn::take(&job).and_then(Turn::draw_number).unwrap_or(spare))
}

pub fn with_number(mut program: Program, number: u32) -> Program {
    for part in &mut program.parts {
        part.environment
            .extend(["SLURM_STEP_ID", "SLURM_STEPID"].map(|name| (name.into(), number.to_string().into())));
    }
    program
}

/// `cpus_per_rank` is given if the step has no more than those. Nodes that differ get a part of the program each.
pub fn with_resources(
    program: Program,
    layout: &Layout,
    allocation: &Allocation,
    cpus_per_rank: Option<usize>,
) -> Program {
    let share = |(index, host): (usize, &Host)| {
        let all = allocation.cpus_on(&host.name);
        let ranks = host.slots.unwrap_or(0);
        let cpus = cpus_per_rank.map(|each| each * ranks).into_iter().chain(all).min();
        (ranks as u32, [cpus, layout.gpus.places.get(index).map(Vec::len)])
    };
    let shares: Vec<_> = layout.hosts.iter().enumerate().map(share).collect();
    let mut parts = Vec::<Part>::new();
    for alike in shares.chunk_by(|one, other| one.1 == other.1) {
        let (first, count) =
            (parts.last().map_or(0, |part| part.ranks.end), alike.iter().map(|its| its.0).sum::<u32>());
        let mut part = Part { ranks: first..first + count, ..program.parts[0].clone() };
        let counts = ["SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE"].into_iter().zip(alike[0].1);
        part.environment
            .extend(counts.filter_map(|(name, count)| Some((name.into(), count?.to_string().into()))));
        parts.push(part);
    }
    Program { parts, ..program }
}
