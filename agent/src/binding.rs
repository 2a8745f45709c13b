//! Keeping a rank on its own processors.

use std::io;

use dalsegno_os::topology::{self, Processor};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// A node's ranks take so many each, in turn, of those that the agent may use.
    Units {
        unit: Unit,
        count: usize,
        across_sockets: bool,
        /// A rank also gets the rest of each of these that its share touches.
        widened_to: Option<Unit>,
    },
    /// As Slurm does unasked: a socket, a core or a thread each if there are just as many as ranks, or else no binding.
    Fitting { across_sockets: bool },
    /// The system's numbers, for each rank of a node in turn.
    Listed(Vec<Vec<usize>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    /// As Slurm counts: cores if every rank can have its own, or else threads, or else there is no binding.
    Cpu,
    /// The same, with only one thread of each core.
    FirstThread,
    Numa,
    Socket,
}

/// Dropping it gives the thread its processors back.
pub(crate) struct Bound(CpuSet);

impl Binding {
    /// Binds this thread, and so the processes that it starts, as the rank with this place among so many.
    pub(crate) fn enter(&self, place: usize, ranks: usize) -> io::Result<Bound> {
        let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
        for number in self.choose(&topology::processors(&allowed), place, ranks)? {
            if number >= CpuSet::MAX_CPU || !allowed.is_set(number) {
                return Err(io::Error::other(format!("the job may not use processor {number}")));
            }
            chosen.set(number);
        }
        sched_setaffinity(None, &chosen).map(|()| Bound(allowed)).map_err(Into::into)
    }

    /// The processors of a node's ranks, in a list that they go through in turn.
    pub(crate) fn shares(&self, ranks: usize) -> io::Result<Vec<Vec<usize>>> {
        if let Self::Listed(sets) = self {
            return Ok(sets.clone());
        }
        let all = topology::processors(&sched_getaffinity(None)?);
        let mut shares =
            (0..ranks).map(|place| self.choose(&all, place, ranks)).collect::<io::Result<Vec<_>>>()?;
        if shares.iter().all(|share| share.len() == all.len()) {
            shares.truncate(1);
        }
        Ok(shares)
    }

    fn choose(&self, all: &[Processor], place: usize, ranks: usize) -> io::Result<Vec<usize>> {
        let numbers =
            |units: &[&[Processor]]| units.concat().iter().map(|processor| processor.number).collect();
        let (unit, count, across_sockets) = match *self {
            Self::Listed(ref sets) => return Ok(sets.iter().cycle().nth(place).cloned().unwrap_or_default()),
            Self::Units { unit, count, across_sockets, widened_to: None } => {
                (unit, count.max(1), across_sockets)
            }
            Self::Units { unit, count, across_sockets, widened_to: Some(wider) } => {
                let share = Self::Units { unit, count, across_sockets, widened_to: None }
                    .choose(all, place, ranks)?;
                let mut touched = wider.divide(all);
                touched.retain(|unit| unit.iter().any(|processor| share.contains(&processor.number)));
                return Ok(numbers(&touched));
            }
            Self::Fitting { across_sockets } => {
                let mut units = [Unit::Socket, Unit::Core, Unit::Thread].into_iter();
                let Some(unit) = units.find(|unit| unit.divide(all).len() == ranks) else {
                    return Ok(numbers(&[all]));
                };
                (unit, 1, across_sockets)
            }
        };
        let mut units = unit.divide(all);
        if matches!(unit, Unit::Cpu | Unit::FirstThread) && units.len() < ranks * count {
            units = Unit::Thread.divide(all);
            if units.len() < ranks * count {
                return Ok(numbers(&units));
            }
        }
        // Shares that lie within a socket are worth more than the order of the ranks.
        let sockets: Vec<_> = units.chunk_by(|one, other| one[0].socket == other[0].socket).collect();
        let within = sockets.iter().flat_map(|socket| socket.chunks_exact(count).enumerate());
        let mut shares: Vec<_> = within.collect();
        if shares.len() < ranks.min(units.len() / count) {
            shares = units.chunks_exact(count).map(|share| (0, share)).collect();
        }
        if across_sockets {
            shares.sort_by_key(|&(index, _)| index);
        }
        let share = shares.iter().cycle().nth(place).map(|(_, share)| numbers(share));
        share.ok_or_else(|| {
            io::Error::other(format!("it is to have {count}, and the node has {}", units.len()))
        })
    }
}

