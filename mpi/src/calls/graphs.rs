//! Graph topologies, whole and distributed. Ranks are never reordered.

use bytemuck::{cast_slice, cast_slice_mut};
use dalsegno_core::{Collectives, Neighbours};

use super::grids::arrange;
use super::info::check_hints;
use super::prelude::*;
use crate::objects::{Edges, Topology};

/// As one of its ends is told of it: whether it leaves from there, the other end, and the weight.
type ToldEdge = [i32; 3];

pub fn graph_create(
    comm_old: CommHandle,
    nnodes: i32,
    index: In<i32>,
    edges: In<i32>,
    _reorder: i32,
    comm_graph: Out<CommHandle>,
) -> Result<()> {
    let parent = COMMS.get(comm_old)?;
    let (ends, edges) = described(&parent, nnodes, index, edges)?;
    arrange(&parent, 0..ends.len(), comm_graph, |me| {
        let mine = || edges_of(ends, edges, me).iter().map(|&node| node as usize);
        (Neighbours::new(mine(), mine()), Topology::Graph { ends: ends.into(), edges: edges.into() })
    })
}

pub fn graph_map(
    comm: CommHandle,
    nnodes: i32,
    index: In<i32>,
    edges: In<i32>,
    newrank: Out<i64>,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let nodes = described(&comm, nnodes, index, edges)?.0.len();
    newrank.set(or_undefined(Some(comm.me()).filter(|&me| me < nodes)))
}

pub fn graphdims_get(comm: CommHandle, nnodes: Out<i32>, nedges: Out<i32>) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (ends, edges) = graph_of(&comm)?;
    nnodes.set(ends.len() as i32).and(nedges.set(edges.len() as i32))
}

pub fn graph_get(
    comm: CommHandle,
    maxindex: i32,
    maxedges: i32,
    index: Out<i32>,
    edges: Out<i32>,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (ends, all) = graph_of(&comm)?;
    index.fill(length(maxindex)?, ends.iter().copied())?;
    edges.fill(length(maxedges)?, all.iter().copied())
}

pub fn graph_neighbors_count(comm: CommHandle, rank: i32, nneighbors: Out<i32>) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (ends, edges) = graph_of(&comm)?;
    nneighbors.set(edges_of(ends, edges, comm.member(rank)?).len() as i32)
}

pub fn graph_neighbors(comm: CommHandle, rank: i32, maxneighbors: i32, neighbors: Out<i32>) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (ends, edges) = graph_of(&comm)?;
    neighbors.fill(length(maxneighbors)?, edges_of(ends, edges, comm.member(rank)?).iter().copied())
}

pub fn dist_graph_create_adjacent(
    comm_old: CommHandle,
    indegree: i32,
    sources: In<i32>,
    sourceweights: In<i32>,
    outdegree: i32,
    destinations: In<i32>,
    destweights: In<i32>,
    info: InfoHandle,
    _reorder: i32,
    comm_dist_graph: Out<CommHandle>,
) -> Result<()> {
    let parent = COMMS.get(comm_old)?;
    check_hints(info)?;
    let sources = weighed(&parent, length(indegree)?, sources, sourceweights)?;
    let destinations = weighed(&parent, length(outdegree)?, destinations, destweights)?;
    let weighted = !sourceweights.is_unweighted() && !destweights.is_unweighted();
    distribute(&parent, sources, destinations, weighted, comm_dist_graph)
}

pub fn dist_graph_create(
    comm_old: CommHandle,
    n: i32,
    sources: In<i32>,
    degrees: In<i32>,
    destinations: In<i32>,
    weights: In<i32>,
    info: InfoHandle,
    _reorder: i32,
    comm_dist_graph: Out<CommHandle>,
) -> Result<()> {
    let (parent, n) = (COMMS.get(comm_old)?, length(n)?);
    check_hints(info)?;
    let degrees = degrees.slice(n)?.iter().map(|&degree| length(degree)).collect::<Result<Vec<_>>>()?;
    let mut edges = weighed(&parent, degrees.iter().sum(), destinations, weights)?.into_iter();
    let mut news = vec![Vec::<ToldEdge>::new(); parent.size()];
    for (&source, degree) in sources.slice(n)?.iter().zip(degrees) {
        let from = parent.member(source)?;
        for (destination, weight) in edges.by_ref().take(degree) {
            news[from].push([1, destination, weight]);
            news[destination as usize].push([0, source, weight]);
        }
    }
    let mine = tell_ends(&parent, &news)?;
    let side = |leaves| {
        mine.iter().filter(|edge| edge[0] == leaves).map(|&[_, end, weight]| (end, weight)).collect()
    };
    distribute(&parent, side(0), side(1), !weights.is_unweighted(), comm_dist_graph)
}

