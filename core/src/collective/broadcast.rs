//! Binomial-tree broadcast: ⌈log₂ n⌉ steps, each of the whole buffer.

use super::{Kind, Round};
use crate::{Engine, Group, Parts, Result};

impl<P: Parts> Engine<P> {
    pub fn broadcast(&mut self, group: &Group, buffer: &mut [u8], root: usize) -> Result<()> {
        group.member(root)?;
        let mut round = Round { engine: self, group, kind: Kind::Broadcast };
        let place = (group.me() + group.size() - root) % group.size();
        // The lowest set bit of a place is both the way to its parent and the span of its subtree.
        let mut span =
            if place == 0 { group.size().next_power_of_two() } else { 1 << place.trailing_zeros() };
        if place != 0 {
            round.receive(buffer, round.before(span))?;
        }
        while span > 1 {
            span /= 2;
            if place + span < group.size() {
                round.send(buffer, round.after(span))?;
            }
        }
        Ok(())
    }
}
