//! Groups: ordered sets of the job's ranks.

use dalsegno_core::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::prelude::*;
use crate::objects::GROUPS;
use crate::process;

pub fn comm_group(comm: CommHandle, group: Out<GroupHandle>) -> Result<()> {
    give(COMMS.get(comm)?.members.members(), group)
}

pub fn group_free(group: Out<GroupHandle>) -> Result<()> {
    let handle = group.cell()?.get();
    group.set(if handle == MPI_GROUP_EMPTY {
        MPI_GROUP_NULL
    } else {
        GROUPS.release(&GROUPS.get_own(handle)?)
    })
}

pub fn group_size(group: GroupHandle, size: Out<i32>) -> Result<()> {
    size.set(GROUPS.get(group)?.len() as i32)
}

pub fn group_rank(group: GroupHandle, rank: Out<i64>) -> Result<()> {
    let me = process::member()?.rank;
    rank.set(or_undefined(GROUPS.get(group)?.iter().position(|&member| member == me)))
}

pub fn group_translate_ranks(
    group1: GroupHandle,
    n: i32,
    ranks1: In<Peer>,
    group2: GroupHandle,
    ranks2: Out<Peer>,
) -> Result<()> {
    let (from, n) = (GROUPS.get(group1)?, length(n)?);
    let to: FxHashMap<Rank, usize> = GROUPS.get(group2)?.iter().copied().zip(0..).collect();
    let translate = |rank| match rank {
        MPI_PROC_NULL => Ok(MPI_PROC_NULL),
        _ => {
            let found = to.get(&from[index_in(&from, rank.number(Abi::current()))?]);
            Ok(Peer::Number(or_undefined(found.copied()) as i32))
        }
    };
    ranks2.fill(n, ranks1.list(n)?.values().map(translate).collect::<Result<Vec<_>>>()?)
}

pub fn group_compare(group1: GroupHandle, group2: GroupHandle, result: Out<Likeness>) -> Result<()> {
    result.set(compare(GROUPS.get(group1)?.to_vec(), GROUPS.get(group2)?.to_vec()))
}

pub fn group_union(group1: GroupHandle, group2: GroupHandle, newgroup: Out<GroupHandle>) -> Result<()> {
    give(GROUPS.get(group1)?.iter().copied().chain(select(group2, group1, false)?), newgroup)
}

pub fn group_intersection(
    group1: GroupHandle,
    group2: GroupHandle,
    newgroup: Out<GroupHandle>,
) -> Result<()> {
    give(select(group1, group2, true)?, newgroup)
}

pub fn group_difference(group1: GroupHandle, group2: GroupHandle, newgroup: Out<GroupHandle>) -> Result<()> {
    give(select(group1, group2, false)?, newgroup)
}

pub fn group_incl(group: GroupHandle, n: i32, ranks: In<i32>, newgroup: Out<GroupHandle>) -> Result<()> {
    pick(group, ranks.slice(length(n)?)?, true, newgroup)
}

pub fn group_excl(group: GroupHandle, n: i32, ranks: In<i32>, newgroup: Out<GroupHandle>) -> Result<()> {
    pick(group, ranks.slice(length(n)?)?, false, newgroup)
}

pub fn group_range_incl(
    group: GroupHandle,
    n: i32,
    ranges: Out<i32>,
    newgroup: Out<GroupHandle>,
) -> Result<()> {
    pick(group, &expand(group, n, ranges)?, true, newgroup)
}

pub fn group_range_excl(
    group: GroupHandle,
    n: i32,
    ranges: Out<i32>,
    newgroup: Out<GroupHandle>,
) -> Result<()> {
    pick(group, &expand(group, n, ranges)?, false, newgroup)
}

pub(super) fn compare(mut one: Vec<Rank>, mut other: Vec<Rank>) -> Likeness {
    if one == other {
        return MPI_IDENT;
    }
    one.sort_unstable();
    other.sort_unstable();
    if one == other { MPI_SIMILAR } else { MPI_UNEQUAL }
}

/// The members of `group` that are, or are not, in `other`.
fn select(group: GroupHandle, other: GroupHandle, shared: bool) -> Result<Vec<Rank>> {
    let other: FxHashSet<_> = GROUPS.get(other)?.iter().copied().collect();
    Ok(GROUPS.get(group)?.iter().copied().filter(|member| other.contains(member) == shared).collect())
}

fn pick(group: GroupHandle, ranks: &[i32], include: bool, newgroup: Out<GroupHandle>) -> Result<()> {
    let group = GROUPS.get(group)?;
    let mut named = vec![false; group.len()];
    for &rank in ranks {
        ensure!(
            !std::mem::replace(&mut named[index_in(&group, rank)?], true),
            MPI_ERR_RANK,
            "rank {rank} is named twice"
        );
    }
    if include {
        give(ranks.iter().map(|&rank| group[rank as usize]), newgroup)
    } else {
        give(group.iter().zip(named).filter(|(_, named)| !named).map(|(&member, _)| member), newgroup)
    }
}

fn expand(group: GroupHandle, n: i32, ranges: Out<i32>) -> Result<Vec<i32>> {
    let (group, mut ranks) = (GROUPS.get(group)?, Vec::new());
    for range in ranges.as_in().slice(3 * length(n)?)?.as_chunks::<3>().0 {
        let [first, last, stride] = range.map(i64::from);
        ensure!(
            stride != 0 && (last - first) * stride.signum() >= 0,
            MPI_ERR_ARG,
            "a stride of {stride} does not lead from {first} to {last}"
        );
        for rank in (0..=(last - first) / stride).map(|step| (first + step * stride) as i32) {
            index_in(&group, rank)?;
            ranks.push(rank);
        }
    }
    Ok(ranks)
}

fn index_in(group: &[Rank], rank: i32) -> Result<usize> {
    ensure!(
        (rank as usize) < group.len(),
        MPI_ERR_RANK,
        "there is no rank {rank} in a group of {}",
        group.len()
    );
    Ok(rank as usize)
}

pub(super) fn give(members: impl IntoIterator<Item = Rank>, group: Out<GroupHandle>) -> Result<()> {
    let members: Vec<_> = members.into_iter().collect();
    group.set(if members.is_empty() { MPI_GROUP_EMPTY } else { GROUPS.insert(members)?.handle })
}
