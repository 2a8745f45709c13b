//! Both streams of one rank, with the places that its restart points have in them. This outlives agents
//! and their nodes.

use std::collections::BTreeMap;

use dalsegno_core::Rank;
use serde::{Deserialize, Serialize};

use super::filter::OutputFilter;
use super::place::OutputMark;
use crate::life::{End, RestartPoint};
use crate::protocol::{Fault, FaultKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

/// What a rank's agent says of its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OutputReport {
    /// It goes on from this point.
    Seek(RestartPoint),
    /// Its program has joined, and will go on from this point. What was written until then has been reported.
    Joined {
        from: RestartPoint,
        is_wrapped: bool,
    },
    Written(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// It has got to this point. None below `oldest` is needed again.
    Mark {
        point: RestartPoint,
        oldest: u64,
    },
    /// The rank has used up its whole history, and what it wrote until then has been reported.
    Live {
        /// Whether its replay left out children that had ended, and so their output.
        skipped_children: bool,
    },
}

/// Where both streams stood at a restart point.
#[derive(Clone, Debug, Default)]
pub struct Marked {
    pub point: RestartPoint,
    pub oldest: u64,
    pub marks: [OutputMark; 2],
}

#[derive(Debug, Default)]
pub struct Marks(BTreeMap<RestartPoint, [OutputMark; 2]>);

/// For each stream, what is to be shown.
pub type Fresh = [Vec<u8>; 2];

#[derive(Debug, Default)]
pub struct RankOutput {
    filters: [OutputFilter; 2],
    marks: Marks,
    /// Whether that has been said of this incarnation.
    has_diverged: bool,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
}

impl Marks {
    pub fn of(marked: Marked) -> Self {
        Self([(marked.point, marked.marks)].into())
    }

    pub fn insert(&mut self, Marked { point, oldest, marks }: Marked) {
        self.0.retain(|earlier, _| earlier.number().is_none_or(|number| number >= oldest));
        self.0.insert(point, marks);
    }

    pub fn get(&self, point: RestartPoint) -> [OutputMark; 2] {
        self.0.get(&point).cloned().unwrap_or_default()
    }
}

impl RankOutput {
    /// A mark is returned, for the coordinator's lines.
    pub fn handle(&mut self, report: OutputReport, fresh: &mut Fresh) -> Option<Marked> {
        match report {
            OutputReport::Written(stream, bytes) => {
                self.filters[stream as usize].accept(&bytes, &mut fresh[stream as usize])
            }
            OutputReport::Seek(point) => {
                self.has_diverged = false;
                let marks = self.marks.get(point);
                self.both(fresh).zip(marks).for_each(|((filter, out), mark)| filter.seek(mark, out));
            }
            // After `restore` a program runs code that its first life never ran, and may say so.
            OutputReport::Joined { from: RestartPoint::Checkpoint(_), .. } => {}
            OutputReport::Joined { is_wrapped, .. } => {
                self.filters[Stream::Out as usize].begin_audit(is_wrapped)
            }
            OutputReport::Live { skipped_children } => {
                self.both(fresh).for_each(|(filter, out)| filter.go_live(skipped_children, out))
            }
            OutputReport::Mark { point, oldest } => {
                let marks = [0, 1].map(|index| self.filters[index].mark(&mut fresh[index]));
                let marked = Marked { point, oldest, marks };
                self.marks.insert(marked.clone());
                return Some(marked);
            }
        }
        None
    }

    /// An incarnation has ended. Returns what the user is to be told of text that differed in its replay.
    pub fn handle_end(&mut self, rank: Rank, end: End, fresh: &mut Fresh) -> Vec<String> {
        self.both(fresh).for_each(|(filter, out)| match end {
            End::Exited(code) => filter.exit(code == 0, out),
            End::Killed(_) => filter.note_held(),
        });
        let ([out, err], mut words) = (self.filters.each_mut().map(OutputFilter::take_differing), Vec::new());
        if !out.is_empty() && self.filters[Stream::Out as usize].departure().is_none() {
            words.push(format!(
                "rank {rank} printed other text when replayed; its first version stands, and the replay's was:\n{}",
                String::from_utf8_lossy(&out).trim_end()
            ));
        }
        // Dropped as a repeat, this may be the only word on why the rank failed.
        if !err.is_empty() && end != End::Exited(0) {
            words.push(format!(
                "while replaying, rank {rank} wrote:\n{}",
                String::from_utf8_lossy(&err).trim_end()
            ));
        }
        words
    }

    /// The divergence, if the rank's standard output now has lines of two histories.
    pub fn take_divergence(&mut self, rank: Rank) -> Option<Fault> {
        let line = self.filters[Stream::Out as usize].departure().filter(|_| !self.has_diverged)?;
        self.has_diverged = true;
        let message = format!(
            "rank {rank} departed from its history: it printed other text than the first time, or in another order\n  now: {}",
            String::from_utf8_lossy(line)
        );
        Some(Fault { kind: FaultKind::Divergence, message })
    }

    /// The whole job goes back to this point. With `afresh`, what was printed before is not known here, or
    /// is another program's.
    pub fn go_back(&mut self, marked: Marked, afresh: bool) {
        for (filter, mark) in self.filters.iter_mut().zip(marked.marks.clone()) {
            if afresh { *filter = OutputFilter::resumed(mark) } else { filter.doubt_from(mark) }
        }
        self.marks = Marks::of(marked);
    }

    /// After [`RankOutput::go_back`]: what these streams had shown beyond that point is gone.
    pub fn cut_back(&mut self, marked: Marked, is_cut: [bool; 2]) {
        let streams = self.filters.iter_mut().zip(marked.marks).zip(is_cut);
        streams
            .filter(|&(_, is_cut)| is_cut)
            .for_each(|((filter, mark), _)| *filter = OutputFilter::resumed(mark));
    }

    /// For a person who is waiting for a prompt.
    pub fn show_unfinished(&mut self, stream: Stream, fresh: &mut Fresh) {
        self.filters[stream as usize].show_unfinished(&mut fresh[stream as usize]);
    }

    /// The rank will not run again.
    pub fn finish(&mut self, fresh: &mut Fresh) {
        self.both(fresh).for_each(|(filter, out)| filter.finish(out));
    }

    fn both<'a>(
        &'a mut self,
        fresh: &'a mut Fresh,
    ) -> impl Iterator<Item = (&'a mut OutputFilter, &'a mut Vec<u8>)> {
        self.filters.iter_mut().zip(fresh)
    }
}
