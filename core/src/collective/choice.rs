//! Chooses between algorithms, by what every member knows: the group's size, the data's length, and the job's aim.

use serde::{Deserialize, Serialize};

use super::{Kind, Plan};
use crate::{Array, Buffer, Result, View};

/// From these lengths on, the bytes that a member sends matter more than the number of rounds.
const LONG_ALLREDUCE: usize = 32 << 10;
const LONG_REDUCE: usize = 128 << 10;
const LONG_ALLGATHER: usize = 256 << 10;
const LONG_BROADCAST: usize = 512 << 10;
/// With fewer members, the root of a tree sends no more than it would in a scatter and a ring.
const WIDE_BROADCAST: usize = 8;
/// Logging a block of this length takes about as long as sending one more message.
const LONG_BLOCK: usize = 4 << 10;

/// What the choice aims at. A job keeps to one for life, as a replay must send the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithms {
    /// For a job without a log. Stored formats that name none mean this.
    FewestPeers,
    LeastLogged,
}

impl Plan<'_> {
    /// Whether an allgather of `len` bytes in all is cheaper with a message for each block than in log₂ n rounds.
    pub(super) fn is_worth_fanning(&self, len: usize, places: usize) -> bool {
        self.algorithms == Algorithms::LeastLogged && len / places >= LONG_BLOCK
    }

    fn is_long_allgather(&self, len: usize) -> bool {
        match self.algorithms {
            Algorithms::FewestPeers => len >= LONG_ALLGATHER,
            Algorithms::LeastLogged => self.is_worth_fanning(len, self.size()),
        }
    }

    fn allgather_block_by_block(&mut self, block: impl Fn(usize) -> View, has_all: Option<usize>) {
        match self.algorithms {
            Algorithms::FewestPeers => self.allgather_around_ring(block, has_all),
            Algorithms::LeastLogged => {
                self.allgather_by_fanning((self.me(), self.size()), |place| place, block, has_all)
            }
        }
    }

    #[inline(always)]
    pub fn broadcast(&mut self, buffer: impl Buffer, root: usize) -> Result<()> {
        self.begin(Kind::Broadcast);
        self.check_member(root)?;
        match buffer.run() {
            Some(run) if run.capacity() < LONG_BROADCAST => self.pass_down_tree(root, |_| run),
            _ => self.broadcast_view(buffer.into(), root),
        }
        Ok(())
    }

    fn broadcast_view(&mut self, buffer: View, root: usize) {
        let (len, size) = (buffer.len(), self.size());
        if len < LONG_BROADCAST || size < WIDE_BROADCAST {
            return self.pass_down_tree(root, |_| buffer.clone());
        }
        let start = |place: usize| len.min(place * len.div_ceil(size));
        self.pass_down_tree(root, |places| buffer.part(start(places.start)..start(places.end)));
        self.wait();
        let block = |member: usize| {
            let place = (member + size - root) % size;
            buffer.part(start(place)..start(place + 1))
        };
        self.allgather_block_by_block(block, Some(root));
    }

    /// Only the root has an `output`, which may be its `input`.
    pub fn reduce<'t>(&mut self, input: Array<'t>, output: Option<Array<'t>>, root: usize) -> Result<()> {
        self.begin(Kind::Reduce);
        self.check_member(root)?;
        let work = output.unwrap_or_else(|| self.scratch_like(input));
        if self.size() == 1 {
            self.copy(input.view(), work.view());
        } else if input.bytes() < LONG_REDUCE || self.size() == 2 || input.count() < self.size() {
            self.reduce_up_tree(input, work, root);
        } else {
            self.reduce_and_deal(input, work, work, |member| if member == root { input.count() } else { 0 });
        }
        Ok(())
    }

    /// `input` may be `output`.
    #[inline(always)]
    pub fn allreduce<'t>(&mut self, input: Array<'t>, output: Array<'t>) {
        self.begin(Kind::Allreduce);
        if self.size() == 1 {
            self.copy(input.view(), output.view());
        } else if input.bytes() < LONG_ALLREDUCE || input.count() < self.size() {
            self.allreduce_by_doubling(input, output);
        } else {
            self.allreduce_by_halving(input, output);
        }
    }

    /// Each member gets the next `counts(member)` elements of the result. The counts add up to the
    /// input's. `output` may be the start of `input`.
    pub fn reduce_scatter<'t>(
        &mut self,
        input: Array<'t>,
        output: Array<'t>,
        counts: impl Fn(usize) -> usize,
    ) {
        self.begin(Kind::ReduceScatter);
        if self.size() == 1 {
            return self.copy(input.view(), output.view());
        }
        let work = self.scratch_like(input);
        self.reduce_and_deal(input, work, output, counts);
    }

    /// `all` has an equal block for each member. Without `mine`, this member's is in place.
    #[inline]
    pub fn allgather(&mut self, mine: Option<View>, all: View) {
        self.begin(Kind::Allgather);
        let len = all.len() / self.size();
        let block = |member: usize| all.part(member * len..(member + 1) * len);
        mine.into_iter().for_each(|mine| self.copy(mine, block(self.me())));
        if self.is_long_allgather(all.len()) {
            self.allgather_block_by_block(block, None);
        } else {
            self.allgather_by_doubling(&all, |member| member * len);
        }
    }

    /// As [`Plan::allgather`], with blocks of any length and in any place.
    pub fn allgather_blocks(&mut self, mine: Option<View>, block: impl Fn(usize) -> View) {
        self.begin(Kind::Allgather);
        let (me, size) = (self.me(), self.size());
        mine.into_iter().for_each(|mine| self.copy(mine, block(me)));
        if size <= 4 {
            return self.allgather_block_by_block(block, None);
        }
        let mut starts = vec![0; size + 1];
        (0..size).for_each(|member| starts[member + 1] = starts[member] + block(member).len());
        if self.is_long_allgather(starts[size]) {
            return self.allgather_block_by_block(block, None);
        }
        let all = self.scratch_bytes(starts[size]);
        let packed = |member: usize| all.part(starts[member]..starts[member + 1]);
        self.copy(block(me), packed(me));
        self.allgather_by_doubling(&all, |member| starts[member]);
        (0..size).filter(|&member| member != me).for_each(|member| self.copy(packed(member), block(member)));
    }
}
