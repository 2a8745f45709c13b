//! What the agents' steps ask Slurm for. One that asks for no GPUs inherits the job's request, which for an agent's single
//! task is too little if it was for each task, and too much if it was for the whole job.

use std::collections::BTreeMap;

use dalsegno_launcher::cluster::slurm::Resources;
use dalsegno_launcher::failure::Result;

use super::settings::USUAL_LOG_MEMORY;
use super::table::Options;
use super::{scontrol, slurm};

const NOT_BY_NODE: [&str; 4] =
    ["SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_NTASKS_PER_GPU"];

/// Room for the agent and its catalog, and for each rank's buffers, beside the logs.
const FOR_THE_AGENT: usize = 512 << 20;
const FOR_A_RANK: usize = 64 << 20;

/// By the node's name. Any agent may come to have so many `ranks`.
pub fn resources(options: &Options, ranks: usize) -> Result<BTreeMap<String, Resources>> {
    let asks_for_gpus = options.bind_gpus.is_some()
        || slurm::variable("SLURM_TRES_PER_TASK").is_some_and(|list| list.contains("gpu"))
        || NOT_BY_NODE.iter().any(|name| slurm::variable(name).is_some());
    let log = options.log.map_or(0, |_| options.log_memory.unwrap_or(USUAL_LOG_MEMORY as usize));
    let own = FOR_THE_AGENT + ranks * (log + FOR_A_RANK);
    // To Slurm, zero is all of the job's, whatever its variables say.
    let limit = options.step_memory.map(|bytes| if bytes == 0 { 0 } else { (bytes + own).div_ceil(1 << 20) });
    if !asks_for_gpus && limit.is_none() {
        return Ok(BTreeMap::new());
    }
    let wanted = |share: scontrol::Share| Resources {
        gpus: asks_for_gpus.then_some(share.gpus),
        // Slurm refuses a step that asks for more than the job has.
        memory: limit.map(|limit| limit.min(share.memory.unwrap_or(limit))),
    };
    Ok(scontrol::shares()?.into_iter().map(|(node, share)| (node, wanted(share))).collect())
}
