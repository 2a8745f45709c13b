//! Noticing that a stream has come to mix two histories.
//!
//! A replay may leave lines out, such as a child's. It has departed if a line of its own is dropped unseen, or if a line that
//! it had left out comes after all, as when threads race.

use std::collections::HashSet;
use std::ops::Range;

use super::line::Line;
use super::replay::Verdicts;
use super::transcript::Transcript;

/// So much of a line is quoted.
const QUOTED: usize = 200;

/// For one incarnation, from when it joins.
#[derive(Debug, Default)]
pub struct Audit {
    /// What was printed before that, and is still held. It may be a wrapper's, and so may the shown lines before `first`.
    excused: HashSet<u64>,
    first: u64,
    is_wrapped: bool,
    /// Set once the replay is known to have skipped no child. A line that the rank wrote together with one would come again
    /// only in part.
    is_alone: bool,
    /// Behind a wrapper, which may print the status of each incarnation, their exact digests. Otherwise their shapes.
    left_out: HashSet<u64>,
    /// The first shown line that has yet to be looked at.
    next: u64,
    /// The beginning of the first line that shows a departure.
    witness: Option<Vec<u8>>,
}

impl Audit {
    pub fn new(first: u64, is_wrapped: bool, shown: &Transcript) -> Self {
        Self { first, is_wrapped, next: shown.lines(), ..Self::default() }
    }

    pub fn excuse(&mut self, line: &Line) {
        self.excused.insert(line.digests().exact);
    }

    pub fn take(&mut self, verdicts: &Verdicts, shown: &Transcript) {
        verdicts.left_out.iter().for_each(|lines| self.leave_out(lines.clone(), shown));
        let mut dropped =
            verdicts.differing.iter().filter(|line| !self.excused.contains(&line.digests().exact));
        self.witness = self.witness.take().or_else(|| Some(quote(&dropped.next()?.text)));
    }

    pub fn leave_out(&mut self, lines: Range<u64>, shown: &Transcript) {
        let known = lines.start.max(self.first).max(shown.first_known())..lines.end;
        let keys: Vec<_> = known.filter_map(|line| self.key(line, shown)).collect();
        self.left_out.extend(keys);
    }

    pub fn go_live(&mut self, skipped_children: bool) {
        self.is_alone = !skipped_children;
    }

    pub fn departure(&mut self, shown: &Transcript) -> Option<&[u8]> {
        if self.is_alone && self.witness.is_none() {
            let mut new = std::mem::replace(&mut self.next, shown.lines())..shown.lines();
            let again =
                new.find(|&line| self.key(line, shown).is_some_and(|key| self.left_out.contains(&key)));
            self.witness = again.map(|line| quote(&shown.text_from(line).unwrap_or_default()));
        }
        self.witness.as_deref().filter(|_| self.is_alone)
    }

    fn key(&self, line: u64, shown: &Transcript) -> Option<u64> {
        shown.digests(line).map(|digests| if self.is_wrapped { digests.exact } else { digests.shape })
    }
}

fn quote(text: &[u8]) -> Vec<u8> {
    text.iter().copied().take_while(|&byte| byte != b'\n').take(QUOTED).collect()
}
