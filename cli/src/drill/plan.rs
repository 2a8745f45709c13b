//! Where a seed kills.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use dalsegno_core::{Milestone, Rank};
use dalsegno_examples::mix;
use dalsegno_launcher::job::{Disruption, Fate, JobRecord};
use dalsegno_recovery::protocol::{Blocks, SAMPLE_PERIOD};
use dalsegno_recovery::{Counts, KillPoint};
use dalsegno_runtime::Pause;

use super::runner::Run;
use crate::options::{Kill, Moment};

/// Each pause takes more than a second.
const MOST_PAUSES: usize = 4;
/// A short job would else be over before the coordinator has seen how far it is.
const AWAITING_STOP: Duration = SAMPLE_PERIOD.saturating_mul(6);

/// Short enough to type again.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) % 1_000_000
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("--kill {kill} cannot land: undisturbed, rank {rank} has {has} {noun}")]
    OutOfReach { kill: Kill, rank: usize, has: u64, noun: &'static str },
    #[error("{0}, which was no kill of the drill's")]
    StrayDeath(String),
    #[error("the kill of rank {rank} {point} never landed")]
    Missed { rank: usize, point: KillPoint },
    #[error("--kill {0} never landed")]
    NotFired(Kill),
}

pub struct Plan {
    /// For each rank, where its successive incarnations die.
    pub points: Vec<VecDeque<KillPoint>>,
    /// For each rank, how many of those were named. They come first.
    named: Vec<usize>,
    /// Set if the whole job is killed.
    pub kill_after_lines: Option<u64>,
    pub disruption: Option<Disruption>,
    /// Those that go with the disrupted node.
    lost: Vec<Rank>,
    /// A point in the midst of the job: the disruption's, if there is one.
    midway: (Rank, KillPoint),
}

impl Plan {
    /// The seed settles what the `named` kills leave open, and chooses so many more. The error says
    /// why a kill cannot land in a job that goes as it did `undisturbed`.
    pub fn new(
        seed: u64,
        named: &[Kill],
        drawn: u64,
        blocks: &Blocks,
        undisturbed: &JobRecord,
    ) -> Result<Self, PlanError> {
        let reached: Vec<_> = undisturbed.ranks.iter().map(|rank| rank.reached).collect();
        let (mut points, mut kill_after_lines) = (vec![VecDeque::new(); reached.len()], None);
        let (mut node, mut lost) = (None, Vec::new());
        for (index, &kill) in (0..).zip(named) {
            let key = mix(mix(!seed).wrapping_add(index));
            match kill {
                Kill::Job => kill_after_lines = Some(1 + steady_pick(key, undisturbed.lines)),
                Kill::Node(wish) => {
                    let chosen = wish.unwrap_or(steady_pick(key, blocks.count() as u64) as usize);
                    (node, lost) = (Some(chosen), blocks.ranks(chosen).collect());
                }
                Kill::Rank(..) | Kill::Stop => {}
            }
            let Kill::Rank(rank, moment) = kill else { continue };
            let choose = |wish: Option<u64>, has: u64, noun| match wish.unwrap_or(1 + steady_pick(key, has)) {
                count if count <= has => Ok(count),
                _ => Err(PlanError::OutOfReach { kill, rank, has, noun }),
            };
            let point = match moment {
                Moment::At(milestone, wish) => {
                    let noun = ["sends", "receives", "fragments inside transfers"][milestone as usize];
                    KillPoint::At(milestone, choose(wish, reached[rank][milestone], noun)?)
                }
                Moment::Checkpoint(wish) => {
                    let record = undisturbed.ranks[rank];
                    KillPoint::Checkpoint(choose(wish, record.checkpoints - record.snapshots, "checkpoints")?)
                }
                Moment::Replay => KillPoint::Replay,
                Moment::Finalize => KillPoint::Finalize,
            };
            // Only a rank that has died has a replay.
            let needs_death = point == KillPoint::Replay && points[rank].is_empty();
            points[rank]
                .extend(needs_death.then(|| first_death(key, reached[rank])).into_iter().chain([point]));
        }
        let stops = named.contains(&Kill::Stop);
        let named = points.iter().map(VecDeque::len).collect();
        for (points, drawn) in points.iter_mut().zip(draw_points(seed, drawn, &reached)) {
            points.extend(drawn.into_iter().map(|(milestone, count)| KillPoint::At(milestone, count)));
        }
        let all = Vec::from_iter(Rank::all(reached.len()));
        let midway @ (rank, point) = midway(mix(seed), if lost.is_empty() { &all } else { &lost }, &reached);
        let stop = stops.then(|| {
            let (milestone, count) = match point {
                KillPoint::At(milestone, count) => (milestone, count),
                _ => (Milestone::Send, u64::MAX),
            };
            Disruption::Stop { rank, milestone, count, kills: points.iter().map(VecDeque::len).sum() }
        });
        let disruption = node.map(|node| Disruption::NodeLoss { node, rank, point }).or(stop);
        Ok(Self { points, named, kill_after_lines, disruption, lost, midway })
    }

