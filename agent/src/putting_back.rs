//! Carrying out the plan for one volume's files.

use dalsegno_recovery::undo::Target;
use dalsegno_undo::{Conflict, Plan, Rollbacks, Volume};

use crate::config::AgentConfig;
use crate::error::{AgentError, Result};
use crate::node::Node;

/// For a drill: the agent kills itself and its coordinator after so many steps of putting files back.
const DIE_AFTER_STEPS: &str = "_DALSEGNO_DIE_PUTTING_BACK";

/// The job has this host again. A file that is gone from there matters only once a rank needs it.
pub(crate) fn catch_up(config: &AgentConfig, volume: &Volume, rollbacks: &Rollbacks) -> Result<()> {
    if volume.has_missed(rollbacks)? && volume.claim(config.generation.epoch(), config.id.block)? {
        let mut plan = volume.catch_up(rollbacks)?;
        plan.conflicts
            .retain(|conflict| !matches!(conflict, dalsegno_undo::Error::Conflict(_, Conflict::Gone)));
        match plan.conflicts.pop() {
            Some(conflict) if config.files.as_ref().is_none_or(|target| !target.allows_changes) => {
                return Err(AgentError::NotPutBack(conflict));
            }
            _ => plan.carry_out()?,
        };
    }
    Ok(())
}

pub(crate) fn set_aside(node: &Node, plan: &Plan, target: &Target) -> Result<()> {
    match plan.set_aside(node.config.generation.epoch()) {
        Ok(folders) => folders.iter().map(|folder| folder.display()).for_each(|folder| {
            node.warn(format_args!("the files that this resume removes or mostly rewrites are kept in {folder} until the job has finished"))
        }),
        Err(cause) if target.allows_changes => node.warn(format_args!("not all files are set aside: {cause}")),
        Err(cause) => return Err(AgentError::NotSetAside(cause)),
    }
    Ok(())
}

pub(crate) fn carry_out(config: &AgentConfig, plan: Plan) -> Result<u64> {
    let drill = std::env::var(DIE_AFTER_STEPS).ok().filter(|_| !config.has_other_nodes);
    let mut steps_left = drill.and_then(|steps| steps.parse::<u64>().ok());
    Ok(plan.carry_out_watched(|| {
        steps_left = steps_left.map(|left| left.saturating_sub(1));
        if let Some(coordinator) = rustix::process::getppid().filter(|_| steps_left == Some(0)) {
            let _ = rustix::process::kill_process(coordinator, rustix::process::Signal::KILL);
            dalsegno_os::process::kill_self();
        }
    })?)
}
