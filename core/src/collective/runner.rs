//! Running collectives: at once, or in the background of the program's other calls.
//!
//! Sends are steps of the event stream, so the moment at which a background collective goes on to
//! its next round is a step too. Its receives need no place in history: each names its source and
//! a tag that only this collective uses.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::schedule::{Place, Schedule, Step};
use crate::progress::Progress;
use crate::request::{Choice, Requests, State, Target};
use crate::send::{Fanout, start_send, try_push};
use crate::tags::{COUNTED, FIRST_COUNTED};
use crate::{Combine, Context, Error, Event, Filter, Parts, Rank, Replay, RequestId, Result, SendMode, Tag};

#[derive(Default)]
pub(crate) struct Runner {
    /// The last schedule that ended, kept for its memory.
    pub spare: Option<Box<Schedule>>,
    /// Those in the background, oldest first.
    running: Vec<Running>,
    pub started: u64,
    /// How many have been started in each context.
    pub tags: BTreeMap<Context, u32>,
}

/// A collective that can be started again and again. It is empty while it runs.
#[derive(Clone)]
pub struct Persistent(Rc<Cell<Option<Prepared>>>);

/// A schedule with its tag.
pub(crate) struct Prepared {
    schedule: Box<Schedule>,
    combine: Box<dyn Combine>,
}

struct Running {
    number: u64,
    request: RequestId,
    work: Prepared,
    home: Option<Persistent>,
}

impl From<Prepared> for Persistent {
    fn from(prepared: Prepared) -> Self {
        Self(Rc::new(Cell::new(Some(prepared))))
    }
}

impl Runner {
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether a message to this rank could as well have come after one of these collectives' own.
    pub fn will_send_to(&self, rank: Rank) -> bool {
        let mut steps =
            self.running.iter().flat_map(|its| &its.work.schedule.steps[its.work.schedule.next..]);
        steps.any(|step| matches!(*step, Step::Send(_, to) if to == rank))
    }

    pub fn prepare(&mut self, mut schedule: Box<Schedule>, combine: Box<dyn Combine>) -> Prepared {
        let count = self.tags.entry(schedule.context).or_default();
        schedule.tag = FIRST_COUNTED + *count as Tag;
        *count = (*count + 1) % COUNTED;
        Prepared { schedule, combine }
    }

    /// Plays the first round of a collective that goes on in the background.
    pub fn start(
        &mut self,
        progress: &mut Progress<impl Parts>,
        work: Prepared,
        home: Option<Persistent>,
    ) -> Result<RequestId> {
        self.started += 1;
        let request = progress.pml.endpoint.requests.insert(State::Collective);
        self.running.push(Running { number: self.started, request, work, home });
        self.play_next_round(progress, self.running.len() - 1)?;
        Ok(request)
    }

    pub fn start_again(
        &mut self,
        progress: &mut Progress<impl Parts>,
        home: &Persistent,
    ) -> Result<RequestId> {
        let work = home.0.take().ok_or(Error::UnknownRequest)?;
        self.start(progress, work, Some(home.clone()))
    }

    /// Takes the background collectives as far as they can go. Returns whether any moved.
    ///
    /// Never to be called between two steps that belong together, such as those of a large send.
    #[inline]
    pub fn advance(&mut self, progress: &mut Progress<impl Parts>) -> Result<bool> {
        if self.running.is_empty() { Ok(false) } else { self.advance_all(progress) }
    }

    /// In replay, makes the advances that history has next. What they waited for is in the logs, so
    /// they may be made before the call that made them at first.
    #[inline]
    pub fn repeat_advances(&mut self, progress: &mut Progress<impl Parts>) -> Result<()> {
        while !self.running.is_empty()
            && let Some(Event::Advanced { collective, receives }) = progress.replay().peek_step()
            // If history ends within the round, no earlier match may be left to keep the replay open.
            && receives <= progress.pml.matcher.receives
            && let Some(at) = self.running.iter().position(|its| its.number == collective)
        {
            while let Some(open) = self.first_open(progress, at)? {
                progress.await_recorded(open)?;
            }
            progress.replay().next_step();
            self.play_next_round(progress, at)?;
        }
        Ok(())
    }

    fn advance_all(&mut self, progress: &mut Progress<impl Parts>) -> Result<bool> {
        let (mut at, mut moved) = (0, false);
        while at < self.running.len() && !progress.history().is_replaying() {
            if self.first_open(progress, at)?.is_some() {
                at += 1;
                continue;
            }
            let (collective, receives) = (self.running[at].number, progress.pml.matcher.receives);
            progress.replay().record(Event::Advanced { collective, receives })?;
            self.play_next_round(progress, at)?;
            moved = true;
        }
        Ok(moved)
    }

    fn first_open(&mut self, progress: &mut Progress<impl Parts>, at: usize) -> Result<Option<RequestId>> {
        close_done(&mut progress.pml.endpoint.requests, &mut self.running[at].work.schedule)
    }

