//! Making communicators: their members agree on a context that is free on all.
//!
//! Usually that is the highest of their lowest free ones. A rank can offer its own to only one agreement at a time. So
//! if another of its threads begins a second, the first member of that deals out a context of its own instead.

use crate::slices::fold;
use crate::{Collectives, Context, Group, Rank};

/// What a rank offers that has none to offer.
const BUSY: u32 = u32::MAX;

type Result<T, C> = std::result::Result<T, <C as Collectives>::Error>;

pub trait Communicators: Collectives {
    /// The same ranks in a new context. Collective.
    fn duplicate(&mut self, parent: &Group) -> Result<Group, Self> {
        Ok(parent.in_context(agree(self, parent, None)?))
    }

    /// A communicator of some of the parent's members, if this rank is among them. Collective over those alone. Any two
    /// of them make their blocking calls in one order, or else give each a `label` of its own.
    fn subgroup(
        &mut self,
        parent: &Group,
        members: &[Rank],
        label: Option<u32>,
    ) -> Result<Option<Group>, Self> {
        let me = parent.known_member(parent.me());
        let Some(me) = members.iter().position(|&member| member == me) else { return Ok(None) };
        let group = Group::listed(parent.context(), members.to_vec(), me);
        Ok(Some(group.in_context(agree(self, &group, label)?)))
    }

    /// One communicator for each colour, ordered by key and then by the parent's order. Collective.
    fn split(&mut self, parent: &Group, colour: Option<u32>, key: i64) -> Result<Option<Group>, Self> {
        let (mine, mut all) = (colour.map_or(-1, i64::from), vec![[0i64; 3]; parent.size()]);
        // The new communicators share no member, so they can share a context.
        let context = settle(self, parent, None, |engine, offer| {
            let entry = [mine, key, offer.into()];
            engine.allgather(parent, bytemuck::bytes_of(&entry), bytemuck::cast_slice_mut(&mut all))?;
            Ok(all.iter().map(|&[_, _, offer]| offer as u32).max().unwrap_or_default())
        })?;
        let mut chosen: Vec<usize> = (0..parent.size()).filter(|&index| all[index][0] == mine).collect();
        chosen.sort_by_key(|&index| all[index][1]);
        let me = colour.and(chosen.iter().position(|&index| index == parent.me()));
        let members = chosen.iter().map(|&index| parent.known_member(index)).collect();
        Ok(me.map(|me| Group::listed(context, members, me)))
    }
}

impl<C: Collectives> Communicators for C {}

fn agree<C: Collectives>(engine: &mut C, group: &Group, label: Option<u32>) -> Result<Context, C> {
    settle(engine, group, label, |engine, offer| highest(engine, group, label, offer))
}

/// `exchange` turns this rank's offer into the highest of all.
fn settle<C: Collectives>(
    engine: &mut C,
    group: &Group,
    label: Option<u32>,
    exchange: impl FnOnce(&mut C, u32) -> Result<u32, C>,
) -> Result<Context, C> {
    let offer = engine.with_engine(|engine| {
        Ok(if std::mem::replace(&mut engine.is_agreeing, true) { BUSY } else { engine.contexts.agreed() })
    })?;
    let agreed = exchange(engine, offer);
    let taken = engine.with_engine(|engine| {
        engine.is_agreeing &= offer == BUSY;
        match agreed {
            Ok(BUSY) if group.me() == 0 => engine.own_context(),
            Ok(BUSY) | Err(_) => Ok(Context(0)),
            Ok(agreed) => engine.contexts.take_agreed(agreed),
        }
    })?;
    if agreed? == BUSY { highest(engine, group, label, taken.0).map(Context) } else { Ok(taken) }
}

fn highest<C: Collectives>(engine: &mut C, group: &Group, label: Option<u32>, mine: u32) -> Result<u32, C> {
    let mut value = [mine];
    fold(engine, group, &mut value, u32::max, |plan, value| {
        label.into_iter().for_each(|label| plan.label(label));
        plan.allreduce(value, value);
        Ok(())
    })?;
    Ok(value[0])
}
