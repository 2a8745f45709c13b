//! The records that a replay has yet to meet.
//!
//! Each belongs to the library call before it. Among those of one call, the order need not be kept: a rank
//! that has restored a checkpoint makes calls that its first life made earlier, or never.

use std::collections::VecDeque;

use crate::record::{Detail, Intent, Label, Record, Signal};

pub const STILL_RUNNING: &str = "it had a child that was still running";
/// A record is looked for among so many.
const LOOK_AHEAD: usize = 512;

#[derive(Default)]
pub struct History {
    /// Each with the number of library calls before it.
    pending: VecDeque<(u64, Record)>,
    /// How many library calls the program has made.
    calls: u64,
}

impl History {
    /// An intent stays only until its call's own record comes.
    pub fn push(&mut self, calls: u64, record: Record) {
        let is_its_intent = |(_, earlier): &(u64, Record)| {
            earlier.label == record.label && matches!(earlier.detail, Detail::Intent(_))
        };
        // Signals may have come while the call waited.
        let before =
            self.pending.iter().rposition(|(_, earlier)| !matches!(earlier.detail, Detail::Signal(_)));
        if let Some(at) = before.filter(|&at| is_its_intent(&self.pending[at])) {
            self.pending.remove(at);
        }
        self.pending.push_back((calls, record));
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The program has made so many library calls. Returns the records that it has passed without asking.
    pub fn advance(&mut self, calls: u64) -> Vec<Record> {
        self.calls = calls;
        let passed = self.pending.iter().take_while(|(before, _)| *before < calls).count();
        self.pending.drain(..passed).map(|(_, record)| record).collect()
    }

    pub fn take_all(&mut self) -> Vec<Record> {
        self.pending.drain(..).map(|(_, record)| record).collect()
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.pending.iter().map(|(_, record)| record)
    }

    pub fn has(&self, label: Label) -> bool {
        self.current().take(LOOK_AHEAD).any(|record| record.label == label)
    }

    pub fn take(&mut self, label: Label) -> Option<Record> {
        let at = self.current().take(LOOK_AHEAD).position(|record| record.label == label)?;
        let record = self.pending.remove(at)?.1;
        // Questions that the replay has left out must not crowd out what is to come.
        if at > LOOK_AHEAD / 2 {
            let passed: Vec<_> = self.pending.drain(..at).collect();
            let must_stay = |(_, record): &(u64, Record)| {
                record.is_change() || matches!(record.detail, Detail::Signal(_))
            };
            passed.into_iter().rev().filter(must_stay).for_each(|entry| self.pending.push_front(entry));
        }
        Some(record)
    }

    /// The next record, if it is a signal that came after the last library call.
    pub fn next_signal(&self) -> Option<&Signal> {
        if let Detail::Signal(signal) = &self.current().next()?.detail { Some(signal) } else { None }
    }

    pub fn drop_next(&mut self) {
        self.pending.pop_front();
    }

    /// Takes out the records for which `wanted` says yes, in order.
    pub fn extract(&mut self, mut wanted: impl FnMut(&Record) -> bool) -> Vec<Record> {
        let (taken, left): (Vec<_>, _) = self.pending.drain(..).partition(|(_, record)| wanted(record));
        self.pending = left.into();
        taken.into_iter().map(|(_, record)| record).collect()
    }

    /// Whether no record follows a later library call, and all that are left are `dispensable`.
    pub fn has_only(&self, dispensable: impl Fn(&Record) -> bool) -> bool {
        self.pending.iter().all(|(before, record)| *before <= self.calls && dispensable(record))
    }

    pub fn has_end_of(&self, child: i32) -> bool {
        self.pending.iter().any(
            |(_, record)| matches!(&record.detail, Detail::Reaped(reaped) if reaped.ended == Some(child)),
        )
    }

    /// Why the rank cannot be taken through these records, if it has these children as they begin.
    pub fn obstacle(&self, mut running: Vec<i32>) -> Option<String> {
        for (_, record) in &self.pending {
            match &record.detail {
                Detail::Unrepeatable(cause) => return Some(cause.clone()),
                Detail::Intent(Intent::Spawn) => running.push(0),
                Detail::Spawned => running.push(record.result as i32),
                Detail::Reaped(reaped) => running.retain(|&child| Some(child) != reaped.ended),
                _ => {}
            }
        }
        (!running.is_empty()).then(|| STILL_RUNNING.into())
    }

    fn current(&self) -> impl Iterator<Item = &Record> {
        self.pending.iter().take_while(|(before, _)| *before <= self.calls).map(|(_, record)| record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(file: u32, detail: Detail) -> Record {
        Record::new(Label::of(0, file, &[]), 7, detail)
    }

    #[test]
    fn a_record_is_given_only_after_its_own_library_call() {
        let mut history = History::default();
        [(0, 1), (0, 2), (1, 3)]
            .into_iter()
            .for_each(|(calls, file)| history.push(calls, record(file, Detail::Changed)));
        assert!(history.take(Label::of(0, 3, &[])).is_none());
        assert!(history.take(Label::of(0, 2, &[])).is_some());
        assert_eq!(history.advance(1).iter().map(|missed| missed.label.file).collect::<Vec<_>>(), [1]);
        assert!(history.take(Label::of(0, 3, &[])).is_some() && history.is_empty());
    }

    #[test]
    fn only_an_intent_that_no_record_follows_stays() {
        let (mut history, intent) = (History::default(), || Detail::Intent(Intent::Name(None)));
        [intent(), intent(), Detail::Changed, intent()]
            .into_iter()
            .for_each(|detail| history.push(0, record(1, detail)));
        let left = history.take_all();
        assert!(matches!(
            left[..],
            [Record { detail: Detail::Changed, .. }, Record { detail: Detail::Intent(_), .. }]
        ));
    }

    #[test]
    fn questions_that_are_left_out_do_not_hide_later_records() {
        let mut history = History::default();
        (0..10_000).for_each(|file| history.push(0, record(file, Detail::nothing())));
        assert!((0..10_000).step_by(3).all(|file| history.take(Label::of(0, file, &[])).is_some()));
    }
}
