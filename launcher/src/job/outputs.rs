//! The ranks' output, filtered so that it appears once. The filters outlive agents and their nodes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dalsegno_core::Rank;
use dalsegno_os::locked;
use dalsegno_recovery::End;
use dalsegno_recovery::coordinator::Stop;
use dalsegno_recovery::line::Manifest;
use dalsegno_recovery::output::{Fresh, Marked, OutputReport, RankOutput, Stream};
use dalsegno_recovery::protocol::Fault;

use super::output_index::{Labels, OutputIndex};
use crate::console::say;
use crate::settings::OnDivergence;

/// Between two looks for unfinished lines.
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// So much at once is a buffer that has run over, and not text that the program has flushed.
const FULL_BUFFER: usize = 4000;

/// How much of the last output a job's report shows.
const TAIL: usize = 2048;

/// Where the ranks' output goes, each byte once and mostly in whole lines.
pub trait OutputSink: Send + Sync {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// As `write`. Just before, `note` is shown the very bytes that go to the [file](OutputSink::file).
    fn write_noted(
        &self,
        (rank, stream): (Rank, Stream),
        bytes: &[u8],
        note: &mut dyn FnMut(&[u8], Labels),
    ) -> io::Result<()> {
        note(bytes, Labels::default());
        self.write(rank, stream, bytes)
    }

    /// How long a line may stay unfinished before it is passed on all the same. `None` if nobody is watching.
    fn patience(&self, _stream: Stream) -> Option<Duration> {
        None
    }

    /// What the rank's stream is written to. Ranks that share a file get the same handle.
    fn file(&self, _rank: Rank, _stream: Stream) -> Option<Arc<File>> {
        None
    }

    /// A new job has its folder, so an earlier one's output may go.
    fn start_afresh(&self) -> io::Result<()> {
        Ok(())
    }

    /// Makes what was written outlive a loss of power, where it is in a file.
    fn sync(&self) {}

    /// The job is resumed, and this rank's standard output goes on after so many lines and bytes.
    fn goes_on_from(&self, _rank: Rank, _lines: u64, _bytes: u64) {}

    /// Whether it is to hear the same when the job goes back, and then be given all standard output from there.
    fn takes_back(&self) -> bool {
        false
    }
}

pub(super) struct Outputs {
    sink: Arc<dyn OutputSink>,
    on_divergence: OnDivergence,
    /// Each is held while the sink is written to, which may block.
    ranks: Vec<Mutex<Filtered>>,
    /// The end of what the sink was given.
    tail: Mutex<Vec<u8>>,
    /// `None` with logging off. It is held while a file is written to.
    index: Mutex<Option<OutputIndex>>,
    /// For each stream, whether the sink has been given any since the job last went back.
    has_printed: [AtomicBool; 2],
    /// When each write that is under way began, by its rank.
    writes: Mutex<BTreeMap<Rank, Instant>>,
}

#[derive(Default)]
struct Filtered {
    output: RankOutput,
    /// For each stream, since when it has had a flushed line that is unfinished.
    unfinished_since: [Option<Instant>; 2],
}

/// Why a job stops whose output cannot be written.
pub(super) fn output_failure(cause: io::Error) -> Stop {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Stop::ClosedPipe,
        _ => Stop::Failed(format!("cannot write the job's output: {cause}")),
    }
}

impl Outputs {
    pub fn new(size: usize, sink: Arc<dyn OutputSink>, on_divergence: OnDivergence) -> Arc<Self> {
        let outputs = Arc::new(Self {
            sink,
            on_divergence,
            tail: Mutex::default(),
            index: Mutex::default(),
            has_printed: Default::default(),
            writes: Mutex::default(),
            ranks: std::iter::repeat_with(Mutex::default).take(size).collect(),
        });
        let patience = Stream::BOTH.map(|stream| outputs.sink.patience(stream));
        if patience != [None; 2] {
            let watched = Arc::downgrade(&outputs);
            std::thread::spawn(move || {
                while watched.upgrade().inspect(|outputs| outputs.show_prompts(patience)).is_some() {
                    std::thread::sleep(LOOK_PERIOD);
                }
            });
        }
        outputs
    }

