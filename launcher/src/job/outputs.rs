//! The ranks' output, filtered so that it appears once. The filters outlive agents and their nodes.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dalsegno_agent::{Point, RankReport, Stream};
use dalsegno_core::Rank;
use dalsegno_os::locked;
use dalsegno_recovery::line::Manifest;
use dalsegno_recovery::{End, OutputFilter, OutputMark};

use crate::console::say;

const STREAMS: [Stream; 2] = [Stream::Out, Stream::Err];
/// How long an unfinished line waits before a person at a terminal is shown it.
const PROMPT_DELAY: Duration = Duration::from_millis(100);

/// How much of the last output a job's report shows.
const TAIL: usize = 2048;

/// Where the ranks' output goes, each byte once and mostly in whole lines.
pub trait OutputSink: Send + Sync {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// Whether a person is watching, who should see a prompt before its line ends.
    fn is_watched(&self, _stream: Stream) -> bool {
        false
    }

    /// Makes what was written outlive a loss of power, where it is in a file.
    fn sync(&self) {}

    /// The job is resumed, and this rank's standard output goes on after so many lines and bytes.
    fn goes_on_from(&self, _rank: Rank, _lines: u64, _bytes: u64) {}
}

pub(super) struct Outputs {
    sink: Arc<dyn OutputSink>,
    ranks: Vec<RankOutput>,
    /// The end of what the sink was given.
    tail: Mutex<Vec<u8>>,
}

#[derive(Default)]
struct RankOutput {
    /// Held while the sink is written to, which may block.
    filtering: Mutex<Filtering>,
    marks: Mutex<BTreeMap<Point, [OutputMark; 2]>>,
}

#[derive(Default)]
struct Filtering {
    filters: [OutputFilter; 2],
    /// Whether output has come since the last look for prompts.
    lively: bool,
    warned: bool,
}

impl Outputs {
    pub fn new(size: usize, sink: Arc<dyn OutputSink>) -> Arc<Self> {
        let outputs = Arc::new(Self {
            sink,
            tail: Mutex::default(),
            ranks: std::iter::repeat_with(RankOutput::default).take(size).collect(),
        });
        if STREAMS.iter().any(|&stream| outputs.sink.is_watched(stream)) {
            let watched = Arc::downgrade(&outputs);
            std::thread::spawn(move || {
                while watched.upgrade().inspect(|outputs| outputs.show_prompts()).is_some() {
                    std::thread::sleep(PROMPT_DELAY);
                }
            });
        }
        outputs
    }

