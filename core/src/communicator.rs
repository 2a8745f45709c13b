//! Communicators: a group of ranks with a context of its own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Context, Error, Filter, Rank, Result, Tag};

/// Each communicator takes two contexts: the program's, and the next for its collectives.
const CONTEXTS_EACH: u32 = 2;
/// After those of the world, and of a rank by itself.
const FIRST_FREE: u32 = 2 * CONTEXTS_EACH;
/// Contexts below this are agreed on. Those from here up are dealt out among the ranks in advance.
const FIRST_OWNED: u32 = 1 << 31;

impl Context {
    #[inline]
    pub fn is_collective(self) -> bool {
        !self.0.is_multiple_of(CONTEXTS_EACH)
    }

    /// The same on all members. The world's is 0.
    pub fn communicator(self) -> u32 {
        self.0 / CONTEXTS_EACH
    }
}

/// The contexts that a rank has not used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contexts {
    /// How many are below the lowest that is free, from `FIRST_FREE`.
    agreed: u32,
    owned: u32,
}

/// One member's view of a communicator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    context: Context,
    size: usize,
    me: usize,
    /// `None` if the members are all ranks, in order.
    members: Option<Arc<Members>>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Members {
    by_index: Vec<Rank>,
    /// Sorted.
    by_rank: Vec<(Rank, usize)>,
}

impl Group {
    pub fn world(me: Rank, size: usize) -> Self {
        Self { context: Context(0), size, me: me.index(), members: None }
    }

    /// The communicator of one rank by itself.
    pub fn alone(me: Rank) -> Self {
        Self::listed(Context(CONTEXTS_EACH), vec![me], 0)
    }

    /// The same members in another context, from [`Engine::own_context`](crate::Engine::own_context).
    pub fn in_context(&self, context: Context) -> Self {
        Self { context, ..self.clone() }
    }

    pub fn members(&self) -> impl Iterator<Item = Rank> {
        (0..self.size).map(|index| self.known_member(index))
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's index.
    #[inline]
    pub fn me(&self) -> usize {
        self.me
    }

    #[inline]
    pub fn member(&self, index: usize) -> Result<Rank> {
        self.find(index).ok_or(Error::RankOutOfRange { rank: index, size: self.size })
    }

    #[inline(always)]
    pub fn find(&self, index: usize) -> Option<Rank> {
        if index < self.size { Some(self.known_member(index)) } else { None }
    }

    #[inline]
    pub(crate) fn known_member(&self, index: usize) -> Rank {
        self.members.as_ref().map_or(Rank(index as u32), |members| members.by_index[index])
    }

    /// The index of a member. Only members send in a communicator's context.
    #[inline]
    pub fn index_of(&self, rank: Rank) -> usize {
        let Some(members) = &self.members else { return rank.index() };
        let at = members.by_rank.partition_point(|&(member, _)| member < rank);
        members.by_rank.get(at).map_or(self.size, |&(_, index)| index)
    }

    #[inline]
    pub fn filter(&self, source: Option<usize>, tag: Option<Tag>) -> Result<Filter> {
        Ok(Filter { context: self.context, source: source.map(|index| self.member(index)).transpose()?, tag })
    }

    pub fn collective_context(&self) -> Context {
        Context(self.context.0 + 1)
    }

    /// For a group that this rank is not in, `me` means nothing.
    pub fn listed(context: Context, by_index: Vec<Rank>, me: usize) -> Self {
        let mut by_rank: Vec<_> = by_index.iter().copied().zip(0..).collect();
        by_rank.sort_unstable();
        Self { context, size: by_index.len(), me, members: Some(Arc::new(Members { by_index, by_rank })) }
    }
}

impl Contexts {
    /// What the members of a new communicator must agree on the highest of.
    pub fn agreed(self) -> u32 {
        self.agreed
    }

    /// Takes a context that is free on every member.
    pub fn take_agreed(&mut self, agreed: u32) -> Result<Context> {
        if agreed >= FIRST_OWNED - FIRST_FREE {
            return Err(Error::TooManyCommunicators);
        }
        self.agreed = agreed + CONTEXTS_EACH;
        Ok(Context(FIRST_FREE + agreed))
    }

    /// A context that no other rank will ever choose, so that it needs no agreement.
    pub fn take_own(&mut self, me: Rank, size: usize) -> Result<Context> {
        let index = u64::from(self.owned) * size as u64 + u64::from(me.0);
        let context = u32::try_from(u64::from(FIRST_OWNED) + index * u64::from(CONTEXTS_EACH));
        let context = context.map_err(|_| Error::TooManyCommunicators)?;
        self.owned += 1;
        Ok(Context(context))
    }
}