    /// Output that goes to a file can be taken back from here on.
    pub fn index_in(&self, folder: &Path) {
        let files =
            Rank::all(self.ranks.len()).map(|rank| Stream::BOTH.map(|stream| self.sink.file(rank, stream)));
        *locked(&self.index) = Some(OutputIndex::new(folder.join("output"), files));
    }

    /// A mark is returned, for the coordinator's lines.
    pub fn handle(&self, rank: Rank, report: OutputReport) -> (Option<Marked>, io::Result<()>) {
        if matches!(report, OutputReport::Joined { .. }) && !self.audits(rank) {
            return (None, Ok(()));
        }
        self.pass_on(rank, |filtered, fresh| {
            if let OutputReport::Written(stream, bytes) = &report {
                let since = &mut filtered.unfinished_since[*stream as usize];
                let began = since.filter(|_| !bytes.contains(&b'\n')).unwrap_or_else(Instant::now);
                *since = (!bytes.ends_with(b"\n") && bytes.len() < FULL_BUFFER).then_some(began);
            }
            filtered.output.handle(report, fresh)
        })
    }

    pub fn handle_end(&self, rank: Rank, end: End) -> io::Result<()> {
        let (words, written) =
            self.pass_on(rank, |filtered, fresh| filtered.output.handle_end(rank, end, fresh));
        words.into_iter().for_each(say);
        written
    }

    /// Comes once, after the report that has made the rank's standard output that of two histories.
    pub fn take_divergence(&self, rank: Rank) -> Option<Fault> {
        locked(self.ranks.get(rank.index())?).output.take_divergence(rank)
    }

    /// Going back mends the output only where that goes back too.
    fn audits(&self, rank: Rank) -> bool {
        let is_in_a_file = locked(&self.index).as_ref().is_some_and(|index| index.has(rank, Stream::Out));
        self.on_divergence != OnDivergence::Ignore && (is_in_a_file || self.sink.takes_back())
    }

    /// The whole job goes back to a line, or to the beginning. With `afresh`, what was printed before is
    /// not known here, or is another program's.
    pub fn go_back(&self, line: Option<&Manifest>, afresh: bool) {
        for (rank, filtered) in Rank::all(self.ranks.len()).zip(&self.ranks) {
            let marked = line.map(|line| line.marked(rank)).unwrap_or_default();
            if afresh {
                let shown = marked.marks[Stream::Out as usize].shown();
                self.sink.goes_on_from(rank, shown.line, shown.column);
                locked(&self.index).iter_mut().for_each(|index| index.go_on_from(rank, &marked.marks));
            }
            locked(filtered).output.go_back(marked, afresh);
        }
        self.has_printed[Stream::Out as usize].fetch_or(afresh, Relaxed);
    }

    /// Takes what lies beyond the line out of the files that it was written to, unless the job `keeps_all`. Where that
    /// cannot be done, a line says where it ends.
    pub fn put_back(&self, line: Option<&Manifest>, keeps_all: bool) {
        let marked = |rank| line.map(|line| line.marked(rank)).unwrap_or_default();
        let marks: Vec<_> = Rank::all(self.ranks.len()).map(|rank| marked(rank).marks).collect();
        let has_printed = self.has_printed.each_ref().map(|has_printed| has_printed.swap(false, Relaxed));
        let cut = locked(&self.index).as_mut().map(|index| index.cut_back((!keeps_all).then_some(&marks)));
        let (takes_back, mut some_stays) = (!keeps_all && self.sink.takes_back(), false);
        for (rank, filtered) in Rank::all(self.ranks.len()).zip(&self.ranks) {
            let cut = cut.as_ref().map(|cut| cut[rank.index()]).unwrap_or_default();
            some_stays |= cut
                .into_iter()
                .zip(has_printed)
                .any(|(cut, has_printed)| cut.map_or(has_printed, |is_cut| !is_cut));
            let mut is_cut = cut.map(|cut| cut == Some(true));
            is_cut[Stream::Out as usize] |= takes_back;
            if takes_back {
                let shown = marks[rank.index()][Stream::Out as usize].shown();
                self.sink.goes_on_from(rank, shown.line, shown.column);
            }
            locked(filtered).output.cut_back(marked(rank), is_cut);
        }
        if !keeps_all && some_stays {
            let name = line.map_or("the beginning".into(), |line| format!("recovery line {}", line.number));
            say(format_args!(
                "the abandoned history ends here: what the ranks printed since {name} may differ from what follows"
            ));
        }
    }

