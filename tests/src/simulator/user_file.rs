//! One file to which every rank appends a line in each round, with the undo record of each.

use dalsegno_core::Rank;
use dalsegno_recovery::undo::{Generation, Target};

use super::oracle::Ledger;

#[derive(Default)]
pub struct UserFile(Vec<Append>);

struct Append {
    rank: Rank,
    generation: Generation,
    round: usize,
    view: u64,
}

impl UserFile {
    /// Whether the rank has appended for this round, or a later one.
    pub fn reaches(&self, rank: Rank, round: usize) -> bool {
        self.0.iter().any(|append| append.rank == rank && append.round >= round)
    }

    pub fn append(&mut self, rank: Rank, generation: Generation, round: usize, view: u64) {
        self.0.push(Append { rank, generation, round, view });
    }

    /// Undoes the newest append beyond the line. Returns false if there is none.
    pub fn undo_one(&mut self, target: &Target) -> bool {
        let is_beyond = |append: &Append| {
            target.line.as_ref().is_some_and(|line| line.is_before(append.rank, append.generation))
        };
        self.0.iter().rposition(is_beyond).map(|at| self.0.remove(at)).is_some()
    }

    /// It must hold the views of this history, each once.
    pub fn check(&self, rank: Rank, ledger: &Ledger) {
        let views: Vec<_> =
            self.0.iter().filter(|append| append.rank == rank).map(|append| append.view).collect();
        assert!(views == ledger.views, "a file has {views:?} of rank {rank}, and not {:?}", ledger.views);
    }
}
