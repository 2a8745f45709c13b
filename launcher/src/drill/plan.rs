//! Where a seed kills.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use dalsegno_core::Milestone;
use dalsegno_examples::mix;
use dalsegno_recovery::{Counts, KillPoint};

/// Short enough to type again.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) % 1_000_000
}

/// For each rank, where its successive incarnations die. `reached` is how far each got undisturbed.
pub fn plan(seed: u64, kills: u64, reached: &[Counts]) -> Vec<VecDeque<KillPoint>> {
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
        planned[rank].push(KillPoint { milestone, count: 1 + steady_pick(draw(), reached[rank][milestone]) });
    }
    for (points, reached) in planned.iter_mut().zip(reached) {
        let share = |point: &KillPoint| point.count as f64 / reached[point.milestone].max(1) as f64;
        points.sort_by(|a, b| share(a).total_cmp(&share(b)));
        // A point that comes after a later one lands while its rank is replaying.
        for at in 1..points.len() {
            if draw().is_multiple_of(3) {
                points.swap(at - 1, at);
            }
        }
    }
    planned.into_iter().map(VecDeque::from).collect()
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
            let planned = plan(seed, 3, &reached);
            assert_eq!(planned.iter().map(VecDeque::len).sum::<usize>(), 3);
            assert!(planned[2].iter().any(|point| point.milestone == Milestone::Fragment));
            for (points, reached) in planned.iter().zip(reached) {
                assert!(points.iter().all(|point| (1..=reached[point.milestone]).contains(&point.count)));
            }
        }
    }
}
