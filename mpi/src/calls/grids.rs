//! Cartesian topologies. Ranks are never reordered.

use std::rc::Rc;

use dalsegno_core::{Communicators, Dimension, Grid, Neighbours, balanced_factors};

use super::prelude::*;
use crate::objects::Topology;

pub fn topo_test(comm: CommHandle, status: Out<TopologyKind>) -> Result<()> {
    status.set(match COMMS.get(comm)?.topology.as_deref() {
        Some((Topology::Grid(_), _)) => MPI_CART,
        Some((Topology::Graph { .. }, _)) => MPI_GRAPH,
        Some((Topology::Distributed { .. }, _)) => MPI_DIST_GRAPH,
        None => TopologyKind::Number(MPI_UNDEFINED),
    })
}

pub fn dims_create(nnodes: i32, ndims: i32, dims: Out<i32>) -> Result<()> {
    ensure!(nnodes > 0, MPI_ERR_ARG, "the number of nodes, {nnodes}, is not positive");
    ensure!(ndims >= 0, MPI_ERR_DIMS, "the number of dimensions, {ndims}, is negative");
    let (dims, mut left) = (dims.list(ndims as usize)?, nnodes);
    for fixed in dims.values().filter(|&len| len != 0) {
        ensure!(fixed > 0 && left % fixed == 0, MPI_ERR_DIMS, "the given dimensions do not divide {nnodes}");
        left /= fixed;
    }
    let free: Vec<_> = dims.places().filter(|len| len.get() == 0).collect();
    let factor = if Abi::current() == Abi::OpenMpi { dealt_factors } else { balanced_factors };
    let factors = factor(left as usize, free.len());
    let factors =
        factors.ok_or_else(|| failure!(MPI_ERR_DIMS, "the given dimensions do not make {nnodes}"))?;
    free.into_iter().zip(factors).for_each(|(len, factor)| len.set(factor as i32));
    Ok(())
}

pub fn cart_create(
    comm_old: CommHandle,
    ndims: i32,
    dims: In<i32>,
    periods: In<i32>,
    _reorder: i32,
    comm_cart: Out<CommHandle>,
) -> Result<()> {
    let parent = COMMS.get(comm_old)?;
    comm_cart.set(MPI_COMM_NULL)?;
    let grid = described(&parent, ndims, dims, periods)?;
    let members = 0..grid.members();
    arrange(&parent, members, comm_cart, |me| (grid.neighbours(me), Topology::Grid(grid)))
}

pub fn cart_map(
    comm: CommHandle,
    ndims: i32,
    dims: In<i32>,
    periods: In<i32>,
    newrank: Out<i64>,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let members = described(&comm, ndims, dims, periods)?.members();
    newrank.set(or_undefined(Some(comm.me()).filter(|&me| me < members)))
}

pub fn cart_sub(comm: CommHandle, remain_dims: In<i32>, newcomm: Out<CommHandle>) -> Result<()> {
    let parent = COMMS.get(comm)?;
    let grid = grid_of(&parent)?;
    let kept = remain_dims.slice(grid.0.len())?;
    let part = Grid(
        grid.0.iter().zip(kept).filter(|(_, kept)| **kept != 0).map(|(&dimension, _)| dimension).collect(),
    );
    let is_with_me = |&member: &usize| {
        let pairs = grid.coordinates(member).zip(grid.coordinates(parent.me()));
        pairs.zip(kept).all(|((its, mine), &kept)| kept != 0 || its == mine)
    };
    let members = (0..parent.size()).filter(is_with_me);
    arrange(&parent, members, newcomm, |me| (part.neighbours(me), Topology::Grid(part)))
}

pub fn cartdim_get(comm: CommHandle, ndims: Out<i32>) -> Result<()> {
    ndims.set(grid_of(&*COMMS.get(comm)?)?.0.len() as i32)
}

pub fn cart_get(
    comm: CommHandle,
    maxdims: i32,
    dims: Out<i32>,
    periods: Out<i32>,
    coords: Out<i32>,
) -> Result<()> {
    let object = COMMS.get(comm)?;
    cart_coords(comm, object.me() as i32, maxdims, coords)?;
    let Grid(dimensions) = grid_of(&object)?;
    dims.fill(dimensions.len(), dimensions.iter().map(|dimension| dimension.len as i32))?;
    periods.fill(dimensions.len(), dimensions.iter().map(|dimension| dimension.periodic.into()))
}

