//! Where a line goes once it is known to be no repeat of this history: on from what was shown.

use super::line::{LONGEST_HELD, Line};
use super::place::{OutputMark, OutputPlace};
use super::transcript::Transcript;

#[derive(Debug, Default)]
pub struct Writer {
    pub transcript: Transcript,
    /// The lines from this one on belong to a history that has been given up. Each stands if it comes again.
    doubted_from: Option<u64>,
    /// What was shown before this place belongs to both histories.
    common: OutputPlace,
    /// The incarnation's own unfinished line, until it has joined the transcript's open line.
    pending: Option<Line>,
}

impl Writer {
    pub fn new(transcript: Transcript) -> Self {
        Self { transcript, ..Self::default() }
    }

    /// How many lines belong to the present history.
    pub fn trusted(&self) -> u64 {
        self.doubted_from.unwrap_or(self.transcript.lines())
    }

    pub fn is_doubting(&self) -> bool {
        self.doubted_from.is_some()
    }

    pub fn doubt_from(&mut self, place: OutputPlace) {
        (self.doubted_from, self.common) = (Some(place.line.min(self.trusted())), place);
        self.pending = Some(Line::default());
    }

    /// An incarnation goes on in this line, of which it has written `start`.
    pub fn begin(&mut self, line: u64, start: Line) {
        self.doubted_from = self.doubted_from.map(|from| from.max(line.min(self.transcript.lines())));
        self.pending = Some(start);
    }

    pub fn mark(&self) -> OutputMark {
        let own = self.pending.as_ref().unwrap_or(self.transcript.open());
        let shown = if self.is_at_open_line() { self.transcript.shown() } else { 0 };
        let place = OutputPlace { line: self.trusted(), column: own.len() };
        OutputMark { place, unfinished: own.rest(shown).to_vec(), shown_sum: own.sum_before(shown) }
    }

    /// `text` has no newline.
    pub fn write(&mut self, text: &[u8], ends_line: bool, out: &mut Vec<u8>) {
        let (is_at_open_line, open) = (self.is_at_open_line(), self.transcript.open());
        match &mut self.pending {
            None => self.transcript.append(text, out),
            Some(own) if is_at_open_line => {
                let was_behind = own.len() <= open.len();
                own.text.extend(text);
                // Another history's text is shown again rather than dropped unseen.
                if own.text.len() > LONGEST_HELD && self.doubted_from.is_none() {
                    own.forget_before(open.forgotten);
                }
                // Another text waits for its end, by which its shape is known.
                let has_caught_up = was_behind && own.len() >= open.len();
                if ends_line || own.text.len() > LONGEST_HELD || has_caught_up && own.agrees(open, u64::MAX) {
                    self.join(true, out);
                }
            }
            Some(own) => {
                own.text.extend(text);
                if ends_line && self.transcript.has_as(self.doubted_from.unwrap_or_default(), own) {
                    return self.begin(self.trusted() + 1, Line::default());
                }
                if ends_line || own.text.len() > LONGEST_HELD {
                    self.overrule(out);
                }
            }
        }
        if ends_line {
            self.transcript.end_line(out);
        }
    }

    /// Shows the open line as far as this incarnation has written it.
    pub fn show_unfinished(&mut self, out: &mut Vec<u8>) {
        if self.is_at_open_line() {
            self.join_if_different(out);
            self.transcript.show(self.pending.as_ref().map_or(u64::MAX, Line::len), out);
        }
    }

    /// Keeps the incarnation's unfinished line, unless the open line already begins with it.
    pub fn join_if_different(&mut self, out: &mut Vec<u8>) {
        let open = self.transcript.open();
        let differs = |own: &Line| own.len() > open.len() || !own.agrees(open, u64::MAX);
        if self.is_at_open_line() && self.pending.as_ref().is_some_and(differs) {
            self.join(true, out);
        }
    }

    /// Takes the incarnation's unfinished line, if that is not part of the open line yet.
    pub fn take_pending(&mut self) -> Line {
        self.pending.replace(Line::default()).unwrap_or_default()
    }

    /// What comes next continues the open line, whoever wrote that.
    pub fn adopt_open_line(&mut self) {
        self.pending = self.is_doubting().then(Line::default);
    }

    /// Shows all that is held. `is_complete` if the incarnation has written all that it meant to.
    pub fn finish(&mut self, is_complete: bool, out: &mut Vec<u8>) {
        let written = self.pending.as_ref().map_or(0, Line::len);
        if self.is_doubting() && written > 0 && is_complete {
            if self.is_at_open_line() { self.join(true, out) } else { self.overrule(out) }
        }
        self.join_if_different(out);
        self.transcript.show(u64::MAX, out);
    }

    /// Makes the incarnation's line the open one. An open line that it does not continue gets a line of its
    /// own, unless that is a doubted one or, with `may_be_changed`, another version of the same.
    pub fn join(&mut self, may_be_changed: bool, out: &mut Vec<u8>) {
        if !self.is_at_open_line() {
            return;
        }
        let Some(own) = self.pending.take() else { return };
        let transcript = &mut self.transcript;
        let (is_doubted, common) = (self.doubted_from.take().is_some(), self.common);
        let continues = |transcript: &Transcript| {
            let open = transcript.open();
            let has_same_start = !is_doubted
                || own.forgotten >= open.forgotten
                || OutputPlace { line: transcript.lines(), column: open.forgotten } <= common
                || own.sum_before(open.forgotten) == open.forgotten_sum;
            own.len() >= open.len() && own.agrees(open, u64::MAX) && has_same_start
        };
        if !continues(transcript)
            && (is_doubted || may_be_changed && transcript.open().is_shaped_like_start_of(&own))
        {
            transcript.drop_unshown();
        }
        if continues(transcript) {
            return transcript.append(own.rest(transcript.open().len()), out);
        }
        if is_doubted {
            transcript.give_up_from(transcript.lines(), out)
        } else {
            transcript.end_line(out)
        }
        transcript.append(&own.text, out);
    }

    fn is_at_open_line(&self) -> bool {
        self.trusted() == self.transcript.lines()
    }

    /// The incarnation's line takes the place of all that is doubted.
    fn overrule(&mut self, out: &mut Vec<u8>) {
        self.transcript.give_up_from(self.trusted(), out);
        self.doubted_from = None;
        self.transcript.append(&self.pending.take().unwrap_or_default().text, out);
    }
}
