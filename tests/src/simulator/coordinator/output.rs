//! One rank's output, through the real filter.

use std::collections::BTreeMap;

use dalsegno_agent::{Point, RankReport};
use dalsegno_core::Rank;
use dalsegno_recovery::line::Manifest;
use dalsegno_recovery::{OutputFilter, OutputMark};

#[derive(Default)]
pub struct Output {
    filter: OutputFilter,
    /// For each checkpoint.
    marks: BTreeMap<u64, OutputMark>,
    printed: Vec<u8>,
    /// How often the whole job has gone back.
    rollbacks: usize,
}

impl Output {
    pub(super) fn handle(&mut self, report: RankReport) {
        match report {
            RankReport::Output(_, bytes) => self.filter.accept(&bytes, &mut self.printed),
            RankReport::Seek(None) => self.filter.seek(Default::default(), &mut self.printed),
            RankReport::Seek(Some(Point::Checkpoint(number))) => {
                self.filter.seek(self.marks(number)[0].clone(), &mut self.printed)
            }
            RankReport::Mark { point: Point::Checkpoint(number), oldest } => {
                self.marks = self.marks.split_off(&oldest);
                self.marks.insert(number, self.filter.mark(&mut self.printed));
            }
            other => panic!("{other:?} is not simulated"),
        }
    }

    /// Of standard output and standard error.
    pub(super) fn marks(&self, checkpoint: u64) -> [OutputMark; 2] {
        let mark = self.marks.get(&checkpoint);
        [
            mark.unwrap_or_else(|| panic!("checkpoint {checkpoint} has no place in the output")).clone(),
            OutputMark::default(),
        ]
    }

    pub(super) fn go_back(&mut self, rank: Rank, line: Option<&Manifest>) {
        let mark = line.map(|line| line.output[rank.index()][0].clone()).unwrap_or_default();
        self.filter.doubt_from(mark.clone());
        let record = line.and_then(|line| line.ranks[rank.index()].record.as_ref());
        self.marks = record.map(|record| (record.summary.number, mark)).into_iter().collect();
        self.rollbacks += 1;
    }

    /// Each round's view must have been printed once. Only a rollback may take some back.
    pub fn check(&mut self, views: &[u64]) {
        let (text, mut standing, mut taken_back) = (String::from_utf8_lossy(&self.printed), Vec::new(), 0);
        for (round, view) in text.lines().map(|line| line.split_once(' ').unwrap()) {
            let round = round.parse().unwrap();
            taken_back += usize::from(round != standing.len());
            standing.truncate(round);
            standing.push(view.parse::<u64>().unwrap());
        }
        assert!(
            standing == views && taken_back <= self.rollbacks,
            "output is missing, doubled or false: {text}"
        );
        assert_eq!(self.filter.take_differing(), b"", "a replayed line differed");
    }
}
