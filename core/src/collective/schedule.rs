//! The steps of one collective call, and how far they have got.

use super::kind::Kind;
use crate::send::Fanout;
use crate::{Buffer, Context, Error, Rank, RequestId, Run, Tag, View};

/// Scratch memory up to this size is kept for the next call, as fresh pages are slow.
const KEPT_SCRATCH: usize = 32 << 20;
/// So many receivers share one copy of a payload in the log.
const MOST_SHARING: usize = 64;

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Send(Place, Rank),
    Receive(Place, Rank),
    Wait,
    Copy { from: Place, to: Place },
    Combine { lower: *mut u8, higher: *mut u8, out: *mut u8, count: usize },
}

/// A view that owns nothing, so that a step is cheap to write and to drop.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Run(Run),
    /// Its index in the schedule's list.
    Scattered(usize),
}

impl Place {
    #[inline(always)]
    pub fn run(self) -> Option<Run> {
        if let Self::Run(run) = self { Some(run) } else { None }
    }
}

#[derive(Default)]
pub(crate) struct Schedule {
    pub kind: Kind,
    pub context: Context,
    pub tag: Tag,
    /// Takes the place of a blocking call's own tag.
    pub label: Option<Tag>,
    pub allows_short: bool,
    pub steps: Vec<Step>,
    /// The first step that has not been taken.
    pub next: usize,
    /// The current round's requests, each with the length that it should receive.
    pub open: Vec<(RequestId, usize)>,
    /// The first length that was wrong. The call goes on, so that no other member hangs.
    pub failure: Option<Error>,
    scattered: Vec<View>,
    scratch: Vec<Vec<u128>>,
    scratch_in_use: usize,
}

impl Schedule {
    pub const ALIGNMENT: usize = align_of::<u128>();

    #[inline(always)]
    pub fn place(&mut self, buffer: impl Buffer) -> Place {
        match buffer.run() {
            Some(run) => Place::Run(run),
            None => (Place::Scattered(self.scattered.len()), self.scattered.push(buffer.into())).0,
        }
    }

    pub fn view(&self, place: Place) -> View {
        match place {
            Place::Run(run) => run.into(),
            Place::Scattered(index) => self.scattered[index].clone(),
        }
    }

    /// Whether the next step sends this payload too, and that is worth logging once.
    #[inline(always)]
    pub fn is_sent_again(&self, payload: Place) -> bool {
        matches!(self.steps.get(self.next), Some(&Step::Send(next, _)) if self.is_same(next, payload))
    }

    /// Takes the next steps for as long as they send this payload, each to another rank. Returns those, after `first`.
    pub fn take_receivers(&mut self, payload: Place, first: Rank) -> Vec<Rank> {
        let mut receivers = vec![first];
        while let Some(&Step::Send(next, to)) = self.steps.get(self.next)
            && self.is_same(next, payload)
            && receivers.len() < MOST_SHARING
            && !receivers.contains(&to)
        {
            receivers.push(to);
            self.next += 1;
        }
        receivers
    }

    #[inline(always)]
    fn is_same(&self, one: Place, other: Place) -> bool {
        one.run().is_none_or(|run| run.capacity() >= Fanout::SHORTEST) && self.view(one).is(&self.view(other))
    }

    /// Memory that stays in place until `clear`.
    #[inline]
    pub fn scratch(&mut self, len: usize) -> *mut u8 {
        if self.scratch_in_use == self.scratch.len() {
            self.scratch.push(Vec::new());
        }
        let (memory, words) = (&mut self.scratch[self.scratch_in_use], len.div_ceil(size_of::<u128>()));
        if memory.len() < words {
            *memory = vec![0; words];
        }
        self.scratch_in_use += 1;
        memory.as_mut_ptr().cast()
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.next == self.steps.len() && self.open.is_empty()
    }

    #[inline(always)]
    pub fn check_length(&mut self, expected: usize, found: usize) {
        if found > expected || (found < expected && !(self.kind.has_blocks() && self.allows_short)) {
            self.failure.get_or_insert(Error::WrongLength { call: self.kind.name(), expected, found });
        }
    }

    /// What is sent. Data that came with a wrong length is passed on with a wrong one, so that every member hears of it.
    #[inline(always)]
    pub fn payload(&self, place: Place) -> View {
        let view = self.view(place);
        match self.failure.is_some() && !self.kind.has_blocks() {
            // SAFETY: the bytes are constant.
            true => unsafe { View::of(if view.is_empty() { &[0] } else { &[] }) },
            false => view,
        }
    }

    /// Readies it to run again, and returns the last run's result.
    #[inline(always)]
    pub fn rewind(&mut self) -> Result<(), Error> {
        self.next = 0;
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Readies it for another call, and returns this one's result.
    #[inline(always)]
    pub fn clear(&mut self) -> Result<(), Error> {
        self.steps.clear();
        self.scattered.clear();
        let too_large = |memory: &&mut Vec<u128>| size_of_val(&memory[..]) > KEPT_SCRATCH;
        self.scratch.iter_mut().filter(too_large).for_each(|memory| *memory = Vec::new());
        (self.label, self.scratch_in_use, self.allows_short) = (None, 0, false);
        self.rewind()
    }
}
