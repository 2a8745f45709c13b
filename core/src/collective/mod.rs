//! Collectives, built on logged point-to-point messages.
//!
//! An algorithm writes one member's part into a [`Plan`], which the engine then runs at once or in
//! the background. Every receive names its source and every reduction follows the one tree of
//! [`tree`], so results are the same bits whatever the arrival order, transport or algorithm.

mod all_to_all;
mod barrier;
mod binomial_broadcast;
mod binomial_reduce;
mod bruck;
mod choice;
mod combine;
mod doubling;
mod fanning;
mod gather;
mod halving;
mod inter;
mod kind;
mod neighbours;
mod ring;
mod runner;
mod scan;
mod schedule;
mod tree;

pub use choice::Algorithms;
pub use combine::{Combine, Elementwise, NoCombine};
use kind::Kind;
pub use runner::Persistent;
pub(crate) use runner::{Runner, close_done};
use schedule::{Schedule, Step};

use crate::{Array, Buffer, Group, Rank, Result, View};

/// Such a payload leaves first, and travels while the receive is posted.
#[inline(always)]
fn is_short(payload: &impl Buffer) -> bool {
    payload.run().is_some_and(|run| run.capacity() <= 256)
}

/// One member's part in one collective call. Members are named by their index in the group.
pub struct Plan<'a> {
    group: &'a Group,
    algorithms: Algorithms,
    pub(crate) schedule: Box<Schedule>,
}

impl<'a> Plan<'a> {
    #[inline(always)]
    pub(crate) fn new(group: &'a Group, algorithms: Algorithms, mut schedule: Box<Schedule>) -> Self {
        schedule.context = group.collective_context();
        Self { group, algorithms, schedule }
    }

    /// Lets a block be shorter than its receiver expects, unless it is broadcast or reduced.
    #[inline]
    pub fn allow_short_blocks(&mut self) -> &mut Self {
        self.schedule.allows_short = true;
        self
    }

    /// Keeps a blocking collective apart from those with another label, or with none.
    pub fn label(&mut self, label: u32) {
        self.schedule.label = Some(crate::labelled(label));
    }

    #[inline]
    fn begin(&mut self, kind: Kind) {
        self.schedule.kind = kind;
    }

    #[inline]
    fn me(&self) -> usize {
        self.group.me()
    }

    #[inline]
    fn size(&self) -> usize {
        self.group.size()
    }

    /// The member `distance` places after this one, around the ring. That is at most once around.
    #[inline]
    fn after(&self, distance: usize) -> usize {
        let ahead = self.me() + distance;
        if ahead < self.size() { ahead } else { ahead - self.size() }
    }

    #[inline]
    fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance)
    }

    #[inline]
    fn check_member(&self, member: usize) -> Result<Rank> {
        self.group.member(member)
    }

    #[inline(always)]
    fn push(&mut self, step: Step) {
        self.schedule.steps.push(step);
    }

    #[inline(always)]
    fn send(&mut self, payload: impl Buffer, to: usize) {
        self.send_to(payload, self.group.known_member(to));
    }

    #[inline(always)]
    fn receive(&mut self, buffer: impl Buffer, from: usize) {
        self.receive_from(buffer, self.group.known_member(from));
    }

    #[inline(always)]
    fn send_to(&mut self, payload: impl Buffer, to: Rank) {
        let payload = self.schedule.place(payload);
        self.push(Step::Send(payload, to));
    }

    #[inline(always)]
    fn receive_from(&mut self, buffer: impl Buffer, from: Rank) {
        let buffer = self.schedule.place(buffer);
        self.push(Step::Receive(buffer, from));
    }

    /// A round of its own.
    #[inline(always)]
    fn exchange(&mut self, payload: impl Buffer, to: usize, buffer: impl Buffer, from: usize) {
        if is_short(&payload) {
            self.send(payload, to);
            self.receive(buffer, from);
        } else {
            self.receive(buffer, from);
            self.send(payload, to);
        }
        self.wait();
    }

    /// Ends a round: what follows comes after all its sends and receives are complete.
    #[inline(always)]
    fn wait(&mut self) {
        self.push(Step::Wait);
    }

    #[inline(always)]
    fn copy(&mut self, from: impl Buffer, to: impl Buffer) {
        let (from, to) = (self.schedule.place(from), self.schedule.place(to));
        self.push(Step::Copy { from, to });
    }

    /// `out` is `mine` or overlaps neither. `theirs` may be overwritten, unless it is the lower.
    #[inline(always)]
    fn join(&mut self, mine: Array<'_>, theirs: Array<'_>, theirs_is_lower: bool, out: Array<'_>) {
        let (lower, higher) = if theirs_is_lower { (theirs, mine) } else { (mine, theirs) };
        if out.bytes() > 0 {
            let (lower, higher, count) = (lower.base(), higher.base(), out.count());
            self.push(Step::Combine { lower, higher, out: out.base(), count });
        }
    }

    fn scratch_bytes(&mut self, len: usize) -> View {
        // SAFETY: the schedule keeps its scratch memory until it has ended.
        unsafe { View::contiguous(self.schedule.scratch(len), len) }
    }

    /// Room for as many elements, laid out and aligned as a program's operation expects.
    #[inline(always)]
    fn scratch_like<'t>(&mut self, like: Array<'t>) -> Array<'t> {
        let (extent, (low, span)) = (like.datatype().extent(), like.datatype().true_bounds());
        let last = like.count().saturating_sub(1) as isize * extent;
        // An operation may copy whole structures, with the padding at either end.
        let padding = extent.unsigned_abs().saturating_sub(span);
        let first = (low + last.min(0) - padding as isize) & !(Schedule::ALIGNMENT as isize - 1);
        let end = low + last.max(0) + (span + padding) as isize;
        let memory = self.schedule.scratch(end.abs_diff(first));
        // SAFETY: the memory covers every element, and the schedule keeps it until it has ended.
        unsafe { like.moved_to(memory.wrapping_offset(-first)) }
    }
}
