//! On another processor there is no journal, and so no snapshot.

use std::path::Path;

use dalsegno_recovery::enrolment::Failure;

use crate::host::{SnapshotOrder, SnapshotOutcome};
use crate::launch::Launch;
use crate::state::Process;

pub const RESTORE_VARIABLE: &str = "_DALSEGNO_SNAPSHOT";

#[derive(Debug, thiserror::Error)]
#[error("snapshots need an x86-64 processor")]
pub struct Misfit;

pub struct Snapshots;

impl Snapshots {
    pub fn new() -> Self {
        Self
    }
}

pub fn take(_: &mut Process, _: SnapshotOrder) -> SnapshotOutcome {
    SnapshotOutcome::Refused(Misfit.to_string())
}

pub fn restore(launch: &Launch, _: &Path, _: bool) -> ! {
    launch.agent.fail(Failure::Unrepeatable(Misfit.to_string()))
}

pub fn check_snapshot(_: &Path) -> Result<(), Misfit> {
    Err(Misfit)
}

pub fn avoid_kept_ids() {}
