//! Allgather that logs little. In each round a member sends every block that it has to up to 15 others, and the log
//! keeps one copy for them all. The messages are those of a ring, but in a single round a member logs one block, and not n − 1.

use super::Plan;
use crate::View;

/// Each peer may cost a connection, so a larger group takes more rounds.
const WIDEST: usize = 16;

impl Plan<'_> {
    /// Among `places` members, of which this is the one at `mine`. Its block is in place already.
    /// Nothing is sent to a place that `has_all`.
    pub(super) fn allgather_by_fanning(
        &mut self,
        (mine, places): (usize, usize),
        member: impl Fn(usize) -> usize,
        block: impl Fn(usize) -> View,
        has_all: Option<usize>,
    ) {
        let (width, behind) = (width(places), |distance: usize| (mine + places - distance) % places);
        // A member has its own block, and those of the `known - 1` before it.
        let mut known = 1;
        while known < places {
            let distances = |age: usize| (known..(width * known).min(places - age)).step_by(known);
            for age in (0..known).filter(|_| has_all != Some(mine)) {
                distances(age).for_each(|far| self.receive(block(behind(far + age)), member(behind(far))));
            }
            for age in 0..known {
                let receivers = distances(age).map(|far| (mine + far) % places);
                receivers
                    .filter(|&to| has_all != Some(to))
                    .for_each(|to| self.send(block(behind(age)), member(to)));
            }
            self.wait();
            known *= width;
        }
    }
}

/// The least that needs no more rounds than the widest. The last round logs most, and is then as wide as the others.
fn width(places: usize) -> usize {
    let rounds = places.saturating_sub(1).max(1).ilog(WIDEST) + 1;
    (2..WIDEST).find(|width| width.pow(rounds) >= places).unwrap_or(WIDEST)
}
