//! The order in which a block's share of a line is written. A bounded part is copied at a time, while the job goes on.

use dalsegno_core::Rank;

use crate::image::{Excerpt, Item};
use crate::line::Copying;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFile {
    /// A later line links to it, as long as the ranks' start-up is the same.
    Startup,
    Log,
}

#[derive(Debug)]
pub enum LineStep {
    /// Links the rank's checkpoint of this number under that name.
    Checkpoint(Rank, u64, String),
    Copy(LineFile, Rank, Excerpt),
    Write(LineFile, Vec<Item>),
    /// The rank's logs and checkpoints are no longer needed for this line.
    Copied(Rank),
}

impl LineFile {
    pub const BOTH: [Self; 2] = [Self::Startup, Self::Log];

    pub fn name(self, block: usize) -> String {
        format!("block-{block}.{}", if self == Self::Startup { "startup" } else { "log" })
    }
}

impl LineStep {
    /// `has_startup` says that an earlier line has supplied that file.
    pub fn all(shares: &[Copying], has_startup: bool) -> Vec<Self> {
        let mut steps = Vec::new();
        for Copying { image, startup, rest, last_event } in shares {
            let (rank, number) = (image.rank, image.record.as_ref().map(|record| record.summary.number));
            steps.extend(
                number
                    .zip(image.checkpoint_file())
                    .map(|(number, (name, _))| Self::Checkpoint(rank, number, name)),
            );
            let copy = |file| move |excerpt: &Excerpt| Self::Copy(file, rank, excerpt.clone());
            steps.extend(startup.iter().filter(|_| !has_startup).map(copy(LineFile::Startup)));
            steps.extend(rest.iter().map(copy(LineFile::Log)));
            steps.extend([Self::Write(LineFile::Log, last_event.clone()), Self::Copied(rank)]);
        }
        steps
    }
}
