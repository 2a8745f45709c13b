//! A collective's buffer with a block for each member or neighbour, and the running of its plan.

use dalsegno_core::{Collectives, Combine, NoCombine, Plan, View};

use super::prelude::*;
use crate::objects::requests;
use crate::objects::transfer::Transfer;
use crate::objects::work::Work;

pub const ALIASED: &str = "the two buffers are the same; use MPI_IN_PLACE";

#[derive(Clone, Copy)]
pub enum Manner {
    Blocking,
    Started(Out<RequestHandle>),
    Prepared(InfoHandle, Out<RequestHandle>),
}

/// Checked when it is made.
pub enum Blocks {
    Even { all: View, each: usize },
    Varying { base: Address, datatype: Ref<Type>, counts: List<i64>, offsets: List<i64> },
    Listed(Vec<View>),
}

impl Blocks {
    /// For the buffer that only the root has.
    pub const UNUSED: Self = Self::Even { all: View::EMPTY, each: 0 };

    #[inline]
    pub fn whole(base: Address, count: i64, datatype: TypeHandle, blocks: usize) -> Result<View> {
        if count == 0 {
            return Type::view(base, count, datatype);
        }
        Ok(base.array(natural(count)?.saturating_mul(blocks), &Type::ready(datatype)?.map)?.view())
    }

    #[inline]
    pub fn even(base: Address, count: i64, datatype: TypeHandle, blocks: usize) -> Result<Self> {
        let all = Self::whole(base, count, datatype, blocks)?;
        Ok(Self::Even { each: all.len() / blocks.max(1), all })
    }

    /// The offsets count elements.
    pub fn varying(
        base: Address,
        counts: In<i64>,
        offsets: In<i64>,
        datatype: TypeHandle,
        blocks: usize,
    ) -> Result<Self> {
        let (counts, offsets) = (counts.list(blocks)?, offsets.list(blocks)?);
        if datatype == MPI_DATATYPE_NULL && counts.values().all(|count| count == 0) {
            return Ok(Self::UNUSED);
        }
        let datatype = Type::ready(datatype)?;
        for (count, offset) in counts.values().zip(offsets.values()) {
            base.array(natural(count)?, &datatype.map)?;
            base.offset((offset as isize).wrapping_mul(datatype.map.extent()))
                .check_bounds(count as usize, &datatype.map)?;
        }
        Ok(Self::Varying { base, datatype, counts, offsets })
    }

    /// The offsets count bytes.
    pub fn typed(base: Address, counts: In<i64>, offsets: List<i64>, types: In<TypeHandle>) -> Result<Self> {
        ensure!(!base.is_in_place(), MPI_ERR_BUFFER, "MPI_IN_PLACE is not allowed here");
        let blocks = counts
            .list(offsets.len())?
            .values()
            .zip(types.list(offsets.len())?.values())
            .zip(offsets.values());
        let view = |((count, datatype), offset)| match count {
            0 => Ok(View::EMPTY),
            _ => Type::view(base.offset(offset as isize), count, datatype),
        };
        blocks.map(view).collect::<Result<_>>().map(Self::Listed)
    }

    #[inline]
    pub fn at(&self, index: usize) -> View {
        match self {
            Self::Even { all, each } => all.part(index * each..(index + 1) * each),
            Self::Varying { base, datatype, counts, offsets } => {
                let first =
                    base.array(counts.get(index) as usize, &datatype.map).ok().expect("a checked block");
                let start = base.offset((offsets.get(index) as isize).wrapping_mul(datatype.map.extent()));
                // SAFETY: the program promises a block there.
                unsafe { first.moved_to(start.pointer()) }.view()
            }
            Self::Listed(views) => views[index].clone(),
        }
    }

    /// `None` for an empty block, which need not be sent.
    pub fn filled(&self, index: usize) -> Option<View> {
        Some(self.at(index)).filter(|block| !block.is_empty())
    }
}

/// A member's own buffer, unless it is `MPI_IN_PLACE` where that is `allowed`.
#[inline]
pub fn own(buffer: Address, count: i64, datatype: TypeHandle, allowed: bool) -> Result<Option<View>> {
    (!(allowed && buffer.is_in_place())).then(|| Type::view(buffer, count, datatype)).transpose()
}

/// Runs or starts a collective that reduces nothing.
#[inline(always)]
pub fn transfer(
    comm: &Ref<Comm>,
    manner: Manner,
    write: impl FnOnce(&mut Plan<'_>) -> dalsegno_core::Result<()>,
) -> Result<()> {
    launch(comm, manner, NoCombine, write)
}

#[inline(always)]
pub fn launch(
    comm: &Ref<Comm>,
    manner: Manner,
    mut combine: impl Combine + 'static,
    write: impl FnOnce(&mut Plan<'_>) -> dalsegno_core::Result<()>,
) -> Result<()> {
    let group = comm.group()?;
    match manner {
        Manner::Blocking => Ok(runtime()?.perform(
            group,
            &mut combine,
            #[inline(always)]
            |plan| write(plan.allow_short_blocks()),
        )?),
        Manner::Started(request) | Manner::Prepared(_, request) => {
            let (request, mut plan) = (request.cell()?, engine(|engine| Ok(engine.plan(group)))?);
            write(plan.allow_short_blocks())?;
            hand_out(comm, manner, plan, Box::new(combine)).map(|handle| request.set(handle))
        }
    }
}

#[inline(never)]
fn hand_out(
    comm: &Ref<Comm>,
    manner: Manner,
    plan: Plan<'_>,
    combine: Box<dyn Combine>,
) -> Result<RequestHandle> {
    if let Manner::Prepared(info, _) = manner {
        super::info::check_hints(info)?;
        return requests::keep(
            comm.clone(),
            Transfer::Collective(engine(|engine| Ok(engine.prepare(plan, combine)))?),
        );
    }
    requests::track(comm.clone(), Work::Collective(engine(|engine| engine.start(plan, combine))?))
}

/// Fails if a member's own buffer is its block of the other one. Open MPI lets that pass, as if it were in place.
pub fn check_apart(mine: Option<&View>, block: impl FnOnce() -> View) -> Result<()> {
    ensure!(
        Abi::current() == Abi::OpenMpi || !mine.is_some_and(|mine| mine.begins_as(&block())),
        MPI_ERR_BUFFER,
        "{ALIASED}"
    );
    Ok(())
}

/// For plans that cannot fail to be written.
#[inline]
pub fn surely(write: impl FnOnce(&mut Plan<'_>)) -> impl FnOnce(&mut Plan<'_>) -> dalsegno_core::Result<()> {
    #[inline(always)]
    |plan| {
        write(plan);
        Ok(())
    }
}
