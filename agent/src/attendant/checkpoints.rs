//! One rank's checkpoints, as the catalog has them, and the trimming that they allow.

use std::path::PathBuf;
use std::sync::Arc;

use dalsegno_core::Rank;
use dalsegno_recovery::checkpoint::{self, Record, Restart, Retention};

use crate::catalog::RankCatalog;
use crate::node::Node;
use crate::{AgentError, AgentEvent, LogConfig, Result};

pub(super) struct Checkpoints {
    rank: Rank,
    pub dir: PathBuf,
    pub catalog: RankCatalog,
    retention: Retention,
    keep_all: bool,
}

impl Checkpoints {
    pub fn new(rank: Rank, log: &LogConfig, catalog: RankCatalog) -> Self {
        let dir = LogConfig::rank_dir(&log.job_dir, rank);
        Self { rank, dir, catalog, retention: Retention::default(), keep_all: log.keep_all }
    }

    pub fn next_number(&self) -> u64 {
        self.retention.next_number()
    }

    /// Makes the checkpoint exist. Returns the one that it displaces, for [`Checkpoints::trim`].
    pub fn commit(&mut self, record: &Record) -> Result<Option<u64>> {
        if record.summary.number != self.next_number() {
            return Err(AgentError::Rank {
                rank: self.rank,
                reason: "its checkpoints are out of order".into(),
                diverged: false,
            });
        }
        let dropped = self.retention.add().filter(|_| !self.keep_all);
        self.catalog.commit_checkpoint(record, dropped)?;
        Ok(dropped)
    }

    /// Frees what no kept checkpoint can ask for: a file, this rank's events, its senders' messages.
    pub fn trim(&self, dropped: Option<u64>, node: &Node) -> Result<()> {
        if let Some(number) = self.retention.trim_point().filter(|_| !self.keep_all) {
            let (receiver, oldest) = (self.rank, Arc::new(self.catalog.checkpoint(number)?.summary));
            let senders =
                oldest.consumed.iter().map(|&(sender, _)| sender).filter(|&sender| sender != receiver);
            for keeper in senders.chain([receiver]).filter_map(|rank| node.keepers.get(rank.index())) {
                let oldest = Arc::clone(&oldest);
                keeper.run(move |keeper, _| Ok(keeper.trim(receiver, &oldest)?));
            }
        }
        // A file that stays behind only takes space, and goes with the job's folder.
        dropped.inspect(|&number| _ = std::fs::remove_file(checkpoint::path(&self.dir, number)));
        Ok(())
    }

    /// The newest checkpoint that is whole. `None` means the beginning.
    pub fn choose(&mut self, node: &Node) -> Result<Option<Record>> {
        loop {
            let Restart::Checkpoint(number) =
                self.retention.newest().ok_or(AgentError::NoRestartPoint(self.rank))?
            else {
                return Ok(None);
            };
            let record = self.catalog.checkpoint(number)?;
            let Err(damage) = checkpoint::check(&checkpoint::path(&self.dir, number), record.summary.seal)
            else {
                return Ok(Some(record));
            };
            node.report(AgentEvent::Warning(format!("rank {} goes further back, as {damage}", self.rank)));
            self.retention.discard_newest();
            self.catalog.forget_checkpoint(number)?;
        }
    }
}
