//! Communicators: a group of ranks with a context of its own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Context, Engine, Error, Filter, Parts, Rank, Result, Tag};

/// Each communicator takes two contexts: the program's, and the next for its collectives.
const CONTEXTS_EACH: u32 = 2;
pub(crate) const FIRST_FREE_CONTEXT: Context = Context(CONTEXTS_EACH);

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
        let member = match &self.members {
            Some(members) => members.by_index.get(index).copied(),
            None => (index < self.size).then_some(Rank(index as u32)),
        };
        member.ok_or(Error::RankOutOfRange { rank: index, size: self.size })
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

    pub(crate) fn collective_context(&self) -> Context {
        Context(self.context.0 + 1)
    }
}

impl<P: Parts> Engine<P> {
    /// The same ranks in a new context. Collective.
    pub fn duplicate(&mut self, parent: &Group) -> Result<Group> {
        let mut highest = [self.free_context.0];
        self.allreduce(parent, &mut highest, |mine, theirs| mine[0] = mine[0].max(theirs[0]))?;
        Ok(Group { context: self.take_context(highest[0])?, ..parent.clone() })
    }

    /// One communicator for each colour, ordered by key and then by the parent's order. Collective.
    pub fn split(&mut self, parent: &Group, colour: Option<u32>, key: i64) -> Result<Option<Group>> {
        let mine = [colour.map_or(-1, i64::from), key, self.free_context.0.into()];
        let mut all = vec![[0i64; 3]; parent.size];
        self.allgather(parent, bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut all))?;
        // The new communicators share no member, so they can share a context.
        let context =
            self.take_context(all.iter().map(|&[_, _, free]| free as u32).max().unwrap_or_default())?;

        let mut chosen: Vec<usize> = (0..parent.size).filter(|&index| all[index][0] == mine[0]).collect();
        chosen.sort_by_key(|&index| all[index][1]);
        let Some(me) = colour.and(chosen.iter().position(|&index| index == parent.me)) else {
            return Ok(None);
        };
        let by_index = chosen.iter().map(|&index| parent.member(index)).collect::<Result<Vec<_>>>()?;
        let mut by_rank: Vec<_> = by_index.iter().copied().zip(0..).collect();
        by_rank.sort_unstable();
        Ok(Some(Group {
            context,
            size: chosen.len(),
            me,
            members: Some(Arc::new(Members { by_index, by_rank })),
        }))
    }

    /// Takes a context that is free on every member.
    fn take_context(&mut self, agreed: u32) -> Result<Context> {
        self.free_context = Context(agreed.checked_add(CONTEXTS_EACH).ok_or(Error::TooManyCommunicators)?);
        Ok(Context(agreed))
    }
}
