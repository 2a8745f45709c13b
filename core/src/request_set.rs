//! Choosing among requests. Which is done first differs between runs, so each choice is a step.

use crate::progress::{Progress, Wait};
use crate::request::Requests;
use crate::{Error, Event, Parts, Replay, RequestId, Result};

/// The requests that one test or wait names.
#[derive(Clone, Copy)]
pub(crate) struct RequestSet<'a>(pub &'a [RequestId]);

impl RequestSet<'_> {
    /// Fails unless there are some, and all exist.
    #[inline]
    pub fn check(self, requests: &Requests) -> Result<()> {
        self.0.first().ok_or(Error::NoRequests)?;
        self.0.iter().try_for_each(|&id| requests.get(id).map(drop))
    }

    #[inline]
    pub fn first_done(self, requests: &Requests) -> Option<usize> {
        self.0.iter().position(|&id| requests.is_done(id))
    }

    /// One recorded choice: the first request from `from` on that is done.
    pub fn pick_done(self, progress: &mut Progress<impl Parts>, from: usize) -> Result<Option<usize>> {
        match progress.history().recorded("a test")? {
            Some(Event::Misses { .. }) => Ok(None),
            Some(recorded) => {
                Ok(Some(from + Self(&self.0[from..]).repeat_choice(progress, "a test", recorded)?))
            }
            None => {
                let found = Self(&self.0[from..]).first_done(&progress.pml.endpoint.requests);
                progress.replay().record(found.map_or(Event::MISS, completed))?;
                Ok(found.map(|index| from + index))
            }
        }
    }

    pub fn note_miss(self, progress: &mut Progress<impl Parts>) {
        if progress.history().is_replaying() {
            return;
        }
        let awaits_peer = |&id: &RequestId| {
            !progress.pml.endpoint.requests.is_done(id)
                && matches!(Wait::of(&progress.pml, id), Wait::Request(_))
        };
        if self.0.iter().any(awaits_peer) {
            progress.pml.lift_bounds();
        }
        progress.announce_wait(if let [id] = *self.0 { Wait::Request(id) } else { Wait::Peer }, true);
    }

    /// A recorded hit waits until it is true.
    pub fn repeat_choice(
        self,
        progress: &mut Progress<impl Parts>,
        call: &str,
        recorded: Event,
    ) -> Result<usize> {
        match recorded {
            Event::Completed { index } if index < self.0.len() as u64 => {
                progress.await_recorded(self.0[index as usize])?;
                Ok(index as usize)
            }
            _ => Err(progress.history().departure(call, recorded)),
        }
    }
}

#[inline]
pub(crate) fn completed(index: usize) -> Event {
    Event::Completed { index: index as u64 }
}
