//! Reduce-scatter by recursive halving: log₂ n rounds of ½, ¼, … of the buffer. Handing the shares
//! on costs as much again, so a member sends less than twice the buffer, however many there are.

use std::ops::Range;

use super::Plan;
use super::tree::Tree;
use crate::Array;

impl Plan<'_> {
    pub(super) fn allreduce_by_halving<'t>(&mut self, input: Array<'t>, output: Array<'t>) {
        let tree = Tree::new(self.size(), None);
        let (is_seated, seat) = (self.halve(tree, input, output), tree.seat_of(self.me()));
        if is_seated && self.is_worth_fanning(output.bytes(), tree.seats) {
            let block = |seat| output.part(share(seat, tree.seats, output.count())).view();
            self.allgather_by_fanning((seat, tree.seats), |seat| tree.holder(seat), block, None);
        } else if is_seated {
            for distance in tree.distances().rev() {
                let part = |seat| output.part(share(seat, 2 * distance, output.count())).view();
                let other = tree.holder(seat ^ distance);
                self.exchange(part(seat), other, part(seat ^ distance), other);
            }
        }
        self.share_with_partner(tree, output);
    }

    /// Each member gets the next `counts(member)` elements of the result. `work` is scratch memory,
    /// or else the output of a member that gets all.
    pub(super) fn reduce_and_deal<'t>(
        &mut self,
        input: Array<'t>,
        work: Array<'t>,
        output: Array<'t>,
        counts: impl Fn(usize) -> usize,
    ) {
        let (tree, me) = (Tree::new(self.size(), None), self.me());
        let seated = self.halve(tree, input, work);
        let held = |seat| share(seat, tree.seats, input.count());
        let first = (0..me).map(&counts).sum();
        for seat in 0..tree.seats {
            let Some(part) = overlap(held(seat), first..first + counts(me)) else { continue };
            let place = output.part(part.start - first..part.end - first);
            if tree.holder(seat) != me {
                self.receive(place.view(), tree.holder(seat));
            } else if work.base() != output.base() {
                self.copy(work.part(part).view(), place.view());
            }
        }
        let (mine, mut start) = (held(tree.seat_of(me)), 0);
        for member in (0..self.size()).filter(|_| seated) {
            let wanted = start..start + counts(member);
            start = wanted.end;
            if let Some(part) = overlap(mine.clone(), wanted).filter(|_| member != me) {
                self.send(work.part(part).view(), member);
            }
        }
    }

    /// Leaves each seat's share of the result in `work`. Returns whether this member holds a seat.
    fn halve<'t>(&mut self, tree: Tree, input: Array<'t>, work: Array<'t>) -> bool {
        let (seat, count) = (tree.seat_of(self.me()), input.count());
        let most = if tree.partner(self.me()).is_some() { count } else { count.div_ceil(2) };
        let theirs = self.scratch_like(input.part(0..most));
        let Some(mut mine) = self.take_seat(tree, input, theirs, work) else { return false };
        for distance in tree.distances() {
            let (kept, given) =
                (share(seat, 2 * distance, count), share(seat ^ distance, 2 * distance, count));
            let (other, theirs) = (tree.holder(seat ^ distance), theirs.part(0..kept.len()));
            self.exchange(mine.part(given).view(), other, theirs.view(), other);
            self.join(mine.part(kept.clone()), theirs, other < self.me(), work.part(kept));
            mine = work;
        }
        true
    }
}

/// The elements that a seat is left with once runs of `joined` seats have joined.
fn share(seat: usize, joined: usize, count: usize) -> Range<usize> {
    (0..joined.ilog2()).fold(0..count, |range, level| {
        let middle = range.start + range.len() / 2;
        if seat >> level & 1 == 0 { range.start..middle } else { middle..range.end }
    })
}

fn overlap(one: Range<usize>, other: Range<usize>) -> Option<Range<usize>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}
