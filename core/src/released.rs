//! Requests that go on although nobody will wait for them.

use crate::RequestId;
use crate::request::Requests;

#[derive(Default)]
pub(crate) struct Released {
    /// Sends of a rank without a log, each with the copy of its payload if it has one.
    sends: Vec<(RequestId, Vec<u8>)>,
    receives: Vec<RequestId>,
    /// Unlike whether `receives` is empty, this is the same in every run.
    has_had_receives: bool,
    /// The lists are swept when they have grown to this, so that sweeping takes constant time each.
    sweep_at: usize,
}

impl Released {
    pub fn sends(&self) -> usize {
        self.sends.len()
    }

    /// `None` if none has been released since all were last settled.
    pub fn receives(&self) -> Option<&[RequestId]> {
        self.has_had_receives.then_some(&self.receives)
    }

    pub fn add_send(&mut self, requests: &mut Requests, id: RequestId, copy: Vec<u8>) {
        // One long copy is worth as much sweeping as many requests.
        self.sweep_at = self.sweep_at.saturating_sub(copy.len() >> 10);
        self.sends.push((id, copy));
        self.sweep_if_due(requests);
    }

    pub fn add_receive(&mut self, requests: &mut Requests, id: RequestId) {
        self.receives.push(id);
        self.has_had_receives = true;
        self.sweep_if_due(requests);
    }

    /// All the receives are done.
    pub fn settle(&mut self, requests: &mut Requests) {
        self.has_had_receives = false;
        self.sweep(requests);
    }

    fn sweep_if_due(&mut self, requests: &mut Requests) {
        if self.sends.len() + self.receives.len() >= self.sweep_at {
            self.sweep(requests);
        }
    }

    fn sweep(&mut self, requests: &mut Requests) {
        let mut is_pending = |id| !(requests.is_done(id) && requests.remove(id).is_ok());
        self.sends.retain(|&(id, _)| is_pending(id));
        self.receives.retain(|&id| is_pending(id));
        self.sweep_at = 2 * (self.sends.len() + self.receives.len());
    }
}
