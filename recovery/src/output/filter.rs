//! Following each incarnation through what was shown, until it writes something new.

use std::collections::BTreeSet;
use std::ops::Range;

use super::audit::Audit;
use super::line::{LONGEST_HELD, Line};
use super::place::{OutputMark, OutputPlace};
use super::replay::{Replay, Verdicts};
use super::transcript::Transcript;
use super::woven::is_woven_into;
use super::writer::Writer;

/// So much of the replayed text that differed is kept, to show if the rank then fails.
const DIFFERING_KEPT: usize = 16 << 10;

/// One output stream of one rank, across all its incarnations.
#[derive(Debug, Default)]
pub struct OutputFilter {
    writer: Writer,
    incarnation: Incarnation,
    /// The line that the whole job last went on from. Only start-up runs before it.
    first_line: u64,
    /// The lines of marks that were taken in a replay. Each may be too early, by what children had written.
    guessed: BTreeSet<u64>,
    differing: Vec<u8>,
    /// The first line that the rank began after it had first joined.
    joined_at: Option<u64>,
}

#[derive(Debug, Default)]
struct Incarnation {
    stage: Stage,
    /// Its unfinished line, in every stage but the last.
    line: Line,
    began_at_a_guess: bool,
    /// Whether it has used up its history.
    is_live: bool,
    /// Whether it has written all that it meant to.
    is_complete: bool,
    /// `None` unless it must repeat the lines that were shown.
    audit: Option<Audit>,
    /// Whether its unfinished line was begun before it joined.
    is_line_excused: bool,
}

#[derive(Debug, Default)]
enum Stage {
    /// In this line, before [`OutputFilter::first_line`]. Lines are dropped by their number.
    StartUp(u64),
    Replaying(Box<Replay>),
    /// It is live, but other threads or a wrapper may repeat these lines.
    Trailing(Range<u64>),
    #[default]
    Writing,
}

impl OutputFilter {
    /// For a rank whose output up to `mark` an earlier run of the job has passed on.
    pub fn resumed(mark: OutputMark) -> Self {
        let first_line = mark.place.line;
        let writer = Writer::new(Transcript::after(first_line, mark.into_line()));
        let mut filter = Self { writer, first_line, ..Self::default() };
        filter.go_to(0, Line::default());
        filter
    }

    /// Decides on the lines that are held, since a rank that goes on from the mark will not repeat them.
    pub fn mark(&mut self, out: &mut Vec<u8>) -> OutputMark {
        self.consult(out, Replay::settle);
        let line = match &self.incarnation.stage {
            Stage::StartUp(line) => *line,
            Stage::Replaying(replay) => replay.remaining().start,
            Stage::Trailing(lines) => lines.start,
            Stage::Writing => return self.writer.mark(),
        };
        self.guessed.insert(line);
        let own = &self.incarnation.line;
        OutputMark {
            place: OutputPlace { line, column: own.len() },
            unfinished: own.text.clone(),
            shown_sum: own.forgotten_sum,
        }
    }

    /// The whole job goes back to `mark`. What it prints from there is dropped only as long as it is
    /// the same as before.
    pub fn doubt_from(&mut self, mark: OutputMark) {
        self.writer.doubt_from(mark.shown());
        (self.first_line, self.incarnation) = (mark.place.line, Incarnation::default());
    }

    /// A new incarnation starts at the beginning, and jumps when it restores. Lines that are still held
    /// are dropped: no mark follows them, so they come again if they are new.
    pub fn seek(&mut self, mark: OutputMark, out: &mut Vec<u8>) {
        if self.incarnation.is_live {
            // Its unfinished line may be that of a child which will not run again.
            self.stop_comparing(out);
            self.writer.join_if_different(out);
        }
        if mark.place != OutputPlace::default() {
            self.note_held();
        }
        let line = mark.place.line;
        self.incarnation =
            Incarnation { began_at_a_guess: self.guessed.contains(&line), ..Default::default() };
        self.go_to(line, mark.into_line());
    }

    /// The program has joined the job, and all that was written until then has been accepted. It has to repeat what is left.
    pub fn begin_audit(&mut self, is_wrapped: bool) {
        let (shown, Incarnation { stage, line, audit, is_line_excused, .. }) =
            (&self.writer.transcript, &mut self.incarnation);
        let first = *self.joined_at.get_or_insert(shown.lines() + u64::from(!shown.open().is_empty()));
        if let Stage::Replaying(replay) = stage {
            let audit = audit.insert(Audit::new(first, is_wrapped, shown));
            replay.held().for_each(|line| audit.excuse(line));
            *is_line_excused = !line.is_empty() && replay.remaining().start < first;
        }
    }

