//! The collectives. Every member of a communicator must make the same ones in the same order.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::{Communicator, Result};

impl Communicator {
    /// Returns once every member has called it.
    pub fn barrier(&self) -> Result<()> {
        self.runtime.with(|engine| engine.barrier(&self.group))
    }

    /// Copies `values` from `root` to every member.
    pub fn broadcast<T: Pod>(&self, values: &mut [T], root: usize) -> Result<()> {
        self.runtime.with(|engine| engine.broadcast(&self.group, cast_slice_mut(values), root))
    }

    /// Replaces `values` on `root` with all members' values, combined element by element.
    ///
    /// `combine` gets the lower ranks' value first and need not commute. The order is fixed, so
    /// floating-point results are the same bits in every run.
    pub fn reduce<T: Pod>(&self, values: &mut [T], root: usize, combine: impl Fn(T, T) -> T) -> Result<()> {
        self.runtime.with(|engine| engine.reduce(&self.group, values, root, element_wise(combine)))
    }

    /// As [`Communicator::reduce`], with the result on every member.
    pub fn allreduce<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        self.runtime.with(|engine| engine.allreduce(&self.group, values, element_wise(combine)))
    }

    /// On `root`, all members' values in rank order. Every member gives equally many.
    pub fn gather<T: Pod>(&self, mine: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.rank() == root).then(|| vec![T::zeroed(); mine.len() * self.size()]);
        let into = cast_slice_mut(all.as_deref_mut().unwrap_or_default());
        self.runtime.with(|engine| engine.gather(&self.group, cast_slice(mine), into, root))?;
        Ok(all)
    }

    /// Fills `mine` with this member's equal share of `all`, which only `root` needs to give.
    pub fn scatter<T: Pod>(&self, all: &[T], mine: &mut [T], root: usize) -> Result<()> {
        self.runtime.with(|engine| engine.scatter(&self.group, cast_slice(all), cast_slice_mut(mine), root))
    }

    /// All members' values in rank order. Every member gives equally many.
    pub fn allgather<T: Pod>(&self, mine: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); mine.len() * self.size()];
        self.runtime
            .with(|engine| engine.allgather(&self.group, cast_slice(mine), cast_slice_mut(&mut all)))?;
        Ok(all)
    }

    /// Both slices hold an equal share for each member. Share `i` of `outgoing` on member `j`
    /// becomes share `j` of `incoming` on member `i`.
    pub fn all_to_all<T: Pod>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        if !outgoing.len().is_multiple_of(self.size()) {
            return Err(crate::Error::Misuse("all_to_all needs equally many values for each rank"));
        }
        self.runtime
            .with(|engine| engine.all_to_all(&self.group, cast_slice(outgoing), cast_slice_mut(incoming)))
    }
}

fn element_wise<T: Pod>(combine: impl Fn(T, T) -> T) -> impl FnMut(&mut [T], &[T]) {
    move |lower, higher| {
        lower.iter_mut().zip(higher).for_each(|(lower, higher)| *lower = combine(*lower, *higher))
    }
}