    fn play_next_round(&mut self, progress: &mut Progress<impl Parts>, at: usize) -> Result<()> {
        let mut running = self.running.remove(at);
        let Prepared { schedule, combine } = &mut running.work;
        let played = self.play_round(progress, schedule, &mut **combine, true);
        if played.is_ok() && schedule.is_over() {
            let result = match running.home {
                Some(home) => (schedule.rewind(), home.0.set(Some(running.work))).0,
                None => self.spare.insert(running.work.schedule).clear(),
            };
            progress
                .pml
                .endpoint
                .requests
                .replace(running.request, result.map_or_else(State::Failed, |()| State::Sent));
        } else {
            // Even after a failure, as the transport may still be using its memory.
            self.running.insert(at, running);
        }
        played
    }

    /// Takes steps up to the next wait for something. In the background every send has a request, so
    /// that the rounds are the same in every run.
    #[inline(always)]
    pub fn play_round(
        &self,
        progress: &mut Progress<impl Parts>,
        schedule: &mut Schedule,
        combine: &mut dyn Combine,
        in_background: bool,
    ) -> Result<()> {
        let (context, tag) = (schedule.context, schedule.tag);
        while let Some(step) = schedule.steps.get(schedule.next) {
            schedule.next += 1;
            match *step {
                Step::Wait if schedule.open.is_empty() => {}
                Step::Wait => break,
                Step::Send(payload, to)
                    if schedule.is_sent_again(payload) && progress.pml.endpoint.log.is_some() =>
                {
                    self.send_to_several(progress, schedule, payload, to)?;
                }
                Step::Send(payload, to)
                    if !in_background
                        && !self.is_running()
                        && schedule.failure.is_none()
                        && try_push(progress, payload.run(), to, context, tag)? =>
                {
                    progress.pml.endpoint.requests.skip();
                }
                Step::Send(payload, to) => self.send(progress, schedule, payload, to)?,
                Step::Receive(buffer, from) => {
                    let filter = Filter { context, source: Some(from), tag: Some(tag) };
                    let open = match buffer.run() {
                        Some(run) if progress.pml.is_blank() => (
                            progress.pml.post_afresh(run, Target::Truncating, filter, Choice::Unnumbered),
                            run.capacity(),
                        ),
                        _ => {
                            let buffer = schedule.view(buffer);
                            (
                                progress.pml.matcher.post_unnumbered(
                                    &mut progress.pml.endpoint,
                                    &buffer,
                                    filter,
                                )?,
                                buffer.len(),
                            )
                        }
                    };
                    schedule.open.push(open);
                }
                Step::Copy { from: Place::Run(from), to: Place::Run(to) } => {
                    to.copy_from(from);
                    schedule.check_length(to.capacity(), from.capacity());
                }
                Step::Copy { from, to } => {
                    let (from, to) = (schedule.view(from), schedule.view(to));
                    to.copy_from(&from);
                    schedule.check_length(to.len(), from.len());
                }
                // SAFETY: the plan took these from arrays of one datatype, which are lent until it ends.
                Step::Combine { lower, higher, out, count } => unsafe {
                    combine.combine(lower, higher, out, count)
                },
            }
        }
        progress.service().map(drop)
    }

    #[inline(always)]
    fn send(
        &self,
        progress: &mut Progress<impl Parts>,
        schedule: &mut Schedule,
        payload: Place,
        to: Rank,
    ) -> Result<()> {
        let (payload, is_choice) = (schedule.payload(payload), self.will_send_to(to));
        let request =
            start_send(progress, payload, to, schedule.context, schedule.tag, SendMode::Standard, is_choice)?;
        schedule.open.push((request, 0));
        Ok(())
    }

    #[inline(never)]
    fn send_to_several(
        &self,
        progress: &mut Progress<impl Parts>,
        schedule: &mut Schedule,
        payload: Place,
        first: Rank,
    ) -> Result<()> {
        let receivers = schedule.take_receivers(payload, first);
        progress.pml.pusher.fanout = Fanout::to(&receivers);
        let sent = receivers.into_iter().try_for_each(|to| self.send(progress, schedule, payload, to));
        progress.pml.pusher.fanout = Fanout::default();
        sent
    }
}

/// Ends the round's requests as far as they are done, and returns one that is not.
#[inline(always)]
pub(crate) fn close_done(requests: &mut Requests, schedule: &mut Schedule) -> Result<Option<RequestId>> {
    while let Some(&(id, expected)) = schedule.open.last() {
        if !requests.is_done(id) {
            return Ok(Some(id));
        }
        schedule.open.pop();
        let received =
            if let State::Received(message) = requests.get(id)? { Some(message.envelope.len) } else { None };
        requests.vacate(id);
        received.into_iter().for_each(|len| schedule.check_length(expected, len as usize));
    }
    Ok(None)
}
