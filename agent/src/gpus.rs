//! Giving a rank its own GPUs, out of those that the agent's variables make visible.

use std::io;

use serde::{Deserialize, Serialize};

/// Each lists the GPUs that one maker's runtime may use. Slurm sets them for a job.
pub(crate) const GPU_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"];

/// Slurm's own list of the same GPUs, by their numbers on the node.
pub const STEP_GPUS: &str = "SLURM_STEP_GPUS";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuBinding {
    /// A node's ranks take so many each, in turn.
    Each(usize),
    /// So many ranks in a row share one.
    Shared(usize),
    /// Places in the list of those that are visible, for each rank of a node in turn.
    Listed(Vec<Vec<usize>>),
    /// A node's ranks take so many each, and every one sees all of those.
    Pooled(usize),
}

impl GpuBinding {
    /// For the rank with this place among so many on its node.
    pub(crate) fn variables(&self, place: usize, ranks: usize) -> io::Result<Vec<(&'static str, String)>> {
        let set = GPU_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let chosen = set
            .filter(|(_, all)| !all.is_empty())
            .map(|(name, all)| Ok((name, self.choose(&all, place, ranks)?)));
        let chosen: Vec<_> = chosen.collect::<io::Result<_>>()?;
        let needs_none = matches!(self, Self::Listed(sets) if sets.iter().all(Vec::is_empty));
        if chosen.is_empty() && !needs_none {
            return Err(io::Error::other(format!("none of {} lists any", GPU_VARIABLES.join(", "))));
        }
        Ok(chosen)
    }

    pub(crate) fn choose(&self, visible: &str, place: usize, ranks: usize) -> io::Result<String> {
        let all: Vec<_> = visible.split(',').collect();
        let places = match *self {
            Self::Each(count) => (place * count..(place + 1) * count).collect(),
            Self::Pooled(count) => (0..ranks * count).collect(),
            Self::Shared(sharers) => vec![place / sharers.max(1) % all.len()],
            Self::Listed(ref sets) => sets.iter().cycle().nth(place).cloned().unwrap_or_default(),
        };
        let gpu = |&at: &usize| {
            let lacking =
                || io::Error::other(format!("that takes {}, and the node has {}", at + 1, all.len()));
            all.get(at).copied().ok_or_else(lacking)
        };
        Ok(places.iter().map(gpu).collect::<io::Result<Vec<_>>>()?.join(","))
    }
}