impl Unit {
    fn divide(self, all: &[Processor]) -> Vec<&[Processor]> {
        let together = |one: &Processor, other: &Processor| match self {
            Self::Thread => false,
            Self::Core | Self::Cpu | Self::FirstThread => one.core == other.core,
            Self::Numa => one.numa == other.numa,
            Self::Socket => one.socket == other.socket,
        };
        all.chunk_by(together).map(|unit| if self == Self::FirstThread { &unit[..1] } else { unit }).collect()
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        // The thread had these a moment ago.
        let _ = sched_setaffinity(None, &self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of three cores. The numbers alternate between the sockets, and the second threads come last.
    fn shares_of(binding: &Binding, ranks: usize) -> Option<Vec<Vec<usize>>> {
        let processor =
            |number| Processor { socket: number % 2, numa: number % 2, cache: 0, core: number % 6, number };
        let mut all: Vec<_> = (0..12).map(processor).collect();
        all.sort();
        (0..ranks).map(|place| binding.choose(&all, place, ranks).ok()).collect()
    }

    fn shares(unit: Unit, count: usize, across_sockets: bool, ranks: usize) -> Option<Vec<Vec<usize>>> {
        shares_of(&Binding::Units { unit, count, across_sockets, widened_to: None }, ranks)
    }

    #[test]
    fn a_rank_gets_the_socket_that_its_cores_are_in() {
        let sockets = |across_sockets| {
            let binding =
                Binding::Units { unit: Unit::Cpu, count: 1, across_sockets, widened_to: Some(Unit::Socket) };
            shares_of(&binding, 4).unwrap().iter().map(|share| (share[0], share.len())).collect::<Vec<_>>()
        };
        assert_eq!(sockets(false), [(0, 6), (0, 6), (0, 6), (1, 6)]);
        assert_eq!(sockets(true), [(0, 6), (1, 6), (0, 6), (1, 6)]);
    }

    #[test]
    fn ranks_that_fit_the_node_exactly_are_bound() {
        let len = |ranks| shares_of(&Binding::Fitting { across_sockets: true }, ranks).unwrap()[0].len();
        assert_eq!([2, 6, 12, 1, 5].map(len), [6, 2, 1, 12, 12]);
    }

    #[test]
    fn a_ranks_cores_are_neighbours_whatever_their_numbers() {
        assert_eq!(shares(Unit::Core, 2, false, 2).unwrap(), [[0, 6, 2, 8], [1, 7, 3, 9]]);
        assert_eq!(shares(Unit::Core, 2, false, 3).unwrap(), [[0, 6, 2, 8], [4, 10, 1, 7], [3, 9, 5, 11]]);
        assert_eq!(shares(Unit::Core, 1, false, 2).unwrap(), [[0, 6], [2, 8]]);
        assert_eq!(shares(Unit::Core, 1, true, 3).unwrap(), [[0, 6], [1, 7], [2, 8]]);
        assert_eq!(shares(Unit::FirstThread, 2, true, 2).unwrap(), [[0, 2], [1, 3]]);
        assert_eq!(shares(Unit::Core, 7, false, 1), None);
    }

    #[test]
    fn slurms_processors_are_cores_while_there_are_enough() {
        let lens =
            |count| shares(Unit::Cpu, count, true, 2).unwrap().iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!([3, 4, 7].map(lens), [[6, 6], [4, 4], [12, 12]]);
    }
}
