//! Putting the files back as an epoch starts. No agent begins until every one has found that it can.

use tracing::debug;

use super::interface::{Action, Event};
use super::job::Job;
use crate::protocol::Order;
use crate::undo::Target;

pub(super) struct PuttingBack {
    /// `None` once the files are back, and in a new job.
    target: Option<Target>,
    /// How many agents have yet to answer, once they have been told to begin.
    awaited: Option<usize>,
    count: u64,
}

impl PuttingBack {
    pub fn new(job: &Job) -> Self {
        let line = job.lines.kept.last().map(|line| line.generations.clone());
        let target = Target {
            line: line.or_else(|| (!job.keeps_files).then(Default::default)),
            // It is the user's word on what was found by this resume, and on nothing later.
            allows_changes: job.config.allows_changed_files && !job.has_launched,
            sets_aside: !job.has_launched,
        };
        let is_needed = job.config.is_logged && (job.is_resumed || job.has_launched);
        Self { target: is_needed.then_some(target), awaited: None, count: 0 }
    }

    pub fn target(&self) -> Option<&Target> {
        self.target.as_ref()
    }

    /// Every agent is ready.
    pub fn begin(&mut self, job: &mut Job) {
        if self.target.is_some() && self.awaited.is_none() {
            debug!("every agent knows how to put its files back, so they begin");
            // No later line may be gone on from once the files are behind it.
            job.prune_lines();
            job.out.send_all(&Order::PutBack);
            self.awaited = Some(job.config.blocks.count());
        }
    }

    pub fn handle_done(&mut self, job: &mut Job, count: u64) {
        (self.awaited, self.count) =
            (self.awaited.map(|awaited| awaited.saturating_sub(1)), self.count + count);
        if let Some(target) = self.target.take_if(|_| self.awaited == Some(0)) {
            let line = job.lines.kept.last().cloned().map(Box::new);
            job.keeps_files = false;
            job.out.note(Event::PutBack { line: line.as_ref().map(|line| line.number), files: self.count });
            job.out.push(Action::PutBackOutput { line, keeps_all: target.line.is_none() });
        }
    }
}
