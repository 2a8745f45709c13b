//! Making a restarted rank's output appear once.
//!
//! Places are counted in lines, not bytes, so a replayed line of another length (a timing) cannot
//! garble the next.

use std::collections::VecDeque;

use dalsegno_core::checksum;
use serde::{Deserialize, Serialize};

/// An unfinished line is held back up to this length, so that ranks do not interleave inside lines.
const LONGEST_HELD: usize = 1 << 20;
/// So many of the latest lines can be compared with their replays.
const DIGESTS_KEPT: usize = 1 << 18;
/// So much of the replayed text that differed is kept, to show if the rank then fails.
const DIFFERING_KEPT: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputPlace {
    pub line: u64,
    pub column: u64,
}

/// A place, with the part of its line that had not been passed on yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputMark {
    pub place: OutputPlace,
    pub unfinished: Vec<u8>,
}

/// One output stream of one rank, across all its incarnations.
#[derive(Debug, Default)]
pub struct OutputFilter {
    /// Where the running incarnation is.
    place: OutputPlace,
    /// How many lines have been passed on whole. The next is the open line.
    lines: u64,
    /// The length and checksum of what has been passed on of the open line.
    shown: u64,
    shown_crc: u32,
    /// The open line from `shown` on.
    held: Vec<u8>,
    /// Of the lines just before the open one.
    digests: VecDeque<u32>,
    /// The checksum and beginning of the line being replayed, if it is replayed from its start.
    replayed: Option<(u32, Vec<u8>)>,
    differing: Vec<u8>,
    /// The line that the rank jumped to, as long as nothing that it has printed since was expected.
    jumped_to: Option<u64>,
    /// The lines from this one on belong to a history that has been given up.
    doubted_from: Option<u64>,
    /// Where the whole job last went back to.
    rollback: OutputMark,
    /// The line whose start an earlier run of the job has shown, so that `shown_crc` lacks it.
    resumed_inside: Option<u64>,
    /// Whether the latest incarnation has written all that it meant to.
    is_complete: bool,
}

impl OutputFilter {
    /// For a rank whose output up to `mark` an earlier run of the job has passed on.
    pub fn resumed(OutputMark { place, unfinished }: OutputMark) -> Self {
        let shown = place.column.saturating_sub(unfinished.len() as u64);
        let resumed_inside = (shown > 0).then_some(place.line);
        Self { lines: place.line, shown, held: unfinished, resumed_inside, ..Self::default() }
    }

    pub fn mark(&self) -> OutputMark {
        let held = if self.has_unfinished() {
            self.held.len().min((self.place.column - self.shown) as usize)
        } else {
            0
        };
        OutputMark { place: self.place, unfinished: self.held[..held].to_vec() }
    }

    /// The whole job goes back to `mark`. What it prints from there is dropped only as long as it is
    /// the same as before.
    pub fn doubt_from(&mut self, mark: OutputMark) {
        self.doubted_from = Some(self.doubted_from.map_or(mark.place.line, |line| line.min(mark.place.line)));
        (self.rollback, self.is_complete) = (mark, false);
    }

    /// A new incarnation starts at the beginning, and jumps when it restores.
    pub fn seek(&mut self, place: OutputPlace) {
        let OutputMark { place: back, unfinished } = &self.rollback;
        let knows_line = *back == place && place.column > 0 && unfinished.len() as u64 == place.column;
        self.replayed = knows_line.then(|| (checksum(0, unfinished), unfinished.clone()));
        (self.place, self.is_complete) = (place, false);
        self.jumped_to = (place.column == 0).then_some(place.line);
    }

