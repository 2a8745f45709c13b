//! The collectives. Every member of a communicator must make the same ones in the same order.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use dalsegno_core::Collectives;

use crate::{Communicator, Error, Result};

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
        self.runtime.with(|engine| engine.reduce(&self.group, values, root, combine))
    }

    /// As [`Communicator::reduce`], with the result on every member.
    ///
    /// ```
    /// # fn main() -> dalsegno::Result<()> {
    /// # let job = dalsegno::init()?;
    /// # let world = job.world();
    /// let mut highest = [world.rank()];
    /// world.allreduce(&mut highest, usize::max)?;
    /// assert_eq!(highest, [world.size() - 1]);
    /// # job.finalize()
    /// # }
    /// ```
    pub fn allreduce<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        self.runtime.with(|engine| engine.allreduce(&self.group, values, combine))
    }

    /// Replaces `values` with those of this member and all lower ones, combined.
    pub fn scan<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        self.runtime.with(|engine| engine.scan(&self.group, values, true, combine))
    }

    /// As [`Communicator::scan`], without this member's own. Rank 0's values are left alone.
    pub fn exclusive_scan<T: Pod>(&self, values: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        self.runtime.with(|engine| engine.scan(&self.group, values, false, combine))
    }

    /// Reduces `values`, and gives each member the next `counts[rank]` of the result.
    pub fn reduce_scatter<T: Pod>(
        &self,
        values: &[T],
        counts: &[usize],
        combine: impl Fn(T, T) -> T,
    ) -> Result<Vec<T>> {
        let (mut result, count) = (values.to_vec(), self.lengths::<u8>(counts)?);
        self.runtime.with(|engine| engine.reduce_scatter(&self.group, &mut result, count, combine))?;
        result.truncate(counts[self.rank()]);
        Ok(result)
    }

    /// On `root`, all members' values in rank order. Every member gives equally many.
    pub fn gather<T: Pod>(&self, mine: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.rank() == root).then(|| vec![T::zeroed(); mine.len() * self.size()]);
        let into = (cast_slice_mut(all.as_deref_mut().unwrap_or_default()), |_| size_of_val(mine));
        self.runtime.with(|engine| engine.gather(&self.group, cast_slice(mine), into, root))?;
        Ok(all)
    }

    /// Fills `all` on `root` with `counts[rank]` values from each member. Elsewhere both are ignored.
    pub fn gather_varying<T: Pod>(
        &self,
        mine: &[T],
        all: &mut [T],
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        let all = (cast_slice_mut(all), self.lengths_at::<T>(counts, root)?);
        self.runtime.with(|engine| engine.gather(&self.group, cast_slice(mine), all, root))
    }

    /// Fills `mine` with this member's equal share of `all`, which only `root` needs to give.
    pub fn scatter<T: Pod>(&self, all: &[T], mine: &mut [T], root: usize) -> Result<()> {
        let len = size_of_val(mine);
        self.runtime.with(|engine| {
            engine.scatter(&self.group, (cast_slice(all), |_| len), cast_slice_mut(mine), root)
        })
    }

    /// The reverse of [`Communicator::gather_varying`].
    pub fn scatter_varying<T: Pod>(
        &self,
        all: &[T],
        counts: &[usize],
        mine: &mut [T],
        root: usize,
    ) -> Result<()> {
        let all = (cast_slice(all), self.lengths_at::<T>(counts, root)?);
        self.runtime.with(|engine| engine.scatter(&self.group, all, cast_slice_mut(mine), root))
    }

    /// All members' values in rank order. Every member gives equally many.
    pub fn allgather<T: Pod>(&self, mine: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); mine.len() * self.size()];
        self.runtime
            .with(|engine| engine.allgather(&self.group, cast_slice(mine), cast_slice_mut(&mut all)))?;
        Ok(all)
    }

    /// Fills `all` on every member with `counts[rank]` values from each.
    pub fn allgather_varying<T: Pod>(&self, mine: &[T], all: &mut [T], counts: &[usize]) -> Result<()> {
        let all = (cast_slice_mut(all), self.lengths::<T>(counts)?);
        self.runtime.with(|engine| engine.allgather_blocks(&self.group, cast_slice(mine), all))
    }

    /// Both slices hold an equal share for each member. Share `i` of `outgoing` on member `j`
    /// becomes share `j` of `incoming` on member `i`.
    pub fn all_to_all<T: Pod>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        if !outgoing.len().is_multiple_of(self.size()) {
            return Err(Error::Misuse("all_to_all needs equally many values for each rank"));
        }
        let len = |_| size_of_val(outgoing) / self.size();
        self.runtime.with(|engine| {
            engine.all_to_all(&self.group, (cast_slice(outgoing), len), (cast_slice_mut(incoming), len))
        })
    }

    /// As [`Communicator::all_to_all`], with a count for each share.
    pub fn all_to_all_varying<T: Pod>(
        &self,
        outgoing: &[T],
        outgoing_counts: &[usize],
        incoming: &mut [T],
        incoming_counts: &[usize],
    ) -> Result<()> {
        let outgoing = (cast_slice(outgoing), self.lengths::<T>(outgoing_counts)?);
        let incoming = (cast_slice_mut(incoming), self.lengths::<T>(incoming_counts)?);
        self.runtime.with(|engine| engine.all_to_all(&self.group, outgoing, incoming))
    }

    /// Each member's share in bytes.
    fn lengths<T>(&self, counts: &[usize]) -> Result<impl Fn(usize) -> usize> {
        self.lengths_at::<T>(counts, self.rank())
    }

    /// For counts that only `root` needs to give.
    fn lengths_at<T>(&self, counts: &[usize], root: usize) -> Result<impl Fn(usize) -> usize> {
        if self.rank() == root && counts.len() != self.size() {
            return Err(Error::Misuse("there must be one count for each rank"));
        }
        Ok(|member: usize| counts[member].saturating_mul(size_of::<T>()))
    }
}
