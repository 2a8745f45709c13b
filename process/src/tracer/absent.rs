//! No process has a journal on other processors, so none is traced.

use std::path::Path;

use crate::call::Call;
use crate::state::Process;

pub enum Start {
    Now,
}

pub fn bypasses_the_journal(_: &Path) -> bool {
    false
}

pub fn follow(_: &mut Process, _: &Path, _: Start, _: Option<&[u8]>) {}

pub fn follow_if_needed(_: &mut Process, _: &Call, _: usize) {}

pub fn has_rank_joined(_: &mut Process) -> bool {
    false
}

pub fn dismiss() {}

pub fn take_over(_: &Call) {}