    /// Takes what the rank wrote, and appends what is new to `out`.
    pub fn accept(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = part.ends_with(b"\n");
            let text = &part[..part.len() - usize::from(ends_line)];
            if self.place.line < self.lines {
                self.compare(text, ends_line, out);
            } else if self.is_doubted() && self.place.column < self.shown {
                self.compare_open(text, ends_line, out);
            }
            if self.place.line == self.lines {
                self.hold(text);
            }
            self.place.column += text.len() as u64;
            if ends_line {
                self.realign();
            }
            if self.place.line == self.lines && (ends_line || self.held.len() > LONGEST_HELD) {
                self.show_unfinished(out);
            }
            if ends_line {
                self.end_line(out);
            }
        }
    }

    /// Whether [`OutputFilter::show_unfinished`] has anything to show.
    pub fn has_unfinished(&self) -> bool {
        self.place.line == self.lines && self.place.column > self.shown
    }

    /// Passes on the open line as far as this incarnation has written it.
    pub fn show_unfinished(&mut self, out: &mut Vec<u8>) {
        if self.has_unfinished() {
            let len = self.held.len().min((self.place.column - self.shown) as usize);
            self.shown += len as u64;
            self.shown_crc = checksum(self.shown_crc, &self.held[..len]);
            out.extend(self.held.drain(..len));
        }
    }

    /// The rank has exited with success. Its unfinished line stays held, as the whole job may yet go back.
    pub fn complete(&mut self) {
        self.is_complete = true;
    }

    /// The rank will not run again: passes on all that is held.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let ends_short = self.place.line < self.lines || self.place.column < self.shown;
        if self.is_complete && self.is_doubted() && ends_short && self.place.column > 0 {
            self.overrule(out);
        }
        if self.has_unfinished() {
            self.show_unfinished(out);
            self.held.clear();
        }
        out.append(&mut self.held);
    }

    /// The replayed lines that were dropped although they differed from what had been shown.
    pub fn take_differing(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.differing)
    }

    /// What is held from a dead incarnation is overwritten, not cut: a checkpoint may lie beyond.
    fn hold(&mut self, text: &[u8]) {
        let skipped = text.len().min(self.shown.saturating_sub(self.place.column) as usize);
        let text = &text[skipped..];
        let start = self.held.len().min(self.place.column.saturating_sub(self.shown) as usize);
        self.held.splice(start..self.held.len().min(start + text.len()), text.iter().copied());
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        if self.place.line == self.lines {
            out.push(b'\n');
            if self.digests.len() == DIGESTS_KEPT {
                self.digests.pop_front();
            }
            self.digests.push_back(self.shown_crc);
            (self.lines, self.shown, self.shown_crc, self.doubted_from) = (self.lines + 1, 0, 0, None);
            self.held.clear();
        }
        self.place = OutputPlace { line: self.place.line + 1, column: 0 };
    }

    /// A restored rank often announces that. If the line that it jumped to turns up after lines
    /// that were dropped as different, those were extra ones, and must not shift the rest.
    fn realign(&mut self) {
        let (Some(target), Some((crc, _))) = (self.jumped_to.take(), &self.replayed) else { return };
        // A line past the replayed ones may be new, and showing one twice is better than losing it.
        if self.place.line == self.lines || self.digest(self.place.line) == Some(*crc) {
            return;
        }
        if self.digest(target) == Some(*crc) {
            self.place.line = target;
        } else {
            self.jumped_to = Some(target);
        }
    }

    fn is_doubted(&self) -> bool {
        self.doubted_from.is_some_and(|line| line <= self.place.line)
    }

    fn digest(&self, line: u64) -> Option<u32> {
        let first = self.lines - self.digests.len() as u64;
        self.digests.get(line.checked_sub(first)? as usize).copied()
    }

    /// The replayed line takes the place of all that was shown from it on.
    fn overrule(&mut self, out: &mut Vec<u8>) {
        let Some((_, line)) = self.replayed.take() else { return };
        if self.shown > 0 {
            out.push(b'\n');
        }
        let given_up = (self.lines - self.place.line) as usize;
        self.digests.truncate(self.digests.len().saturating_sub(given_up));
        (self.lines, self.shown, self.shown_crc, self.held) = (self.place.line, 0, 0, line);
        self.resumed_inside.take_if(|resumed| *resumed >= self.lines);
    }

    /// Checks what was shown of the open line, so that another history's text does not continue it.
    fn compare_open(&mut self, text: &[u8], ends_line: bool, out: &mut Vec<u8>) {
        if self.place.column == 0 {
            self.replayed = Some((0, Vec::new()));
        }
        self.replayed.take_if(|(_, beginning)| {
            beginning.len() > LONGEST_HELD || self.resumed_inside == Some(self.lines)
        });
        let Some((crc, beginning)) = &mut self.replayed else { return };
        let missing = (self.shown - self.place.column) as usize;
        *crc = checksum(*crc, &text[..text.len().min(missing)]);
        let differs = if text.len() < missing { ends_line } else { *crc != self.shown_crc };
        if differs {
            return self.overrule(out);
        }
        beginning.extend(text);
    }

    fn compare(&mut self, text: &[u8], ends_line: bool, out: &mut Vec<u8>) {
        if self.place.column == 0 {
            self.replayed = Some((0, Vec::new()));
        }
        let shown = self.digest(self.place.line);
        let doubted = self.is_doubted();
        let Some((crc, beginning)) = &mut self.replayed else { return };
        *crc = checksum(*crc, text);
        if doubted && (ends_line && shown != Some(*crc) || beginning.len() > LONGEST_HELD) {
            return self.overrule(out);
        }
        let room = if doubted { usize::MAX } else { DIFFERING_KEPT.saturating_sub(beginning.len()) };
        beginning.extend(text.iter().take(room));
        if ends_line && shown.is_some_and(|shown| shown != *crc) {
            self.differing.append(beginning);
            self.differing.push(b'\n');
            self.differing.drain(..self.differing.len().saturating_sub(DIFFERING_KEPT));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: OutputPlace = OutputPlace { line: 0, column: 0 };

    fn feed(filter: &mut OutputFilter, text: &str) -> String {
        let mut out = Vec::new();
        filter.accept(text.as_bytes(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_death_at_any_byte_leaves_each_byte_once() {
        let text = "first\n\nthird line\nno end";
        for death in 0..=text.len() {
            for shows_unfinished in [false, true] {
                let (mut filter, mut out) = (OutputFilter::default(), Vec::new());
                filter.accept(&text.as_bytes()[..death], &mut out);
                if shows_unfinished {
                    filter.show_unfinished(&mut out);
                }
                filter.seek(START);
                text.as_bytes().chunks(4).for_each(|chunk| filter.accept(chunk, &mut out));
                filter.finish(&mut out);
                assert_eq!(String::from_utf8(out).unwrap(), text);
                assert!(filter.take_differing().is_empty());
            }
        }
    }

    #[test]
    fn a_replayed_line_of_another_length_does_not_garble_the_next() {
        let mut filter = OutputFilter::default();
        assert_eq!(feed(&mut filter, "took 9 ms\nstep 1\ntook 1234"), "took 9 ms\nstep 1\n");
        filter.seek(START);
        assert_eq!(feed(&mut filter, "took 1000 ms\nstep 1\ntook 7\nstep 2\n"), "took 7\nstep 2\n");
        assert_eq!(filter.take_differing(), b"took 1000 ms\n");
    }

    #[test]
    fn a_line_that_only_a_restored_rank_prints_does_not_shift_the_rest() {
        for before_death in ["step 3\nstep 4\n", "step 3\nstep 4\nstep 5\n"] {
            let mut filter = OutputFilter::default();
            feed(&mut filter, "step 2\n");
            let checkpoint = filter.mark().place;
            let shown = feed(&mut filter, before_death);
            filter.seek(checkpoint);
            let rest = feed(&mut filter, "resuming\nstep 3\nstep 4\nstep 5\nstep 3\n");
            assert_eq!(shown + &rest, "step 3\nstep 4\nstep 5\nstep 3\n");
        }
    }

    #[test]
    fn a_new_line_that_equals_an_old_one_is_never_lost() {
        let mut filter = OutputFilter::default();
        feed(&mut filter, "took 3 ms\n");
        filter.seek(START);
        assert_eq!(feed(&mut filter, "took 4 ms\ntook 3 ms\n"), "took 3 ms\n");
    }

    #[test]
    fn a_checkpoint_inside_a_line_keeps_the_start_of_that_line() {
        let mut filter = OutputFilter::default();
        feed(&mut filter, "go: 1 2");
        let checkpoint = filter.mark().place;
        feed(&mut filter, " 3");
        filter.seek(START);
        feed(&mut filter, "go:");
        filter.seek(checkpoint);
        assert_eq!(feed(&mut filter, " 3 4\n"), "go: 1 2 3 4\n");
    }

    #[test]
    fn after_a_rollback_lines_are_dropped_only_until_one_differs() {
        let mut filter = OutputFilter::default();
        feed(&mut filter, "took 1\n");
        let line = filter.mark();
        feed(&mut filter, "same\nold 1\nsame too\nold");
        filter.doubt_from(line);
        filter.seek(START);
        let shown = ["took 2\nsame\nne", "w 1\nsame too\nend\n"].map(|text| feed(&mut filter, text));
        assert_eq!(shown.concat(), "new 1\nsame too\nend\n");
        filter.seek(START);
        assert_eq!(feed(&mut filter, "took 1\nsame\nnew 22\nsame too\nend\nmore\n"), "more\n");
    }

    #[test]
    fn no_line_is_made_of_two_histories_and_the_last_is_never_lost() {
        for (old, new, expected) in [
            ("result 41", "result 41", "result 41"),
            ("result 41", "result 412\n", "result 412\n"),
            ("result 41", "result 1234", "result 41\nresult 1234"),
            ("result 41", "result 4\n", "result 41\nresult 4\n"),
            ("result 41", "result 4", "result 41\nresult 4"),
            ("result 41\n", "result 41\n", "result 41\n"),
            ("result 41\n", "result 7\n", "result 41\nresult 7\n"),
            ("result 41\n", "result 7", "result 41\nresult 7"),
        ] {
            for (column, chunk) in [(0, 1), (0, 100), (3, 1), (3, 100)] {
                let (mut filter, mut out) = (OutputFilter::default(), Vec::new());
                filter.accept(&old.as_bytes()[..column], &mut out);
                let mark = filter.mark();
                filter.accept(&old.as_bytes()[column..], &mut out);
                filter.show_unfinished(&mut out);
                filter.doubt_from(mark.clone());
                filter.seek(mark.place);
                new.as_bytes()[column..].chunks(chunk).for_each(|chunk| filter.accept(chunk, &mut out));
                filter.complete();
                filter.finish(&mut out);
                assert_eq!(String::from_utf8(out).unwrap(), expected, "from {column} by {chunk}");
            }
        }
    }

    #[test]
    fn an_exit_before_the_restore_does_not_cost_a_checkpoint_the_start_of_its_line() {
        let mut filter = OutputFilter::default();
        feed(&mut filter, "go: 1 2");
        let mark = filter.mark();
        filter.seek(START);
        feed(&mut filter, "go:");
        filter.complete();
        filter.doubt_from(mark.clone());
        filter.seek(mark.place);
        assert_eq!(feed(&mut filter, " 3\n"), "go: 1 2 3\n");
    }

    #[test]
    fn a_prompt_from_before_a_resume_is_not_repeated_by_a_rollback() {
        let mark = OutputMark { place: OutputPlace { line: 0, column: 4 }, unfinished: Vec::new() };
        let mut filter = OutputFilter::resumed(mark.clone());
        filter.doubt_from(mark.clone());
        filter.seek(START);
        assert_eq!(feed(&mut filter, "go: "), "");
        filter.seek(mark.place);
        assert_eq!(feed(&mut filter, "done\n"), "done\n");
    }

    #[test]
    fn a_line_that_replaces_the_one_of_a_resume_is_compared_like_any_other() {
        let mark = OutputMark { place: OutputPlace { line: 1, column: 4 }, unfinished: Vec::new() };
        let (mut filter, mut out) = (OutputFilter::resumed(mark), Vec::new());
        for history in ["first\nresult 41", "first\nresult 1234"] {
            filter.doubt_from(OutputMark::default());
            filter.seek(START);
            filter.accept(history.as_bytes(), &mut out);
            filter.show_unfinished(&mut out);
        }
        assert_eq!(String::from_utf8(out).unwrap(), "\nfirst\nresult 41\nresult 1234");
    }

    #[test]
    fn a_resumed_stream_goes_on_inside_its_line() {
        let mut first = OutputFilter::default();
        feed(&mut first, "start\nhalf a");
        let mut second = OutputFilter::resumed(first.mark());
        assert_eq!(feed(&mut second, "start\n"), "");
        second.seek(first.mark().place);
        assert_eq!(feed(&mut second, " line\n"), "half a line\n");
    }
}