    pub fn count(&self) -> u64 {
        let whole = self.kill_after_lines.is_some() || self.disruption.is_some();
        self.points.iter().map(VecDeque::len).sum::<usize>() as u64 + u64::from(whole)
    }

    pub fn stops(&self) -> bool {
        matches!(self.disruption, Some(Disruption::Stop { .. }))
    }

    pub fn resumes(&self) -> bool {
        self.kill_after_lines.is_some() || self.stops()
    }

    /// Those of the run with kills.
    pub fn own_pauses(&self) -> Vec<Pause> {
        pause(self.midway, AWAITING_STOP).filter(|_| self.stops()).into_iter().collect()
    }

    /// For a run that has them in place of the kills. One midway stands for the kills that are not at a message.
    pub fn pauses(&self, length: Duration) -> Vec<Pause> {
        let ranks = Rank::all(self.points.len()).zip(&self.points);
        let points = ranks.flat_map(|(rank, points)| points.iter().map(move |&point| (rank, point)));
        let mut pauses: Vec<_> = points.filter_map(|point| pause(point, length)).collect();
        if (pauses.len() as u64) < self.count() {
            pauses.splice(..0, pause(self.midway, length));
        }
        pauses.truncate(MOST_PAUSES);
        pauses.sort_by_key(|pause| pause.count);
        pauses
    }

    /// Every kill must have landed, a named one in its place, and nothing else may have restarted a rank.
    pub fn check_landed(&self, Run { record, was_resumed, .. }: &Run) -> Result<(), PlanError> {
        let mut spared = self.lost.clone();
        for death in record.deaths.iter().filter(|death| !death.is_drilled()) {
            match spared.iter().position(|&rank| rank == death.rank) {
                Some(at) if matches!(death.fate, Fate::NodeLost) => _ = spared.swap_remove(at),
                _ => return Err(PlanError::StrayDeath(death.describe())),
            }
        }
        let missed = match self.disruption {
            Some(Disruption::NodeLoss { node, .. }) => (!spared.is_empty()).then_some(Kill::Node(Some(node))),
            Some(Disruption::Stop { .. }) => (!was_resumed).then_some(Kill::Stop),
            None => (self.resumes() && !was_resumed).then_some(Kill::Job),
        };
        if let Some(kill) = missed {
            return Err(PlanError::NotFired(kill));
        }
        for (rank, points) in self.points.iter().enumerate() {
            let mut deaths =
                record.deaths.iter().filter(|death| death.is_drilled() && death.rank.index() == rank);
            for (index, &point) in points.iter().enumerate() {
                let needs_place = index < self.named[rank] && point != KillPoint::Finalize;
                let is_late = |fate| needs_place && matches!(fate, Fate::Drilled(KillPoint::Finalize));
                if deaths.next().is_none_or(|death| is_late(death.fate)) {
                    return Err(PlanError::Missed { rank, point });
                }
            }
        }
        Ok(())
    }
}

fn pause((rank, point): (Rank, KillPoint), length: Duration) -> Option<Pause> {
    let KillPoint::At(milestone, count) = point else { return None };
    Some(Pause { rank, milestone, count, length })
}

/// For one of these ranks, and if possible one that has messages.
fn midway(key: u64, ranks: &[Rank], reached: &[Counts]) -> (Rank, KillPoint) {
    let busy: Vec<_> = ranks.iter().copied().filter(|rank| reached[rank.index()].messages() > 0).collect();
    let rank = busy.get(steady_pick(key, busy.len() as u64) as usize).copied().unwrap_or(ranks[0]);
    (rank, first_death(mix(key), reached[rank.index()]))
}

