//! A rank's environment. Programs and their wrapper scripts read their place from what their usual launcher sets.

use std::ffi::OsString;
use std::process::Command;

use dalsegno_core::Rank;
use dalsegno_os::own_id;

use crate::error::During;
use crate::gpus::{GPU_VARIABLES, STEP_GPUS};
use crate::{AgentConfig, Program, Result};

const ALWAYS_PASSED: [&str; 3] = ["SLURM", "DALSEGNO_", "_DALSEGNO_"];

/// It must be the command's last setting.
pub(super) fn set_process_id(
    command: &mut Command,
    config: &AgentConfig,
    name: Option<&OsString>,
) -> Result<()> {
    if config.is_under_slurm {
        let inherits = config.only_variables.is_none();
        own_id::pass_as("SLURM_TASK_PID", command, name, inherits).during("start a rank")?;
    }
    Ok(())
}

pub(super) fn set(command: &mut Command, config: &AgentConfig, program: &Program, rank: Rank) -> Result<()> {
    if let Some(only) = &config.only_variables {
        let is_passed = |(name, _): &(OsString, _)| {
            only.iter().any(|its| name == &its[..])
                || ALWAYS_PASSED
                    .iter()
                    .chain(&GPU_VARIABLES)
                    .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        command.env_clear().envs(std::env::vars_os().filter(is_passed));
    }
    if config.is_under_slurm {
        // What the agent's step has asked for. The job's is among the program's.
        command.env_remove("SLURM_GPUS");
    }
    command.envs(program.environment.iter().cloned());
    let place = config.place(rank).unwrap_or_default();
    let numbers: [(&[&str], _); 4] = [
        (&["DALSEGNO_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"], rank.index()),
        (&["DALSEGNO_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"], config.blocks.job_size()),
        (&["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"], place),
        (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], config.size()),
    ];
    for (names, number) in numbers {
        command.envs(names.iter().map(|name| (name, number.to_string())));
    }
    if config.is_under_slurm {
        let numbers =
            [("SLURM_PROCID", rank.index()), ("SLURM_LOCALID", place), ("SLURM_NODEID", config.id.block)];
        command.envs(numbers.map(|(name, number)| (name, number.to_string())));
        command.env("SLURM_GTIDS", config.ranks().map(|rank| rank.to_string()).collect::<Vec<_>>().join(","));
        // A block that has moved in with another is told the same, as its replay must see what it saw before.
        let shares = config.binding.as_ref().and_then(|binding| binding.shares(config.size()).ok());
        for (name, value) in shares.iter().flat_map(|shares| super::slurm_binding::variables(shares, program))
        {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
    // Slurm's own, which another MPI would take for its launcher.
    command.env_remove("PMI_FD");
    if let Some(gpus) = &config.gpus {
        command.envs(gpus.variables(place, config.size()).during("give a rank its GPUs")?);
        let given = program.environment.iter().rfind(|(name, _)| name == STEP_GPUS);
        let all = given.map(|(_, all)| all.clone()).or_else(|| std::env::var_os(STEP_GPUS));
        let own = all.and_then(|all| gpus.choose(all.to_str()?, place, config.size()).ok());
        match own.filter(|own| !own.is_empty()) {
            Some(own) => command.env(STEP_GPUS, own),
            None => command.env_remove(STEP_GPUS),
        };
    }
    Ok(())
}
