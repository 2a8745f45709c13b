//! The calls that make communicators.

use super::Engine;
use crate::{Context, Group, Parts, Rank, Result};

impl<P: Parts> Engine<P> {
    /// The same ranks in a new context. Collective.
    pub fn duplicate(&mut self, parent: &Group) -> Result<Group> {
        let mut highest = [self.contexts.agreed()];
        self.allreduce(parent, &mut highest, u32::max)?;
        Ok(parent.in_context(self.contexts.take_agreed(highest[0])?))
    }

    /// A communicator of some of the parent's members, if this rank is among them. Collective over
    /// those alone.
    pub fn subgroup(&mut self, parent: &Group, members: &[Rank]) -> Result<Option<Group>> {
        let Some(me) = members.iter().position(|&member| member == self.rank()) else { return Ok(None) };
        // Any two of them make their blocking calls in one order, so they can use the parent's context.
        self.duplicate(&Group::listed(parent.context(), members.to_vec(), me)).map(Some)
    }

    /// A context that no other rank will ever choose, so that it needs no agreement.
    pub fn own_context(&mut self) -> Result<Context> {
        self.contexts.take_own(self.rank(), self.size())
    }

    /// One communicator for each colour, ordered by key and then by the parent's order. Collective.
    pub fn split(&mut self, parent: &Group, colour: Option<u32>, key: i64) -> Result<Option<Group>> {
        let mine = [colour.map_or(-1, i64::from), key, self.contexts.agreed().into()];
        let mut all = vec![[0i64; 3]; parent.size()];
        self.allgather(parent, bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut all))?;
        // The new communicators share no member, so they can share a context.
        let context = self
            .contexts
            .take_agreed(all.iter().map(|&[_, _, free]| free as u32).max().unwrap_or_default())?;

        let mut chosen: Vec<usize> = (0..parent.size()).filter(|&index| all[index][0] == mine[0]).collect();
        chosen.sort_by_key(|&index| all[index][1]);
        let Some(me) = colour.and(chosen.iter().position(|&index| index == parent.me())) else {
            return Ok(None);
        };
        Ok(Some(Group::listed(context, chosen.iter().map(|&index| parent.known_member(index)).collect(), me)))
    }
}