/// Between a quarter and half of the way, which a rank reaches even where timing shares out the work.
fn first_death(key: u64, reached: Counts) -> KillPoint {
    let milestone =
        [Milestone::Receive, Milestone::Send].into_iter().find(|&milestone| reached[milestone] > 0);
    milestone.map_or(KillPoint::Finalize, |milestone| {
        let quarter = reached[milestone] / 4;
        KillPoint::At(milestone, 1 + quarter + steady_pick(key, quarter))
    })
}

/// For each rank, in order. `reached` is how far each got undisturbed.
fn draw_points(seed: u64, kills: u64, reached: &[Counts]) -> Vec<Vec<(Milestone, u64)>> {
    let mut draws = (1..).map(|index| mix(mix(seed).wrapping_add(index)));
    let mut draw = || draws.next().unwrap_or_default();
    let has = |rank: usize, milestone| reached[rank][milestone] > 0;
    let mut planned = vec![Vec::new(); reached.len()];
    for kill in 0..kills {
        // The first kill lands inside a transfer if the job has any.
        let inside = kill == 0 && (0..reached.len()).any(|rank| has(rank, Milestone::Fragment));
        let mut targets: Vec<_> = (0..reached.len())
            .flat_map(|rank| Milestone::ALL.map(|milestone| (rank, milestone)))
            .filter(|&(rank, milestone)| {
                has(rank, milestone) && (!inside || milestone == Milestone::Fragment)
            })
            .collect();
        if targets.is_empty() {
            targets.extend((0..reached.len()).map(|rank| (rank, Milestone::Send)));
        }
        let (rank, milestone) = targets[steady_pick(draw(), targets.len() as u64) as usize];
        planned[rank].push((milestone, 1 + steady_pick(draw(), reached[rank][milestone])));
    }
    for (points, reached) in planned.iter_mut().zip(reached) {
        let share = |&(milestone, count): &(Milestone, u64)| count as f64 / reached[milestone].max(1) as f64;
        points.sort_by(|a, b| share(a).total_cmp(&share(b)));
        // A point that comes after a later one lands while its rank is replaying.
        for at in 1..points.len() {
            if draw().is_multiple_of(3) {
                points.swap(at - 1, at);
            }
        }
    }
    planned
}

/// A number below `count`, by Lamping and Veach's jump consistent hash. It seldom changes when
/// `count` changes a little, so a seed mostly repeats even where timing shares out the work.
fn steady_pick(mut key: u64, count: u64) -> u64 {
    let (mut pick, mut next) = (0, 0);
    while next < count {
        pick = next;
        key = mix(key.wrapping_add(1));
        let uniform = ((key >> 11) + 1) as f64 / (1u64 << 53) as f64;
        next = (((pick + 1) as f64 / uniform) as u64).max(pick + 1);
    }
    pick
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn picks_are_even_and_seldom_move() {
        let mut hits = [0; 10];
        let mut moved = 0;
        for key in (0..10_000).map(mix) {
            hits[steady_pick(key, 10) as usize] += 1;
            moved += usize::from(steady_pick(key, 1000) != steady_pick(key, 1020));
        }
        assert!(hits.iter().all(|count| (880..1120).contains(count)), "{hits:?}");
        assert!((100..300).contains(&moved), "{moved}");
    }

    #[test]
    fn every_plan_has_its_kills_within_reach_and_one_inside_a_transfer() {
        let mut reached = [Counts::default(); 3];
        (reached[0][Milestone::Send], reached[2][Milestone::Receive], reached[2][Milestone::Fragment]) =
            (9, 9, 40);
        for seed in 0..200 {
            let planned = draw_points(seed, 3, &reached);
            assert_eq!(planned.iter().map(Vec::len).sum::<usize>(), 3);
            assert!(planned[2].iter().any(|point| point.0 == Milestone::Fragment));
            for (points, reached) in planned.iter().zip(reached) {
                assert!(points.iter().all(|point| (1..=reached[point.0]).contains(&point.1)));
            }
        }
    }
}