pub fn dist_graph_neighbors_count(
    comm: CommHandle,
    indegree: Out<i32>,
    outdegree: Out<i32>,
    weighted: Out<i32>,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (sources, destinations, has_weights) = distributed_of(&comm)?;
    indegree
        .set(sources.len() as i32)
        .and(outdegree.set(destinations.len() as i32))
        .and(weighted.set(has_weights.into()))
}

pub fn dist_graph_neighbors(
    comm: CommHandle,
    maxindegree: i32,
    sources: Out<i32>,
    sourceweights: Out<i32>,
    maxoutdegree: i32,
    destinations: Out<i32>,
    destweights: Out<i32>,
) -> Result<()> {
    let comm = COMMS.get(comm)?;
    let (incoming, outgoing, weighted) = distributed_of(&comm)?;
    for (edges, room, ranks, weights) in
        [(incoming, maxindegree, sources, sourceweights), (outgoing, maxoutdegree, destinations, destweights)]
    {
        ranks.fill(length(room)?, edges.iter().map(|&(rank, _)| rank))?;
        if weighted && !weights.as_in().is_unweighted() && !weights.as_in().is_weights_empty() {
            weights.fill(length(room)?, edges.iter().map(|&(_, weight)| weight))?;
        }
    }
    Ok(())
}

/// Sends each member its news, and returns this member's in the order of their senders.
fn tell_ends(comm: &Comm, news: &[Vec<ToldEdge>]) -> Result<Vec<ToldEdge>> {
    let (group, word) = (comm.intra()?, |_| size_of::<usize>());
    let lens: Vec<_> = news.iter().map(|edges| size_of_val(&edges[..])).collect();
    let mut coming = vec![0usize; news.len()];
    runtime()?.all_to_all(group, (cast_slice(&lens), word), (cast_slice_mut(&mut coming), word))?;
    let (all, mut mine) = (news.concat(), vec![[0; 3]; coming.iter().sum::<usize>() / size_of::<ToldEdge>()]);
    runtime()?.all_to_all(
        group,
        (cast_slice(&all), |to| lens[to]),
        (cast_slice_mut(&mut mine), |from| coming[from]),
    )?;
    Ok(mine)
}

fn distribute(
    parent: &Comm,
    sources: Edges,
    destinations: Edges,
    weighted: bool,
    newcomm: Out<CommHandle>,
) -> Result<()> {
    let member = |&(rank, _): &(i32, i32)| rank as usize;
    let neighbours = Neighbours::new(sources.iter().map(member), destinations.iter().map(member));
    arrange(parent, 0..parent.size(), newcomm, |_| {
        (neighbours, Topology::Distributed { sources, destinations, weighted })
    })
}

fn weighed(comm: &Comm, count: usize, ranks: In<i32>, weights: In<i32>) -> Result<Edges> {
    ensure!(count == 0 || !weights.is_weights_empty(), MPI_ERR_ARG, "MPI_WEIGHTS_EMPTY is for no edges");
    let weights = if weights.is_unweighted() { &[] } else { weights.slice(count)? };
    ensure!(weights.iter().all(|&weight| weight >= 0), MPI_ERR_ARG, "a weight is negative");
    let edge =
        |(at, &rank): (usize, _)| comm.member(rank).map(|_| (rank, weights.get(at).copied().unwrap_or(1)));
    ranks.slice(count)?.iter().enumerate().map(edge).collect()
}

fn described<'call>(
    comm: &Comm,
    nodes: i32,
    ends: In<i32>,
    edges: In<i32>,
) -> Result<(&'call [i32], &'call [i32])> {
    ensure!(
        length(nodes)? <= comm.size(),
        MPI_ERR_ARG,
        "a graph of {nodes} nodes needs more than {} ranks",
        comm.size()
    );
    let ends = ends.slice(nodes as usize)?;
    ensure!(
        ends.is_sorted() && ends.iter().all(|&end| end >= 0),
        MPI_ERR_ARG,
        "the index is negative or falls"
    );
    let edges = edges.slice(ends.last().map_or(0, |&end| end as usize))?;
    ensure!(edges.iter().all(|node| (0..nodes).contains(node)), MPI_ERR_ARG, "an edge leads to no node");
    Ok((ends, edges))
}

fn edges_of<'a>(ends: &[i32], edges: &'a [i32], node: usize) -> &'a [i32] {
    &edges[node.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[node] as usize]
}

fn graph_of(comm: &Comm) -> Result<(&[i32], &[i32])> {
    match comm.topology.as_deref() {
        Some((Topology::Graph { ends, edges }, _)) => Ok((ends, edges)),
        _ => Err(failure!(MPI_ERR_TOPOLOGY, "the communicator has no graph topology")),
    }
}

fn distributed_of(comm: &Comm) -> Result<(&Edges, &Edges, bool)> {
    match comm.topology.as_deref() {
        Some((Topology::Distributed { sources, destinations, weighted }, _)) => {
            Ok((sources, destinations, *weighted))
        }
        _ => Err(failure!(MPI_ERR_TOPOLOGY, "the communicator has no distributed graph topology")),
    }
}
