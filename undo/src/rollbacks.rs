//! The lines that a job has gone back to. A node that it lacked at the time still has the records from beyond them.

use dalsegno_recovery::undo::Target;
use serde::{Deserialize, Serialize};

use crate::entry::Entry;
use crate::error::Result;
use crate::folder::Folder;

const FILE: &str = "rollbacks";

/// Each with the epoch that began there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rollbacks(Vec<(u32, Target)>);

impl Rollbacks {
    pub fn read(folder: &Folder) -> Result<Self> {
        folder.volume(None).read(FILE).map(Option::unwrap_or_default)
    }

    pub fn add(&mut self, epoch: u32, target: &Target) {
        self.0.push((epoch, target.clone()));
    }

    /// Only the agent that looks after the shared volume may, before any file is put back.
    pub fn write(&self, folder: &Folder) -> Result<()> {
        folder.volume(None).write(FILE, self)
    }

    /// Whether its change lies beyond one of the lines.
    pub(crate) fn has_abandoned(&self, entry: &Entry) -> bool {
        let mut lines = self.since(entry).map_while(|target| target.line.as_ref());
        lines.any(|line| line.is_before(entry.rank, entry.generation))
    }

    /// Whether the job has since gone on from its files as they were, and so no longer answers for the change.
    pub(crate) fn has_forgotten(&self, entry: &Entry) -> bool {
        self.since(entry).any(|target| target.line.is_none())
    }

    /// Whether the job relies on the change, and the user has not since told it to take its files as they are.
    pub(crate) fn counts(&self, entry: &Entry) -> bool {
        !self.has_abandoned(entry)
            && !self.has_forgotten(entry)
            && !self.since(entry).any(|target| target.allows_changes)
    }

    fn since(&self, entry: &Entry) -> impl Iterator<Item = &Target> {
        self.0.iter().filter(|&&(epoch, _)| epoch > entry.generation.epoch()).map(|(_, target)| target)
    }
}
