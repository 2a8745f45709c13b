//! The replies that an origin expects from the targets of one window.

use std::collections::{BTreeMap, VecDeque};

use crate::request::{Requests, State};
use crate::{Error, Rank, RequestId, Result};

#[derive(Default)]
pub(crate) struct Replies {
    by_target: BTreeMap<Rank, Expected>,
}

#[derive(Default)]
struct Expected {
    /// Oldest first, each with its right length. One without is the program's own request.
    receives: VecDeque<(RequestId, Option<usize>)>,
    has_failed: bool,
}

impl Replies {
    pub fn expect(&mut self, requests: &mut Requests, target: Rank, id: RequestId, len: Option<usize>) {
        let expected = self.by_target.entry(target).or_default();
        expected.first_open(requests);
        expected.receives.push_back((id, len));
    }

    /// A receive from this target, or from any, that is not done. Once there is none, reports a failed access.
    pub fn first_open(&mut self, requests: &mut Requests, target: Option<Rank>) -> Result<Option<RequestId>> {
        let targets = target.map_or(Rank(0)..=Rank(u32::MAX), |target| target..=target);
        while let Some((&rank, expected)) = self.by_target.range_mut(targets.clone()).next() {
            if let Some(open) = expected.first_open(requests) {
                return Ok(Some(open));
            }
            if self.by_target.remove(&rank).is_some_and(|expected| expected.has_failed) {
                return Err(Error::OutsideWindow(rank));
            }
        }
        Ok(None)
    }
}

impl Expected {
    /// Ends the receives before it.
    fn first_open(&mut self, requests: &mut Requests) -> Option<RequestId> {
        while let Some(&(id, len)) = self.receives.front() {
            match (requests.get(id), len) {
                (Ok(state), _) if !state.is_done() => return Some(id),
                (Ok(State::Received(reply)), Some(len)) => {
                    self.has_failed |= reply.envelope.len != len as u64;
                    requests.vacate(id);
                }
                _ => {}
            }
            self.receives.pop_front();
        }
        None
    }
}
