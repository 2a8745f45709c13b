//! Which node runs each block of ranks, and which block is its buddy.

#[derive(Clone, Debug)]
pub struct Placement {
    /// For each block, its node.
    nodes: Vec<usize>,
    lost: Vec<bool>,
}

impl Placement {
    /// Block *i* starts on node *i*. The nodes beyond are spares.
    pub fn new(blocks: usize, nodes: usize) -> Self {
        Self { nodes: (0..blocks).collect(), lost: vec![false; nodes] }
    }

    pub fn node(&self, block: usize) -> usize {
        self.nodes[block]
    }

    pub fn is_lost(&self, block: usize) -> bool {
        self.lost[self.node(block)]
    }

    pub fn load(&self, node: usize) -> usize {
        self.nodes.iter().filter(|&&its| its == node).count()
    }

    pub fn has_spare(&self) -> bool {
        (0..self.lost.len()).any(|node| !self.lost[node] && self.load(node) == 0)
    }

    /// A node that is lost is never used again.
    pub fn lose(&mut self, node: usize) {
        self.lost[node] = true;
    }

    /// Moves a block from a lost node to a spare, or else to the survivor with the fewest. `None` if
    /// no node is left.
    pub fn settle(&mut self, block: usize) -> Option<usize> {
        if self.is_lost(block) {
            self.nodes[block] =
                (0..self.lost.len()).filter(|&node| !self.lost[node]).min_by_key(|&node| self.load(node))?;
        }
        Some(self.node(block))
    }

    /// The blocks that could be this one's buddy, best first.
    pub fn buddies(&self, block: usize) -> impl Iterator<Item = usize> {
        let others = (1..self.nodes.len()).map(move |step| (block + step) % self.nodes.len());
        others.filter(move |&other| self.node(other) != self.node(block))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_go_to_spares_first_and_never_share_a_node_with_their_buddy() {
        let mut placement = Placement::new(3, 4);
        let mut lose = |node, block| {
            placement.lose(node);
            (placement.settle(block), placement.buddies(block).collect::<Vec<_>>())
        };
        assert_eq!(lose(1, 1), (Some(3), vec![2, 0]));
        assert_eq!(lose(3, 1), (Some(0), vec![2]));
        assert_eq!(lose(2, 2), (Some(0), vec![]));
        assert_eq!(lose(0, 0).0, None);
    }
}
