//! Binomial-tree reduction: ⌈log₂ n⌉ steps, each of the whole buffer.
//!
//! The tree always ends at member 0 and always joins neighbouring runs of members, lower on the
//! left. So the operation need not commute, and every root and allreduce get the same bits.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{Kind, Round};
use crate::{Engine, Group, Parts, Result};

impl<P: Parts> Engine<P> {
    /// Replaces `values` on `root` with the combination of all members'. `combine` folds its second
    /// argument, which comes from higher members, into its first.
    pub fn reduce<T: Pod>(
        &mut self,
        group: &Group,
        values: &mut [T],
        root: usize,
        combine: impl FnMut(&mut [T], &[T]),
    ) -> Result<()> {
        group.member(root)?;
        let mut round = Round { engine: self, group, kind: Kind::Reduce };
        if group.me() == 0 && root == 0 {
            return round.fold(values, combine);
        }
        let mut partial = values.to_vec();
        round.fold(&mut partial, combine)?;
        if group.me() == 0 {
            round.send(cast_slice(&partial), root)?;
        } else if group.me() == root {
            round.receive(cast_slice_mut(values), 0)?;
        }
        Ok(())
    }

    /// As [`Engine::reduce`], with the result on every member.
    pub fn allreduce<T: Pod>(
        &mut self,
        group: &Group,
        values: &mut [T],
        combine: impl FnMut(&mut [T], &[T]),
    ) -> Result<()> {
        Round { engine: self, group, kind: Kind::Reduce }.fold(values, combine)?;
        self.broadcast(group, cast_slice_mut(values), 0)
    }
}

impl<P: Parts> Round<'_, P> {
    /// Leaves the total on member 0, and partial results elsewhere.
    fn fold<T: Pod>(&mut self, values: &mut [T], mut combine: impl FnMut(&mut [T], &[T])) -> Result<()> {
        let (me, mut theirs, mut span) = (self.group.me(), Vec::new(), 1);
        while span < self.group.size() {
            if me & span != 0 {
                return self.send(cast_slice(values), me - span);
            }
            if me + span < self.group.size() {
                theirs.resize(values.len(), T::zeroed());
                self.receive(cast_slice_mut(&mut theirs), me + span)?;
                combine(values, &theirs);
            }
            span *= 2;
        }
        Ok(())
    }
}
