//! The nodes that are still the job's. Under `--no-kill` it goes on without one that fails, and its variables do not change.

use dalsegno_launcher::failure::{Failure, Result};

use crate::options::{Host, scontrol, slurm};

pub struct Allocation {
    /// Those that work, and then the spares.
    pub nodes: Vec<Host>,
    /// The job's on each, if they are known.
    pub cpus: Option<Vec<usize>>,
    pub lost: Vec<String>,
    working: usize,
}

impl Allocation {
    /// Each lost node uses up one of the `spares`.
    pub fn read(spares: usize) -> Result<Self> {
        let granted = slurm::nodes()?.ok_or_else(|| {
            Failure::usage(
                "`dalsegno srun` makes no allocation, and finds none in SLURM_JOB_ID and SLURM_JOB_NODELIST; \
                 run it inside sbatch or salloc, or use `dalsegno run`",
            )
        })?;
        // Where Slurm does not say, a lost node is found out when its agent cannot start.
        let shares = (granted.len() > 1).then(scontrol::shares).and_then(Result::ok);
        let shares = shares.filter(|shares| granted.iter().any(|host| shares.contains_key(&host.name)));
        let is_kept = |host: &Host| shares.as_ref().is_none_or(|shares| shares.contains_key(&host.name));
        let cpus = slurm::cpus(granted.len()).map(|cpus| {
            granted.iter().zip(cpus).filter(|(host, _)| is_kept(host)).map(|(_, cpus)| cpus).collect()
        });
        let wanted = granted.len().saturating_sub(spares);
        let (nodes, lost): (Vec<_>, Vec<_>) = granted.into_iter().partition(is_kept);
        let lost = lost.into_iter().map(|host| host.name).collect();
        Ok(Self { working: wanted.min(nodes.len()), nodes, cpus, lost })
    }

    pub fn working(&self) -> &[Host] {
        &self.nodes[..self.working]
    }

    pub fn spares(&self) -> &[Host] {
        &self.nodes[self.working..]
    }

    pub fn cpus_on(&self, node: &str) -> Option<usize> {
        self.cpus.as_ref()?.get(self.nodes.iter().position(|its| its.name == node)?).copied()
    }
}
