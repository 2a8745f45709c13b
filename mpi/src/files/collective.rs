//! Collective reads and writes in two phases, for members whose short runs lie among each other.
//!
//! The file is dealt out in *windows* among some members, the aggregators. In each round every aggregator is told the
//! others' patterns in one window, and moves that whole, or each stretch of it that is written, with one call.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};
use dalsegno_core::{Collectives, Group, NoCombine, Pattern, View};

use super::{Direction, File};
use crate::abi::*;
use crate::failure::{Result, failure};
use crate::process::runtime;

/// Runs that are longer on average are worth a call each.
const LONG_RUN: i64 = 256 << 10;
/// An access that covers less than one part in so many of its span is not worth the rounds.
const SPARSEST: i64 = 64;
/// Windows begin at multiples of this, and are no shorter.
const GRAIN: i64 = 64 << 10;

/// What each member tells the others of its access.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Outline {
    start: i64,
    end: i64,
    size: i64,
    mean_run: i64,
    /// Negative if it cannot take part, and positive if its hints ask for two phases.
    vote: i64,
    window: i64,
    aggregators: i64,
}

/// Which member has which window in each round.
struct Deal {
    start: i64,
    window: i64,
    aggregators: usize,
    members: usize,
}

/// Returns how many bytes were moved, or `None` if the members do better by themselves.
pub fn transfer(
    file: &File,
    direction: Direction,
    pattern: &Pattern,
    memory: &View,
) -> Result<Option<usize>> {
    let (group, mut pattern, mut failure) = (&file.group, pattern.clone(), None);
    let key = if direction == Direction::Read { "romio_cb_read" } else { "romio_cb_write" };
    let vote = match file.hints.get::<String>(key).as_deref() {
        _ if !pattern.is_ascending() => -1,
        Some("disable") => -1,
        Some("enable") => 1,
        _ => 0,
    };
    if direction == Direction::Read && vote >= 0 {
        let size = file.storage.size().unwrap_or_else(|cause| (failure = Some(cause), 0).1);
        pattern = pattern.part(pattern.packed_at(0..size));
    }
    let (Range { start, end }, hint) = (pattern.bounds(), |key| file.hints.get(key).unwrap_or(1));
    let (size, mean_run) = (pattern.size() as i64, pattern.mean_run() as i64);
    let mine = Outline {
        start,
        end,
        size,
        mean_run,
        vote,
        window: hint("cb_buffer_size"),
        aggregators: hint("cb_nodes"),
    };
    let mut all = vec![Outline::zeroed(); group.size()];
    runtime()?.allgather(group, bytes_of(&mine), cast_slice_mut(&mut all))?;
    let Some((deal, rounds)) = Deal::new(&all) else { return Ok(None) };

    let mut buffer = Vec::new();
    for round in 0..rounds {
        let part = |member| deal.window(member, round).map_or(0..0, |window| pattern.packed_at(window));
        let touches = |member: usize, window: Option<Range<i64>>| {
            window.is_some_and(|window| all[member].start < window.end && window.start < all[member].end)
        };
        let own = deal.window(group.me(), round);
        let outgoing =
            |member| touches(group.me(), deal.window(member, round)).then(|| pattern.part(part(member)));
        let theirs = swap_patterns(group, outgoing, |member| touches(member, own.clone()))?;
        let held = theirs
            .iter()
            .flatten()
            .map(Pattern::bounds)
            .reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
            .unwrap_or_default();
        buffer.resize((held.end - held.start) as usize, 0);
        if direction == Direction::Read {
            failure = failure.or(file.storage.read(held.start, &mut buffer).err());
        }
        let origin = buffer.as_mut_ptr().wrapping_offset(-held.start as isize);
        // SAFETY: each pattern lies within the buffer, which is left alone until the exchange is over.
        let in_buffer = |member: usize| theirs[member].clone().map(|pattern| unsafe { pattern.view(origin) });
        let in_memory =
            |member| Some(part(member)).filter(|part| !part.is_empty()).map(|part| memory.part(part));
        runtime()?.perform(group, &mut NoCombine, |plan| {
            if direction == Direction::Write {
                plan.all_to_all(in_memory, in_buffer)
            } else {
                plan.all_to_all(in_buffer, in_memory)
            }
            Ok(())
        })?;
        // A member that has failed goes on taking part, so that no other hangs.
        if direction == Direction::Write && failure.is_none() {
            let write =
                |part: Range<usize>| file.storage.write(held.start + part.start as i64, &buffer[part]);
            failure = stretches(theirs.iter().flatten(), held.clone()).into_iter().try_for_each(write).err();
        }
    }
    failure.map_or(Ok(Some(pattern.size())), Err)
}

