//! Writing events into the agent's ring, and holding a send back until its determinants are safe.

use std::collections::BTreeMap;
use std::ops::Range;

use dalsegno_core::{Chunk, Event, Rank, Result};
use dalsegno_logging::EventWriter;

use crate::{Control, EventSink, ReceiptBook};

/// How a rank waits for its agent. No other rank has a part in that, so it makes no progress meanwhile.
pub trait AgentWait {
    fn until(&mut self, succeeds: impl FnMut() -> bool) -> Result<()>;
}

pub struct RingSink<W> {
    writer: EventWriter,
    wait: W,
    /// Where waits for the buddy are counted. `None` in a job on one node.
    mirrored: Option<Control>,
    /// Whether a determinant may exist on this node alone.
    unsecured: bool,
    /// Whether the next send is a determinant itself.
    has_chosen: bool,
    /// Whether the record of a change to a file may exist on this node alone.
    has_changed: bool,
    /// The ranks that keep no receipts for this one's messages.
    block: Range<u32>,
    window_len: u64,
    windows: BTreeMap<Rank, Window>,
}

/// Half of what a [`ReceiptBook`] holds.
#[derive(Default)]
struct Window {
    sends_left: u64,
    /// The event at which it began.
    began: u64,
}

/// What must wait until a record of the journal would outlive the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RecordKind {
    /// Whatever leaves the rank.
    Determinant,
    /// Of a change that does no harm if it is made again, until another rank may know of it: messages.
    Change,
    /// Nothing.
    Hint,
}

impl<W> RingSink<W> {
    pub fn new(mut writer: EventWriter, wait: W, mirrored: Option<Control>) -> Self {
        let unsecured = mirrored.is_some() && writer.mark() > 0;
        Self {
            unsecured,
            has_chosen: false,
            has_changed: false,
            block: 0..u32::MAX,
            window_len: 0,
            windows: BTreeMap::new(),
            writer,
            wait,
            mirrored,
        }
    }

    /// The ranks outside this one's `block` keep receipts.
    pub fn with_receipts(self, ranks: usize, block: Range<u32>) -> Self {
        Self { block, window_len: ReceiptBook::window(ranks) / 2, ..self }
    }

    /// The digests of one window's sends must be with the buddy before the one after the next begins.
    #[inline]
    fn count_send(&mut self, to: Rank) {
        if self.block.contains(&to.0) {
            return;
        }
        let window = self.windows.entry(to).or_default();
        if window.sends_left == 0 {
            self.unsecured |= !self.writer.is_secured(window.began);
            *window = Window { sends_left: self.window_len, began: self.writer.mark() };
        }
        window.sends_left -= 1;
    }
}

impl<W: AgentWait> RingSink<W> {
    pub fn append_record(&mut self, record: &[u8], kind: RecordKind) -> Result<()> {
        if self.mirrored.is_some() {
            self.unsecured |= kind == RecordKind::Determinant;
            self.has_changed |= kind == RecordKind::Change;
        }
        Chunk::split(record).try_for_each(|chunk| self.append_default(Event::Chunk(chunk)))
    }

    #[cold]
    fn append_later(&mut self, event: Event) -> Result<()> {
        self.wait.until(|| self.writer.append(event))
    }
}

impl<W: AgentWait> EventSink for RingSink<W> {
    #[inline(always)]
    fn append(&mut self, event: Event) -> Result<()> {
        if self.mirrored.is_some() {
            if let Event::Send { call, .. } | Event::Begin { call } = event {
                self.count_send(call.to);
            }
            match event {
                Event::Send { .. } | Event::Begin { .. } if self.has_chosen => {
                    self.append_default(event)?;
                    (self.has_chosen, self.unsecured) = (false, true);
                    return self.secure();
                }
                Event::Send { .. } | Event::Begin { .. } | Event::Digest { .. } => self.secure()?,
                Event::Acked { .. } | Event::Restore | Event::Finalize => {}
                _ => self.unsecured = true,
            }
        }
        self.append_default(event)
    }

    #[inline(always)]
    fn append_default(&mut self, event: Event) -> Result<()> {
        if self.writer.append(event) { Ok(()) } else { self.append_later(event) }
    }

    #[inline]
    fn note(&mut self, clock: u8, event: Event) {
        self.writer.note(clock, event);
    }

    fn withdraw_note(&mut self, clock: u8) {
        self.writer.withdraw_note(clock);
    }

    fn notes(&self) -> Vec<Event> {
        self.writer.notes()
    }

    fn note_choice(&mut self) {
        self.has_chosen = true;
    }

    fn secure(&mut self) -> Result<()> {
        let is_needed = std::mem::take(&mut self.unsecured) | std::mem::take(&mut self.has_changed);
        if is_needed && !self.writer.secure() {
            self.mirrored.iter().for_each(Control::count_buddy_wait);
            self.wait.until(|| self.writer.secure())?;
        }
        Ok(())
    }

    fn secure_determinants(&mut self) -> Result<()> {
        if self.unsecured { self.secure() } else { Ok(()) }
    }

    fn mark(&mut self) -> u64 {
        self.writer.mark()
    }
}
