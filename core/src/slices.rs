//! Blocking collectives on slices, which need no `unsafe` of the caller.

use bytemuck::{Pod, cast_slice_mut};

use crate::{
    Array, Combine, Datatype, Elementwise, Engine, Error, Group, Loan, LoanMut, NoCombine, Parts, Plan,
    Result, Run, View,
};

/// An engine, or a way to one that several threads share.
///
/// Each call runs its plan to the end, or fails so that the engine is unusable, before the slices' borrows end. A plan
/// writes to its outputs alone.
pub trait Collectives: Sized {
    type Parts: Parts;
    type Error: From<Error>;

    /// Makes a call, [interruptibly](Engine::interruptibly) if the engine is shared, and again until it is over.
    fn with_engine<T>(
        &mut self,
        call: impl FnMut(&mut Engine<Self::Parts>) -> Result<T>,
    ) -> std::result::Result<T, Self::Error>;

    /// Runs the collective that `write` puts into a plan.
    #[inline(always)]
    fn perform(
        &mut self,
        group: &Group,
        combine: &mut dyn Combine,
        write: impl FnOnce(&mut Plan<'_>) -> Result<()>,
    ) -> std::result::Result<(), Self::Error> {
        let (mut write, mut suspended) = (Some(write), None);
        self.with_engine(
            #[inline(always)]
            |engine| {
                let mut plan = suspended.take().unwrap_or_else(|| engine.plan(group));
                write.take().map_or(Ok(()), |write| write(&mut plan))?;
                engine.run(plan, combine, &mut suspended)
            },
        )
    }

    fn barrier(&mut self, group: &Group) -> std::result::Result<(), Self::Error> {
        self.perform(group, &mut NoCombine, |plan| {
            plan.barrier();
            Ok(())
        })
    }

    fn broadcast(
        &mut self,
        group: &Group,
        buffer: &mut [u8],
        root: usize,
    ) -> std::result::Result<(), Self::Error> {
        self.perform(group, &mut NoCombine, |plan| plan.broadcast(output(buffer), root))
    }

    /// Fills `all` on `root` with every member's block, of `lens(member)` bytes. Elsewhere `all` and
    /// `lens` are ignored.
    fn gather(
        &mut self,
        group: &Group,
        mine: &[u8],
        (all, lens): (&mut [u8], impl Fn(usize) -> usize),
        root: usize,
    ) -> std::result::Result<(), Self::Error> {
        let blocks = if group.me() == root { cut("gather", output(all), group, lens)? } else { Vec::new() };
        self.perform(group, &mut NoCombine, |plan| {
            plan.gather(Some(input(mine)), |member| blocks[member].clone(), root)
        })
    }

    /// The reverse of [`Collectives::gather`].
    fn scatter(
        &mut self,
        group: &Group,
        (all, lens): (&[u8], impl Fn(usize) -> usize),
        mine: &mut [u8],
        root: usize,
    ) -> std::result::Result<(), Self::Error> {
        let blocks = if group.me() == root { cut("scatter", input(all), group, lens)? } else { Vec::new() };
        self.perform(group, &mut NoCombine, |plan| {
            plan.scatter(|member| blocks[member].clone(), Some(output(mine)), root)
        })
    }

    /// Fills `all` on every member with every member's block. They are equally long.
    fn allgather(
        &mut self,
        group: &Group,
        mine: &[u8],
        all: &mut [u8],
    ) -> std::result::Result<(), Self::Error> {
        check_length("allgather", mine.len() * group.size(), all.len())?;
        self.perform(group, &mut NoCombine, |plan| {
            plan.allgather(Some(input(mine)), output(all));
            Ok(())
        })
    }

    /// As [`Collectives::allgather`], with blocks of `lens(member)` bytes.
    fn allgather_blocks(
        &mut self,
        group: &Group,
        mine: &[u8],
        (all, lens): (&mut [u8], impl Fn(usize) -> usize),
    ) -> std::result::Result<(), Self::Error> {
        let blocks = cut("allgather", output(all), group, lens)?;
        self.perform(group, &mut NoCombine, |plan| {
            plan.allgather_blocks(Some(input(mine)), |member| blocks[member].clone());
            Ok(())
        })
    }

    /// Block `i` of `outgoing` on member `j` becomes block `j` of `incoming` on member `i`.
    fn all_to_all(
        &mut self,
        group: &Group,
        (outgoing, outgoing_lens): (&[u8], impl Fn(usize) -> usize),
        (incoming, incoming_lens): (&mut [u8], impl Fn(usize) -> usize),
    ) -> std::result::Result<(), Self::Error> {
        let outgoing = cut("all-to-all", input(outgoing), group, outgoing_lens)?;
        let incoming = cut("all-to-all", output(incoming), group, incoming_lens)?;
        self.perform(group, &mut NoCombine, |plan| {
            plan.all_to_all(|member| outgoing.get(member).cloned(), |member| incoming.get(member).cloned());
            Ok(())
        })
    }

    /// Replaces `values` on `root` with the combination of all members'. `combine` gets the lower
    /// members' value first.
    fn reduce<T: Pod>(
        &mut self,
        group: &Group,
        values: &mut [T],
        root: usize,
        combine: impl Fn(T, T) -> T,
    ) -> std::result::Result<(), Self::Error> {
        fold(self, group, values, combine, |plan, values| {
            plan.reduce(values, (group.me() == root).then_some(values), root)
        })
    }

    /// As [`Collectives::reduce`], with the result on every member.
    fn allreduce<T: Pod>(
        &mut self,
        group: &Group,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> std::result::Result<(), Self::Error> {
        fold(self, group, values, combine, |plan, values| {
            plan.allreduce(values, values);
            Ok(())
        })
    }

    /// Replaces `values` with the combination of all lower members', and with `inclusive` this
    /// one's too. Without it, member 0's are left alone.
    fn scan<T: Pod>(
        &mut self,
        group: &Group,
        values: &mut [T],
        inclusive: bool,
        combine: impl Fn(T, T) -> T,
    ) -> std::result::Result<(), Self::Error> {
        fold(self, group, values, combine, |plan, values| {
            plan.scan(values, values, inclusive);
            Ok(())
        })
    }

    /// Leaves this member's `counts(member)` elements of the result at the start of `values`.
    fn reduce_scatter<T: Pod>(
        &mut self,
        group: &Group,
        values: &mut [T],
        counts: impl Fn(usize) -> usize,
        combine: impl Fn(T, T) -> T,
    ) -> std::result::Result<(), Self::Error> {
        let wanted = (0..group.size()).map(&counts).fold(0, usize::saturating_add);
        check_length("reduce-scatter", wanted.saturating_mul(size_of::<T>()), size_of_val(values))?;
        fold(self, group, values, combine, |plan, values| {
            plan.reduce_scatter(values, values.part(0..counts(group.me())), counts);
            Ok(())
        })
    }
}

impl<P: Parts> Collectives for Engine<P> {
    type Parts = P;
    type Error = Error;

    #[inline(always)]
    fn with_engine<T>(&mut self, mut call: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        call(self)
    }
}

pub(crate) fn fold<C: Collectives, T: Pod>(
    engine: &mut C,
    group: &Group,
    values: &mut [T],
    combine: impl Fn(T, T) -> T,
    write: impl FnOnce(&mut Plan<'_>, Array<'_>) -> Result<()>,
) -> std::result::Result<(), C::Error> {
    let (datatype, count) = (Datatype::basic(0, size_of::<T>(), align_of::<T>()), values.len());
    // SAFETY: the plan is run before the borrow ends.
    let array = unsafe { Array::new(cast_slice_mut::<T, u8>(values).as_mut_ptr(), count, &datatype) }?;
    engine.perform(group, &mut Elementwise::new(combine), |plan| write(plan, array))
}

fn input(bytes: &[u8]) -> View {
    // SAFETY: each caller runs its plan before the borrow ends.
    Run::of(unsafe { Loan::new(bytes) }).into()
}

fn output(bytes: &mut [u8]) -> View {
    // SAFETY: each caller runs its plan before the borrow ends.
    Run::of_mut(unsafe { LoanMut::new(bytes) }).into()
}

/// One block for each member, which together fill `all`.
fn cut(call: &'static str, all: View, group: &Group, lens: impl Fn(usize) -> usize) -> Result<Vec<View>> {
    check_length(call, (0..group.size()).map(&lens).fold(0, usize::saturating_add), all.len())?;
    let mut end = 0;
    let next = |len| {
        end += len;
        all.part(end - len..end)
    };
    Ok((0..group.size()).map(lens).map(next).collect())
}

fn check_length(call: &'static str, expected: usize, found: usize) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::WrongLength { call, expected, found }) }
}