impl Deal {
    /// Also returns the number of rounds.
    fn new(all: &[Outline]) -> Option<(Self, usize)> {
        let mut active: Vec<_> = all.iter().filter(|its| its.size > 0).collect();
        active.sort_by_key(|its| its.start);
        let (start, end) = (active.first()?.start / GRAIN * GRAIN, active.iter().map(|its| its.end).max()?);
        let is_interleaved = active.windows(2).any(|pair| pair[1].start < pair[0].end);
        let is_short = active.iter().any(|its| its.mean_run < LONG_RUN.min(its.size));
        let is_dense = active.iter().map(|its| its.size).sum::<i64>() >= (end - start - GRAIN) / SPARSEST;
        if all.iter().any(|its| its.vote < 0)
            || !is_dense
            || !(all[0].vote > 0 || (is_interleaved && is_short))
        {
            return None;
        }
        let (span, aggregators) =
            ((end - start) as u64, all[0].aggregators.clamp(1, all.len() as i64) as u64);
        let window =
            span.div_ceil(aggregators).min(all[0].window.max(1) as u64).next_multiple_of(GRAIN as u64);
        let deal =
            Self { start, window: window as i64, aggregators: aggregators as usize, members: all.len() };
        Some((deal, span.div_ceil(window * aggregators) as usize))
    }

    /// The aggregators are spread evenly, and so over the nodes.
    fn window(&self, member: usize, round: usize) -> Option<Range<i64>> {
        let spacing = self.members / self.aggregators;
        let index = Some(member / spacing)
            .filter(|&index| member.is_multiple_of(spacing) && index < self.aggregators)?;
        let start = self.start + (round * self.aggregators + index) as i64 * self.window;
        Some(start..start + self.window)
    }
}

/// Returns each member's pattern, unless that is empty. `sends` says which of them send this one any.
fn swap_patterns(
    group: &Group,
    outgoing: impl Fn(usize) -> Option<Pattern>,
    sends: impl Fn(usize) -> bool,
) -> Result<Vec<Option<Pattern>>> {
    let (format, garbled) =
        (bincode::config::standard(), |cause: &dyn std::error::Error| failure!(MPI_ERR_INTERN, "{cause}"));
    let encode =
        |member| outgoing(member).map(|pattern| bincode::serde::encode_to_vec(pattern, format)).transpose();
    let ours: Vec<Option<Vec<u8>>> = (0..group.size())
        .map(encode)
        .collect::<std::result::Result<_, _>>()
        .map_err(|cause| garbled(&cause))?;
    let lens = swap(
        group,
        &Vec::from_iter(ours.iter().map(|its| its.as_ref().map(|its| its.len().to_le_bytes().into()))),
        |member| sends(member).then_some(size_of::<usize>()),
    )?;
    let theirs = swap(group, &ours, |member| lens[member].as_deref().map(bytemuck::pod_read_unaligned))?;
    let decode = |bytes: Vec<u8>| {
        bincode::serde::decode_from_slice::<Pattern, _>(&bytes, format).map_err(|cause| garbled(&cause))
    };
    theirs
        .into_iter()
        .map(|bytes| {
            Ok(bytes.map(decode).transpose()?.map(|(pattern, _)| pattern).filter(|its| its.size() > 0))
        })
        .collect()
}

/// An all-to-all between only those members that have something for each other.
fn swap(
    group: &Group,
    outgoing: &[Option<Vec<u8>>],
    len: impl Fn(usize) -> Option<usize>,
) -> Result<Vec<Option<Vec<u8>>>> {
    let mut incoming: Vec<_> = (0..group.size()).map(|member| len(member).map(|len| vec![0; len])).collect();
    // SAFETY: the plan is run before either list is touched.
    let (sources, places) = unsafe {
        let place = |bytes: &mut Vec<u8>| View::contiguous(bytes.as_mut_ptr(), bytes.len());
        (
            Vec::from_iter(outgoing.iter().map(|its| its.as_deref().map(|its| View::of(its)))),
            Vec::from_iter(incoming.iter_mut().map(|its| its.as_mut().map(place))),
        )
    };
    runtime()?.perform(group, &mut NoCombine, |plan| {
        plan.all_to_all(|to| sources[to].clone(), |from| places[from].clone());
        Ok(())
    })?;
    Ok(incoming)
}

/// The parts of `held` that some pattern covers, counted from its start.
fn stretches<'a>(patterns: impl Iterator<Item = &'a Pattern>, held: Range<i64>) -> Vec<Range<usize>> {
    let len = (held.end - held.start) as usize;
    let mut covered = vec![0u64; len / 64 + 1];
    let mut cover = |run: Range<i64>| {
        let (start, end) = ((run.start - held.start) as usize, (run.end - held.start) as usize);
        let (head, tail) = (u64::MAX << (start % 64), !(u64::MAX << (end % 64)));
        match &mut covered[start / 64..=end / 64] {
            [only] => *only |= head & tail,
            [first, middle @ .., last] => {
                (*first, *last, ()) = (*first | head, *last | tail, middle.fill(u64::MAX))
            }
            [] => {}
        }
    };
    patterns.for_each(|pattern| pattern.visit_runs(&mut cover));
    let (mut edges, mut carry) = (Vec::new(), 0);
    for (index, word) in covered.into_iter().enumerate() {
        let mut changes = word ^ (word << 1 | std::mem::replace(&mut carry, word >> 63));
        while changes != 0 {
            edges.push(index * 64 + changes.trailing_zeros() as usize);
            changes &= changes - 1;
        }
    }
    edges.as_chunks().0.iter().map(|&[start, end]| start..end).collect()
}