    /// The beginning of the first line by which this incarnation has made the shown text that of two histories.
    pub fn departure(&mut self) -> Option<&[u8]> {
        self.incarnation.audit.as_mut()?.departure(&self.writer.transcript)
    }

    /// Takes what the rank wrote, and appends what is new to `out`.
    pub fn accept(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let (text, ends_line) = part.strip_suffix(b"\n").map_or((part, false), |text| (text, true));
            if matches!(&self.incarnation.stage, Stage::Replaying(replay) if replay.is_spent()) {
                self.stop_comparing(out);
            }
            if matches!(self.incarnation.stage, Stage::Writing) {
                self.writer.write(text, ends_line, out);
                continue;
            }
            self.incarnation.line.text.extend(text);
            if self.incarnation.line.text.len() > LONGEST_HELD {
                self.shorten_line(out);
            }
            if ends_line {
                self.end_line(out);
            }
        }
    }

    /// The rank has used up its history, and all that it wrote until then has been accepted.
    pub fn go_live(&mut self, skipped_children: bool, out: &mut Vec<u8>) {
        if matches!(self.incarnation.stage, Stage::StartUp(_)) || self.incarnation.is_live {
            return;
        }
        self.incarnation.is_live = true;
        let has_skipped = skipped_children || self.incarnation.began_at_a_guess;
        self.incarnation.audit.iter_mut().for_each(|audit| audit.go_live(has_skipped));
        self.consult(out, Replay::stop_counting);
        if has_skipped {
            return self.pass_children(out);
        }
        self.consult(out, Replay::settle);
        if let Stage::Replaying(replay) = &self.incarnation.stage {
            self.incarnation.stage = Stage::Trailing(replay.remaining());
        }
    }

    /// Passes on the open line as far as this incarnation has written it.
    pub fn show_unfinished(&mut self, out: &mut Vec<u8>) {
        if self.incarnation.is_live && !self.incarnation.line.is_empty() {
            self.stop_comparing(out);
        }
        if matches!(self.incarnation.stage, Stage::Writing) {
            self.writer.show_unfinished(out);
        }
    }

    /// The rank has exited. Its unfinished line stays held, as the whole job may yet go back.
    pub fn exit(&mut self, succeeded: bool, out: &mut Vec<u8>) {
        self.consult(out, Replay::stop_counting);
        self.consult(out, Replay::settle);
        self.incarnation.is_complete = succeeded;
    }

    /// The rank has been killed. What it left held counts as differing, and is shown only if no restart follows.
    pub fn note_held(&mut self) {
        if let Stage::Replaying(replay) = &self.incarnation.stage
            && replay.remaining().start >= self.writer.transcript.first_known()
        {
            replay.held().for_each(|line| note(&mut self.differing, line));
        }
    }

    /// The rank will not run again: passes on all that is held.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.consult(out, Replay::settle);
        if let Stage::Replaying(replay) = &self.incarnation.stage {
            // A kill may have cut a replayed line short.
            let shown = self.writer.transcript.text_from(replay.remaining().start);
            let is_repeat = shown.is_some_and(|shown| shown.starts_with(&self.incarnation.line.text));
            if is_repeat && !self.incarnation.is_complete {
                self.incarnation.line = Line::default();
            }
        }
        self.stop_comparing(out);
        self.writer.finish(self.incarnation.is_complete, out);
    }

    /// The replayed lines that were dropped although they differed from what had been shown.
    pub fn take_differing(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.differing)
    }

    fn go_to(&mut self, line: u64, start: Line) {
        let end = self.writer.trusted();
        if line >= end {
            self.incarnation.stage = Stage::Writing;
            return self.writer.begin(line, start);
        }
        self.writer.begin(end, Line::default());
        self.incarnation.line = start;
        self.incarnation.stage = if line < self.first_line {
            Stage::StartUp(line)
        } else {
            Stage::Replaying(Box::new(Replay::new(line..end)))
        };
    }

    /// A line that is too long to hold is dropped by its number, if it can be a repeat at all.
    fn shorten_line(&mut self, out: &mut Vec<u8>) {
        match self.incarnation.stage {
            Stage::Replaying(_) if !self.writer.transcript.has_long_line() => self.stop_comparing(out),
            Stage::Trailing(_) => self.stop_comparing(out),
            _ => self.incarnation.line.forget_before(u64::MAX),
        }
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        let line = std::mem::take(&mut self.incarnation.line);
        if std::mem::take(&mut self.incarnation.is_line_excused) {
            self.incarnation.audit.iter_mut().for_each(|audit| audit.excuse(&line));
        }
        let shown = |number| self.writer.transcript.digests(number);
        match &mut self.incarnation.stage {
            &mut Stage::StartUp(number) => {
                if shown(number).is_some_and(|shown| line.forgotten == 0 && shown != line.digests()) {
                    note(&mut self.differing, &line);
                }
                self.go_to(number + 1, Line::default());
            }
            Stage::Replaying(_) => {
                self.consult(out, |replay, shown, verdicts| replay.take(line, shown, verdicts))
            }
            Stage::Trailing(lines) if shown(lines.start) == Some(line.digests()) => {
                lines.start += 1;
                if lines.is_empty() {
                    self.stop_comparing(out);
                }
            }
            Stage::Trailing(_) | Stage::Writing => {
                self.stop_comparing(out);
                self.writer.write(&line.text, true, out);
            }
        }
    }

    /// Lets a replay decide, and carries that out.
    fn consult(&mut self, out: &mut Vec<u8>, decide: impl FnOnce(&mut Replay, &Transcript, &mut Verdicts)) {
        let Stage::Replaying(replay) = &mut self.incarnation.stage else { return };
        let mut verdicts = Verdicts::default();
        decide(replay, &self.writer.transcript, &mut verdicts);
        self.incarnation.audit.iter_mut().for_each(|audit| audit.take(&verdicts, &self.writer.transcript));
        verdicts.differing.iter().for_each(|line| note(&mut self.differing, line));
        if replay.remaining().is_empty() {
            verdicts.new.extend(replay.unmatched(&mut Verdicts::default()));
            self.start_writing(verdicts.new, out);
        } else {
            verdicts.new.iter().for_each(|line| self.writer.transcript.insert(line, out));
        }
    }

    /// Whatever the rank writes from its unfinished line on is new.
    fn stop_comparing(&mut self, out: &mut Vec<u8>) {
        self.consult(out, Replay::settle);
        let left_out = match &self.incarnation.stage {
            Stage::Replaying(replay) => replay.remaining(),
            Stage::Trailing(lines) => lines.clone(),
            Stage::StartUp(_) | Stage::Writing => return,
        };
        if let Some(audit) = &mut self.incarnation.audit {
            audit.leave_out(left_out, &self.writer.transcript);
        }
        self.start_writing([], out);
    }

    fn start_writing(&mut self, lines: impl IntoIterator<Item = Line>, out: &mut Vec<u8>) {
        self.incarnation.stage = Stage::Writing;
        lines.into_iter().for_each(|line| self.writer.write(&line.text, true, out));
        let own = std::mem::take(&mut self.incarnation.line);
        if !own.is_empty() {
            self.writer.write(&own.text, false, out);
        }
    }

    /// What remains of the shown text is children's, or was written together with them. A line of theirs
    /// may have any shape, so none counts as the first version of a held one.
    fn pass_children(&mut self, out: &mut Vec<u8>) {
        let (mut held, mut verdicts) = (Vec::new(), Verdicts::default());
        let (next, own) = match std::mem::take(&mut self.incarnation.stage) {
            Stage::Replaying(mut replay) => {
                held.extend(replay.unmatched(&mut verdicts));
                (replay.remaining().start, std::mem::take(&mut self.incarnation.line))
            }
            _ if self.writer.is_doubting() => return,
            _ => (self.writer.trusted(), self.writer.take_pending()),
        };
        verdicts.differing.iter().for_each(|line| note(&mut self.differing, line));
        let shown = self.writer.transcript.text_from(next);
        let parts: Vec<_> = held.iter().chain([&own]).map(|line| &line.text[..]).collect();
        let open = self.writer.transcript.open();
        let is_in_open = !own.is_empty() && own.len() <= open.len() && own.agrees(open, u64::MAX);
        if shown.as_ref().is_some_and(|shown| is_woven_into(&parts.join(&b'\n'), shown)) {
            return self.writer.adopt_open_line();
        }
        held.iter().for_each(|line| self.writer.transcript.insert(line, out));
        if own.is_empty() || is_in_open && held.is_empty() {
            self.writer.adopt_open_line();
        } else if shown.is_some() {
            self.writer.begin(self.writer.trusted(), own);
            self.writer.join(false, out);
        } else {
            // A child may have ended this line long ago, so nothing must continue it.
            self.writer.transcript.insert(&own, out);
            self.writer.adopt_open_line();
        }
    }
}

fn note(differing: &mut Vec<u8>, line: &Line) {
    differing.extend(line.text.iter().take(DIFFERING_KEPT - 1).chain(b"\n"));
    differing.drain(..differing.len().saturating_sub(DIFFERING_KEPT));
}