pub fn cart_coords(comm: CommHandle, rank: i32, maxdims: i32, coords: Out<i32>) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (grid, member) = (grid_of(&comm)?, comm.member(rank)?);
    ensure!(length(maxdims)? >= grid.0.len(), MPI_ERR_ARG, "the grid has more than {maxdims} dimensions");
    coords.fill(grid.0.len(), grid.coordinates(member).map(|at| at as i32))
}

pub fn cart_rank(comm: CommHandle, coords: In<i32>, rank: Out<i32>) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let grid = grid_of(&comm)?;
    let member = grid.member_at(coords.slice(grid.0.len())?.iter().map(|&at| at.into()));
    rank.set(member.ok_or_else(|| failure!(MPI_ERR_ARG, "the coordinates are outside the grid"))? as i32)
}

pub fn cart_shift(
    comm: CommHandle,
    direction: i32,
    disp: i32,
    rank_source: Out<Peer>,
    rank_dest: Out<Peer>,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let grid = grid_of(&comm)?;
    ensure!((direction as usize) < grid.0.len(), MPI_ERR_ARG, "the grid has no dimension {direction}");
    let shifted = |by| {
        grid.shifted(comm.me(), direction as usize, by)
            .map_or(MPI_PROC_NULL, |member| Peer::Number(member as i32))
    };
    rank_source.set(shifted(-i64::from(disp))).and(rank_dest.set(shifted(disp.into())))
}

/// Makes a communicator of some of the parent's members, with the topology that `describe` gives for
/// this rank's place in it.
pub(super) fn arrange(
    parent: &Comm,
    members: impl Iterator<Item = usize>,
    newcomm: Out<CommHandle>,
    describe: impl FnOnce(usize) -> (Neighbours, Topology),
) -> Result<()> {
    let group = parent.intra()?;
    let members = members.map(|member| group.member(member)).collect::<dalsegno_core::Result<Vec<_>>>()?;
    newcomm.set(MPI_COMM_NULL)?;
    let Some(group) = runtime()?.subgroup(group, &members, None)? else { return Ok(()) };
    let (neighbours, topology) = describe(group.me());
    newcomm.set(
        COMMS
            .insert(Comm { topology: Some(Rc::new((topology, neighbours))), ..parent.child(group, None)? })?
            .handle,
    )
}

/// As Open MPI chooses, so that a program keeps its decomposition: each prime, largest first, goes to the
/// smallest dimension.
fn dealt_factors(mut product: usize, count: usize) -> Option<Vec<usize>> {
    let (mut primes, mut trial) = (Vec::new(), 2);
    while product > 1 {
        trial = (trial..=product.isqrt()).find(|&prime| product.is_multiple_of(prime)).unwrap_or(product);
        primes.push(trial);
        product /= trial;
    }
    let mut factors = vec![1; count];
    for prime in primes.into_iter().rev() {
        *factors.iter_mut().min()? *= prime;
    }
    factors.sort_unstable_by(|one, other| other.cmp(one));
    Some(factors)
}

fn described(comm: &Comm, ndims: i32, dims: In<i32>, periods: In<i32>) -> Result<Grid> {
    ensure!(ndims >= 0, MPI_ERR_DIMS, "the number of dimensions, {ndims}, is negative");
    let (dims, periods) = (dims.slice(ndims as usize)?, periods.slice(ndims as usize)?);
    ensure!(dims.iter().all(|&len| len > 0), MPI_ERR_DIMS, "the dimensions {dims:?} are not all positive");
    let dimension = |(&len, &period): (&i32, &i32)| Dimension { len: len as usize, periodic: period != 0 };
    let grid = Grid(dims.iter().zip(periods).map(dimension).collect());
    ensure!(
        grid.members() <= comm.size(),
        MPI_ERR_ARG,
        "a grid of {dims:?} needs more than {} ranks",
        comm.size()
    );
    Ok(grid)
}

fn grid_of(comm: &Comm) -> Result<&Grid> {
    match comm.topology.as_deref() {
        Some((Topology::Grid(grid), _)) => Ok(grid),
        _ => Err(failure!(MPI_ERR_TOPOLOGY, "the communicator has no Cartesian topology")),
    }
}
