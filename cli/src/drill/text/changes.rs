//! Which lines of two texts belong together, and the fields in which they differ.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::layout::Line;
use crate::options::Tolerance;

/// Texts with little in common would take hours to align. After so long, what remains counts as replaced.
const ALIGNING: Duration = Duration::from_secs(10);

pub struct Step {
    /// The index of a line in each text. A text that lacks the line has the index of its next.
    pub at: [usize; 2],
    pub change: Change,
}

pub enum Change {
    Same,
    WithinTolerance,
    /// Their indices. The other fields agree.
    Fields(Vec<usize>),
    /// Only the text with this index has the line.
    Only(usize),
}

pub fn between(texts: [&[Line]; 2], tolerance: Option<Tolerance>) -> Vec<Step> {
    let [ours, theirs] = texts.map(|lines| Vec::from_iter(lines.iter().map(|line| line.shape)));
    let mut steps = Vec::new();
    for part in
        capture_diff_slices_deadline(Algorithm::Myers, &ours, &theirs, Some(Instant::now() + ALIGNING))
    {
        let (tag, ours, theirs) = part.as_tag_tuple();
        if tag != DiffTag::Equal && ours.len() != theirs.len() {
            steps.extend(ours.clone().map(|one| Step { at: [one, theirs.start], change: Change::Only(0) }));
            steps.extend(theirs.map(|other| Step { at: [ours.start, other], change: Change::Only(1) }));
            continue;
        }
        for at in ours.zip(theirs).map(<[usize; 2]>::from) {
            match change(&texts[0][at[0]], &texts[1][at[1]], tolerance) {
                Some(change) => steps.push(Step { at, change }),
                None => steps.extend([0, 1].map(|side| Step { at, change: Change::Only(side) })),
            }
        }
    }
    steps
}

/// `None` if no fields account for the difference.
fn change(one: &Line, other: &Line, tolerance: Option<Tolerance>) -> Option<Change> {
    let is_near = |one, other| tolerance.is_some_and(|tolerance| tolerance.allows(one, other));
    if one.text == other.text {
        return Some(Change::Same);
    }
    if is_near(one.text, other.text) {
        return Some(Change::WithinTolerance);
    }
    let (ours, theirs) = (one.fields(), other.fields());
    let differs = |&index: &usize| {
        ours[index].text != theirs[index].text && !is_near(ours[index].text, theirs[index].text)
    };
    let differing = (ours.len() == theirs.len()).then(|| Vec::from_iter((0..ours.len()).filter(differs)))?;
    (!differing.is_empty()).then_some(Change::Fields(differing))
}
