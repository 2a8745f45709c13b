//! The lines that a job has gone back to. A node that it lacked at the time still has the records from beyond them.

use dalsegno_recovery::undo::{LineGenerations, Target};
use serde::{Deserialize, Serialize};

use crate::entry::Entry;
use crate::error::Result;
use crate::folder::Folder;

const FILE: &str = "rollbacks";

/// Each with the epoch that began there. Without a line, the files stayed as they were.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rollbacks(Vec<(u32, Option<LineGenerations>)>);

impl Rollbacks {
    pub fn read(folder: &Folder) -> Result<Self> {
        folder.volume(None).read(FILE).map(Option::unwrap_or_default)
    }

    pub fn add(&mut self, epoch: u32, target: &Target) {
        self.0.push((epoch, target.line.clone()));
    }

    /// Only the agent that looks after the shared volume may, before any file is put back.
    pub fn write(&self, folder: &Folder) -> Result<()> {
        folder.volume(None).write(FILE, self)
    }

    /// Whether its change lies beyond one of the lines.
    pub(crate) fn has_abandoned(&self, entry: &Entry) -> bool {
        self.since(entry).flatten().any(|line| line.is_before(entry.rank, entry.generation))
    }

    /// Whether the job has since gone on from its files as they were, and so no longer answers for the change.
    pub(crate) fn has_forgotten(&self, entry: &Entry) -> bool {
        self.since(entry).any(|line| line.is_none())
    }

    pub(crate) fn keeps(&self, entry: &Entry) -> bool {
        !self.has_abandoned(entry) && !self.has_forgotten(entry)
    }

    fn since(&self, entry: &Entry) -> impl Iterator<Item = Option<&LineGenerations>> {
        self.0.iter().filter(|&&(epoch, _)| epoch > entry.generation.epoch()).map(|(_, line)| line.as_ref())
    }
}
