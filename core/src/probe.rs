//! Looking for a message without receiving it.

use crate::background::{Background, Waited};
use crate::progress::{Progress, Wait};
use crate::{Event, Filter, Parts, Rank, Result, Seq, Status};

/// One pass of progress may stop short of a message that has arrived behind others. A probe goes
/// on while things move, but not for ever under a flood.
const EXTRA_PASSES: usize = 256;

/// One probe, in the course of its call.
pub(crate) struct Probe<'a, P: Parts> {
    pub progress: &'a mut Progress<P>,
    pub background: &'a mut Background,
    pub filter: Filter,
}

impl<P: Parts> Probe<'_, P> {
    pub fn await_message(&mut self) -> Result<(Option<Status>, Waited)> {
        self.await_accepted(self.filter, None)
    }

    /// Looks without waiting for any peer. `moved` says whether the last turn got anywhere.
    pub fn glance(&mut self, mut moved: bool) -> Result<Option<Status>> {
        let (filter, progress) = (self.filter, &mut *self.progress);
        let mut found = progress.pml.peek(&filter);
        for _ in 0..EXTRA_PASSES {
            if found.is_some() || !moved {
                break;
            }
            moved = progress.turn()?;
            found = progress.pml.peek(&filter);
        }
        if found.is_none() {
            // Ask for whatever might let a later probe succeed.
            progress.pml.lift_bounds();
            progress.pml.matcher.probing = Some(filter);
            progress.service()?;
            // A message that is only in its sender's log has arrived too, and its agent needs no rank to serve it.
            progress.wait_while(|pml| {
                found = pml.peek(&filter);
                Ok((found.is_none() && pml.endpoint.peers.is_fetching_for(&filter)).then_some(Wait::Transfer))
            })?;
            progress.announce_wait(Wait::Peer, true);
            progress.pml.matcher.probing = None;
        }
        Ok(found)
    }

    /// Waits for the message that history says it found.
    pub fn repeat(&mut self, source: Rank, seq: Seq) -> Result<Status> {
        let filter = self.filter;
        loop {
            match self.await_accepted(Filter { source: Some(source), ..filter }, Some((source, seq)))? {
                (_, Waited::Restored) => {}
                (Some(found), _) if found.envelope.seq == seq => return Ok(found),
                _ => {
                    let history = self.progress.history();
                    return Err(
                        history.departure(format_args!("a probe {filter}"), Event::Probed { source, seq })
                    );
                }
            }
        }
    }

    /// Gives up only when the `expected` message has gone by.
    fn await_accepted(
        &mut self,
        filter: Filter,
        expected: Option<(Rank, Seq)>,
    ) -> Result<(Option<Status>, Waited)> {
        let mut found = None;
        let waited = self.background.serve_while(self.progress, |pml, _| {
            found = pml.peek(&filter);
            let gone_by = expected.is_some_and(|(source, seq)| seq < pml.endpoint.peers[source].inbound.next);
            pml.matcher.probing = (found.is_none() && !gone_by).then_some(filter);
            Ok(pml.matcher.probing.map(|_| Wait::Peer))
        });
        self.progress.pml.matcher.probing = None;
        Ok((found, waited?))
    }
}
