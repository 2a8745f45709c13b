//! Finding a replay's lines among those that were shown.
//!
//! A line costs O(1) while the replay repeats itself. The first that does not costs one sort of the shown
//! lines, and each later one a binary search.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;

use super::line::{Digests, LONGEST_HELD, Line};
use super::transcript::Transcript;

pub const MOST_HELD_LINES: usize = 4096;
/// After so many exact matches in a row, the lines dropped before them count as extra and not as changed.
const CONVINCING_RUN: u32 = 3;

#[derive(Debug, Default)]
pub struct Replay {
    /// The shown lines that have not been replayed or left out yet.
    remaining: Range<u64>,
    /// The lines since the last match.
    held: VecDeque<Line>,
    held_bytes: usize,
    /// How many of those are shaped like the remaining lines, in order.
    alike: u64,
    /// How much further the replay is, if lines that were dropped as extra were changed ones.
    slip: u64,
    /// Exact matches since the last line that was held.
    run: u32,
    /// The later line that the last held one equals, although it may be a changed version of the next.
    leap: Option<u64>,
    by_text: OnceCell<Index>,
    by_shape: OnceCell<Index>,
}

/// What has been decided about lines that were held.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub new: Vec<Line>,
    /// Dropped, although they were not shown in this form.
    pub differing: Vec<Line>,
    /// The shown lines that the replay has passed without repeating them.
    pub left_out: Vec<Range<u64>>,
}

/// Digests with their lines, sorted.
#[derive(Debug)]
struct Index(Vec<(u64, u64)>);

impl Replay {
    pub fn new(remaining: Range<u64>) -> Self {
        Self { remaining, ..Self::default() }
    }

    pub fn remaining(&self) -> Range<u64> {
        self.remaining.clone()
    }

    pub fn held(&self) -> impl Iterator<Item = &Line> {
        self.held.iter()
    }

    /// Whether each remaining line has had a version, so that a further line may be new whatever it equals.
    pub fn is_spent(&self) -> bool {
        self.furthest() >= self.remaining.end
    }

    pub fn take(&mut self, line: Line, shown: &Transcript, verdicts: &mut Verdicts) {
        if line.forgotten > 0 {
            self.settle(shown, verdicts);
            self.remaining.start += 1;
        } else if self.remaining.start < shown.first_known() {
            self.count(line, shown);
        } else {
            self.compare(line, shown, verdicts);
        }
    }

    /// Decides on all held lines: those shaped like remaining lines, in order, are changed versions.
    pub fn settle(&mut self, shown: &Transcript, verdicts: &mut Verdicts) {
        if self.remaining.start < shown.first_known() {
            self.remaining.start += self.release().len() as u64;
        }
        self.take_leap(verdicts);
        for line in self.release() {
            let index = self.by_shape.get_or_init(|| Index::new(shown, self.remaining(), |line| line.shape));
            match index.find(line.digests().shape, self.remaining.start + self.slip) {
                Some(version) => {
                    verdicts.left_out.push(self.remaining.start..version + 1);
                    (self.remaining.start, self.slip) = (version + 1, 0);
                    verdicts.differing.push(line);
                }
                None => verdicts.new.push(line),
            }
        }
    }

    /// The replay is over. If it is still among lines that were only counted, it has left some out, and
    /// its last lines may be any.
    pub fn stop_counting(&mut self, shown: &Transcript, verdicts: &mut Verdicts) {
        if self.remaining.start < shown.first_known() {
            self.remaining.start = shown.first_known().min(self.remaining.end);
            self.release().into_iter().for_each(|line| self.compare(line, shown, verdicts));
        }
    }

    /// Gives up the held lines that equal no shown one, without a verdict.
    pub fn unmatched(&mut self, verdicts: &mut Verdicts) -> VecDeque<Line> {
        self.take_leap(verdicts);
        self.release()
    }

    /// For lines that are too old to have digests. The latest are held for [`Replay::stop_counting`].
    fn count(&mut self, line: Line, shown: &Transcript) {
        self.hold(line);
        let has_arrived =
            self.remaining.start + self.held.len() as u64 >= shown.first_known().min(self.remaining.end);
        while (has_arrived || self.is_full())
            && let Some(oldest) = self.held.pop_front()
        {
            self.held_bytes -= oldest.text.len();
            self.remaining.start += 1;
        }
    }

    fn compare(&mut self, line: Line, shown: &Transcript, verdicts: &mut Verdicts) {
        let Digests { exact, shape } = line.digests();
        let end = self.remaining.end;
        let at = |number: u64| shown.digests(number).filter(|_| number < end);
        let equals = |number| at(number).is_some_and(|shown| shown.exact == exact);
        if !equals(self.furthest()) {
            self.take_leap(verdicts);
        }
        let (next, furthest) = (self.remaining.start, self.furthest());
        let is_alike = at(furthest).is_some_and(|shown| shown.shape == shape);
        if equals(furthest) {
            return self.matched(furthest, verdicts);
        }
        if equals(next) {
            self.matched(next, verdicts);
            self.run += 1;
            self.slip = if is_alike && self.run < CONVINCING_RUN { furthest - next } else { 0 };
            return;
        }
        let index = self.by_text.get_or_init(|| Index::new(shown, self.remaining(), |line| line.exact));
        match index.find(exact, furthest) {
            Some(later) if !is_alike => return self.matched(later, verdicts),
            // A timing may equal a later one by chance, so the next line decides.
            later => self.leap = later,
        }
        (self.alike, self.run) = (self.alike + u64::from(is_alike), 0);
        if self.held.len() as u64 >= end.saturating_sub(next) && self.leap.is_none() {
            self.settle(shown, verdicts);
            verdicts.new.push(line);
            verdicts.left_out.push(self.remaining());
            self.remaining.start = end;
            return;
        }
        self.hold(line);
        if self.is_full() {
            self.settle(shown, verdicts);
        }
    }

    /// The next line, if every line that may be a changed version is one.
    fn furthest(&self) -> u64 {
        self.remaining.start + self.slip + self.alike
    }

    fn take_leap(&mut self, verdicts: &mut Verdicts) {
        if let Some(later) = self.leap {
            self.held.pop_back();
            self.matched(later, verdicts);
        }
    }

    fn matched(&mut self, number: u64, verdicts: &mut Verdicts) {
        verdicts.differing.extend(self.release());
        verdicts.left_out.extend(Some(self.remaining.start..number).filter(|lines| !lines.is_empty()));
        (self.remaining.start, self.slip) = (number + 1, 0);
    }

    fn hold(&mut self, line: Line) {
        self.held_bytes += line.text.len();
        self.held.push_back(line);
    }

    fn is_full(&self) -> bool {
        self.held.len() > MOST_HELD_LINES || self.held_bytes > LONGEST_HELD
    }

    fn release(&mut self) -> VecDeque<Line> {
        (self.held_bytes, self.alike, self.leap) = (0, 0, None);
        std::mem::take(&mut self.held)
    }
}

impl Index {
    fn new(shown: &Transcript, lines: Range<u64>, key: fn(Digests) -> u64) -> Self {
        let mut entries: Vec<_> = lines.filter_map(|line| Some((key(shown.digests(line)?), line))).collect();
        entries.sort_unstable();
        Self(entries)
    }

    /// The first line with this digest, from `start` on.
    fn find(&self, digest: u64, start: u64) -> Option<u64> {
        let &(found, line) = self.0.get(self.0.partition_point(|&entry| entry < (digest, start)))?;
        (found == digest).then_some(line)
    }
}
