//! Linear gather and scatter: the root exchanges one block with each member, so each byte is
//! logged once.

use super::{Kind, Round, block};
use crate::{Engine, Group, Parts, Result};

impl<P: Parts> Engine<P> {
    /// Fills `all` on `root` with every member's block. Elsewhere `all` is ignored.
    pub fn gather(&mut self, group: &Group, mine: &[u8], all: &mut [u8], root: usize) -> Result<()> {
        let mut round = Round { engine: self, group, kind: Kind::Gather };
        if group.me() != root {
            return round.send(mine, root);
        }
        round.check_length(mine.len() * group.size(), all.len())?;
        all[block(root, mine.len())].copy_from_slice(mine);
        let mut others = (0..group.size()).filter(|&member| member != root);
        others.try_for_each(|member| round.receive(&mut all[block(member, mine.len())], member))
    }

    /// Gives each member its block of `all` on `root`. Elsewhere `all` is ignored.
    pub fn scatter(&mut self, group: &Group, all: &[u8], mine: &mut [u8], root: usize) -> Result<()> {
        let mut round = Round { engine: self, group, kind: Kind::Scatter };
        if group.me() != root {
            return round.receive(mine, root);
        }
        round.check_length(mine.len() * group.size(), all.len())?;
        mine.copy_from_slice(&all[block(root, mine.len())]);
        let mut others = (0..group.size()).filter(|&member| member != root);
        others.try_for_each(|member| round.send(&all[block(member, mine.len())], member))
    }
}
