//! A replay's own folder, which keeps its checkpoints out of the job's.

use dalsegno_core::Rank;
use dalsegno_logging::checkpoint_file;
use tempfile::TempDir;

use crate::error::During;
use crate::{JobDir, Result};

/// With what `rank` reads from its folder, if it starts from this checkpoint.
pub(super) fn create(job: &JobDir, rank: Rank, checkpoint: Option<u64>) -> Result<TempDir> {
    let dir =
        tempfile::Builder::new().prefix("dalsegno-replay-").tempdir().during("make a temporary folder")?;
    if let Some(number) = checkpoint {
        let link = checkpoint_file::path(dir.path(), number);
        std::os::unix::fs::symlink(checkpoint_file::path(&job.rank(rank), number), &link)
            .on_file("create", &link)?;
    }
    Ok(dir)
}