    /// How long a write has been waiting for its reader.
    pub fn longest_wait(&self) -> Duration {
        locked(&self.writes).values().map(Instant::elapsed).max().unwrap_or_default()
    }

    pub fn sync(&self) {
        // The files also hold output from beyond the line, so what takes that out comes first.
        let index = locked(&self.index).as_ref().and_then(OutputIndex::file);
        index.iter().for_each(|index| _ = index.sync_data());
        self.sink.sync();
    }

    /// No rank will run again: passes on their unfinished lines.
    pub fn finish(&self) -> io::Result<()> {
        let finish = |rank| self.pass_on(rank, |filtered, fresh| filtered.output.finish(fresh)).1;
        Rank::all(self.ranks.len()).map(finish).fold(Ok(()), io::Result::and)
    }

    fn show_prompts(&self, patience: [Option<Duration>; 2]) {
        for rank in Rank::all(self.ranks.len()) {
            let _ = self.pass_on(rank, |filtered, fresh| {
                for (stream, patience) in Stream::BOTH.into_iter().zip(patience) {
                    let since = filtered.unfinished_since[stream as usize];
                    if since.zip(patience).is_some_and(|(since, patience)| since.elapsed() >= patience) {
                        filtered.output.show_unfinished(stream, fresh);
                    }
                }
            });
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

    /// Writes what a step of the rank's filters lets through, to each stream even if the other fails.
    fn pass_on<T: Default>(
        &self,
        rank: Rank,
        step: impl FnOnce(&mut Filtered, &mut Fresh) -> T,
    ) -> (T, io::Result<()>) {
        let Some(mut filtered) = self.ranks.get(rank.index()).map(locked) else {
            return (T::default(), Ok(()));
        };
        let mut fresh = Fresh::default();
        let result = step(&mut filtered, &mut fresh);
        let streams = Stream::BOTH.into_iter().zip(&fresh).filter(|(_, bytes)| !bytes.is_empty());
        let written = streams.map(|(stream, bytes)| {
            self.keep_tail(bytes);
            self.has_printed[stream as usize].store(true, Relaxed);
            let mut index = Some(locked(&self.index))
                .filter(|index| index.as_ref().is_some_and(|index| index.has(rank, stream)));
            let mut note = |written: &[u8], labels| {
                let index = index.iter_mut().flat_map(|index| index.as_mut());
                index.for_each(|index| index.note((rank, stream), written, labels))
            };
            locked(&self.writes).insert(rank, Instant::now());
            (self.sink.write_noted((rank, stream), bytes, &mut note), locked(&self.writes).remove(&rank)).0
        });
        (result, written.fold(Ok(()), io::Result::and))
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_recovery::RestartPoint::Beginning;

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
        let outputs = Outputs::new(1, shown.clone(), OnDivergence::Rollback);
        let text = |text: &str| OutputReport::Written(Stream::Err, text.into());
        let live = OutputReport::Live { skipped_children: true };
        for report in
            [text("one\nchild\n"), OutputReport::Seek(Beginning), text("one\ntwo\n"), live, text("child\n")]
        {
            outputs.handle(Rank(0), report).1.unwrap();
        }
        assert_eq!(*locked(&shown), b"one\nchild\ntwo\nchild\n");
    }

    #[test]
    fn an_exit_that_the_job_goes_back_from_leaves_every_line_whole_and_once() {
        for (replayed, code) in ["", "one\n", "one\ntw"].into_iter().flat_map(|text| [(text, 0), (text, 1)]) {
            let shown = Arc::new(Mutex::new(Vec::new()));
            let outputs = Outputs::new(2, shown.clone(), OnDivergence::Rollback);
            let start = |rank, text: &str| {
                outputs.handle(Rank(rank), OutputReport::Seek(Beginning)).1.unwrap();
                outputs.handle(Rank(rank), OutputReport::Written(Stream::Out, text.into())).1.unwrap();
            };
            start(0, "one\ntw");
            start(0, replayed);
            outputs.handle_end(Rank(0), End::Exited(code)).unwrap();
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
