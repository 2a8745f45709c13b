//! One rank's snapshots: dormant copies of its process, each of which can fork a new incarnation.

use std::collections::VecDeque;
use std::time::Duration;

use super::interface::Action;
use super::outbox::Outbox;
use crate::checkpoint::{Record, Summary};
use crate::life::RestartPoint;
use crate::link::SnapshotPlan;
use crate::output::OutputReport;
use crate::protocol::RankReport;

/// The older is for when the newer is lost.
const KEPT: usize = 2;
/// What a rank is taken to pay afterwards for each of its pages. One that it writes costs about twice
/// this, and one that it does not costs nothing.
const FAULT_COST: Duration = Duration::from_nanos(1500);

#[derive(Default)]
pub(super) struct Snapshots {
    /// `None` if the rank takes none.
    limit: Option<u64>,
    /// Oldest first.
    kept: VecDeque<Record>,
    /// Allowed, and its process has yet to call. The number is its size.
    expected: Option<(Record, u64)>,
    next_number: u32,
}

impl Snapshots {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn are_taken(&self) -> bool {
        self.limit.is_some()
    }

    pub fn newest(&self) -> Option<&Record> {
        self.kept.back()
    }

    pub fn oldest(&self) -> Option<&Summary> {
        self.kept.front().map(|record| &record.summary)
    }

    pub fn has_fallback(&self) -> bool {
        self.kept.len() == KEPT
    }

    pub fn next_number(&self) -> u64 {
        self.next_number.into()
    }

    /// Returns the new snapshot's number, unless it is refused. The rank's output has been drained.
    pub fn allow(
        &mut self,
        out: &mut Outbox,
        plan: SnapshotPlan,
        input: u64,
        spare_memory: Option<u64>,
        lacks_stub: bool,
    ) -> Option<u32> {
        // Every rank here is about to do the same, and each copy may come to differ in every page.
        let affordable = self.limit?.min(spare_memory.unwrap_or(u64::MAX));
        if lacks_stub {
            refuse(
                out,
                "it runs behind a wrapper, and had threads or children when it joined the job; set OPENBLAS_NUM_THREADS=1 and OMP_NUM_THREADS=1, or have the wrapper exec it",
            );
            return None;
        } else if plan.bytes > affordable {
            refuse(out, "the node cannot afford a copy of its memory; free some, or raise --snapshot-memory");
            return None;
        }
        let (number, mut summary) = (self.next_number, plan.summary);
        (summary.number, self.next_number) = (number.into(), number.wrapping_add(1));
        let oldest = self.oldest().map_or(summary.number, |oldest| oldest.number);
        out.tell_of_output(OutputReport::Mark { point: RestartPoint::Snapshot(summary.number), oldest });
        self.expected = Some((Record { summary, input }, plan.bytes));
        Some(number)
    }

    pub fn is_expected(&self, number: u64) -> bool {
        self.expected.as_ref().is_some_and(|(record, _)| record.summary.number == number)
    }

    pub fn forget_expected(&mut self) {
        self.expected = None;
    }

    /// The one that was expected is dormant now, and those that are `lost` have ended.
    pub fn add(&mut self, out: &mut Outbox, pause: Duration, lost: &[u64]) {
        let Some((record, bytes)) = self.expected.take() else { return };
        let cost = pause + FAULT_COST.saturating_mul((bytes >> 12).try_into().unwrap_or(u32::MAX));
        let point = RestartPoint::Snapshot(record.summary.number);
        self.kept.retain(|record| !lost.contains(&record.summary.number));
        self.kept.push_back(record);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT));
        self.end_others(out);
        out.tell(RankReport::Saved { point, cost, generation: None });
    }

    /// It could not be woken.
    pub fn discard_newest(&mut self, out: &mut Outbox, why: &str) {
        if let Some(record) = self.kept.pop_back() {
            out.warn(format!(
                "rank {} goes further back than its snapshot {}: {why}",
                out.rank,
                record.summary.number + 1
            ));
            self.end_others(out);
        }
    }

    pub fn clear(&mut self, out: &mut Outbox) {
        self.expected = None;
        if !std::mem::take(&mut self.kept).is_empty() {
            self.end_others(out);
        }
    }

    pub fn take_no_more(&mut self, out: &mut Outbox) {
        self.limit = None;
        self.clear(out);
    }

    fn end_others(&self, out: &mut Outbox) {
        out.push(Action::KeepSnapshots(self.kept.iter().map(|record| record.summary.number).collect()));
    }
}

/// Ranks that are refused for one reason share one message.
pub(super) fn refuse(out: &mut Outbox, why: &str) {
    out.warn(format_args!("no snapshot is taken of a rank, so its peers' logs go to disk: {why}"));
}
