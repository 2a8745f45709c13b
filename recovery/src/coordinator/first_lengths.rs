//! The lengths that protected files had at each rank's very first `restore`. A rank that starts over
//! cuts its files back to them, so they must be stored before it writes.

use std::path::PathBuf;
use std::time::Duration;

use dalsegno_core::Rank;

/// Ranks that start within this time share one write.
const GATHERING: Duration = Duration::from_millis(2);

pub(super) type Files = Vec<(PathBuf, u64)>;
/// A rank, one of its protected files, and that length.
pub type FirstLength = (Rank, PathBuf, u64);

pub(super) struct FirstLengths {
    /// `None` until the rank is known to use checkpoints.
    by_rank: Vec<Option<Files>>,
    /// Whether the job's folders have them all.
    is_stored: bool,
    waiting: Vec<Rank>,
    due: Option<Duration>,
}

impl FirstLengths {
    pub fn new(size: usize, earlier: Vec<FirstLength>) -> Self {
        let mut by_rank: Vec<Option<Files>> = vec![None; size];
        for (rank, path, len) in earlier {
            if let Some(files) = by_rank.get_mut(rank.index()) {
                files.get_or_insert_default().push((path, len));
            }
        }
        Self { by_rank, is_stored: false, waiting: Vec::new(), due: None }
    }

    /// A rank that has files waits until [`FirstLengths::release`] names it.
    pub fn handle_start(&mut self, rank: Rank, files: Files, now: Duration) {
        let known = &mut self.by_rank[rank.index()];
        if !files.is_empty() {
            self.is_stored &= known.is_some();
            self.waiting.push(rank);
            self.due.get_or_insert(now + GATHERING);
        }
        known.get_or_insert(files);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// Returns what is yet to be stored, and the ranks that may go on after that.
    pub fn release(&mut self) -> (Option<Vec<FirstLength>>, Vec<Rank>) {
        let is_due = self.due.take().is_some() && !std::mem::replace(&mut self.is_stored, true);
        (is_due.then(|| self.entries()), std::mem::take(&mut self.waiting))
    }

    /// The whole job starts again.
    pub fn forget_waiting(&mut self) {
        self.waiting.clear();
    }

    pub fn of(&self, rank: Rank) -> Files {
        self.by_rank[rank.index()].clone().unwrap_or_default()
    }

    pub fn entries(&self) -> Vec<FirstLength> {
        let ranks = Rank::all(self.by_rank.len()).zip(&self.by_rank);
        ranks
            .flat_map(|(rank, files)| {
                files.iter().flatten().map(move |(path, len)| (rank, path.clone(), *len))
            })
            .collect()
    }

    pub fn all_use_checkpoints(&self) -> bool {
        // Ranks start roughly in order, so this is quick until the last has.
        self.by_rank.iter().rev().all(Option::is_some)
    }
}
