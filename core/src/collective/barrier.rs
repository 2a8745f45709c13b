//! Dissemination barrier: ⌈log₂ n⌉ empty messages from each rank.

use super::{Kind, Round};
use crate::{Engine, Group, Parts, Result};

impl<P: Parts> Engine<P> {
    pub fn barrier(&mut self, group: &Group) -> Result<()> {
        let mut round = Round { engine: self, group, kind: Kind::Barrier };
        let mut distance = 1;
        while distance < group.size() {
            round.exchange(&[], round.after(distance), &mut [], round.before(distance))?;
            distance *= 2;
        }
        Ok(())
    }
}
