//! Process topologies: Cartesian grids, and who is whose neighbour.

/// One member's edges. `None` stands for a neighbour beyond a grid's edge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    pub(crate) sources: Vec<Option<usize>>,
    pub(crate) destinations: Vec<Option<usize>>,
    /// The lists hold the neighbour below and then the one above, for each dimension.
    pub(crate) in_opposite_pairs: bool,
}

impl Neighbours {
    pub fn new(
        sources: impl IntoIterator<Item = usize>,
        destinations: impl IntoIterator<Item = usize>,
    ) -> Self {
        let (sources, destinations) = (sources.into_iter().map(Some), destinations.into_iter().map(Some));
        Self { sources: sources.collect(), destinations: destinations.collect(), in_opposite_pairs: false }
    }

    pub fn sources(&self) -> &[Option<usize>] {
        &self.sources
    }

    pub fn destinations(&self) -> &[Option<usize>] {
        &self.destinations
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// Never zero.
    pub len: usize,
    pub periodic: bool,
}

impl Dimension {
    /// `None` if the coordinate is beyond an edge.
    fn wrap(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.len as i64);
        (self.periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

/// Members are numbered with the last coordinate changing fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid(pub Vec<Dimension>);

impl Grid {
    pub fn members(&self) -> usize {
        self.0.iter().fold(1, |members, dimension| members.saturating_mul(dimension.len))
    }

    pub fn coordinates(&self, member: usize) -> impl Iterator<Item = usize> {
        self.0.iter().scan(self.members(), move |stride, dimension| {
            *stride /= dimension.len;
            Some(member / *stride % dimension.len)
        })
    }

    pub fn member_at(&self, coordinates: impl IntoIterator<Item = i64>) -> Option<usize> {
        let mut pairs = self.0.iter().zip(coordinates);
        pairs.try_fold(0, |member, (dimension, at)| Some(member * dimension.len + dimension.wrap(at)?))
    }

    pub fn shifted(&self, member: usize, dimension: usize, by: i64) -> Option<usize> {
        let moved = |(index, at)| at as i64 + if index == dimension { by } else { 0 };
        self.member_at(self.coordinates(member).enumerate().map(moved))
    }

    pub fn neighbours(&self, member: usize) -> Neighbours {
        let both_ways = |dimension| [-1, 1].map(|by| self.shifted(member, dimension, by));
        let sources: Vec<_> = (0..self.0.len()).flat_map(both_ways).collect();
        Neighbours { destinations: sources.clone(), sources, in_opposite_pairs: true }
    }
}

/// `count` factors of `product`, largest first and as close to each other as can be. `None` if there
/// are to be no factors of a product above one.
pub fn balanced_factors(product: usize, count: usize) -> Option<Vec<usize>> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = None;
    search(&divisors, product, count, &mut Vec::new(), &mut best);
    best
}

/// Tries every falling sequence that could still beat the best. Of two with the same spread, that
/// whose small factors are larger is better, as in MPICH.
fn search(
    divisors: &[usize],
    left: usize,
    count: usize,
    chosen: &mut Vec<usize>,
    best: &mut Option<Vec<usize>>,
) {
    let spread = |factors: &[usize]| factors.first().unwrap_or(&1) - factors.last().unwrap_or(&1);
    if left == 1 {
        let mut factors = chosen.clone();
        factors.resize(count, 1);
        let is_better = |best: &[usize]| {
            spread(&factors).cmp(&spread(best)).then(best.iter().rev().cmp(factors.iter().rev())).is_lt()
        };
        if best.as_deref().is_none_or(is_better) {
            *best = Some(factors);
        }
        return;
    }
    let (places, largest) = ((count - chosen.len()).min(64) as u32, chosen.last().copied().unwrap_or(left));
    for &factor in divisors.iter().filter(|&&factor| factor <= largest && left.is_multiple_of(factor)) {
        if factor.saturating_pow(places) >= left {
            chosen.push(factor);
            if best.as_deref().is_none_or(|best| spread(chosen) <= spread(best)) {
                search(divisors, left / factor, count, chosen, best);
            }
            chosen.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn factors_are_as_close_as_can_be() {
        assert_eq!(balanced_factors(72, 2), Some(vec![9, 8]));
        assert_eq!(balanced_factors(98784, 5), Some(vec![14, 14, 9, 8, 7]));
        assert_eq!(balanced_factors(16, 3), Some(vec![4, 2, 2]));
        assert_eq!(balanced_factors(360, 3), Some(vec![10, 6, 6]));
        assert_eq!(balanced_factors(7, 3), Some(vec![7, 1, 1]));
        assert_eq!((balanced_factors(1, 0), balanced_factors(2, 0)), (Some(vec![]), None));
    }

    #[test]
    fn only_a_periodic_dimension_wraps() {
        let grid = Grid(vec![Dimension { len: 2, periodic: false }, Dimension { len: 3, periodic: true }]);
        assert!(grid.coordinates(5).eq([1, 2]));
        assert_eq!(grid.neighbours(5).sources(), [Some(2), None, Some(4), Some(3)]);
    }
}
