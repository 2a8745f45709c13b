//! The memory that a rank offers in a window.

use std::collections::BTreeMap;
use std::ops::Range;

use super::order::Action;
use crate::{Pattern, View};

/// Combines an origin's packed values into the target's. It may run on the progress thread.
pub type Update = fn(operation: u32, origin: &[u8], target: &mut [u8]);

pub(crate) struct Exposed {
    origin: *mut u8,
    /// The end of each part by its start, as offsets.
    parts: BTreeMap<i64, i64>,
    update: Update,
}

impl Exposed {
    pub fn new(origin: *mut u8, update: Update) -> Self {
        Self { origin, parts: BTreeMap::new(), update }
    }

    /// Returns false if it overlaps another part.
    pub fn attach(&mut self, part: Range<i64>) -> bool {
        let is_free = self.parts.range(..part.end).next_back().is_none_or(|(_, &end)| end <= part.start);
        is_free && self.parts.insert(part.start, part.end).is_none()
    }

    pub fn detach(&mut self, start: i64) {
        self.parts.remove(&start);
    }

    /// The offsets of each part, with the address of its start.
    pub fn parts(&self) -> impl Iterator<Item = (Range<i64>, *mut u8)> {
        self.parts.iter().map(|(&start, &end)| (start..end, self.origin.wrapping_offset(start as isize)))
    }

    /// `None` unless all of it is exposed.
    pub fn view(&self, pattern: Pattern) -> Option<View> {
        let mut is_within = true;
        if !self.holds(pattern.bounds()) {
            pattern.visit_runs(|run| is_within &= self.holds(run));
        }
        // SAFETY: the parts are lent until they are detached, and only a call under way uses the view.
        is_within.then(|| unsafe { pattern.view(self.origin) })
    }

    /// `payload` is as long as the action needs.
    pub fn change(&self, mut place: View, action: Action, payload: &[u8]) {
        let len = place.len();
        match action {
            Action::Get => {}
            Action::Put => place.write(0, payload),
            Action::Swap if *place.gather(0..len, &mut Vec::new()) == payload[len..] => {
                place.write(0, &payload[..len])
            }
            Action::Swap => {}
            Action::Update { operation, .. } if place.is_contiguous() => {
                (self.update)(operation, payload, place.place(0..len))
            }
            Action::Update { operation, .. } => {
                let mut packed = place.to_vec();
                (self.update)(operation, payload, &mut packed);
                place.write(0, &packed);
            }
        }
    }

    /// A run may cross from one part into the next.
    fn holds(&self, mut bytes: Range<i64>) -> bool {
        while !bytes.is_empty() {
            match self.parts.range(..=bytes.start).next_back() {
                Some((_, &end)) if end > bytes.start => bytes.start = end,
                _ => return false,
            }
        }
        true
    }
}
