//! Noticing that a stream has come to mix two histories.
//!
//! A replay may leave lines out, such as a child's. It has departed if a line of its own is dropped unseen, or if a line that
//! it had left out comes after all, as when threads race.

use std::collections::HashSet;
use std::ops::Range;

use super::line::Line;
use super::replay::Verdicts;
use super::transcript::Transcript;

/// Of so many dropped lines, one will be a changed version if any is.
const MOST_DROPPED: usize = 64;
/// So much of a line is quoted.
const QUOTED: usize = 200;

/// For one incarnation, from when it joins.
#[derive(Debug, Default)]
pub struct Audit {
    /// What was printed before that, and is still held. It may be a wrapper's.
    excused: HashSet<u64>,
    is_wrapped: bool,
    /// Set once the replay is known to have skipped no child.
    is_alone: bool,
    left_out: HashSet<u64>,
    left_out_shapes: HashSet<u64>,
    /// The digest of each one's shape, and its beginning.
    dropped: Vec<(u64, Vec<u8>)>,
    /// The first shown line that has yet to be looked at.
    next: u64,
    departure: Option<Vec<u8>>,
}

impl Audit {
    pub fn new<'a>(held: impl Iterator<Item = &'a Line>, is_wrapped: bool, shown: &Transcript) -> Self {
        let excused = held.map(|line| line.digests().exact).collect();
        Self { excused, is_wrapped, next: shown.lines(), ..Self::default() }
    }

    pub fn take(&mut self, verdicts: &Verdicts, shown: &Transcript) {
        verdicts.left_out.iter().for_each(|lines| self.leave_out(lines.clone(), shown));
        let own = verdicts.differing.iter().map(|line| (line.digests(), line));
        let own = own.filter(|(digests, _)| !self.excused.contains(&digests.exact));
        let room = MOST_DROPPED - self.dropped.len();
        self.dropped.extend(own.take(room).map(|(digests, line)| (digests.shape, quote(&line.text))));
    }

    pub fn leave_out(&mut self, lines: Range<u64>, shown: &Transcript) {
        for digests in
            (lines.start.max(shown.first_known())..lines.end).filter_map(|line| shown.digests(line))
        {
            self.left_out.insert(digests.exact);
            self.left_out_shapes.insert(digests.shape);
        }
    }

    pub fn go_live(&mut self, skipped_children: bool) {
        self.is_alone = !skipped_children;
    }

    /// The beginning of a line that shows a departure.
    pub fn departure(&mut self, shown: &Transcript) -> Option<&[u8]> {
        self.departure = self.departure.take().or_else(|| self.search(shown));
        self.departure.as_deref()
    }

    fn search(&mut self, shown: &Transcript) -> Option<Vec<u8>> {
        // A line that the rank wrote together with a child comes again only in part.
        let counts = |(shape, _): &&(u64, Vec<u8>)| self.is_alone || self.left_out_shapes.contains(shape);
        if let Some((_, text)) = self.dropped.iter().find(counts) {
            return Some(text.clone());
        }
        if !self.is_alone {
            return None;
        }
        // A wrapper may print the status of each incarnation.
        let has_come_again = |&line: &u64| {
            shown.digests(line).is_some_and(|digests| match self.is_wrapped {
                true => self.left_out.contains(&digests.exact) && !self.excused.contains(&digests.exact),
                false => self.left_out_shapes.contains(&digests.shape),
            })
        };
        let line = (self.next..shown.lines()).find(has_come_again);
        self.next = shown.lines();
        Some(quote(&shown.text_from(line?).unwrap_or_default()))
    }
}

fn quote(text: &[u8]) -> Vec<u8> {
    text.iter().copied().take_while(|&byte| byte != b'\n').take(QUOTED).collect()
}
