//! Collectives between the plan's group and a `remote` one in the same context. What a whole group shares goes
//! through its first member, so only all-to-all takes more than n + m messages.

use super::{Kind, Plan};
use crate::{Array, Group, Result, View};

impl Plan<'_> {
    pub fn barrier_across(&mut self, remote: &Group) {
        self.barrier();
        self.swap_with_leader(View::EMPTY, View::EMPTY, remote);
        self.pass_down_tree(0, |_| View::EMPTY);
    }

    /// The root's part in a broadcast.
    pub fn broadcast_to(&mut self, payload: View, remote: &Group) {
        self.begin(Kind::Broadcast);
        self.send_to(payload, remote.known_member(0));
    }

    pub fn broadcast_from(&mut self, buffer: View, remote: &Group, root: usize) -> Result<()> {
        let root = remote.member(root)?;
        if self.me() == 0 {
            self.receive_from(buffer.clone(), root);
            self.wait();
        }
        self.broadcast(buffer, 0)
    }

    /// The root's part in a gather.
    pub fn gather_from(&mut self, block: impl Fn(usize) -> View, remote: &Group) {
        self.begin(Kind::Gather);
        remote.members().enumerate().for_each(|(index, member)| self.receive_from(block(index), member));
    }

    pub fn gather_to(&mut self, mine: View, remote: &Group, root: usize) -> Result<()> {
        self.begin(Kind::Gather);
        remote.member(root).map(|root| self.send_to(mine, root))
    }

    /// The root's part in a scatter.
    pub fn scatter_to(&mut self, block: impl Fn(usize) -> View, remote: &Group) {
        self.begin(Kind::Scatter);
        remote.members().enumerate().for_each(|(index, member)| self.send_to(block(index), member));
    }

    pub fn scatter_from(&mut self, mine: View, remote: &Group, root: usize) -> Result<()> {
        self.begin(Kind::Scatter);
        remote.member(root).map(|root| self.receive_from(mine, root))
    }

    pub fn allgather_across(&mut self, mine: View, block: impl Fn(usize) -> View, remote: &Group) {
        let blocks: Vec<_> = (0..remote.size()).map(block).collect();
        let (all, mut end) = (self.scratch_bytes(blocks.iter().map(View::len).sum()), 0);
        let next = |block: &View| {
            end += block.len();
            all.part(end - block.len()..end)
        };
        let packed: Vec<_> = blocks.iter().map(next).collect();
        if self.me() == 0 {
            self.gather_from(|member| packed[member].clone(), remote);
        }
        self.send_to(mine, remote.known_member(0));
        self.wait();
        self.pass_down_tree(0, |_| all.clone());
        packed.into_iter().zip(blocks).for_each(|(from, to)| self.copy(from, to));
        self.begin(Kind::Allgather);
    }

    /// Between members with no block for each other nothing is sent.
    pub fn all_to_all_across(
        &mut self,
        outgoing: impl Fn(usize) -> Option<View>,
        incoming: impl Fn(usize) -> Option<View>,
        remote: &Group,
    ) {
        self.begin(Kind::AllToAll);
        for (index, member) in remote.members().enumerate() {
            incoming(index).into_iter().for_each(|buffer| self.receive_from(buffer, member));
        }
        let me = self.me();
        for index in (0..remote.size()).map(|step| (me + step) % remote.size()) {
            outgoing(index).into_iter().for_each(|payload| self.send_to(payload, remote.known_member(index)));
        }
    }

    /// The root's part in a reduction.
    pub fn reduce_from(&mut self, output: View, remote: &Group) {
        self.begin(Kind::Reduce);
        self.receive_from(output, remote.known_member(0));
    }

    pub fn reduce_to(&mut self, input: Array<'_>, remote: &Group, root: usize) -> Result<()> {
        let (root, result) = (remote.member(root)?, self.reduce_at_leader(input)?);
        if self.me() == 0 {
            self.send_to(result, root);
        }
        Ok(())
    }

    pub fn allreduce_across(&mut self, input: Array<'_>, output: View, remote: &Group) -> Result<()> {
        let result = self.reduce_at_leader(input)?;
        self.swap_with_leader(result, output.clone(), remote);
        self.broadcast(output, 0)?;
        self.begin(Kind::Allreduce);
        Ok(())
    }

    /// Each member gets the next `counts(member)` elements of the other group's result.
    pub fn reduce_scatter_across(
        &mut self,
        input: Array<'_>,
        output: View,
        counts: impl Fn(usize) -> usize,
        remote: &Group,
    ) -> Result<()> {
        let result = self.reduce_at_leader(input)?;
        let theirs = self.scratch_bytes(if self.me() == 0 { input.bytes() } else { 0 });
        self.swap_with_leader(result, theirs.clone(), remote);
        let mut starts = vec![0];
        (0..self.size())
            .for_each(|member| starts.push(starts[member] + counts(member) * input.datatype().size()));
        self.scatter(|member| theirs.part(starts[member]..starts[member + 1]), Some(output), 0)?;
        self.begin(Kind::ReduceScatter);
        Ok(())
    }

    /// Returns where the first member has the result.
    fn reduce_at_leader(&mut self, input: Array<'_>) -> Result<View> {
        let result = (self.me() == 0).then(|| self.scratch_like(input));
        self.reduce(input, result, 0)?;
        self.wait();
        Ok(result.map_or(View::EMPTY, View::from))
    }

    fn swap_with_leader(&mut self, ours: View, theirs: View, remote: &Group) {
        if self.me() == 0 {
            self.receive_from(theirs, remote.known_member(0));
            self.send_to(ours, remote.known_member(0));
        }
        self.wait();
    }
}
