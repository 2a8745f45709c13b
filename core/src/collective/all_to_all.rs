//! Allgather around a ring and all-to-all by pairs: n − 1 steps of one block each.

use super::{Kind, Round, block};
use crate::{Engine, Group, Parts, Result};

impl<P: Parts> Engine<P> {
    /// Fills `all` on every member with every member's block.
    pub fn allgather(&mut self, group: &Group, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let mut round = Round { engine: self, group, kind: Kind::Allgather };
        round.check_length(mine.len() * group.size(), all.len())?;
        all[block(group.me(), mine.len())].copy_from_slice(mine);
        for step in 1..group.size() {
            let (known, next) = (round.before(step - 1), round.before(step));
            let (low, high) = all.split_at_mut(known.max(next) * mine.len());
            let (low, high) = (&mut low[block(known.min(next), mine.len())], &mut high[..mine.len()]);
            let (payload, buffer) = if known < next { (low, high) } else { (high, low) };
            round.exchange(payload, round.after(1), buffer, round.before(1))?;
        }
        Ok(())
    }

    /// Block `i` of `outgoing` on member `j` becomes block `j` of `incoming` on member `i`.
    pub fn all_to_all(&mut self, group: &Group, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let mut round = Round { engine: self, group, kind: Kind::AllToAll };
        let len = outgoing.len().div_ceil(group.size());
        round.check_length(len * group.size(), outgoing.len())?;
        round.check_length(outgoing.len(), incoming.len())?;
        incoming[block(group.me(), len)].copy_from_slice(&outgoing[block(group.me(), len)]);
        for step in 1..group.size() {
            let (to, from) = (round.after(step), round.before(step));
            round.exchange(&outgoing[block(to, len)], to, &mut incoming[block(from, len)], from)?;
        }
        Ok(())
    }
}