    /// Deals with what concerns output, and returns the report if there is more to it.
    pub fn handle(&self, rank: Rank, report: RankReport) -> io::Result<Option<RankReport>> {
        let Some(output) = self.ranks.get(rank.index()) else { return Ok(None) };
        let mut filtering = locked(&output.filtering);
        match report {
            RankReport::Output(stream, bytes) => {
                filtering.lively = true;
                self.pass_on(rank, stream, |fresh| filtering.filters[stream as usize].accept(&bytes, fresh))?;
            }
            RankReport::Seek(point) => {
                let marks = point.and_then(|point| self.marks(rank, point)).unwrap_or_default();
                self.on_both(rank, &mut filtering, |index, filter, fresh| {
                    filter.seek(marks[index].clone(), fresh)
                })?;
            }
            RankReport::Live { skipped_children } => {
                self.on_both(rank, &mut filtering, |_, filter, fresh| {
                    filter.go_live(skipped_children, fresh)
                })?;
            }
            RankReport::Mark { point, oldest } => {
                let mut taken = <[OutputMark; 2]>::default();
                let written = self
                    .on_both(rank, &mut filtering, |index, filter, fresh| taken[index] = filter.mark(fresh));
                let mut marks = locked(&output.marks);
                marks.retain(|earlier, _| !matches!((*earlier, point), (Point::Checkpoint(number), Point::Checkpoint(_)) | (Point::Snapshot(number), Point::Snapshot(_)) if number < oldest));
                marks.insert(point, taken);
                written?;
            }
            RankReport::Ended(life) => {
                self.on_both(rank, &mut filtering, |_, filter, fresh| match life.end {
                    End::Exited(code) => filter.exit(code == 0, fresh),
                    _ => filter.note_held(),
                })?;
                filtering.tell_of_differences(rank, life.end);
                return Ok(Some(report));
            }
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    pub fn marks(&self, rank: Rank, point: Point) -> Option<[OutputMark; 2]> {
        locked(&self.ranks[rank.index()].marks).get(&point).cloned()
    }

    /// The whole job goes back to a line, or to the beginning. With `afresh`, what was printed before is
    /// not known here, or is another program's.
    pub fn go_back(&self, line: Option<&Manifest>, afresh: bool) {
        for (index, output) in self.ranks.iter().enumerate() {
            let marks = line.map(|line| line.output[index].clone()).unwrap_or_default();
            if afresh {
                let OutputMark { place, unfinished } = &marks[Stream::Out as usize];
                self.sink.goes_on_from(
                    Rank(index as u32),
                    place.line,
                    place.column.saturating_sub(unfinished.len() as u64),
                );
            }
            for (filter, mark) in locked(&output.filtering).filters.iter_mut().zip(marks.clone()) {
                if afresh { *filter = OutputFilter::resumed(mark) } else { filter.doubt_from(mark) }
            }
            let number =
                line.and_then(|line| line.ranks[index].record.as_ref()).map(|record| record.summary.number);
            *locked(&output.marks) =
                number.map(|number| (Point::Checkpoint(number), marks)).into_iter().collect();
        }
    }

    pub fn sync(&self) {
        self.sink.sync();
    }

    /// No rank will run again: passes on their unfinished lines.
    pub fn finish(&self) -> io::Result<()> {
        let mut written = Ok(());
        for (rank, output) in Rank::all(self.ranks.len()).zip(&self.ranks) {
            let filtering = &mut locked(&output.filtering);
            written = written.and(self.on_both(rank, filtering, |_, filter, fresh| filter.finish(fresh)));
        }
        written
    }

    fn show_prompts(&self) {
        for (rank, output) in Rank::all(self.ranks.len()).zip(&self.ranks) {
            let mut filtering = locked(&output.filtering);
            let quiet = !std::mem::take(&mut filtering.lively);
            for stream in STREAMS.into_iter().filter(|&stream| quiet && self.sink.is_watched(stream)) {
                let _ = self
                    .pass_on(rank, stream, |fresh| filtering.filters[stream as usize].show_unfinished(fresh));
            }
        }
    }

    /// The last few, of all ranks and both streams.
    pub fn last_lines(&self) -> String {
        let tail = locked(&self.tail);
        let first_whole = tail.iter().position(|&byte| byte == b'\n').filter(|_| tail.len() == TAIL);
        String::from_utf8_lossy(&tail[first_whole.map_or(0, |end| end + 1)..]).into()
    }

    fn keep_tail(&self, fresh: &[u8]) {
        let mut tail = locked(&self.tail);
        tail.extend(&fresh[fresh.len().saturating_sub(TAIL)..]);
        let surplus = tail.len().saturating_sub(TAIL);
        tail.drain(..surplus);
    }

    /// Takes a step with each stream's index and filter, even if the other's output cannot be written.
    fn on_both(
        &self,
        rank: Rank,
        filtering: &mut Filtering,
        mut step: impl FnMut(usize, &mut OutputFilter, &mut Vec<u8>),
    ) -> io::Result<()> {
        let [out, err] = STREAMS.map(|stream| {
            let index = stream as usize;
            self.pass_on(rank, stream, |fresh| step(index, &mut filtering.filters[index], fresh))
        });
        out.and(err)
    }

    fn pass_on(&self, rank: Rank, stream: Stream, filter: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut fresh = Vec::new();
        filter(&mut fresh);
        self.keep_tail(&fresh);
        if fresh.is_empty() { Ok(()) } else { self.sink.write(rank, stream, &fresh) }
    }
}

impl Filtering {
    fn tell_of_differences(&mut self, rank: Rank, end: End) {
        let [out, err] = self.filters.each_mut().map(OutputFilter::take_differing);
        if !out.is_empty() && !std::mem::replace(&mut self.warned, true) {
            say(format_args!("rank {rank} printed other text when replayed; its first version stands"));
        }
        // Dropped as a repeat, this may be the only word on why the rank failed.
        if !err.is_empty() && end != End::Exited(0) {
            say(format_args!(
                "while replaying, rank {rank} wrote:\n{}",
                String::from_utf8_lossy(&err).trim_end()
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_recovery::Life;

    use super::*;

    impl OutputSink for Mutex<Vec<u8>> {
        fn write(&self, _: Rank, _: Stream, bytes: &[u8]) -> io::Result<()> {
            locked(self).extend(bytes);
            Ok(())
        }
    }

    #[test]
    fn a_live_rank_shows_what_was_held_and_what_a_new_child_prints() {
        let shown = Arc::new(Mutex::new(Vec::new()));
        let outputs = Outputs::new(1, shown.clone());
        let text = |text: &str| RankReport::Output(Stream::Err, text.into());
        let live = RankReport::Live { skipped_children: true };
        for report in
            [text("one\nchild\n"), RankReport::Seek(None), text("one\ntwo\n"), live, text("child\n")]
        {
            assert!(outputs.handle(Rank(0), report).unwrap().is_none());
        }
        assert_eq!(*locked(&shown), b"one\nchild\ntwo\nchild\n");
    }

    #[test]
    fn an_exit_that_the_job_goes_back_from_leaves_every_line_whole_and_once() {
        for (replayed, code) in ["", "one\n", "one\ntw"].into_iter().flat_map(|text| [(text, 0), (text, 1)]) {
            let shown = Arc::new(Mutex::new(Vec::new()));
            let outputs = Outputs::new(2, shown.clone());
            let start = |rank, text: &str| {
                outputs.handle(Rank(rank), RankReport::Seek(None)).unwrap();
                outputs.handle(Rank(rank), RankReport::Output(Stream::Out, text.into())).unwrap();
            };
            start(0, "one\ntw");
            start(0, replayed);
            let life = Life { end: End::Exited(code), reached: Default::default(), drilled: false };
            outputs.handle(Rank(0), RankReport::Ended(life)).unwrap();
            outputs.go_back(None, false);
            start(1, "other\n");
            start(0, "one\ntwo\nno end");
            outputs.finish().unwrap();
            assert_eq!(
                String::from_utf8_lossy(&locked(&shown)),
                "one\nother\ntwo\nno end",
                "{replayed:?} {code}"
            );
        }
    }
}
