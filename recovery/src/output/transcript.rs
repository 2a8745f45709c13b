//! What a stream has been given as new, over all incarnations.

use std::collections::VecDeque;

use super::line::{Digests, LONGEST_HELD, Line};

/// So many of the latest lines can be compared with their replays.
pub const DIGESTS_KEPT: usize = 1 << 18;
/// So much of their text is kept too, for lines that a rank and its children wrote together.
const TEXT_KEPT: usize = 32 << 10;

#[derive(Debug, Default)]
pub struct Transcript {
    /// How many lines have been shown whole. The next is the open line.
    lines: u64,
    /// Of the lines just before the open one.
    digests: VecDeque<Digests>,
    /// For the same lines, the checksum of all their bytes.
    sums: VecDeque<u32>,
    /// The end of those lines' text, newlines included.
    recent: VecDeque<u8>,
    /// Whether `recent` may begin inside a line.
    is_recent_cut: bool,
    has_long_line: bool,
    open: Line,
    /// How much of the open line has been shown. It covers all that is forgotten of it.
    shown: u64,
}

impl Transcript {
    /// After so many lines, of which nothing is known.
    pub fn after(lines: u64, open: Line) -> Self {
        Self { lines, shown: open.forgotten, open, ..Self::default() }
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    pub fn open(&self) -> &Line {
        &self.open
    }

    pub fn shown(&self) -> u64 {
        self.shown
    }

    /// Whether any whole line was too long to be held.
    pub fn has_long_line(&self) -> bool {
        self.has_long_line
    }

    /// The oldest line that can be compared.
    pub fn first_known(&self) -> u64 {
        self.lines - self.digests.len() as u64
    }

    pub fn digests(&self, line: u64) -> Option<Digests> {
        self.digests.get(line.checked_sub(self.first_known())? as usize).copied()
    }

    /// Whether the line of this number was shown as `line`, of which only the end may be at hand.
    pub fn has_as(&self, number: u64, line: &Line) -> bool {
        let sum = number.checked_sub(self.first_known()).and_then(|at| self.sums.get(at as usize).copied());
        self.digests(number) == Some(line.digests())
            || line.forgotten > 0 && sum == Some(line.sum_before(line.len()))
    }

    /// All from this line on, the open one included, unless that is more than is kept.
    pub fn text_from(&self, line: u64) -> Option<Vec<u8>> {
        let after_newlines = (1..).zip(&self.recent).filter(|(_, byte)| **byte == b'\n').map(|(end, _)| end);
        let starts: Vec<usize> =
            (!self.is_recent_cut).then_some(0).into_iter().chain(after_newlines).collect();
        let start = *starts.iter().rev().nth(self.lines.checked_sub(line)? as usize)?;
        Some(self.recent.range(start..).chain(&self.open.text).copied().collect())
    }

    /// Adds text without a newline to the open line.
    pub fn append(&mut self, text: &[u8], out: &mut Vec<u8>) {
        self.open.text.extend(text);
        if self.open.text.len() > LONGEST_HELD {
            self.show(u64::MAX, out);
            self.open.forget_before(self.shown);
        }
    }

    /// Shows the open line up to this column.
    pub fn show(&mut self, column: u64, out: &mut Vec<u8>) {
        let count = column.min(self.open.len()).saturating_sub(self.shown);
        out.extend(&self.open.rest(self.shown)[..count as usize]);
        self.shown += count;
    }

    pub fn end_line(&mut self, out: &mut Vec<u8>) {
        self.show(u64::MAX, out);
        out.push(b'\n');
        if self.digests.len() == DIGESTS_KEPT {
            self.digests.pop_front();
            self.sums.pop_front();
        }
        self.digests.push_back(self.open.digests());
        self.sums.push_back(self.open.sum_before(self.open.len()));
        self.recent.extend(&self.open.text);
        self.recent.push_back(b'\n');
        let surplus = self.recent.len().saturating_sub(TEXT_KEPT);
        self.recent.drain(..surplus);
        self.is_recent_cut |= surplus > 0;
        self.has_long_line |= self.open.len() > LONGEST_HELD as u64;
        self.open.text.clear();
        (self.lines, self.shown, self.open.forgotten, self.open.forgotten_sum) = (self.lines + 1, 0, 0, 0);
    }

    /// Shows a whole line at once. The open line stays open if it can, unless this one completes it.
    pub fn insert(&mut self, line: &Line, out: &mut Vec<u8>) {
        let mut waiting = Line::default();
        if line.len() < self.open.len() || !line.agrees(&self.open, u64::MAX) {
            // Nothing must continue what may be another version's beginning.
            let is_over = self.shown > 0 || self.open.is_shaped_like_start_of(line);
            if is_over { self.end_line(out) } else { waiting = std::mem::take(&mut self.open) }
        }
        self.append(line.rest(self.open.len()), out);
        self.end_line(out);
        self.open = waiting;
    }

    /// Gives up what has not been shown of the open line.
    pub fn drop_unshown(&mut self) {
        self.open.truncate(self.shown);
    }

    /// Gives up all from this line on. What was shown of the open line is ended, so that nothing continues it.
    pub fn give_up_from(&mut self, line: u64, out: &mut Vec<u8>) {
        if self.shown > 0 {
            out.push(b'\n');
        }
        if line < self.lines {
            self.digests.truncate(line.saturating_sub(self.first_known()) as usize);
            self.sums.truncate(self.digests.len());
            self.recent.clear();
            (self.lines, self.is_recent_cut) = (line, false);
        }
        (self.open, self.shown) = (Line::default(), 0);
    }
}
