//! Holding a restarted rank to what its earlier incarnations did.

use std::fmt::Display;

use crate::{Error, Event, Rank, Receipt, Replay, Result, SendCall, Setup};

pub(crate) struct History<R> {
    pub replay: R,
    /// A node was lost, so a replay may have to wait until a peer has sent its messages again.
    pub has_gaps: bool,
    me: Rank,
    pub ignores_payloads: bool,
}

impl<R: Replay> History<R> {
    pub fn new(setup: &Setup, replay: R) -> Self {
        Self {
            replay,
            has_gaps: setup.logs_have_gaps,
            me: setup.rank,
            ignores_payloads: setup.ignores_payloads,
        }
    }

    #[inline(always)]
    pub fn is_replaying(&self) -> bool {
        self.replay.is_replaying()
    }

    /// Whether this is a replay for which the logs hold all that it needs.
    #[inline]
    pub fn is_replaying_alone(&self) -> bool {
        self.is_replaying() && !self.has_gaps
    }

    /// A step that must be the same in every run: checked during replay, recorded afterwards.
    /// `tolerated` hears of a difference that the settings let pass.
    #[inline]
    pub fn step(&mut self, step: Event, tolerated: impl FnOnce(&Error)) -> Result<()> {
        match self.recorded(step)? {
            None => self.replay.record(step),
            Some(recorded) if recorded == step => Ok(()),
            Some(recorded) => self.differ(step, recorded, tolerated),
        }
    }

    #[cold]
    fn differ(&self, step: Event, recorded: Event, tolerated: impl FnOnce(&Error)) -> Result<()> {
        let what = match (step, recorded) {
            (Event::Send { call, .. }, Event::Send { call: before, .. }) if call == before => {
                call.to_string()
            }
            (Event::Digest { .. }, Event::Digest { .. }) => "a payload".into(),
            _ => return Err(self.departure(step, recorded)),
        };
        let departure =
            Error::Diverged(format!("rank {} made {what} with other bytes than the first time", self.me));
        if !self.ignores_payloads {
            return Err(departure);
        }
        tolerated(&departure);
        Ok(())
    }

    /// As [`History::step`], for a send of which its receiver `had` a receipt.
    #[cold]
    pub fn compare_receipts(
        &self,
        call: SendCall,
        now: Receipt,
        had: Receipt,
        tolerated: impl FnOnce(&Error),
    ) -> Result<()> {
        if had.has_other_envelope(now) {
            return Err(self.departure(call, "one with another length, tag or context"));
        } else if had.has_other_payload(now) {
            let departure = self.departure(call, "one with other bytes");
            if !self.ignores_payloads {
                return Err(departure);
            }
            tolerated(&departure);
        }
        Ok(())
    }

    /// The recorded outcome of `call`, or `None` if the rank is past its history.
    #[inline]
    pub fn recorded(&mut self, call: impl Display) -> Result<Option<Event>> {
        if !self.replay.is_replaying() {
            return Ok(None);
        }
        self.replay.next_step().map(Some).ok_or_else(|| self.departure(call, "a wildcard receive"))
    }

    #[cold]
    pub fn departure(&self, now: impl Display, before: impl Display) -> Error {
        Error::Diverged(format!("rank {} made {now} where it had made {before}", self.me))
    }

    /// An earlier incarnation got past this wait, so the logs should have ended it.
    #[cold]
    pub fn hopeless(&self, wait: impl Display) -> Error {
        Error::Diverged(format!("rank {} waits for {wait}, which it did not wait for before", self.me))
    }
}
